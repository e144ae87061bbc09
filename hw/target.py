"""Where a card's contents go: a file, or a device that is safe to erase. Either is read back."""

import contextlib
import fcntl
import json
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from hw import programs, tools
from hw.copying import CHUNK, progress, write_sparsely
from onboard.errors import UserError

SECTOR = 512
DEVICES = Path("/dev")
_LABEL_BYTES = 32  # at the start of the first sector, where a PC keeps boot code and a Pi keeps nothing
_DISCARD = 0x1277
_DATA_PARTITION = struct.Struct("<502xII")  # the fourth's first sector and its count of sectors
_PACKED = (".bz2", ".gz", ".xz", ".zip", ".zst")
_COLUMNS = "PATH,TYPE,SIZE,MODEL,RM,HOTPLUG,RO,FSTYPE,LABEL,MOUNTPOINT"


class Contents(NamedTuple):
    parts: dict[int, Path]  # by offset
    size: int
    owner: str

    def chunks(self, action: str) -> Iterator[tuple[int, bytes]]:
        with progress(action, sum(path.stat().st_size for path in self.parts.values())) as bar:
            for offset, path in self.parts.items():
                with path.open("rb") as part:
                    while chunk := part.read(CHUNK):
                        yield offset + part.tell() - len(chunk), chunk
                        bar.update(len(chunk))


def label(name: str) -> bytes:
    return f"hedgehop {name}".encode().ljust(_LABEL_BYTES, b"\0")


def at_stake(path: Path) -> str | None:
    """What writing to `path` would erase, in words. Raises if it must not be written at all."""
    if path.is_block_device():
        listing = programs.run("lsblk", "-Jb", "--tree", "-o", _COLUMNS, path.resolve(), remedy="insert the card")
        return describe_device(json.loads(listing)["blockdevices"][0]) + _whose(path)
    if path.suffix.lower() in _PACKED:
        raise UserError(f"{path} would not be compressed: name an .img file")
    if path.is_file():
        return f"the file {path}, {_size(path.stat().st_size)}{_whose(path)}"
    among_devices = path.resolve().is_relative_to(DEVICES) and not path.resolve().is_relative_to(DEVICES / "shm")
    if path.exists() or among_devices or not path.parent.is_dir():
        raise UserError(f"{path} is not a card or a place for a file: insert the card, and find its name with lsblk")
    return None


def describe_device(disk: dict[str, Any]) -> str:
    """From lsblk's account of it."""
    name, parts = disk["path"], disk.get("children", [])
    if disk["type"] not in ("disk", "loop"):
        raise UserError(f"{name} is only part of a disk: name the whole card")
    if not disk["size"]:
        raise UserError(f"{name} is empty: insert the card")
    for part in (disk, *parts):
        if part["mountpoint"] or (part is not disk and (part["type"] != "part" or part.get("children"))):
            use = f"mounted at {part['mountpoint']}" if part["mountpoint"] else "in use by the system"
            raise UserError(f"{part['path']} is {use}: name another device, or unmount it if it is the card")
    if not (disk["rm"] or disk["hotplug"] or re.fullmatch(r"/dev/(loop|mmcblk)\d+", name)):
        raise UserError(f"{name} is a fixed disk of this computer: name a card or a USB drive")
    if disk["ro"]:
        raise UserError(f"{name} is write-protected: slide the card's lock")
    rows = [(p["path"], _size(p["size"]), p["model"], p["fstype"], p["label"]) for p in (disk, *parts)]
    return "\n  ".join("  ".join(filter(None, row)) for row in rows)


def write(path: Path, contents: Contents) -> None:
    if path.is_block_device():
        _write_device(path, contents)
        return
    with tools.drafting(path) as draft, draft.open("r+b") as file:
        for offset, chunk in contents.chunks("writing"):
            file.seek(offset)
            write_sparsely(file, chunk)
        file.truncate(contents.size)
        verify(file, contents, path)


def _write_device(path: Path, contents: Contents) -> None:
    """The partition table goes last, so that a card pulled out early does not half boot."""
    with open(os.open(path, os.O_RDWR | os.O_EXCL), "r+b") as card:  # the kernel refuses if anything has it mounted
        size = card.seek(0, os.SEEK_END)
        if size < contents.size:
            raise UserError(f"{path} holds {_size(size)}, and this needs {_size(contents.size)}: use a larger card")
        if owner(path) not in (None, contents.owner):
            _wipe_data(card, size)
        with contextlib.suppress(OSError):  # many USB readers cannot
            fcntl.ioctl(card, _DISCARD, struct.pack("=QQ", 0, size))
        first = b""
        for offset, chunk in contents.chunks("writing"):
            if offset == 0:
                first, chunk = chunk, bytes(len(chunk))
            card.seek(offset)
            card.write(chunk)
            if offset % (32 * CHUNK) == 0:  # keeps the bar honest
                _flush(card)
        _flush(card)
        card.seek(0)
        card.write(first)
        verify(card, contents, path)


def _wipe_data(card: BinaryIO, size: int) -> None:
    """Another machine's keys and state, which may lie where nothing of ours is written."""
    first, count = _DATA_PARTITION.unpack(os.pread(card.fileno(), _DATA_PARTITION.size, 0))
    start, end = first * SECTOR, min((first + count) * SECTOR, size)
    with progress("wiping the old keys", max(0, end - start)) as bar:
        for offset in range(start, end, CHUNK):
            old = os.pread(card.fileno(), min(CHUNK, end - offset), offset)
            if old != (zeros := bytes(len(old))):  # reading is quicker, and most of it was never written
                os.pwrite(card.fileno(), zeros, offset)
            bar.update(len(old))
    _flush(card)


def verify(file: BinaryIO, contents: Contents, path: Path) -> None:
    _flush(file)
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # read the card, not our memory of it
    for offset, chunk in contents.chunks("reading back"):
        if os.pread(file.fileno(), len(chunk), offset) != chunk:
            raise UserError(f"{path} gave back other data near byte {offset}: the card is worn or fake; use another")


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def owner(path: Path) -> str | None:
    """The machine whose card this is."""
    with path.open("rb") as file:
        found = re.match(rb"hedgehop ([\w-]+)\0", file.read(_LABEL_BYTES))
    return found[1].decode() if found else None


def _whose(path: Path) -> str:
    return f"\n  It is already the card of {name}." if (name := owner(path)) else ""


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB"
