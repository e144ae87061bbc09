"""Reading the files that users write, and writing files that survive a power cut."""

import contextlib
import io
import os
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

from onboard.decoding import UNDECODABLE, check_settings
from onboard.errors import UserError

MAX_TEXT_BYTES = 1 << 20  # configs, keys and scenarios take a few kB

T = TypeVar("T")


def write_atomic(path: Path, data: bytes, mode: int = 0o600) -> None:
    """After a crash, `path` holds either its old content or all of `data`."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".draft")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if os.name == "posix":  # the new name is on the disk only once its folder is
        sync(path.parent)


def write_if_changed(path: Path, data: bytes) -> None:
    """For what is written at each start, which then also works on a full disk."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(len(data) + 1) == data:
            return
    write_atomic(path, data)


def sync(path: Path) -> None:
    """Wait until a file or a folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as file:
            return decode_text(file.read(max_bytes + 1), str(path), max_bytes)
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}): check the path and its permissions") from error


def decode_text(data: bytes, name: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 text, with or without a byte order mark, with any line ending."""
    if len(data) > max_bytes:
        raise UserError(f"{name} is larger than {max_bytes >> 20} MiB: check that it is the right file")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text: save it as UTF-8") from error


def read_toml(path: Path, schema: type[T]) -> T:
    try:
        check_settings(settings := msgspec.toml.decode(read_text(path)))
        return msgspec.convert(settings, schema)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {explain(error)}: correct that setting") from error
    except UNDECODABLE as error:
        raise UserError(f"{path} is not valid TOML ({error}): correct that line") from error


def explain(error: msgspec.ValidationError) -> str:
    """msgspec's message on one line, with settings named as users write them."""
    return " ".join(str(error).replace("- at `$.", "for `").replace("Object ", "").split())
