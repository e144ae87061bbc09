"""The folders of the station's other processes, and requests to the ground services, which listen in theirs."""

from pathlib import Path
from typing import Any

from groundstation.roster import GROUND, Roster
from onboard.drivers.status import ask
from onboard.files import write_if_changed

GROUND_FOLDER = Path("state/ground")


def prepare(station: Path, folder: Path = GROUND_FOLDER, name: str = GROUND) -> Path:
    """Make a folder within the station's for one of its processes, with that process's login to the broker."""
    keys = station / folder / "keys"
    keys.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file, data in Roster.load(station).ground_files(name).items():
        write_if_changed(keys / file, data)
    return keys.parent


def request(station: Path, name: str, /, **arguments: object) -> dict[str, Any]:
    return ask(station / GROUND_FOLDER, name, **arguments)
