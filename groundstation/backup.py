"""One file that moves a fleet to another laptop: its secrets, configs, models and reputations."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import msgspec

from groundstation.fleet import WRITERS, Fleet
from groundstation.requests import GROUND_FOLDER
from groundstation.roster import ROSTER, Roster
from onboard.decoding import UNDECODABLE
from onboard.errors import UserError
from onboard.files import read_text, write_atomic

MAX_BYTES = 64 << 20  # the model history, which is most of it, has at most 8 MiB
# Keys follow from the roster, and the database of samples is too large. A restore writes no other path.
KEPT = re.compile(
    r"radio\.toml|(station|nodes/\d+)/(config|radio)\.toml|station/keys/roster\.json|station/state/ground/\w[\w.-]*",
    re.A,
)
ROSTER_NAME = f"station/{ROSTER.as_posix()}"


class Backup(msgspec.Struct):
    version: Literal[1]
    sha256: str
    files: dict[str, bytes]


def _digest(files: dict[str, bytes]) -> str:
    return hashlib.sha256(msgspec.json.encode(files, order="sorted")).hexdigest()


def save(fleet: Fleet, path: Path) -> None:
    """Safe while the station runs, since each of these files is replaced whole."""
    Roster.load(fleet.station)
    if path.exists() and (not path.is_file() or _decode(path) is None):
        raise UserError(f"{path} exists and is not a backup; name a new file")
    folders = [fleet.folder, fleet.station, fleet.station / GROUND_FOLDER, *fleet.folder.glob("nodes/*")]
    # A glob would pass in silence over a folder that we may not read.
    found = [fleet.station / ROSTER, *(file for folder in folders if folder.is_dir() for file in folder.iterdir())]
    names = {file.relative_to(fleet.folder).as_posix(): file for file in found if file.is_file()}
    files = {name: file.read_bytes() for name, file in names.items() if KEPT.fullmatch(name)}
    write_atomic(path, msgspec.json.format(msgspec.json.encode(Backup(1, _digest(files), files))) + b"\n")


def restore(fleet: Fleet, path: Path) -> None:
    """The roster is written last, so a restore that was cut short can be run again."""
    backup = _decode(path)
    if backup is None or ROSTER_NAME not in backup.files or not all(map(KEPT.fullmatch, backup.files)):
        raise UserError(f"{path} is not a backup, or is damaged or from a newer release; copy it again")
    if (fleet.station / ROSTER).exists():
        raise UserError(f"{fleet.folder} already holds a fleet; restore into a new folder")

    def write(name: str) -> None:
        for folder in reversed(Path(name).parents):
            (fleet.folder / folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(fleet.folder / name, backup.files[name], 0o644 if name.endswith(".toml") else 0o600)

    with ThreadPoolExecutor(WRITERS) as writers:
        list(writers.map(write, backup.files.keys() - {ROSTER_NAME}))
    write(ROSTER_NAME)
    fleet.repair()


def _decode(path: Path) -> Backup | None:
    try:
        backup = msgspec.json.decode(read_text(path, MAX_BYTES), type=Backup)
    except UNDECODABLE:
        return None
    return backup if backup.sha256 == _digest(backup.files) else None
