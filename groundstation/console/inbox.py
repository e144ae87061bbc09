"""The files that drones have sent or carried to the station."""

import contextlib
import heapq
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onboard.carry.boxes import INBOX

LISTED = 500  # the newest


class Delivery(NamedTuple):
    arrived: float
    source: str
    name: str
    size: int


def deliveries(station: Path) -> list[Delivery]:
    """Those that `delivered` would give out."""
    found = []
    for source in _entries(station / INBOX):
        for file in _entries(source.path) if source.name.isdecimal() and not source.is_symlink() else ():
            with contextlib.suppress(OSError):  # the user has just moved it
                if file.is_file(follow_symlinks=False):
                    found.append(Delivery(file.stat().st_mtime, source.name, file.name, file.stat().st_size))
    return heapq.nlargest(LISTED, found)


def _entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def delivered(station: Path, source: str, name: str) -> Path | None:
    """A plain file in a sender's folder, and nothing that a link or `..` leads to."""
    with contextlib.suppress(OSError, ValueError):
        folder = (station / INBOX).resolve() / source
        if source.isdecimal() and (path := (folder / name).resolve()).parent == folder and path.is_file():
            return path
    return None
