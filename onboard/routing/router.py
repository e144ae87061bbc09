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
from onboard.routing.table import Table
from onboard.seal import SESSION_BYTES, Channel, Opened

COST_SCALE = 1000  # a cost of 10 is 1% of delivery
LEAST_FORECAST = 0.02  # a bad forecast makes a link dear, and never removes it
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
        self.table = Table(node, mesh.set_route, now)
        self.counters: Counter[str] = Counter()
        self._mac, self._mesh, self._rng = mac, mesh, rng
        self._channel = Channel(key, node, rng.randbytes(SESSION_BYTES), now, timers.MAX_AGE_S)
        self._hellos = self._reported = 0
        self._slot = self._hello_at = self.deadline = now + rng.uniform(0, timers.HELLO_S)
        self._urgent_at = self._silence_at = math.inf
        self._tokens = timers.URGENT_BURST
        self._release_at, self._allowed_at = now + timers.HOLD_DOWN_S, now

    def _allow_for_leap(self, now: float) -> None:
        """Being this late may be a leap of the clock, which must not cut the hold-down short."""
        late_s = now - max(self.deadline, self._allowed_at)
        if self._hellos and self._release_at < math.inf and late_s > timers.HELLO_JITTER_S:
            self.table.held_until = self._release_at = self._release_at + late_s
            self._allowed_at = now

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
                self._on_probe(link, message.kind, sent_at, now)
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
                self.table.answer(destination, number, hops, now)

    def _on_probe(self, link: Link, kind: int, sent_at: float, now: float) -> None:
        link.on_heard(sent_at)
        if kind == wire.COUNT:
            link.probes_heard = (link.probes_heard + 1) & 0xFF
        elif kind == wire.ASK:
            self._send(wire.Probe(link.node, wire.ANSWER), now, link.node)

    def _remove(self, link: Link, reason: str, now: float) -> None:
        link.gone, link.heard = True, 0
        self.table.forget(link.node, reason, now)
        del self.links[link.node]
        self.by_mac.pop(link.mac, None)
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
            self._probe(now)
        elif now >= self._urgent_at:
            self._tokens -= 1
            self.counters["urgent_beacons"] += 1
            self._broadcast(None, [], now)
        self._schedule(now)
        return tick

    def _schedule(self, now: float) -> None:
        if (self.table.urgent or self._channel.owed) and self._urgent_at == math.inf and self._tokens >= 1:
            self._urgent_at = now + self._rng.uniform(*timers.URGENT_DELAY_S)
        self.deadline = min(self._hello_at, self._urgent_at, self._silence_at, self._release_at)

    def _watch_silence(self, now: float) -> None:
        """A silent neighbour is asked if it is there, then made dear, then dropped, each at its exact time."""
        self._silence_at, in_use, costs = math.inf, self.table.next_hops_in_use(), self.table.costs
        for link in list(self.links.values()):
            silent_s, due_s = now - link.heard_at + 1e-6, timers.LINK_TIMEOUT_S
            if silent_s >= timers.LINK_MEMORY_S:
                self._remove(link, "link lost", now)
            elif silent_s >= timers.LINK_TIMEOUT_S and not link.gone:
                link.gone = True
                self.table.forget(link.node, "link lost", now)
            if link.gone:
                continue
            if link.node in in_use:
                if silent_s < timers.ASK_S:
                    due_s = timers.ASK_S
                elif not link.asked:
                    link.asked, due_s = True, timers.SUSPECT_S
                    self._send(wire.Probe(link.node, wire.ASK), now, link.node)
                elif silent_s < timers.SUSPECT_S:
                    due_s = timers.SUSPECT_S
                elif link.forecast > SUSPECT_FORECAST and link.node in costs:
                    link.forecast = SUSPECT_FORECAST
                    self.table.set_costs(costs := costs | {link.node: self._cost(link)}, now)
            self._silence_at = min(self._silence_at, max(link.heard_at + due_s, now + 0.01))

    def _cost(self, link: Link) -> int:
        sls = max(self.policy.sls(link.forecast), LEAST_FORECAST)
        return round(self.policy.hop_cost * link.airtime - COST_SCALE * math.log(sls))

    def _score(self, now: float) -> None:
        self.own.tick(now)
        links = list(self.links.values())
        for link in links:
            link.tick(now)
        for link, forecast in zip(links, self.policy.forecast(links, self.own, now), strict=True):
            if not 0 <= forecast <= 1.001:
                self.counters["bad_forecasts"] += 1
                forecast = link.delivery()
            link.forecast = min(forecast, SUSPECT_FORECAST if now - link.heard_at > timers.SUSPECT_S else 1.0)
        self.table.set_costs({link.node: self._cost(link) for link in links if link.up(now)}, now)

    def _send_hello(self, now: float) -> None:
        self._slot = max(self._slot + timers.HELLO_S, now + timers.HELLO_S / 2)
        self._hello_at = self._slot + self._rng.uniform(0, timers.HELLO_JITTER_S)
        self._tokens = min(self._tokens + timers.URGENT_PER_S * timers.HELLO_S, timers.URGENT_BURST)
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
        self._send(wire.Beacon(hello, adverts, reports, self.table.take_requests()), now)

    def _probe(self, now: float) -> None:
        """Beacons can pass where data fails. Try the next hops in use, and links that failed but look sound."""
        in_use, costs = self.table.next_hops_in_use(), self.table.costs
        due = [
            link
            for link in self.links.values()
            if (link.unicast < 0.9 and link.heard.bit_count() > 12)
            or (link.node in in_use and now - link.unicast_at > timers.PROBE_GAP_S)
            if link.node in costs and not link.probing
        ]
        if due:
            link = min(due, key=lambda link: link.unicast_at)
            link.probing, link.unicast_at = True, now
            self._send(wire.Probe(link.node, wire.COUNT), now, link.node)

    def goodbye(self, now: float) -> None:
        for _ in range(3):  # broadcasts are not retried
            self._send(wire.Beacon(goodbye=True), now)

    def _send(self, message: wire.Beacon | wire.Probe, now: float, to: int | None = None) -> None:
        datagram = self._channel.seal(
            wire.encode(message), now, _BROADCAST if to is None else _UNICAST, echo=to is None
        )
        self.counters["control_bytes"] += len(datagram)
        self._mesh.transmit(datagram, to)
