"""What the kernels do: forward packets hop by hop through the installed tables, and hold those with no route."""

import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onboard.hold import Hold
from onboard.host import CONTROL_DSCP, Flow
from sitl.score import Scorer, closes_loop
from sitl.sim.clock import Clock
from sitl.world.air import Air
from sitl.world.traffic import UDP_HEADERS
from sitl.world.world import World

TTL = 64


@dataclass(slots=True)
class Packet:
    flow: Flow
    size: int  # of the Ethernet frame
    on_arrival: Callable[..., None]
    arguments: tuple[Any, ...] = ()
    overhead: bool = False
    ttl: int = TTL


class Network:
    """Lists are indexed by radio; `tables` is keyed by node id."""

    def __init__(
        self,
        world: World,
        clock: Clock,
        scorer: Scorer,
        on_datagram: Callable[[int, bytes], None],
        on_routed: Callable[[int, int, bytes], None],
        on_no_route: Callable[[int, int], None],
    ) -> None:
        self.air = Air(world, random.Random(f"air {world.scenario.seed}"), self._deliver)
        self.air.on_attempt = scorer.meter.attempt
        self.tables: dict[int, dict[int, int]] = {node: {} for node in world.ids}
        self.steered: dict[Flow, dict[int, int]] = {}  # the nodes that steer each flow, and their next hops
        self.radio_of = {node: radio for radio, node in enumerate(world.ids)}
        self.on_datagram, self.on_routed = on_datagram, on_routed  # faults are injected by wrapping these
        self._on_no_route = on_no_route
        self._ids, self._clock, self._scorer = world.ids, clock, scorer
        self._holds: list[Hold[Packet]] = [Hold() for _ in world.ids]
        self._bytes: list[dict[Flow, int]] = [defaultdict(int) for _ in world.ids]
        self._up = [False] * len(world.ids)

    def set_power(self, radio: int, on: bool) -> None:
        self._up[radio] = on
        self.tables[self._ids[radio]].clear()
        self._holds[radio] = Hold()
        for flow in list(self.steered):
            self.steer(radio, flow, None)

    def transmit(self, radio: int, datagram: bytes, neighbour: int | None) -> None:
        size = len(datagram) + UDP_HEADERS
        self._scorer.overhead(size)
        to = None if neighbour is None else self.radio_of[neighbour]
        self.air.send(radio, to, datagram, size, CONTROL_DSCP, self._clock.now)

    def send(self, radio: int, destination: int, datagram: bytes, dscp: int) -> None:
        """A service's datagram. It leaves once its sender has returned, as it would from a socket."""
        source = self._ids[radio]
        arrival = self.radio_of.get(destination), source, datagram
        packet = Packet(
            (source, destination, dscp), len(datagram) + UDP_HEADERS, self.on_routed, arrival, overhead=True
        )
        self._clock.after(0, self.forward, radio, packet)

    def set_route(self, radio: int, destination: int, via: int | None) -> None:
        node = self._ids[radio]
        if via is None:
            self.tables[node].pop(destination, None)
            return
        self.tables[node][destination] = via
        self._scorer.loops += closes_loop(self.tables, node, destination)
        for flow in self.steered:
            if flow[1] == destination:
                self._check_flow(node, flow)
        for packet in self._holds[radio].release(destination, self._clock.now):
            self._send_to(radio, via, packet)

    def steer(self, radio: int, flow: Flow, via: int | None) -> None:
        node, hops = self._ids[radio], self.steered.setdefault(flow, {})
        if via is None:
            hops.pop(node, None)
        else:
            hops[node] = via
        if hops:
            self._check_flow(node, flow)
        else:
            del self.steered[flow]

    def _check_flow(self, node: int, flow: Flow) -> None:
        destination = flow[1]
        routed = {each: table[destination] for each, table in self.tables.items() if destination in table}
        followed = {each: {destination: via} for each, via in (routed | self.steered[flow]).items()}
        self._scorer.loops += closes_loop({each: followed.get(each, {}) for each in self._ids}, node, destination)

    def forward(self, radio: int, packet: Packet) -> None:
        if not self._up[radio]:
            return
        node, destination = self._ids[radio], packet.flow[1]
        if node == destination:
            packet.on_arrival(*packet.arguments)
            return
        packet.ttl -= 1
        if packet.ttl < 0:
            return
        self._bytes[radio][packet.flow] += packet.size
        via = self.tables[node].get(destination)
        if self.steered and packet.flow in self.steered:
            via = self.steered[packet.flow].get(node, via)
        if via is not None:
            self._send_to(radio, via, packet)
        else:
            self._holds[radio].add(destination, packet, packet.size, self._clock.now)
            self._on_no_route(radio, destination)

    def take_traffic(self, radio: int) -> dict[Flow, int]:
        """Bytes that a radio has sent or forwarded since the last call."""
        counted, self._bytes[radio] = self._bytes[radio], defaultdict(int)
        return counted

    def _send_to(self, radio: int, via: int, packet: Packet) -> None:
        if packet.overhead:
            self._scorer.overhead(packet.size)
        self.air.send(radio, self.radio_of[via], packet, packet.size, packet.flow[2], self._clock.now)

    def _deliver(self, radio: int, frame: bytes | Packet, now: float) -> None:
        if isinstance(frame, bytes):
            self.on_datagram(radio, frame)
        else:
            self.forward(radio, frame)
