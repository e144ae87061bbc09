"""Reading what `onboard.recorder` wrote."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from groundstation.console.settings import CONSOLE_FOLDER
from groundstation.folders import disk_errors
from onboard import reports
from onboard.errors import Rejected, UserError
from onboard.recorder import SEGMENTS, Entry, Segment

MAX_SEGMENT_BYTES = 1_000_000

log = logging.getLogger(__name__)


@dataclass
class Recording:
    flight: int
    seconds: float = 0.0
    saved: float = 0.0  # by the machine's date, which may be wrong
    files: dict[int, Path] = field(default_factory=dict)  # by segment number

    @disk_errors()
    def entries(self) -> list[Entry]:
        """A running station may meanwhile have reused a file for a later segment, which is left out."""
        segments = ((number, _read(path)) for number, path in sorted(self.files.items()))
        return [entry for number, each in segments if each and each.number == number for entry in each.entries]

    def row(self) -> dict[str, Any]:
        ended = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.saved))
        return {"flight": self.flight, "duration_s": round(self.seconds), "ended": ended}


@disk_errors()
def recordings(folder: Path) -> list[Recording]:
    """The flights in the folder of a station or a drone, the latest last."""
    paths = _segments(folder / CONSOLE_FOLDER) or _segments(folder / "state")
    found: dict[tuple[int, float], Recording] = {}
    for path in paths:
        if (segment := _read(path)) and segment.entries:
            recording = found.setdefault((segment.flight, segment.started), Recording(segment.flight))
            recording.files[segment.number] = path
            recording.seconds = max(recording.seconds, segment.entries[-1][0])
            recording.saved = max(recording.saved, path.stat().st_mtime)
    return sorted(found.values(), key=lambda recording: (recording.flight, recording.saved))


def flown(folder: Path) -> list[Recording]:
    """The same, from a folder that must hold one."""
    if not (found := recordings(folder)):
        raise UserError(f"{folder} holds no readable flight: name the folder of a station or drone that has flown")
    return found


def find(folder: Path, flight: int | None = None) -> Recording:
    """That flight, or else the latest."""
    if not (matching := [recording for recording in flown(folder) if flight in (None, recording.flight)]):
        raise UserError(f"{folder} holds no flight {flight}: --list shows those that it has")
    return matching[-1]


def _segments(folder: Path) -> list[Path]:
    """A glob would pass in silence over a folder that we may not read."""
    try:
        return [path for path in folder.iterdir() if path.match(SEGMENTS)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read(path: Path) -> Segment | None:
    try:
        with path.open("rb") as file:
            return reports.decode(file.read(MAX_SEGMENT_BYTES + 1), Segment, MAX_SEGMENT_BYTES)
    except Rejected:
        log.warning("%s is damaged or from another release, and is left out", path)
        return None
