"""The limits in docs/limits.md. Those of the console and of the carry store are tested with them."""

import os

import pytest

from groundstation import backup, missions, roster
from groundstation.fleet import Fleet
from onboard import envelope, findings, reports, seal
from onboard.config import Config
from onboard.errors import Rejected, UserError
from onboard.files import read_toml
from onboard.steering import experience
from sitl.carry import trace
from sitl.world.tlog import read_tracks

FILES = {
    "config": (lambda path: read_toml(path, Config), "larger than 1 MiB"),
    "mission": (missions.read_mission, "larger than 8 MiB"),
    "roster": (lambda path: roster.Roster.load(path.parents[1]), "larger than 8 MiB"),
    "trace": (trace.read_trace, "larger than 64 MiB"),
    "tlog": (lambda path: read_tracks((str(path),)), "larger than 128 MiB"),
    "backup": (lambda path: backup.restore(Fleet(path.parent), path), "larger than 64 MiB"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_huge_file_is_refused_without_being_read_whole(name, tmp_path):
    (path := tmp_path / roster.ROSTER).parent.mkdir()
    path.touch()
    os.truncate(path, 1 << 40)  # sparse
    read, cause = FILES[name]
    with pytest.raises(UserError, match=cause):
        read(path)


def test_too_many_items_nodes_or_drones_are_refused(tmp_path):
    rows = (f"{number} 0 3 16 0 0 0 0 47 8 30 1" for number in range(10_001))
    with pytest.raises(UserError, match="more than 10000 items"):
        missions.parse_mission("\n".join(["QGC WPL 110", *rows]), "long")
    (tmp_path / "trace").write_text("".join(f"0 CONN 0 {node} up\n" for node in range(1, 3000)))
    with pytest.raises(UserError, match="line 2000: more than 2000 nodes"):
        trace.read_trace(tmp_path / "trace")
    with pytest.raises(UserError, match="at most 4096 drones"):
        roster.Roster.new().adding(list(range(1, 4097))).adding([5000])


@pytest.mark.parametrize(
    ("decode", "data"),
    [
        (lambda data: seal.Channel(bytes(32), 1, bytes(8), 0, 1).open(data, 0), bytes(1473)),
        (lambda data: envelope.verify(data, bytes(32)), bytes((256 << 10) + 1)),
        (reports.decode_samples, reports.encode([1, "hedgehop", 2, bytes(16 << 10)])),
        (reports.decode_status, reports.encode([1, None, None, None, None, 0, [[1, 0, None]] * 257, {}])),
        (findings.decode, b'{"version":1,"findings":[]' + b" " * 32_000 + b"}"),
        (experience.decode_weights, experience._pack(bytes(1 << 20), 1)),
    ],
    ids=["datagram", "model", "samples", "links", "findings", "compressed"],
)
def test_an_oversized_message_is_refused(decode, data):
    with pytest.raises(Rejected, match=r"too_large|malformed|bad_checkup"):
        decode(data)
