"""Roll-out from the operator's command to the drone, and across a move to another laptop."""

import json
from contextlib import closing

import numpy as np
import pytest

from groundstation.fleet import Fleet
from groundstation.publisher import FILE, KEPT, Publisher
from groundstation.requests import GROUND_FOLDER
from groundstation.roster import Roster
from onboard.cli import main
from onboard.config import read_key
from onboard.drivers.store import Store
from onboard.errors import Rejected, UserError
from onboard.rollout import Rollout
from sitl.sim.machine import Services


def weights(value):
    return {"w": np.array([value], np.float32)}


class Drone:
    def __init__(self, folder):
        self.value, self.refused = 0, []
        self.rollout = Rollout(read_key(folder / "keys/station.pub"), Services())
        self.rollout.register("slot", b"contract", lambda new: setattr(self, "value", new["w"][0]))

    def hear(self, topic, payload):
        try:
            self.rollout.on_message(topic, payload, 0.0)
        except Rejected as reason:
            self.refused.append(str(reason))


class Station(Store):
    def __init__(self, folder, drone):
        super().__init__(folder / GROUND_FOLDER)
        self.drone, self.sent = drone, []
        self.publisher = Publisher(Roster.load(folder).signing_key, self)
        self.publisher.restore("slot", b"contract", weights(0))
        self.publisher.repeat()

    def publish(self, topic, payload, *, retain=False):
        assert retain
        self.sent.append((topic, payload))
        self.drone.hear(topic, payload)


@pytest.fixture
def drone(fleet):
    return Drone(fleet.drone(1))


@pytest.fixture
def station(fleet, drone):
    with closing(Station(fleet.station, drone)) as station:
        yield station


def test_only_a_better_candidate_goes_out_unless_it_is_promoted(station, drone):
    assert station.publisher.propose("slot", weights(1), 0.5, 0.6)
    for error in (0.6, 0.499, float("nan")):
        assert not station.publisher.propose("slot", weights(2), error, 0.5)
    assert not station.publisher.propose("slot", weights(2), np.array([0.0, 0.8] * 5), np.full(10, 0.5))  # by chance
    assert (drone.value, len(station.sent)) == (1, 1)
    assert station.publisher.show("slot")["figures"] == {"error": 0.5, "current_error": 0.6}
    station.publisher.promote("slot")
    assert drone.value == 2
    with pytest.raises(UserError, match="no candidate"):
        station.publisher.promote("slot")


def test_each_rollback_is_a_new_version_that_goes_further_back(station, drone):
    for value in (1, 2, 3):
        station.publisher.release("slot", weights(value), {})
    for version, value in ((4, 2), (5, 1), (6, 0)):
        station.publisher.rollback("slot")
        assert (drone.rollout.versions["slot"], drone.value) == (version, value)
    with pytest.raises(UserError, match="no earlier model"):
        station.publisher.rollback("slot")
    drone.hear(*station.sent[2])
    assert (drone.value, drone.refused) == (0, ["older_model"])
    station.publisher.rollback("slot", 3)
    assert drone.value == 3


def test_the_history_is_bounded_but_the_shipped_model_stays(station, drone):
    for value in range(1, KEPT + 5):
        station.publisher.release("slot", weights(value), {})
    with pytest.raises(UserError, match="no version 1: choose from 0, 5,"):
        station.publisher.rollback("slot", 1)
    station.publisher.rollback("slot", 0)
    assert drone.value == 0


def test_commands_work_on_a_stopped_station_and_a_freeze_outlasts_a_restart(fleet, station, drone, capsys):
    for value in (1, 2):
        station.publisher.release("slot", weights(value), {})
    station.close()
    assert main(["models", "rollback", str(fleet.folder), "slot", "--freeze", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["slots"][0]["version"] == 3
    for words, cause in (
        (["rollback", "slot"], "frozen"),
        (["show", "x"], "no model 'x'"),
        (["pardon", "2"], "not in"),
    ):
        assert main(["models", words[0], str(fleet.station), words[1]]) == 1
        assert cause in capsys.readouterr().err
    with closing(Station(fleet.station, drone)) as again:
        assert not again.publisher.propose("slot", weights(9), 0.1, 0.5)
        assert drone.value == 1
        again.publisher.freeze(False)
        again.publisher.promote("slot")
    assert drone.value == 9


def test_drones_accept_a_station_restored_from_an_old_backup(fleet, station, drone, tmp_path, eventually):
    backup, moved = tmp_path / "fleet.backup", Fleet(tmp_path / "new laptop" / "fleet")
    station.publisher.release("slot", weights(1), {})
    eventually((fleet.station / GROUND_FOLDER / "models.history").exists)
    assert main(["fleet", "backup", str(fleet.folder), str(backup)]) == 0
    for value in (2, 3, 4):
        station.publisher.release("slot", weights(value), {})
    backup.write_bytes(b"\xef\xbb\xbf" + backup.read_bytes().replace(b"\n", b"\r\n"))
    assert main(["fleet", "restore", str(moved.folder), str(backup)]) == 0
    assert backup.stat().st_mode & 0o077 == moved.station.stat().st_mode & 0o077 == 0
    for name in ("nodes/2/keys/tls.key", "station/keys/fleet.key", "nodes/2/config.toml"):
        assert (moved.folder / name).read_bytes() == (fleet.folder / name).read_bytes()

    with closing(Station(moved.station, drone)) as new:
        assert new.publisher.weights("slot")["w"] == 1
        new.publisher.release("slot", weights(5), {})  # before it has heard how far the drones have counted
        assert drone.value == 4
        new.publisher.heard(drone.rollout.versions)
        assert drone.value == 5
        sent = len(new.sent)
        new.publisher.heard({"slot": 2**63})
        assert len(new.sent) == sent


def test_a_ledger_with_any_bit_flipped_releases_nothing_and_freezes():
    backend = Services()
    publisher = Publisher(bytes(32), backend)
    publisher.restore("slot", b"contract", weights(0))
    publisher.release("slot", weights(1), {})
    sound = backend.files[FILE]
    assert Publisher(bytes(32), backend).current
    for at in range(len(sound)):
        backend.files[FILE] = sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]
        restarted = Publisher(bytes(32), backend)
        assert restarted.frozen and not restarted.current


def test_a_backup_neither_overwrites_nor_restores_damage(fleet, tmp_path, capsys):
    backup, notes = tmp_path / "fleet.backup", tmp_path / "notes.txt"
    notes.write_text("mine")
    assert main(["fleet", "backup", str(fleet.folder), str(backup)]) == 0
    damaged = tmp_path / "damaged"
    damaged.write_text(backup.read_text().replace("nodes/3", "nodes/4"))
    for action, folder, file, cause in (
        ("backup", fleet.folder, notes, "is not a backup"),
        ("restore", fleet.folder, backup, "already holds a fleet"),
        ("restore", tmp_path / "new", damaged, "damaged"),
        ("restore", tmp_path / "new", tmp_path / "absent", "No such file"),
    ):
        assert main(["fleet", action, str(folder), str(file)]) == 1
        assert cause in capsys.readouterr().err
    assert notes.read_text() == "mine" and not (tmp_path / "new").exists()


def test_a_backup_keeps_the_radio_settings(fleet, tmp_path):
    backup, moved = tmp_path / "fleet.backup", tmp_path / "moved"
    settings = {"radio.toml": "channel = 11\n", "nodes/2/radio.toml": 'mode = "ethernet"\n'}
    for name, text in settings.items():
        (fleet.folder / name).write_text(text)
    assert main(["fleet", "backup", str(fleet.folder), str(backup)]) == 0
    assert main(["fleet", "restore", str(moved), str(backup)]) == 0
    assert {name: (moved / name).read_text() for name in settings} == settings
