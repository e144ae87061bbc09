"""Who gets what from a real Mosquitto, run on loopback with the station's settings."""

import os
import queue
import shutil
import socket
import ssl
import time
from pathlib import Path

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from groundstation.broker import BrokerFiles, mosquitto
from groundstation.fleet import Fleet
from groundstation.requests import prepare
from groundstation.roster import Roster
from onboard.errors import UserError

HOST = "127.0.0.1"
WAIT_S = 30


class Broker:
    def __init__(self, fleet, eventually):
        with socket.create_server((HOST, 0)) as free:
            self.port = free.getsockname()[1]
        self.fleet, self.eventually, self.clients = fleet, eventually, []
        self.files = BrokerFiles(fleet.station, HOST, self.port)
        self.child = mosquitto(self.files)

    def wait_until_new(self):
        old = self.child.status()["pid"]

        def listening():
            self.child.tend(time.monotonic())
            with socket.socket() as probe:
                return self.child.status()["pid"] != old and probe.connect_ex((HOST, self.port)) == 0

        self.eventually(listening)

    def login(self, folder, client_id="", will=None):
        """A client that subscribes to everything, or None if the broker turns it away."""
        context = ssl.create_default_context(cafile=self.fleet.station / "keys/ca.crt")
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
        if folder:
            context.load_cert_chain(folder / "keys/tls.crt", folder / "keys/tls.key")
        client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.events = events = queue.Queue()
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: events.put("in")
        client.on_disconnect = lambda *_: events.put("out")
        client.on_message = lambda _, __, message: events.put(message.topic)
        client.tls_set_context(context)
        client.username_pw_set("ground")  # only the certificate may count
        if will:
            client.will_set(will)
        self.clients.append(client)
        client.connect(HOST, self.port)
        client.loop_start()
        return client if events.get(timeout=WAIT_S) == "in" else None


@pytest.fixture
def broker(fleet, eventually):
    broker = Broker(fleet, eventually)
    try:
        broker.wait_until_new()
        yield broker
    finally:
        broker.child.stop()
        for client in broker.clients:
            client.loop_stop()


def send(client, *topics, retain=False):
    for topic in topics:
        client.publish(topic, b"x", qos=1, retain=retain).wait_for_publish(WAIT_S)


def heard(client, count):
    return [client.events.get(timeout=WAIT_S) for _ in range(count)]


def test_a_drone_writes_and_reads_only_its_own_topics(broker, fleet):
    ground = broker.login(prepare(fleet.station))
    one, two = broker.login(fleet.drone(1)), broker.login(fleet.drone(2))
    send(one, "hedgehop/up/2/status", "hedgehop/up/11/status", "hedgehop/all/model", "hedgehop/to/2/x", "other")
    send(one, "hedgehop/up/1/status")
    send(two, "hedgehop/up/2/samples")
    send(ground, "hedgehop/to/2/hello", "hedgehop/to/1/hello", "hedgehop/all/end")
    assert heard(ground, 2) == ["hedgehop/up/1/status", "hedgehop/up/2/samples"]
    assert heard(one, 2) == ["hedgehop/to/1/hello", "hedgehop/all/end"]
    assert heard(two, 2) == ["hedgehop/to/2/hello", "hedgehop/all/end"]


def test_a_late_drone_gets_the_retained_model_and_no_one_elses_messages(broker, fleet):
    ground = broker.login(prepare(fleet.station))
    send(ground, "hedgehop/to/2/secret", "hedgehop/all/model", retain=True)
    one = broker.login(fleet.drone(1))
    send(ground, "hedgehop/all/end")
    assert heard(one, 2) == ["hedgehop/all/model", "hedgehop/all/end"]


def test_a_drone_cannot_take_anothers_client_id_or_leave_a_will_in_its_name(broker, fleet):
    ground = broker.login(prepare(fleet.station), client_id="ground")
    broker.login(fleet.drone(1), client_id="ground", will="hedgehop/up/2/status")
    again = broker.login(fleet.drone(1))  # ends the first connection, whose will is then due
    send(again, "hedgehop/up/1/status")
    assert heard(ground, 1) == ["hedgehop/up/1/status"]


def test_strangers_are_turned_away(broker, tmp_path):
    other = Fleet(tmp_path / "other")
    other.init(1, "10.77.0.0/16")
    assert broker.login(None) is None
    assert broker.login(other.drone(1)) is None
    assert broker.login(prepare(other.station)) is None


def test_a_revoked_drone_is_cut_off_and_its_replacement_is_let_in(broker, fleet, tmp_path):
    lost = shutil.copytree(fleet.drone(2), tmp_path / "lost")
    connected = broker.login(lost)
    fleet.revoke(2)
    assert broker.files.write(Roster.load(fleet.station))
    broker.child.restart()
    broker.wait_until_new()
    assert heard(connected, 1) == ["out"]
    fleet.add([2])
    assert not broker.files.write(Roster.load(fleet.station))
    assert broker.login(lost) is None
    assert broker.login(fleet.drone(2))
    assert broker.login(fleet.drone(1))


def test_the_broker_does_not_run_as_root(broker):
    owner = Path(f"/proc/{broker.child.status()['pid']}").stat().st_uid
    only_root_exists = Path("/proc/self/uid_map").read_text().split()[2] == "1"
    assert owner != 0 or (os.geteuid() == 0 and only_root_exists)


def test_a_port_in_use_is_named(broker):
    with pytest.raises(UserError, match=f"cannot listen on {HOST}:{broker.port}"):
        mosquitto(broker.files)
