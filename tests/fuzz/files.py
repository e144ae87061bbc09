"""Targets for files. Each gives a function to feed, and valid samples."""

import argparse
import base64
import contextlib
import json
import lzma
import socket
import sqlite3
import struct
from unittest import mock

import msgspec

from groundstation import backup, selection
from groundstation.console.tiles import Tiles
from groundstation.debrief import formats, recordings
from groundstation.debrief.story import Story
from groundstation.fleet import Fleet
from groundstation.forecast import Forecast
from groundstation.ground import Ground
from groundstation.missions import read_mission
from groundstation.roster import THE_STATION, Roster
from groundstation.settings import Settings
from groundstation.watch.desk import Desk
from groundstation.watch.radio import Radio
from hw import iw
from hw.image import Image
from hw.machine import Machine
from onboard import config, domains, foresight, reports
from onboard.carry.keys import Keys
from onboard.drivers.mqtt import tls_context
from onboard.drivers.port import opener
from onboard.links.experts import SHIPPED, Experts, read_model
from onboard.links.learned import Learned
from onboard.rollout import HEDGE
from sitl import scenario
from sitl.carry.trace import read_trace
from sitl.world.tlog import read_tracks
from tests.fuzz.messages import HOME, KEY, ONE_DOMAIN, Host, Swarm, checksummed, recorded_frames
from tests.groundstation.console.conftest import Field
from tests.onboard.carry.conftest import Swarm as Couriers

CONFIG = b"""\
version = 1
node = 65281
prefix = "10.77.0.0/16"
interface = "mesh0"
mavlink = "udpin:127.0.0.1:14550"
radio_kbps = 900
broker = { host = "10.77.0.9", port = 8883 }
carry.store_mb = 2.5
learner.enabled = true
[station]
store_mb = 9
training = { period_s = 30.0, min_samples = 120 }
domains.fixed = [[1, 2], [3]]
bridge = { operators = ["192.168.1.2"], video_ports = [5600] }
console = { host = "127.0.0.1", names = ["laptop"], tiles = "map.mbtiles" }
"""
WAYPOINTS = b"""\
QGC WPL 110
0 1 0 16 0 0 0 0 47.0 8.0 500 1
1 0 3 22 0 0 0 0 0 0 30 1
2 0 3 178 1 12 0 0 0 0 0 1
3 0 3 16 2 0 0 0 47.002 8.0 40 1
4 0 0 18 1 0 20 0 47.0 8.001 540 1
5 0 3 177 3 1 0 0 0 0 0 1
6 0 3 20 0 0 0 0 0 0 0 1
"""


def _file(path, read, *samples):
    def feed(data):
        path.write_bytes(data)
        read(path)

    return feed, list(samples or [path.read_bytes()])


def _fleet(folder):
    (fleet := Fleet(folder / "fleet")).init(1, "10.77.0.0/16")
    return fleet


def settings(folder):
    station = _fleet(folder).station

    def read(_):
        loaded = config.load(station)
        Settings.of(msgspec.json.decode(msgspec.json.encode(loaded), type=config.Config))  # as its processes get it
        Roster.new().broker_files(loaded.broker_host)
        Machine(station)

    return _file(station / "config.toml", read, CONFIG, CONFIG + b"[x]\n", b'models = "state"\n' + CONFIG)


def radio(folder):
    drone = _fleet(folder).drone(1)
    sample = b'version = 1\nmode = "mesh"\ncountry = "CH"\nchannel = 36\nmulticast_mbps = 12\n'
    return _file(drone / "radio.toml", lambda _: Machine(drone).radio.supplicant_config("id", "key"), sample)


def flight(folder):
    sample = b'drones = 3\nseconds = 20.0\nflight = "lanes"\nkills = [5]\ngps = false\nrouter = "htlr"\n'
    path = folder / "scenario.toml"
    return _file(path, lambda _: scenario.from_args(argparse.Namespace(scenario=path)), sample, b'tracks = ["a"]\n')


def keys(folder):
    drone = _fleet(folder).drone(1)
    originals = {path: path.read_bytes() for path in sorted((drone / "keys").iterdir())}

    def feed(data):
        """In place of the file that it is most like."""
        path = min(originals, key=lambda path: abs(len(originals[path]) - len(data)))
        path.write_bytes(data)
        try:
            Machine(drone), tls_context(drone)
            own = Keys.load(drone)
            for node in own.peers:
                own.shared_with(node)
        finally:
            path.write_bytes(originals[path])

    return feed, list(originals.values())


def roster(folder):
    fleet = _fleet(folder)

    def read(_):
        loaded = Roster.load(fleet.station)
        loaded.key_files(THE_STATION), loaded.broker_files("10.77.255.1"), fleet.describe()

    fleet.add([2])
    fleet.revoke(2)
    return _file(fleet.station / "keys/roster.json", read)


def saved_fleet(folder):
    backup.save(_fleet(folder), path := folder / "backup")
    sample, names = path.read_bytes(), iter(range(10**9))

    def feed(data):
        with contextlib.suppress(Exception):
            saved = json.loads(data)
            saved["sha256"] = backup._digest({name: base64.b64decode(text) for name, text in saved["files"].items()})
            data = json.dumps(saved).encode()
        path.write_bytes(data)
        backup.restore(Fleet(folder / str(next(names))), path)

    return feed, [sample]


def mission(folder):
    def read(path):
        if (flown := read_mission(path, HOME)).duration_s < 600:  # a longer forecast takes a second
            forecast = Forecast([flown], HOME, Radio())
            json.dumps(forecast.report(), allow_nan=False), forecast.picture()

    items = [
        {
            "type": "SimpleItem",
            "command": int(row[3]),
            "frame": int(row[2]),
            "doJumpId": int(row[0]),
            "params": list(map(float, row[4:11])),
        }
        for row in map(bytes.split, WAYPOINTS.splitlines()[2:])
    ]
    items[2] = {"type": "ComplexItem", "complexItemType": "survey", "TransectStyleComplexItem": {"Items": [items[2]]}}
    plan = {
        "fileType": "Plan",
        "version": 1,
        "mission": {"items": items, "plannedHomePosition": HOME, "hoverSpeed": 5.0},
    }
    return _file(folder / "mission", read, WAYPOINTS, json.dumps(plan).encode())


def tlog(folder):
    frames = [frame.raw for frame in recorded_frames().values()] * 2
    sample = b"".join(struct.pack(">Q", 10**15 + 10**4 * number) + raw for number, raw in enumerate(frames))
    path = folder / "flight.tlog"

    def feed(data):
        pieces = data.split(b"\xfd")
        path.write_bytes(b"".join([pieces[0], *(checksummed(b"\xfd" + piece) for piece in pieces[1:])]))
        json.dumps(read_tracks.__wrapped__((str(path),)), allow_nan=False)

    return feed, [sample]


def trace(folder):
    def read(path):
        assert all(0 <= contact.start <= contact.end and contact.a < contact.b for contact in read_trace(path))

    return _file(
        folder / "trace", read, b"# a trace\n0 CONN 1 2 up\n2.5 CONN 2 3 up bt\n4 C M1 1 2 9\n9 CONN 2 1 down\n"
    )


def manifest(folder):
    (folder / "hedgehop.onnx").write_bytes((SHIPPED / "hedgehop.onnx").read_bytes())
    sample = (SHIPPED / "hedgehop.json").read_bytes()
    return _file(
        folder / "hedgehop.json", lambda _: Experts(*read_model(folder, Learned.model, Learned.columns)), sample
    )


def selector(folder):
    state = selection.observe([selection.Learner(100)], 0.1, 10)
    path = folder / selection.SHIPPED.name
    return _file(path, lambda _: selection.Policy.load(folder).logits(state), selection.SHIPPED.read_bytes())


def recording(folder):
    field = Field(folder)
    field.fly_out(26)
    field.desk.log("froze the models", field.now)

    def read(_):
        (found := recordings.find(folder)).row()
        story = Story(found.entries())
        for make in formats.FILES.values():
            make(story, found.flight)

    return _file(next((folder / "state/console").glob("flight-*.log")), read)


def drone_state(_):
    swarm = Swarm("measured")
    swarm.run(11)
    files = swarm.nodes[1].mesh.files | {domains.SAVED: ONE_DOMAIN}
    files[foresight.FILE] = msgspec.json.encode(foresight.Score(1, 9.0, 2, 1, 1, [1.5]))

    def feed(data):
        node = Swarm("measured", dict.fromkeys(files, data), seconds=0).nodes[1]
        node.services.append(foresight.Foresight(node.router, node.backend, 100))
        node.poll(111), node.status(111)

    return feed, [data for name, data in files.items() if not name.endswith(".log")]


def station_state(_):
    ground = Ground(KEY, host := Host(), 0)
    ground.publisher.rollback(HEDGE, 0)
    ground.learning.reputation.judge(1, "samples", "its labels are false")
    Desk(host, 1, 0).save()
    rounds = reports.encode({"format": 1, "number": 3, "version": 0, "weights": b""})
    files = host.files | {domains.SAVED: ONE_DOMAIN, "rounds": rounds}

    def feed(data):
        ground = Ground(KEY, damaged := Host(dict.fromkeys(files, data)), 0)
        ground.on_connect(0), ground.poll(1), ground.status(1), Desk(damaged, 1, 0).poll(1)
        ground.publisher.rollback(HEDGE, 0)
        ground.learning.reputation.judge(1, "samples", "its labels are false")

    return feed, list(files.values())


def carry_state(_):
    swarm = Couriers()
    swarm.send(1, 100)
    swarm.run(2)
    shelf = swarm.shelves[1]
    paths = [f"{folder}/{name}" for folder in ("state/carry", "outbox/sending") for name in shelf.names(folder)]
    files = {path: shelf.read(path, 0, 10**6) for path in paths}

    def feed(data):
        for path, content in files.items():
            shelf.put(path, data if path.endswith(".json") else content)
        swarm.restart(1)
        swarm.run(1, (1, 2))
        swarm.couriers[1].status(swarm.now)

    return feed, [content for path, content in files.items() if path.endswith(".json")]


def image(folder):
    table = struct.pack("<4xB3xII4xB3xII32x2s", 0x0C, 1, 1, 0x83, 2, 1, b"\x55\xaa")
    sample = (bytes(446) + table).ljust(3 * 512, b"\0")

    def feed(data):
        (path := folder / ("a.img.xz" if data.startswith(b"\xfd") else "a.img")).write_bytes(data)
        found = Image(path, folder)
        assert found.boot.start > 0 and found.boot.end <= found.root.start < found.root.end <= found.path.stat().st_size

    return feed, [sample, sample[:512], lzma.compress(sample, preset=0)]


def tiles(folder):
    with contextlib.closing(sqlite3.connect(path := folder / "map.mbtiles")) as db, db:
        db.executescript("PRAGMA page_size = 512; CREATE TABLE tiles (zoom_level, tile_column, tile_row, tile_data)")
        db.execute("INSERT INTO tiles VALUES (0, 0, 0, ?)", [b"\x89PNG"])
    return _file(path, lambda _: Tiles(path).get(0, 0, 0))


def radio_listing(_):
    def feed(data):
        iw.devices(text := data.decode(errors="replace")), iw.abilities(text)

    return feed, [
        b"phy#0\n\tInterface wlan0\n\t\ttype mesh point\n\t\tchannel 6 (2437 MHz)\n",
        b"\tSupported interface modes:\n\t\t * IBSS\n\t\t * mesh point\n\t\t* 2412.0 MHz [1] (no IR)\n",
    ]


def url(_):
    def feed(data):
        """No name is looked up, and nothing is opened."""
        with mock.patch.object(socket, "gethostbyname", lambda name: name.encode("idna") and "127.0.0.1"):
            opener(data.decode(errors="surrogateescape"))

    return feed, [b"udpin:127.0.0.1:14550", b"tcp://laptop:5760", b"/dev/ttyAMA0:57600"]
