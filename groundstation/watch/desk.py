"""The console's logic, whole: it takes messages and time, keeps the picture, and records the flight."""

import contextlib
import math
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from groundstation.watch import radio
from groundstation.watch.alarms import Alarms, Event
from groundstation.watch.outlook import look_ahead
from groundstation.watch.picture import Member, Picture
from onboard import findings, reports, topics
from onboard.errors import Rejected
from onboard.host import STATION, Backend
from onboard.recorder import Recorder
from onboard.uplink import REACH_GAP_S, WATCH_S, report_gap_s

SUBSCRIPTIONS = [f"hedgehop/up/+/{kind}" for kind in ("status", "reach", findings.KIND)]
POLL_S = 0.25
VIEWER_S = 5.0  # a browser that has not asked for this long is closed or hidden
REPORTS_PER_S = 25  # from the whole fleet, while watched
FASTEST_GAP_S, SLOWEST_GAP_S = 1.0, 5.0
ASK_AGAIN_S = 2.0  # a `Watch` may be lost, or still under way
OUTLOOK_S = 0.5
OUTLOOK_PAIRS_PER_S = 20_000  # a large fleet is looked at less often
MAX_FORESEEN = 300  # and a larger one not at all, since the work grows with the cube
FIT_S, SAVE_S = 2.0, 30.0
ROLL_OUT_S = 20.0  # time enough for a model to reach a drone, and for its report to come back
SEGMENT_BYTES = 250_000
MAX_ACTIONS = 200
MAX_FOCUSED = 16


class Asked(NamedTuple):
    watch: reports.Watch
    at: float


class Desk:
    def __init__(self, backend: Backend, flights_mb: int, now: float) -> None:
        learned = radio.Radio()
        with contextlib.suppress(Rejected):
            learned = radio.Radio.decode(backend.load(radio.FILE) or b"")
        self.started = now
        self.picture = Picture(learned)
        self.alarms = Alarms(self.picture, self._record)
        self.counters: Counter[str] = Counter()
        self.revoked: set[int] = set()
        self.at_home: set[int] = set()  # drones that the operator says do not fly today
        self.station: dict[str, Any] = {}  # what `hedgehop status` says of the station
        self.actions: deque[tuple[float, str]] = deque(maxlen=MAX_ACTIONS)
        self._backend = backend
        self._recorder = Recorder(backend, flights_mb * 1_000_000 // SEGMENT_BYTES, SEGMENT_BYTES, now)
        self._releases: deque[tuple[float, dict[str, int]]] = deque()
        self._viewed_at = -math.inf
        self._focus: dict[tuple[int, int], float] = {}
        self._asked: dict[int, Asked] = {}
        self._due: dict[str, float] = {}

    @property
    def ground(self) -> dict[str, Any]:
        return self.station.get("ground") or {}

    def expect(self, active: Iterable[int], revoked: Iterable[int] = ()) -> None:
        """Drones of the roster are missed even if they never speak."""
        self.revoked = set(revoked)
        with contextlib.suppress(Rejected):
            for node in active:
                self.revoked.discard(node)
                self.picture.member(node)

    def on_message(self, topic: str, payload: bytes, now: float) -> None:
        try:
            node, kind = topics.sender(topic)
            if kind == "status":
                status = reports.decode_status(payload)
                self.picture.on_status(node, status, now)
                if status.detail and (asked := self._asked.get(node)):
                    self.picture.members[node].gap_s = asked.watch.gap_ms / 1000
                self._recorder.add(node, kind, payload, now)
            elif kind == "reach" and node == STATION:
                self.picture.on_reach(reports.decode(payload, reports.Reach), now)
                self.alarms.follow(now)
                if self._is_due("reach", REACH_GAP_S, now):
                    self._recorder.add(node, kind, payload, now)
            elif kind == findings.KIND:
                self.picture.member(node).checkup = findings.decode(payload), now
        except Rejected as reason:
            self.counters[f"dropped_{reason}"] += 1

    def on_station(self, status: dict[str, Any], now: float) -> None:
        self.station = status
        if self.ground:
            self._releases.append((now, self.ground["released"]))
        while len(self._releases) > 1 and now - self._releases[1][0] > ROLL_OUT_S:
            self._releases.popleft()

    def versions_due(self) -> dict[str, int]:
        """The models that every drone in reach should have by now."""
        return self._releases[0][1] if self._releases else {}

    def viewed(self, now: float, link: tuple[int, int] | None = None) -> None:
        """A browser shows the picture, and perhaps one link close up."""
        self._viewed_at = now
        if (
            link
            and set(link) <= self.picture.members.keys()
            and (link in self._focus or len(self._focus) < MAX_FOCUSED)
        ):
            self._focus[link] = now

    def log(self, text: str, now: float) -> None:
        """Note what the operator did."""
        self.actions.append((now, text))
        self._record(STATION, Event(1, "action", 0, text), now)
        self._recorder.save()

    def poll(self, now: float) -> None:
        picture = self.picture
        if self._is_due("fit", FIT_S, now):
            picture.radio.fit()
        if self._is_due("save", SAVE_S, now):
            self._backend.save(radio.FILE, picture.radio.encode())
        if picture.blind(now):
            return
        self.alarms.follow(now)
        reached = [member for member in picture.members.values() if member.in_reach]
        outlook_s = max(OUTLOOK_S, len(reached) ** 2 / OUTLOOK_PAIRS_PER_S)
        if len(reached) <= MAX_FORESEEN and self._is_due("outlook", outlook_s, now):
            self.alarms.foresee(look_ahead(picture, now), now)
        self._focus = {link: at for link, at in self._focus.items() if now - at < VIEWER_S}
        for member in reached:
            if now - self._viewed_at < VIEWER_S:
                self._ask(member, min(max(len(reached) // REPORTS_PER_S, FASTEST_GAP_S), SLOWEST_GAP_S), now)
            else:
                member.gap_s = report_gap_s(len(picture.members))

    def save(self) -> None:
        self._recorder.save()
        self._backend.save(radio.FILE, self.picture.radio.encode())

    def _ask(self, member: Member, gap_s: float, now: float) -> None:
        """Keep a drone's `Watch` in force. A report without detail shows that it has none, as after a reboot."""
        node, asked = member.node, self._asked.get(member.node)
        focus = sorted({a + b - node for a, b in self._focus if node in (a, b)})[: reports.MAX_FOCUS]
        if focus or node == STATION or self.alarms[node].loses_at is not None:
            gap_s = FASTEST_GAP_S
        unaware = not (member.status and member.status.detail and member.about)
        watch = reports.Watch(1, round(1000 * gap_s), focus, unaware)
        if asked:
            ignored = unaware and now - asked.at > (ASK_AGAIN_S if member.heard_at > asked.at else SLOWEST_GAP_S)
            changed = (watch.gap_ms, watch.focus) != (asked.watch.gap_ms, asked.watch.focus)
            if not (ignored or changed or now - asked.at > WATCH_S * 2 / 3):
                return
        member.gap_s = max(member.gap_s, gap_s)
        self._asked[node] = Asked(watch, now)
        self._backend.publish(topics.to(node, "watch"), reports.encode(watch))

    def _record(self, node: int, event: Event, now: float) -> None:
        self._recorder.add(node, "event", reports.encode(event), now)

    def _is_due(self, job: str, period_s: float, now: float) -> bool:
        if due := now >= self._due.get(job, -math.inf):
            self._due[job] = (now // period_s + 1) * period_s
        return due
