"""The router core. It is handed time, randomness and bytes, and tells a `Mesh` what to do."""

import math
from collections import Counter
from random import Random

from onboard.errors import Rejected
from onboard.host import Mesh
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.links.policy import Policy
from onboard.routing import timers, wire
from onboard.routing.probing import Prober
from onboard.routing.table import COST_SCALE, Table
from onboard.seal import SESSION_BYTES, Channel, Opened

SUSPECT_FORECAST = 0.2
_BROADCAST, _UNICAST = 0, 1  # lanes


def quality(metric: int) -> float:
    """The MLS that a metric stands for, hop costs included."""
    return 0.0 if metric == wire.INFINITY else math.exp(-metric / COST_SCALE)


class Router:
    def __init__(self, node: int, mac: bytes, key: bytes, policy: Policy, mesh: Mesh, rng: Random, now: float) -> None:
        self.node, self.policy = node, policy
        self.own = Own()
        self.links: dict[int, Link] = {}
        self.by_mac: dict[bytes, Link] = {}
        self.table = policy.table = Table(node, mesh.set_route, now)
        self.counters: Counter[str] = Counter()
        self._mac, self._mesh, self._rng = mac, mesh, rng
        self._channel = Channel(key, node, rng.randbytes(SESSION_BYTES), now, timers.MAX_AGE_S)
        self._prober = Prober(self.table, self._ask, self._on_no_answer)
        self._hellos = self._reported = 0
        self.deadline = now
        self._slot = self._hello_at = now + rng.uniform(0, timers.HELLO_S)
        self._urgent_at = self._silence_at = math.inf
        self._tokens, self._call_tokens = timers.URGENT_BURST, timers.CALL_BURST
        self._release_at, self._called_at = now + timers.HOLD_DOWN_S, math.inf

    def _allow_for_leap(self, now: float) -> None:
        """Being late may be a leap of the clock, which must not cut the hold-down short. Start-up time does count."""
        if self._release_at < math.inf:
            if (late_s := now - max(self.deadline, self._called_at)) > timers.HELLO_JITTER_S:
                self.table.held_until = self._release_at = self._release_at + late_s
            self._called_at = now

    def receive(self, datagram: bytes, now: float) -> None:
        self._allow_for_leap(now)
        try:
            if opened := self._channel.open(datagram, now):
                self._act(opened, wire.decode(opened.payload), now)
        except Rejected as reason:
            self.counters[f"dropped_{reason}"] += 1
        self._schedule(now)

    def _act(self, opened: Opened, message: wire.Beacon | wire.Probe, now: float) -> None:
        sender, session, _, sent_at = opened
        link = self.links.get(sender)
        if link and link.session != session:
            self._remove(link, "next hop restarted", now)
            link = None
        if isinstance(message, wire.Probe):
            if link and message.to == self.node:
                self._on_probe(link, message.asks, sent_at, now)
            return
        hello, adverts, reports, requests, goodbye = message
        if link and goodbye:
            self._remove(link, "next hop said goodbye", now)
            return
        if link and hello:
            link.on_hello(hello, sent_at)
        elif hello:
            if len(self.links) >= timers.MAX_NEIGHBOURS:
                raise Rejected("too_many_neighbours")
            link = self.links[sender] = self.by_mac[hello.mac] = Link(sender, session, hello.mac, hello, sent_at, now)
            self._mesh.set_neighbour(sender, hello.mac)
        if link is None:
            return
        link.on_heard(sent_at)
        for report in reports:
            if report[0] == self.node:
                link.on_report(report, sent_at)
        self.table.learn(sender, adverts, now)
        for asked, destination, number, hops in requests:
            if asked == self.node:
                self.table.answer(sender, destination, number, hops, now)

    def _on_probe(self, link: Link, asks: bool, sent_at: float, now: float) -> None:
        link.on_heard(sent_at)
        if asks:
            self._send(wire.Probe(link.node, asks=False), now, link.node)
        else:
            link.on_answer()

    def _remove(self, link: Link, reason: str, now: float) -> None:
        link.gone, link.heard = True, 0
        self.table.forget(link.node, reason, now)
        del self.links[link.node]
        if self.by_mac.get(link.mac) is link:  # its radio may be back already, under another id
            del self.by_mac[link.mac]
        self._mesh.set_neighbour(link.node, None)

    def poll(self, now: float) -> bool:
        """Do what is due. True if that was a tick: links were scored and a hello went out."""
        self._allow_for_leap(now)
        if now >= self._release_at:  # routes that were held down need not wait for the next tick
            self._release_at = math.inf
            self.table.set_costs(self.table.costs, now)
        tick = now >= self._hello_at
        if tick or now >= self._silence_at:
            self._watch_silence(now)
        if tick:
            self._score(now)
            self._send_hello(now)
            self._silence_at = min(self._silence_at, self._prober.sample(self.links.values(), now))
        elif now >= self._urgent_at:
            self._tokens -= 1
            self.counters["urgent_beacons"] += 1
            self._broadcast(None, [], now)
        self._schedule(now)
        return tick

    def _call(self, now: float) -> None:
        while self.table.calls and self._call_tokens >= 1:
            neighbour, adverts, requests = self.table.take_call(now)
            if neighbour in self.links:
                self._call_tokens -= 1
                self.counters["calls"] += 1
                self._send(wire.Beacon(adverts=adverts, requests=requests), now, neighbour)

    def _schedule(self, now: float) -> None:
        if self.table.calls:
            self._call(now)
        table, spare = self.table, self._tokens >= 1 + timers.URGENT_RESERVE
        wanted = (table.urgent and self._tokens >= 1) or (spare and (table.news or self._channel.hurried))
        if wanted and self._urgent_at == math.inf:
            self._urgent_at = now + self._rng.uniform(*timers.URGENT_DELAY_S)
        self.deadline = min(self._hello_at, self._urgent_at, self._silence_at, self._release_at)

    def _watch_silence(self, now: float) -> None:
        """A silent neighbour is asked if it is there, then made dear, then dropped, each at its exact time."""
        soonest = math.inf
        for link in list(self.links.values()):
            if now + 1e-6 < (due := link.heard_at + timers.LINK_TIMEOUT_S):
                soonest = min(soonest, due)
            elif now - link.heard_at >= timers.LINK_MEMORY_S:
                self._remove(link, "link lost", now)
            elif not link.gone:
                link.gone = True
                self.table.forget(link.node, "link lost", now)
        self._silence_at = max(min(soonest, self._prober.watch(self.links.values(), now)), now + 0.01)

    def _ask(self, link: Link, now: float) -> None:
        self.counters["probes"] += 1
        self._send(wire.Probe(link.node, asks=True), now, link.node)

    def _on_no_answer(self, link: Link, now: float) -> None:
        self.counters["probes_unanswered"] += 1
        if link.forecast > SUSPECT_FORECAST and link.node in self.table.costs:
            link.forecast = SUSPECT_FORECAST
            self.table.set_costs(self.table.costs | self.policy.costs([link], self.own), now)

    def _score(self, now: float) -> None:
        self.own.tick(now)
        self.own.fleet = len(self.table.routes)
        links = list(self.links.values())
        for link in links:
            link.tick(now)
        for link, forecast in zip(links, self.policy.forecast(links, self.own, now), strict=True):
            if not 0 <= forecast <= 1.001:
                self.counters["bad_forecasts"] += 1
                forecast = link.delivery()
            suspect = link.doubt or now - link.heard_at > timers.SUSPECT_S
            link.forecast = min(forecast, SUSPECT_FORECAST if suspect else 1.0)
        self.table.set_costs(self.policy.costs([link for link in links if link.up(now)], self.own), now)

    def _send_hello(self, now: float) -> None:
        self._slot = max(self._slot + timers.HELLO_S, now + timers.HELLO_S / 2)
        self._hello_at = self._slot + self._rng.uniform(0, timers.HELLO_JITTER_S)
        self._tokens = min(self._tokens + timers.URGENT_PER_S * timers.HELLO_S, timers.URGENT_BURST)
        self._call_tokens = min(self._call_tokens + timers.CALLS_PER_S * timers.HELLO_S, timers.CALL_BURST)
        self._hellos += 1
        links = list(self.links.values())
        if len(links) > timers.REPORTS_PER_HELLO:
            start = self._reported % len(links)
            self._reported = start + timers.REPORTS_PER_HELLO
            links = (links * 2)[start : self._reported]
        own = self.own
        hello = wire.Hello(self._hellos & 0xFF, self._mac, own.load, own.battery, own.motion, self.policy.extra)
        self._broadcast(hello, [link.report() for link in links], now)

    def _broadcast(self, hello: wire.Hello | None, reports: list[wire.Report], now: float) -> None:
        adverts = self.table.take_adverts(now, regular=hello is not None)
        self._urgent_at = math.inf
        self._send(wire.Beacon(hello, adverts, reports), now)

    def goodbye(self, now: float) -> None:
        for _ in range(3):  # broadcasts are not retried
            self._send(wire.Beacon(goodbye=True), now)

    def _send(self, message: wire.Beacon | wire.Probe, now: float, to: int | None = None) -> None:
        datagram = self._channel.seal(
            wire.encode(message), now, _BROADCAST if to is None else _UNICAST, echo=to is None
        )
        self.counters["control_bytes"] += len(datagram)
        self._mesh.transmit(datagram, to)
