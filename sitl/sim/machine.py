"""A simulated companion computer: it does for a Node what the agent does on a real one."""

import math
import random
from collections.abc import Callable
from functools import partial

from onboard.host import STATION, Flow, Mesh, NodeBackend
from onboard.node import Identity, Node
from onboard.reconnect import Backoff
from sitl.sim.mqtt import Broker, Client, MeshClient
from sitl.world.world import World

NodeFactory = Callable[[Identity, Mesh, NodeBackend, random.Random, float], Node]

WAKE_LATENCY_S = 0.0002  # from a deadline to the poll that serves it
REPORT_S = 0.1  # the radio is read before a poll, but no more often than this
ENDURANCE_S = 1800.0  # of a full battery
BOOT_S = 10.0  # what the monotonic clock reads when the agent starts after a power cut


class Services:
    """A Backend: an MQTT client, and files that outlive the program that wrote them."""

    client: Client

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._early: list[tuple[str, bytes, bool]] | None = []  # published before there was a client

    def attach(self, client: Client) -> None:
        self.client, early, self._early = client, self._early, None
        client.open()
        for message in early or ():
            client.publish(*message)

    def detach(self) -> None:
        self.client.close()
        self._early = []

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        if self._early is None:
            self.client.publish(topic, payload, retain)
        else:
            self._early.append((topic, payload, retain))

    def save(self, name: str, data: bytes) -> None:
        self.files[name] = data

    def load(self, name: str) -> bytes | None:
        return self.files.get(name)


class NodeServices(Services):
    def __init__(self, send: Callable[[int, bytes, int], None]) -> None:
        super().__init__()
        self._send = send

    def send(self, destination: int, datagram: bytes, dscp: int) -> None:
        self._send(destination, datagram, dscp)


class Machine:
    """It is its node's Mesh. `node` is the running one or, while `on` is false, the last that ran."""

    node: Node

    def __init__(self, radio: int, identity: Identity, world: World, broker: Broker, factory: NodeFactory) -> None:
        self.radio, self.on = radio, False
        self.services = NodeServices(partial(broker.network.send, radio))
        self.on_start: list[Callable[[Machine], None]] = []  # called with each new node in place
        self._identity, self._world, self._broker, self._factory = identity, world, broker, factory
        self._clock, self._network = broker.clock, broker.network
        self._seeds = random.Random(f"machine {world.scenario.seed} {radio}")
        self._pauses = random.Random(f"mqtt {world.scenario.seed} {radio}")
        self._uplink: MeshClient | None = None
        self._skew = 0.0  # its monotonic clock, less the simulation's
        self._wake_for = math.inf  # the node's deadline for which a poll is booked
        self._report_due = 0.0
        self.gps_jump = (0.0, 0.0, 0.0)  # metres added to its position, as a fault

    @property
    def now(self) -> float:
        return self._clock.now + self._skew

    def start(self) -> None:
        if self._clock.now:
            self._skew = BOOT_S - self._clock.now
        self.on, self._wake_for = True, math.inf
        self._network.set_power(self.radio, True)
        rng = random.Random(self._seeds.getrandbits(64))
        self.node = self._factory(self._identity, self, self.services, rng, self.now)
        for callback in self.on_start:
            callback(self)
        where = self._broker, self.node.subscriptions, self._on_message
        if self.radio:
            backoff = Backoff(self._pauses, lambda: len(self.node.router.table.routes))
            self._uplink = MeshClient(*where, self._identity.node, backoff)
        self.services.attach(self._uplink or Client(*where))
        self._book_poll()

    def cut_power(self) -> None:
        self.on = False
        self._network.set_power(self.radio, False)
        self.services.detach()

    def jump_clock(self, seconds: float) -> None:
        self._skew, self._wake_for = self._skew + seconds, math.inf
        self._book_poll()

    def transmit(self, datagram: bytes, neighbour: int | None) -> None:
        self._network.transmit(self.radio, datagram, neighbour)

    def set_neighbour(self, node: int, mac: bytes | None) -> None:
        """Simulated frames are addressed by radio, so there is nothing to pin."""

    def set_route(self, destination: int, via: int | None) -> None:
        self._network.set_route(self.radio, destination, via)
        if destination == STATION and self._uplink:
            self._uplink.set_reachable(via is not None)

    def steer(self, flow: Flow, via: int | None) -> None:
        self._network.steer(self.radio, flow, via)

    def receive(self, datagram: bytes) -> None:
        if self.on:
            self.node.receive(datagram, self._clock.now + self._skew)
            if self.node.deadline < self._wake_for:
                self._book_poll()

    def on_routed(self, source: int, datagram: bytes) -> None:
        if self.on:
            self.node.on_datagram(source, datagram, self.now)
            self._book_poll()

    def on_no_route(self, destination: int) -> None:
        if self.on:
            self.node.on_no_route(destination, self.now)
            self._book_poll()

    def read_gauges(self, interval_s: float) -> None:
        """Hand the node its traffic counters and its battery level."""
        counted = self._network.take_traffic(self.radio)
        self.node.traffic = {flow: size / interval_s for flow, size in counted.items()}
        if self.radio:
            self.node.battery = 1 - self._clock.now / max(ENDURANCE_S, self._world.scenario.duration_s)
        self._book_poll()

    def _on_message(self, topic: str, payload: bytes) -> None:
        self.node.on_message(topic, payload, self.now)
        self._book_poll()

    def _book_poll(self) -> None:
        if (deadline := self.node.deadline) < self._wake_for:
            self._wake_for = deadline
            self._clock.at(max(deadline - self._skew, self._clock.now) + WAKE_LATENCY_S, self._poll, deadline)

    def _poll(self, booked_for: float) -> None:
        if booked_for != self._wake_for or not self.on:
            return
        self._wake_for = math.inf
        if self.now >= self.node.deadline:
            if self._clock.now >= self._report_due:
                self._report_due = self._clock.now + REPORT_S
                self._read_radio()
                self._read_autopilot()
            self.node.poll(self.now)
        self._book_poll()

    def _read_radio(self) -> None:
        air, node, now = self._network.air, self.node, self.now
        for mac, dbm in air.signals(self.radio).items():
            node.on_signal(mac, dbm, now)
        if self._world.scenario.retry_counts:
            for mac, (sent, retries, failed) in air.unicasts(self.radio).items():
                node.on_unicast(mac, sent, retries, failed, now)

    def _read_autopilot(self) -> None:
        fix = self._world.fix(self.radio, self._clock.now)
        if fix and (self._skew or any(self.gps_jump)):
            fix = fix._replace(at=fix.at + self._skew, place=fix.place.moved(*self.gps_jump))
        self.node.fix = fix
