"""A fleet's folder: `station/` and `nodes/1/`, `nodes/2/`...

Each change goes to the roster first. The key files are then written from it, the station's last, so
`repair` can finish whatever a power cut interrupted.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from groundstation.roster import ROSTER, THE_STATION, Member, Roster
from onboard import config
from onboard.errors import UserError
from onboard.files import write_atomic

WRITERS = 16  # nearly all the time goes in waiting for the disk, and writes made at once share a wait

TEMPLATE = """\
version = {version}
node = {node}
prefix = "{prefix}"  # the same on every machine of the fleet
# interface = "mesh0"
# mavlink = "udpin:127.0.0.1:14550"
"""


@contextlib.contextmanager
def lock(folder: Path) -> Iterator[bool]:
    """Hold a folder's lock if it is free, and tell whether it was."""
    descriptor, ours = os.open(folder, os.O_RDONLY), False
    try:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        yield ours
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path, complaint: str) -> Iterator[None]:
    with lock(folder) as ours:
        if not ours:
            raise UserError(complaint)
        yield


def keys_in_use(station: Path) -> contextlib.AbstractContextManager[None]:
    """Held by a running station and by a rekey, so that the two never overlap."""
    return _locked(station / "keys", f"a station or a rekey is running in {station}; stop it or let it end first")


def stale_keys(folder: Path, roster: Roster, member: Member) -> dict[Path, bytes]:
    """The key files in a machine's folder that are missing or wrong, with what they should hold."""
    files = {folder / "keys" / name: data for name, data in roster.key_files(member).items()}
    return {
        path: data for path, data in files.items() if not path.exists() or path.read_bytes().split() != data.split()
    }


class Fleet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.station = folder / "station"

    def drone(self, node: int) -> Path:
        return self.folder / "nodes" / str(node)

    def init(self, drones: int, prefix: str) -> None:
        roster = Roster.new().adding(list(range(1, drones + 1)))
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._editing():
            if any(path.is_file() for part in ("station", "nodes") for path in (self.folder / part).rglob("*")):
                raise UserError(f"{self.folder} already holds a fleet; use `hedgehop fleet add`, or another folder")
            _lay_out(self.station, THE_STATION.node, prefix)
            self._commit(roster)

    def add(self, nodes: list[int]) -> list[int]:
        """Add drones with these ids, or one with the next id."""
        with self._changing() as roster:
            nodes = nodes or [1 + max((member.node for member in roster.members), default=0)]
            self._commit(roster.adding(nodes))
        return nodes

    def revoke(self, node: int) -> None:
        with self._changing() as roster:
            self._commit(roster.revoking(node))

    def rekey(self) -> None:
        with self._changing() as roster, keys_in_use(self.station):
            self._commit(roster.rekeyed())

    def repair(self) -> None:
        with self._changing() as roster:
            self._commit(roster)

    def describe(self) -> list[dict[str, object]]:
        roster, settings = Roster.load(self.station), config.load(self.station)
        rows: list[dict[str, object]] = []
        for member in sorted(roster.members, key=lambda member: member.node):
            folder = self.drone(member.node)
            state = "revoked" if member.revoked else "needs repair" if stale_keys(folder, roster, member) else "active"
            rows.append({"node": member.node, "address": settings.address(member.node), "state": state})
        return rows

    def _editing(self) -> contextlib.AbstractContextManager[None]:
        return _locked(self.folder, f"another command is changing {self.folder}; try again when it has ended")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Roster]:
        if not (self.station / ROSTER).exists():
            raise UserError(f"{self.folder} holds no fleet; name the folder that `hedgehop fleet init` made")
        with self._editing():
            yield Roster.load(self.station)

    def _commit(self, roster: Roster) -> None:
        prefix = config.load(self.station).prefix
        roster.save(self.station)
        for member in roster.members:
            keys = self.drone(member.node) / "keys"
            if member.node not in roster.active and keys.exists():
                shutil.rmtree(keys)

        def write(folder: Path, member: Member) -> None:
            _lay_out(folder, member.node, prefix)
            for path, data in stale_keys(folder, roster, member).items():
                write_atomic(path, data)

        with ThreadPoolExecutor(WRITERS) as writers:
            list(writers.map(write, map(self.drone, roster.active), roster.active.values()))
        write(self.station, THE_STATION)


def _lay_out(folder: Path, node: int, prefix: str) -> None:
    """Make whatever a machine's folder lacks, apart from keys."""
    for part in (folder, folder / "keys", folder / "state"):
        part.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (path := folder / "config.toml").exists():
        write_atomic(path, TEMPLATE.format(version=config.VERSION, node=node, prefix=prefix).encode(), 0o644)
