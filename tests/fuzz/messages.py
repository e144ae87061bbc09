"""Targets for what comes from other machines and programs.

Each gives a function to feed, and valid samples. Where it can, it seals, signs or checksums what it is fed, as a
lost drone could, and hands it to the running logic: a value that decodes may still break whoever uses it.
"""

import asyncio
import contextlib
import functools
import json
import operator
import socket
import struct
from collections import deque
from pathlib import Path
from random import Random

import msgspec
import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from groundstation.bridge import Switchboard
from groundstation.console.guard import Guard
from groundstation.console.inbox import delivered
from groundstation.domains import DomainSettings
from groundstation.ground import Ground
from groundstation.position import Position, Receiver
from groundstation.settings import Settings
from groundstation.watch import view
from groundstation.watch.desk import Desk
from onboard import domains, envelope, findings, guard, reports, rounds, seal, topics
from onboard.autopilot.bridge import Bridge, Parcel
from onboard.autopilot.frames import V1, Framer, split
from onboard.autopilot.vehicle import Vehicle
from onboard.drivers import firewall, netlink
from onboard.drivers.loop import Loop
from onboard.drivers.signals import STRONGEST_DBM, WEAKEST_DBM, SignalPort
from onboard.drivers.status import SOCKET, StatusSocket
from onboard.drivers.wifi import Wifi
from onboard.errors import Rejected
from onboard.host import STATION
from onboard.learner import HISTORY
from onboard.links.experts import SHIPPED
from onboard.links.features import FEATURES
from onboard.links.learned import Learned
from onboard.motion import Fix, Place
from onboard.node import Identity, Node
from onboard.post import MAX_PAYLOAD, Kind
from onboard.rollout import HEDGE, LINK_SLOTS
from onboard.routing import wire
from onboard.steering import experience, messages
from tests.onboard.carry.conftest import Swarm as Couriers
from tests.onboard.drivers.test_wifi import STATION as STATION_DUMP
from tests.onboard.drivers.test_wifi import Recorded
from training import client, ddqn

KEY = bytes(32)
HOME = Place(47.0, 8.0, 500.0)
STEP_S = 0.1  # that passes with each input
RECORDINGS = Path(__file__).parents[1] / "onboard/autopilot/recordings"
ONE_DOMAIN = reports.encode(domains.DomainMap(1, (domains.Domain(1, 1, (1, 2, STATION)),), steering=True))


class Host:
    """A mesh and a backend that only take notes."""

    def __init__(self, files=()):
        self.files, self.sent, self.published = dict(files), deque(maxlen=100), {}
        self.save, self.load = self.files.__setitem__, self.files.get
        self.set_neighbour = self.set_route = self.steer = lambda *_: None

    def transmit(self, datagram, neighbour):
        self.sent.append((neighbour, datagram, False))

    def send(self, destination, datagram, dscp):
        self.sent.append((destination, datagram, True))

    def publish(self, topic, payload, *, retain=False):
        self.published[topic] = payload
        if topic.endswith("/status"):
            try:
                reports.decode_status(payload)
            except Rejected as error:
                raise AssertionError("an input made an honest machine's own report unreadable") from error


class Swarm:
    """The station and drones 1 and 2, all in reach."""

    def __init__(self, router="hedgehop", files=(), seconds=3):
        self.now, self.nodes, ids = 100.0, {}, (STATION, 1, 2)
        public = Ed25519PrivateKey.from_private_bytes(KEY).public_key().public_bytes_raw()
        for number, node in enumerate(ids):
            identity, host = (
                Identity(node, bytes([2, 0, 0, 0, 0, number]), KEY, public, KEY, dict.fromkeys(ids, KEY)),
                Host(files),
            )
            self.nodes[node] = Node(identity, host, host, Random(node), self.now, router)
            self.nodes[node].fix = Fix(HOME.moved(50 * number, 0, 0), (1.0, 0.0, 0.0), float("inf"))
        self.run(seconds)

    def run(self, seconds=STEP_S):
        for _ in range(round(seconds / STEP_S)):
            self.now += STEP_S
            for node in self.nodes.values():
                if self.now >= node.deadline:
                    node.poll(self.now)
            while sender := next((node for node in self.nodes.values() if node.mesh.sent), None):
                self._carry(sender, *sender.mesh.sent.popleft())
        json.dumps(self.nodes[1].status(self.now), allow_nan=False, default=float)

    def _carry(self, sender, to, datagram, routed):
        for number, node in self.nodes.items():
            if routed and to == number:
                node.on_datagram(sender.identity.node, datagram, self.now)
            elif not routed and to in (None, number) and node is not sender:
                node.receive(datagram, self.now)

    def watch(self):
        """Makes drone 1 send its fullest report at its next tick."""
        self.nodes[1].on_message(topics.to(1, "watch"), reports.encode(reports.Watch(1, 500, [2], True)), self.now)

    def poster(self, kind, to, *senders):
        posts = [self.nodes[node].open_post(kind, lambda *_: None) for node in senders]

        def feed(data):
            if data:
                posts[len(data) % len(posts)].send(to, data[:MAX_PAYLOAD], self.now)
            self.run()

        return feed


def stranger(_):
    swarm = Swarm("measured")
    victim, other = swarm.nodes[1], swarm.nodes[2]
    heard = []
    victim.open_post(Kind.MAVLINK, lambda *message: heard.append(message))
    other.open_post(Kind.MAVLINK, print).send(1, b"x", swarm.now)
    other.goodbye(swarm.now)
    samples = [datagram for _, datagram, _ in other.mesh.sent]

    def feed(data):
        if data not in samples:
            victim.receive(data, swarm.now)
            victim.on_datagram(2, data, swarm.now)
            assert set(victim.router.links) == {STATION, 2} and not heard

    return feed, samples


def echoes(_):
    """What lies inside the encryption, before the payload."""
    ours, theirs = (seal.Channel(KEY, node, bytes([node]) * seal.SESSION_BYTES, 0, 1) for node in (1, 2))
    with contextlib.suppress(Rejected):
        theirs.open(ours.seal(b"", 0), 0)
    cipher, size = theirs._cipher, seal._HEADER.size
    first = theirs.seal(b"payload", 0)

    def feed(data):
        header = theirs.seal(b"", 0)[:size]
        ours.open(header + cipher.encrypt(header[seal._NONCE], data, header), 0)
        ours.seal(b"", 0)

    return feed, [cipher.decrypt(first[seal._NONCE], first[size:], first[:size])]


def beacon(router, _):
    swarm, samples = Swarm(router), []
    sender = swarm.nodes[2].router
    seal_as_sender = sender._channel.seal
    sender._channel.seal = lambda payload, *more, **named: (
        samples.append(payload) or seal_as_sender(payload, *more, **named)
    )
    swarm.run(1)
    sender._channel.seal = seal_as_sender

    def feed(data):
        swarm.watch()
        datagram = seal_as_sender(data, swarm.now)
        for node in (1, STATION):
            swarm.nodes[node].receive(datagram, swarm.now)
        swarm.run()

    return feed, [
        *samples,
        wire.encode(wire.Beacon(requests=[(1, STATION, 9, 3)])),
        wire.encode(wire.Probe(1, asks=True)),
    ]


def steering(_):
    """Drone 1 is the controller, and drone 2 a member."""
    swarm = Swarm("measured")
    for node in swarm.nodes.values():
        node.on_message(domains.TOPIC, ONE_DOMAIN, swarm.now)
    flow = 2, STATION, 0
    swarm.nodes[1].traffic = {flow: 50_000, (1, STATION, 0): 90_000}
    to_controller = swarm.poster(Kind.STEERING, 1, 2, STATION)

    def feed(data):
        with contextlib.suppress(Rejected):
            if isinstance(orders := messages.decode(data), messages.Orders):
                swarm.nodes[2].steering.member.obey(orders, swarm.now)
        to_controller(data)
        swarm.run(0.4)

    report = messages.Report(
        1, {1: 500, STATION: 3000}, 100, 20_000, [(flow, 50_000, STATION)], {STATION: (30, [STATION, 1])}
    )
    return feed, list(
        map(reports.encode, [report, report, messages.Orders(1, [STATION], [(flow, 1)]), messages.Ping(1, 1)])
    )


def carrying(_):
    recording, swarm = Couriers(), Couriers()  # alike, so that the samples name bundles that exist
    for each in recording, swarm:
        each.send(1, 3000)
        each.run(2)
    recording.run(2, (1, 2))
    recording.run(2, (2, STATION))

    def feed(data):
        for node in (1, 2, STATION):
            swarm.couriers[node].receive(3, data, swarm.now)
        swarm.run(0.25, (1, 3), (2, 3))
        json.dumps(swarm.couriers[2].status(swarm.now), allow_nan=False)

    return feed, sorted({payload for *_, payload in recording.sent})


def recorded_frames():
    """One recorded frame of each kind."""
    frames = Framer().feed((RECORDINGS / "first-leg.bin").read_bytes())
    return {frame.message_id: frame for frame in frames}


def checksummed(data):
    def mended(frame):
        if not (known := mavlink.mavlink_map.get(frame.message_id)):
            return frame.raw
        end = (6 if frame.raw[0] == V1 else 10) + frame.raw[1]
        checksum = mavlink.x25crc(frame.raw[1:end] + bytes([known.crc_extra])).crc
        return frame.raw[:end] + struct.pack("<H", checksum) + frame.raw[end + 2 :]

    whole = b"".join(map(mended, split(data)))
    return whole + data[len(whole) :]


def autopilot(_):
    swarm, frames, framer = Swarm(), recorded_frames(), Framer()
    vehicle = Vehicle(frames[mavlink.MAVLINK_MSG_ID_HEARTBEAT].system)
    wanted = [frames[number].raw for number in vehicle._readers if number in frames]

    def feed(data):
        for frame in Framer().feed(b"".join(wanted)) + framer.feed(checksummed(data)):
            vehicle.receive(frame, swarm.now)
        swarm.nodes[1].fix, swarm.nodes[1].battery = vehicle.fix(swarm.now), vehicle.battery(swarm.now)
        vehicle.poll(swarm.now)
        swarm.watch()
        swarm.run(0.4)

    return feed, [*wanted, (RECORDINGS / "mavlink1.bin").read_bytes()[:200]]


def bridge(way, _):
    swarm, jobs = Swarm("measured"), []
    station, drone = swarm.nodes[STATION], swarm.nodes[1]
    board = Switchboard(station, len, lambda _, job: jobs.append(job))
    station.services.append(board)
    drone.services.append(Bridge(drone, Vehicle(1), len, lambda _, job: jobs.append(job), swarm.now))
    command = mavlink.MAVLink_command_long_message(1, 1, 400, 0, *[0] * 7).pack(mavlink.MAVLink(None, 255))
    text = mavlink.MAVLink_param_set_message(1, 1, b"RTL_ALT", 1, 9).pack(mavlink.MAVLink(None, 255))
    heartbeat = recorded_frames()[mavlink.MAVLINK_MSG_ID_HEARTBEAT]
    if way == "ground":
        samples, post = [command, text], lambda data: board.from_ground(checksummed(data), 0, swarm.now)
    elif way == "up":
        samples = [Parcel(True, heartbeat.system, heartbeat.raw).encode(), Parcel(True, 1, b"", 7).encode()]
        post = swarm.poster(Kind.MAVLINK, STATION, 2)
    else:
        samples, post = [Parcel(True, 0, command + text, 7).encode()], swarm.poster(Kind.MAVLINK, 1, STATION)

    def feed(data):
        post(data)
        board.from_ground(command, 0, swarm.now)
        for _ in range(len(jobs)):
            jobs.pop(0)(swarm.now)
        swarm.run()

    return feed, samples


def _samples(count):
    rows = np.random.default_rng(0).integers(0, 256, (count, len(FEATURES) + 1), np.uint8)
    return reports.encode_samples(reports.Samples(Learned.model, rows))


def model(_):
    swarm = Swarm()
    scorer, name = swarm.nodes[1].router.policy.scorer, LINK_SLOTS[HEDGE]
    factors = envelope.pack({name: np.ones(len(scorer.manifest.experts), np.float32)})
    key = Ed25519PrivateKey.from_private_bytes(KEY)

    def feed(data):
        swarm.nodes[1].rollout.versions.clear()
        for payload in (data, key.sign(envelope._CONTEXT + data) + data):
            swarm.nodes[1].on_message(topics.model(HEDGE), payload, swarm.now)
        swarm.watch()
        swarm.run(0.4)

    return feed, [reports.encode(envelope.Envelope(1, HEDGE, 1, scorer.manifest.contract, factors, {"error": 0.1}))]


def to_drone(_):
    swarm = Swarm()
    swarm.nodes[1].traffic = {(1, STATION, 0): 90_000}

    def feed(data):
        for topic in (domains.TOPIC, topics.to(1, "watch")):
            swarm.nodes[1].on_message(topic, data, swarm.now)
        swarm.run(0.4)

    return feed, [ONE_DOMAIN, reports.encode(reports.Watch(1, 500, [2, STATION], True))]


def to_learner(_):
    jobs = client.Client(1, Host(), Random(0))
    jobs.on_message(HISTORY, _samples(client.MIN_SAMPLES), 0)
    weights = envelope.pack({"": np.zeros(client.SIZE, np.float32)})[""]

    def feed(data):
        jobs.on_message(topics.to(1, rounds.INVITATION), data, 0)

    return feed, [reports.encode(rounds.Invitation(1, b"ticket", weights))]


def _status():
    swarm = Swarm()
    swarm.watch()
    swarm.run(1)
    return swarm.nodes[1].mesh.published[topics.up(1, "status")]


def to_ground(kind, _):
    sharing = "average" if kind == experience.WEIGHTS else "distil"
    settings = Settings(domains=DomainSettings(steering=True, sharing=sharing))
    host, clock = Host({domains.SAVED: ONE_DOMAIN}), iter(np.arange(0, 1e5, STEP_S).tolist())
    ground = Ground(KEY, host, 0, settings=settings)
    for _ in range(3):
        ground.on_message(topics.up(STATION, guard.STATION_HISTORY), _samples(client.MIN_SAMPLES), 0)
    ground.on_message(topics.up(1, rounds.OFFER), reports.encode(rounds.Offer(1, 500)), 0)
    ground.poll(0)
    ticket = reports.decode(host.published[topics.to(1, rounds.INVITATION)], rounds.Invitation).ticket
    change = rounds.compress(np.full(client.SIZE, 0.01, np.float32), np.random.default_rng(0))
    samples = {
        "status": _status,
        "samples": lambda: _samples(10),
        guard.KIND: lambda: reports.encode(guard.Fallback(1, True, 0.2, 0.1)),
        rounds.OFFER: lambda: reports.encode(rounds.Offer(1, 500)),
        rounds.UPDATE: lambda: reports.encode(rounds.Update(1, ticket, 500, *change)),
        experience.EXPERIENCE: (SHIPPED / experience.FILE).read_bytes,
        experience.WEIGHTS: lambda: experience.encode_weights(ddqn.initial(ddqn.WIDTH, 0), 100),
    }

    def feed(data):
        now = next(clock)
        for node in (1, 2):
            ground.on_message(topics.up(node, kind), data, now)
        ground.poll(now)
        answers = [ground.status(now), *(handler({}, now) for handler in ground.services.handlers().values())]
        json.dumps(answers, allow_nan=False, default=float)

    return feed, [samples[kind]()]


def to_console(_):
    desk, status, clock = Desk(Host(), 1, 0), _status(), iter(range(10**6))
    reach = reports.encode(reports.Reach(1, {1: 99, 2: 60}))

    def feed(data):
        now = next(clock)
        desk.on_message(topics.up(STATION, "reach"), reach, now)
        desk.on_message(topics.up(2, "status"), status, now)
        for node, kind in (1, "status"), (STATION, "status"), (STATION, "reach"), (1, findings.KIND):
            desk.on_message(topics.up(node, kind), data, now)
        desk.on_message(data.decode(errors="replace"), status, now)
        desk.viewed(now, (1, 2))
        desk.poll(now)
        pages = view.frame(desk, now), view.drone_details(desk, 1, now), view.link_details(desk, (1, 2), now)
        msgspec.json.encode(pages)

    checkup = findings.encode([findings.Finding("radio", "no-go", "missing", "plug it in")])
    return feed, [status, status, reach, checkup, topics.up(3, "status").encode()]


def gps(_):
    receiver, links = Receiver(), Swarm("measured").nodes[STATION].router.links.values()
    position = Position("gps", lambda: receiver.fix, lambda _: False)

    def feed(data):
        receiver.feed(data + b"\n$%s*%02X\n" % (data, functools.reduce(operator.xor, data, 0)), 0)
        position.review(links, 0)
        json.dumps(receiver.fix, allow_nan=False)

    return feed, [
        b"GPGGA,101500,4700.000,N,00800.000,E,1,09,0.9,500.0,M,47.0,M,,",
        b"GPRMC,101500,A,4700.000,N,00800.000,E,1.5,80.0,010125,,",
        b'{"class":"TPV","mode":3,"lat":47.0,"lon":8.0,"altMSL":500.0,"speed":1.0,"track":80.0}',
    ]


def signals(_):
    port, radio = SignalPort(0), socket.socket(type=socket.SOCK_DGRAM)

    def feed(data):
        radio.sendto(data[:60_000], port._socket.getsockname())
        assert all(len(mac) == 6 and WEAKEST_DBM <= dbm <= STRONGEST_DBM for mac, dbm in port.read().items())

    return feed, [b'{"02:00:00:00:00:02": -81, "02-00-00-00-00-0A": -60.5}']


def requests(folder):
    loop = Loop(len)
    server = StatusSocket(folder, loop, patience_s=1)
    server.handlers |= Ground(KEY, Host(), 0).services.handlers()

    def feed(data):
        with socket.socket(socket.AF_UNIX) as asker:
            asker.connect(str(folder / SOCKET))
            asker.sendall(data[:60_000])
            asker.shutdown(socket.SHUT_WR)
            for _ in range(3):  # to accept it, to read it, and to see its end
                loop.turn(0)
            assert json.loads(asker.recv(1 << 20, socket.MSG_DONTWAIT) or "{}").keys() in ({"answer"}, {"error"})

    orders = [{"action": action, "slot": HEDGE, "version": 0, "node": 1} for action in ("show", "rollback", "pardon")]
    return feed, [json.dumps({"version": 1, "name": "models", "arguments": order}).encode() for order in orders]


def http(folder):
    """The first line is the path and the query, and the rest are headers."""
    token, passed, loop = "t" * 32, [], asyncio.new_event_loop()
    (folder / "inbox/1").mkdir(parents=True)
    (folder / "inbox/1/a").touch()
    (folder / "secret").touch()

    async def note(*arguments):
        passed.append(len(arguments) > 1)

    def feed(data):
        target, *lines = data.split(b"\n")
        path, _, query = target.partition(b"?")
        headers = [tuple(line.partition(b": ")[::2]) for line in lines]
        scope = {
            "type": "http",
            "scheme": "http",
            "path": path.decode("latin-1"),
            "query_string": query,
            "headers": headers,
        }
        passed.clear()
        loop.run_until_complete(Guard(note, token, ["localhost"])(scope, note, note))
        assert token.encode() in data or not any(passed)
        source, _, name = scope["path"].removeprefix("/inbox/").partition("/")
        assert delivered(folder, source, name) in (None, folder.resolve() / "inbox/1/a")

    start = "/inbox/1/../../secret\nhost: localhost:8770\norigin: http://localhost:8770\ncontent-length: 5\n"
    samples = [
        f"{start}authorization: Bearer {token}",
        f'{start}cookie: a="b"; c=1',
        f"/?token={token}\nhost: localhost",
    ]
    return feed, [sample.encode() for sample in samples]


def kernel(_):
    """Only the kernel writes these, so the one demand on damaged ones is that reading them ends."""
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def feed(data):
        theirs.send(data[:60_000])
        readers = [
            lambda: netlink.Netlink(netlink.ROUTE, ours).request(16, 0, b""),
            lambda: Wifi(Recorded(data.hex()), 0, "lo").read(0),
            lambda: firewall._nft_rule(data, b"mesh0", 2),
            lambda: list(firewall._legacy_rules(data, 0, bytes(16))),
        ]
        for reader in readers:
            with contextlib.suppress(OSError, LookupError, OverflowError, struct.error):
                reader()
        theirs.recv(100)

    rule = netlink.nested(1, netlink.text(1, "meta"), netlink.nested(2, netlink.attribute(2, b"\0\0\0\6")))
    station = bytes.fromhex(STATION_DUMP.format(received=9, sent=8, retries=2, failed=1))
    return feed, [struct.pack("=IHHII4xIHHIIi", 20, 16, 0, 1, 0, 20, 3, 0, 1, 0, 0), station, rule, bytes(160)]
