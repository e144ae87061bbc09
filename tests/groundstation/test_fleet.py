import datetime
import json
import shutil

import pytest
from cryptography import x509

from groundstation import fleet as fleet_module
from groundstation import roster as roster_module
from groundstation.fleet import Fleet, keys_in_use, stale_keys
from groundstation.roster import THE_STATION, Roster, RosterWatch
from onboard import config
from onboard.cli import main
from onboard.files import write_atomic

SHARED = {"peers.pub", "fleet.key", "station.pub", "radio.id", "radio.key", "ca.crt"}
OWN = {"node.key", "tls.crt", "tls.key"}


def keys(folder):
    return {path.name: path.read_bytes() for path in (folder / "keys").iterdir()}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_makes_folders_that_an_agent_can_load(tmp_path, capsys):
    assert main(["fleet", "init", str(tmp_path), "--nodes", "2", "--prefix", "10.9.0.0/16", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["drones"][1] == {"node": 2, "address": "10.9.0.2", "state": "active"}
    drone = tmp_path / "nodes/2"
    assert (config.load(drone).node, config.load(drone).broker_host) == (2, "10.9.255.1")
    assert len(config.read_key(drone / "keys/fleet.key")) == 32
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("**/keys/*"))


def test_a_drone_holds_only_its_own_and_the_shared_keys(fleet):
    one, two, station = keys(fleet.drone(1)), keys(fleet.drone(2)), keys(fleet.station)
    assert set(one) == SHARED | OWN
    for other in (two, station):
        assert {name for name in one if one[name] in other.values()} == SHARED
    roster = Roster.load(fleet.station)
    assert not {roster.secret, roster.signing_key} & {
        config.read_key(fleet.drone(1) / "keys" / name) for name in ("fleet.key", "node.key", "station.pub")
    }
    assert config.read_key(fleet.drone(1) / "keys/node.key") == roster.node_key(roster.active[1])


def test_two_fleets_share_nothing(fleet, tmp_path):
    other = Fleet(tmp_path / "other")
    other.init(1, "10.77.0.0/16")
    assert not set(keys(fleet.drone(1)).values()) & set(keys(other.drone(1)).values())


def test_certificates_and_the_revocation_list_hold_at_any_date(fleet):
    files = keys(fleet.drone(1)) | Roster.load(fleet.station).broker_files("broker.example")
    crl = x509.load_pem_x509_crl(files["revoked.crl"])
    spans = [(crl.last_update_utc, crl.next_update_utc)]
    for name in ("ca.crt", "tls.crt", "broker.crt"):
        certificate = x509.load_pem_x509_certificate(files[name])
        spans.append((certificate.not_valid_before_utc, certificate.not_valid_after_utc))
        assert len(files[name]) < 500
    epoch = datetime.datetime.fromtimestamp(0, datetime.timezone.utc)
    assert all(start < epoch and end.year == 9999 for start, end in spans)


def test_add_changes_only_the_others_public_keys_and_a_replacement_gets_new_keys(fleet):
    first, lost = snapshot(fleet.drone(1)), keys(fleet.drone(3))
    fleet.revoke(3)
    assert not (fleet.drone(3) / "keys").exists()
    assert fleet.add([]) == [4]
    fleet.add([3])
    after = snapshot(fleet.drone(1))
    assert {path.name for path in first | after if first.get(path) != after.get(path)} == {"peers.pub"}
    assert {name for name, data in keys(fleet.drone(3)).items() if data != lost[name]} == OWN | {"peers.pub"}


def test_rekey_replaces_all_but_the_model_signing_key(fleet):
    with (fleet.drone(1) / "config.toml").open("a") as file:
        file.write('interface = "wlan7"\n')
    before = keys(fleet.drone(1))
    fleet.revoke(2)
    fleet.rekey()
    assert {name for name, data in keys(fleet.drone(1)).items() if data == before[name]} == {"station.pub"}
    assert [row["node"] for row in fleet.describe()] == [1, 3]
    assert config.load(fleet.drone(1)).interface == "wlan7"


class PowerCut(BaseException):
    pass


@pytest.mark.parametrize("writes", [0, 1, 12, 28])
def test_a_rekey_cut_short_is_noticed_and_repaired(fleet, monkeypatch, writes):
    before = keys(fleet.drone(1))
    allowed = iter(range(writes))

    def failing(*args):
        if next(allowed, None) is None:
            raise PowerCut
        write_atomic(*args)

    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(fleet_module, "write_atomic", failing)
        patch.setattr(roster_module, "write_atomic", failing)
        fleet.rekey()
    assert bool(stale_keys(fleet.station, Roster.load(fleet.station), THE_STATION)) == (writes > 0)
    fleet.repair()
    after = [keys(folder) for folder in (fleet.station, *map(fleet.drone, (1, 2, 3)))]
    assert all(machine[name] == after[0][name] for machine in after for name in SHARED)
    assert (after[0]["fleet.key"] != before["fleet.key"]) == (writes > 0)
    assert after[0]["station.pub"] == before["station.pub"]


def test_repair_brings_back_a_deleted_folder(fleet):
    before = keys(fleet.drone(2))
    shutil.rmtree(fleet.drone(2))
    assert [row["state"] for row in fleet.describe()] == ["active", "needs repair", "active"]
    fleet.repair()
    assert keys(fleet.drone(2)) == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("init {} --nodes 5", "already holds a fleet"),
        ("init {}/new --nodes 0", "--nodes from 1"),
        ("init {}/new --nodes 1 --prefix 10.0.0.0/8", "/16"),
        ("init {}/station/config.toml --nodes 1", "cannot use"),
        ("add {} 4 2", "drone 2 is already"),
        ("add {} 65281", "not a drone's id"),
        ("revoke {} 9", "not in the fleet"),
        ("revoke {}/station 1", "holds no fleet"),
        ("list {}/absent", "fleet init"),
        ("rekey {}", "is running"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(fleet, capsys, command, cause):
    before = snapshot(fleet.folder)
    with keys_in_use(fleet.station):
        assert main(["fleet", *(word.format(fleet.folder) for word in command.split())]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert snapshot(fleet.folder) == before


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b'{"version": 2}'])
def test_a_damaged_roster_is_named(fleet, capsys, content):
    (fleet.station / "keys/roster.json").write_bytes(content)
    assert main(["fleet", "list", str(fleet.folder)]) == 1
    assert "roster.json" in capsys.readouterr().err


def test_a_watch_follows_each_sound_roster_and_complains_once_of_a_damaged_one(fleet, caplog):
    followed, path = [], fleet.station / "keys/roster.json"
    watch = RosterWatch(fleet.station, lambda roster: followed.append(list(roster.active)))
    sound = path.read_bytes()
    for change in (
        lambda: None,
        lambda: fleet.revoke(2),
        lambda: path.write_text("{"),
        lambda: path.write_bytes(sound),
    ):
        change()
        watch.poll()
        watch.poll()
    assert followed == [[1, 2, 3], [1, 3], [1, 2, 3]]
    assert len(caplog.records) == 1


@pytest.mark.parametrize("command", ["debrief {}", "models list {}", "fleet add {}", "doctor {}"])
def test_a_path_that_cannot_be_looked_into_gives_one_line(tmp_path, capsys, command):
    assert main(command.format(tmp_path / ("x" * 300)).split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "too long" in line
