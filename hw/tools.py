"""Making the files that go to another machine."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from groundstation.folders import disk_errors


def cache() -> Path:
    """Holds downloads, so that later runs need no network, and work too large for a /tmp in memory."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "hedgehop"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_tree(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def link_tree(root: Path, links: dict[str, str]) -> None:
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)


@contextlib.contextmanager
def building() -> Iterator[Path]:
    """A folder to work in. What we make must be readable on the other machine, whatever this user's umask."""
    umask = os.umask(0o022)
    try:
        with disk_errors(), tempfile.TemporaryDirectory(dir=cache()) as work:
            yield Path(work)
    finally:
        os.umask(umask)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """An empty file that takes the place of `path` if the block ends well. It is private, since it will hold keys."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        (draft := Path(folder, "draft")).touch(0o600)
        yield draft
        draft.replace(path)
