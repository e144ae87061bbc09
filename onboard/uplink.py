"""Sends status and samples to the station, and keeps the status for the debrief.

Air is scarce, so reports are rare and short. Only while the console renews a `Watch` do they come faster,
with more in them, and at once when the way to the station changes.
"""

import math
from importlib import metadata
from typing import TYPE_CHECKING

from onboard import reports, topics
from onboard.host import STATION
from onboard.links.learned import Learned
from onboard.links.link import Link
from onboard.recorder import Recorder
from onboard.routing.router import quality
from onboard.service import Service

if TYPE_CHECKING:
    from onboard.node import Node

REPORT_GAP_S = 10.0  # TCP, TLS and MQTT add about 200 bytes to a message, on every hop
FIRST_REPORT_S = 5.0  # at the latest
CROWD = 40  # in a larger fleet the gap grows, or reports would fill the air around the station
RECORD_GAP_S = 6.0  # the recorder goes on by itself while the station is not told
MAX_LINKS = 16  # the best ones
LEAST_QUALITY = 0.5  # a drone on a worse path is out of reach: TCP over it mostly sends repeats
WATCH_S = 30.0  # how long a `Watch` lasts
EVENT_SHARE = 0.25  # of the asked gap, which must pass before a change is reported
REACH_GAP_S = 1.0
SEGMENTS, SEGMENT_BYTES = 64, 16_000  # 1 MB holds about 10 hours


def report_gap_s(drones: int) -> float:
    return REPORT_GAP_S * max(1, drones / CROWD)


class Uplink(Service):
    def __init__(self, node: "Node", now: float) -> None:
        self._node, self._router = node, node.router
        self._recorder = Recorder(node.backend, SEGMENTS, SEGMENT_BYTES, now)
        self._watch_topic = topics.to(node.identity.node, "watch")
        self._watch, self._watched_until = reports.Watch(1, 5000, [], False), -math.inf
        self._introduce = False
        self._due = now + node.rng.uniform(1, FIRST_REPORT_S)
        self._sent_at = self._recorded_at = self._reach_at = -math.inf
        self._sent_via: int | None = None
        self._in_reach = False
        self._reached: set[int] = set()

    def on_message(self, topic: str, payload: bytes, now: float) -> None:
        if topic == self._watch_topic:
            watch = reports.decode(payload, reports.Watch)
            if watch.about or watch.focus != self._watch.focus:
                self._sent_at = -math.inf
            self._watch, self._watched_until = watch, now + WATCH_S
            self._introduce |= watch.about

    def tick(self, now: float) -> None:
        router = self._router
        if router.node == STATION:
            self._send_reach(now)
        route = router.table.routes.get(STATION)
        via, path = (route.via, quality(route.metric)) if route else (None, float(router.node == STATION))
        in_reach, watched = path >= LEAST_QUALITY, now < self._watched_until
        regular = now >= self._due and (in_reach or (via is not None and now >= self._due + REPORT_GAP_S / 2))
        gap_s = self._watch.gap_ms / 1000 * (1 if via == self._sent_via else EVENT_SHARE)
        send = regular or (watched and in_reach and now >= self._sent_at + gap_s)
        if send or in_reach != self._in_reach or now >= self._recorded_at + RECORD_GAP_S:
            payload = reports.encode(self._status(via, path, self._detail(now) if send and watched else None))
            self._recorder.add(router.node, "status", payload, now)
            self._recorded_at, self._in_reach = now, in_reach
            if send:
                self._sent_at, self._sent_via = now, via
                self._publish("status", payload)
        if regular:
            self._due = now + report_gap_s(len(router.table.routes))
            if isinstance(router.policy, Learned) and len(rows := router.policy.sampler.take()):
                self._publish("samples", reports.encode_samples(reports.Samples(router.policy.model, rows)))

    def _publish(self, kind: str, payload: bytes) -> None:
        self._node.backend.publish(topics.up(self._router.node, kind), payload)

    def _send_reach(self, now: float) -> None:
        routes = self._router.table.routes
        paths = {node: round(100 * quality(route.metric)) for node, route in routes.items() if route.via is not None}
        reached = {node for node, path in paths.items() if path >= 100 * LEAST_QUALITY}
        if reached != self._reached or now >= self._reach_at:
            self._reached, self._reach_at = reached, now + REACH_GAP_S
            self._publish("reach", reports.encode(reports.Reach(1, paths)))

    def _status(self, via: int | None, path: float, detail: reports.Detail | None) -> reports.Status:
        own, position, velocity = self._router.own, None, None
        if own.motion:
            (lat, lon, alt), (north, east, up), _ = own.motion
            position = round(max(-90, min(lat, 90)) * 1e7), round(lon * 1e7), _small(alt)
            velocity = round(north * 10), round(east * 10), round(up * 10)
        wanted = {via, *self._watch.focus} if detail else {via}
        alive = (link for link in self._router.links.values() if not link.gone)
        best = sorted(alive, key=lambda link: (link.node not in wanted, -link.forecast))[:MAX_LINKS]
        links = [(link.node, _percent(link.forecast), _rounded(link.level)) for link in best]
        battery = None if own.battery is None else _percent(own.battery)
        versions = self._node.rollout.versions
        return reports.Status(1, position, velocity, battery, via, _percent(path), links, versions, detail)

    def _detail(self, now: float) -> reports.Detail:
        router, target, about = self._router, None, None
        if router.own.motion and router.own.fix and router.own.fix.target:
            north, east, up = map(_small, router.own.motion.place.offset_to(router.own.fix.target))
            target = north, east, up
        route = router.table.routes.get(STATION)
        reason, age_s = (route.reason, now - route.changed_at) if route else ("", 0)
        looks = [self._look(router.links[node]) for node in self._watch.focus if node in router.links]
        if self._introduce:
            self._introduce = False
            release, node = metadata.version("hedgehop"), self._node
            about = reports.About(release, node.router_name, node.identity.mac)
        return reports.Detail(target, reason[: reports.MAX_NAME], _small(age_s), looks, about)

    def _look(self, link: Link) -> reports.Look:
        experts = {name: _percent(value) for name, value in self._router.policy.experts(link).items()}
        heard, there = (_percent((bits & 0xFF).bit_count() / 8) for bits in (link.heard, link.heard_there))
        return reports.Look(link.node, heard, there, _rounded(link.level_there), experts)


def _percent(share: float) -> int:
    return round(100 * min(share, 1)) if share > 0 else 0


def _small(value: float) -> int:
    return round(max(-32767, min(value, 32767)))


def _rounded(dbm: float | None) -> int | None:
    return None if dbm is None else round(dbm)
