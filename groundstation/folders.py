"""Finding things in a fleet's folder, and saying why a path cannot be used. It imports on any system."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from onboard.errors import UserError

RADIO_FILE = "radio.toml"


def station_in(folder: Path) -> Path:
    """The station's folder if this is a fleet's, and otherwise the folder itself."""
    return folder / "station" if (folder / "station").is_dir() else folder


def radio_file(folder: Path) -> Path | None:
    """A machine's own radio settings, or else those of the fleet in whose folder it lies."""
    above = folder.resolve().parent
    fleet = above.parent if above.name == "nodes" else above
    return next((path for path in (folder / RADIO_FILE, fleet / RADIO_FILE) if path.exists()), None)


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    """Around work on files, in which an `OSError` is the user's to mend."""
    try:
        yield
    except BrokenPipeError:  # the reader of our output has gone
        raise
    except OSError as error:
        denied = isinstance(error, PermissionError)
        remedy = "run as its owner, or with sudo" if denied else "check the path and the free space"
        raise UserError(f"cannot use {error.filename or 'the disk'} ({error.strerror or error}): {remedy}") from error
