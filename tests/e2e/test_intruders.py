"""One flight with a stranger in reach, in which a drone is lost and the fleet gets new keys. The tests run in order.

The radio is open, as if the intruders had its key too. The operator keeps the fleet's folder apart from the machines'.
"""

import os
import shutil
import socket
import sys

import pytest

from groundstation.fleet import Fleet
from groundstation.requests import prepare
from groundstation.roster import CONSOLE
from hw.radio import read_keys
from onboard.cli import main
from onboard.host import STATION
from sitl.scenario import Scenario
from sitl.testbed.testbed import Testbed

HONEST, LOST, AWAY, STRANGER = 1, 2, 3, 4

# Logs in with the first folder and writes to each topic. Prints the first that the console then gets, or the refusal.
PUBLISHER = """
import pathlib, sys, time
from onboard.drivers.mqtt import MqttClient

def login(folder, *subscriptions):
    client = MqttClient(pathlib.Path(folder), "10.77.255.1", 8883, "any", subscriptions)
    client.start()
    while not client.connected:
        if client.error and any(word in client.error for word in ("turned us away", "SSL")):
            sys.exit("refused")
        time.sleep(0.02)
    return client

drone, console = login(sys.argv[1]), login(sys.argv[2], "hedgehop/up/+/doctor")
while not (heard := console.drain()):
    for topic in sys.argv[3:]:
        drone.publish(topic, b"junk")
    time.sleep(0.1)
print(*{topic for topic, _ in heard})
"""


def hand_over(keys_of, folder):
    shutil.copytree(keys_of / "keys", folder / "keys", dirs_exist_ok=True)


def neighbours(bed, radio):
    return {link["node"] for link in bed.status(radio)["neighbours"]}


def counter(bed, radio, name):
    return bed.status(radio)["counters"].get(f"dropped_{name}", 0)


def vehicles(bed):
    return {vehicle["node"] for vehicle in bed.status(0)["bridge"]["vehicles"]}


def publish(bed, radio, login, *topics):
    command = [sys.executable, "-c", PUBLISHER, login, bed.console_login, *topics]
    return bed.machines[radio].run(command).output.strip()


def shut_out(bed, radio):
    """Each side has refused the other's beacons, and neither has a route."""
    before = counter(bed, HONEST, "forged")
    bed.wait_for(lambda: counter(bed, radio, "forged") > 5 and counter(bed, HONEST, "forged") > before + 5, "beacons")
    return not any(radio in neighbours(bed, other) or bed.path(other, radio) for other in (0, HONEST))


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("operator")
    scenario = Scenario(router="measured", flight="pad", drones=4, seconds=900, videos=0, pairs=0, telemetry_hz=0)
    with Testbed(scenario) as bed:
        bed.configure(0, station={"console": {"enabled": False}})
        bed.configure(LOST, broker={"port": 8884})  # leaves its login to whoever has found it
        bed.fleet = Fleet(shutil.copytree(bed.folder(0).parent, scratch / "fleet"))
        bed.console_login = prepare(bed.fleet.station, scratch / CONSOLE, CONSOLE)
        Fleet(scratch / "other").init(STRANGER, "10.77.0.0/16")
        hand_over(Fleet(scratch / "other").drone(STRANGER), bed.folder(STRANGER))
        bed.start()
        bed.wait_for(lambda: vehicles(bed) == {HONEST, LOST, AWAY}, "the fleet")
        yield bed
        assert not any("Traceback" in log.read_text() for log in bed.logs.glob("*.log"))


def test_a_stranger_gets_no_route_and_no_login(bed):
    assert shut_out(bed, STRANGER) and not bed.status(STRANGER)["routes"]
    shutil.copy(bed.fleet.station / "keys/ca.crt", bed.folder(STRANGER) / "keys")  # or it would refuse the broker
    assert publish(bed, LOST, bed.folder(STRANGER), "hedgehop/up/4/doctor") == "refused"
    bed.stop_router(STRANGER)


def test_a_drone_cannot_write_to_anothers_topics(bed):
    bed.wait_for(lambda: bed.status(HONEST)["mqtt"]["connected"], "the broker")
    others = "hedgehop/up/1/doctor", f"hedgehop/up/{STATION}/doctor", "hedgehop/to/1/watch", "hedgehop/all/domains"
    assert publish(bed, LOST, bed.folder(LOST), *others, "hedgehop/up/2/doctor") == "hedgehop/up/2/doctor"
    assert not counter(bed, HONEST, "malformed")


def test_a_recording_does_not_bring_back_a_drone_that_has_gone(bed):
    victim, recording = bed.machines[HONEST], []
    with victim.open_socket(socket.SOCK_RAW, socket.AF_PACKET, socket.htons(0x800)) as ear:
        ear.settimeout(30)
        bed.stop_router(HONEST)
        bed.start_router(HONEST)  # so that the recording holds a whole handshake
        while len(recording) < 6 or AWAY not in neighbours(bed, HONEST):
            if (frame := ear.recv(2000))[:12] == b"\xff" * 6 + bed.machines[AWAY].mac:
                recording.append(frame)
    bed.stop_router(AWAY)
    bed.wait_for(lambda: AWAY not in neighbours(bed, HONEST), "its goodbye")

    def replayed_in_vain(reason):
        before = counter(bed, HONEST, reason)
        for frame in recording:
            os.write(victim.tap, frame)
        bed.wait_for(lambda: counter(bed, HONEST, reason) >= before + len(recording), "every frame to be refused")
        return AWAY not in neighbours(bed, HONEST)

    assert replayed_in_vain("replayed")
    bed.stop_router(HONEST)
    bed.start_router(HONEST)
    assert replayed_in_vain("unproved")


def test_a_revoked_drone_loses_the_broker_the_bridge_and_the_inbox(bed, tmp_path):
    assert main(["fleet", "revoke", str(bed.fleet.folder), str(LOST)]) == 0
    hand_over(bed.fleet.station, bed.folder(0))
    bed.wait_for(lambda: LOST not in vehicles(bed) and counter(bed, 0, "unknown_sender"), "the bridge to refuse it")
    (tmp_path / "bait").touch()
    assert main(["send", str(bed.folder(LOST)), str(tmp_path / "bait")]) == 0
    bed.wait_for(lambda: bed.status(0)["carry"]["counters"].get("unreadable"), "its file to be refused")
    assert publish(bed, LOST, bed.folder(LOST), "hedgehop/up/2/doctor") == "refused"
    assert publish(bed, LOST, bed.folder(AWAY), "hedgehop/up/3/doctor") == "hedgehop/up/3/doctor", "the broker is up"
    assert not list(bed.folder(0).glob("inbox/*/*"))


def test_a_rekey_shuts_the_lost_drone_out_and_one_that_was_away_rejoins(bed, tmp_path):
    (tmp_path / "survey").write_text("taken while away")
    assert main(["send", str(bed.folder(AWAY)), str(tmp_path / "survey")]) == 0
    assert main(["fleet", "rekey", str(bed.fleet.folder)]) == 0
    for radio, folder in (0, bed.fleet.station), (HONEST, bed.fleet.drone(HONEST)):
        bed.stop_router(radio)
        hand_over(folder, bed.folder(radio))
    for radio in 0, HONEST, AWAY:
        bed.start_router(radio, wait=False)
    held = {path.read_bytes() for path in (bed.folder(LOST) / "keys").iterdir()}
    kept = {path.name for path in bed.fleet.folder.glob("**/keys/*") if path.read_bytes() in held}
    assert kept == {"station.pub"}  # which is no secret
    assert not set(read_keys(bed.folder(LOST))) & set(read_keys(bed.folder(HONEST)))
    assert shut_out(bed, LOST) and shut_out(bed, AWAY)

    bed.wait_for(lambda: bed.status(AWAY)["carry"].get("held"), "its file to be sealed with the old keys")
    bed.stop_router(AWAY)
    hand_over(bed.fleet.drone(AWAY), bed.folder(AWAY))
    bed.start_router(AWAY)
    bed.wait_for(lambda: bed.status(AWAY)["mqtt"]["connected"] and vehicles(bed) == {HONEST, AWAY}, "it to rejoin")
    (arrived,) = bed.wait_for(lambda: list(bed.folder(0).glob("inbox/*/*")), "its file")
    assert arrived.read_text() == "taken while away"
    assert LOST not in neighbours(bed, AWAY)
