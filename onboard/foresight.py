"""Keeps the score of a trial: which link breaks the forecasts foresaw, how early, and how many alarms were false."""

import math
import statistics
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from onboard.decoding import UNDECODABLE
from onboard.host import Backend
from onboard.links.link import HORIZON_S, Link
from onboard.routing import timers
from onboard.routing.router import Router
from onboard.service import Service

FILE = "watch.json"
ALARM_BELOW = 0.9  # a forecast that makes the link as dear as many hops, so that traffic would leave it
BROKEN_HELLOS, SOUND_HELLOS = 3, 7  # heard of the last 8, in the worse direction
MAX_ALARM_S = 30.0  # an alarm that no break follows in this time was false
MAX_LEADS = 1000
SAVE_S = 10.0


class Score(msgspec.Struct):
    version: Literal[1] = 1
    watched_s: float = 0.0
    breaks: int = 0
    foreseen: int = 0
    false_alarms: int = 0
    leads_s: list[float] = []  # of the latest breaks that were foreseen


@dataclass
class _Watched:
    clean_since: float  # when the link last had an alarm or looked unsound
    armed: bool = False  # it has been sound for long enough that its next break counts
    alarm_at: float | None = None


class Foresight(Service):
    """Breaks are judged on hellos alone, and dated back to the first one missed, so that noticing is not foreseeing."""

    def __init__(self, router: Router, backend: Backend, now: float) -> None:
        self._router, self._backend = router, backend
        self._links: dict[tuple[int, bytes], _Watched] = {}
        self._ticked_at = self._saved_at = now
        try:
            self.score = msgspec.json.decode(backend.load(FILE) or b"", type=Score)
        except UNDECODABLE:
            self.score = Score()

    def tick(self, now: float) -> None:
        self.score.watched_s += now - self._ticked_at
        self._ticked_at, before, self._links = now, self._links, {}
        for link in self._router.links.values():  # one that said goodbye has gone from here without a break
            key = link.node, link.session
            self._links[key] = watched = before.get(key) or _Watched(now)
            self._judge(link, watched, now)
        if now - self._saved_at >= SAVE_S:
            self._saved_at = now
            self.save()

    def save(self) -> None:
        self._backend.save(FILE, msgspec.json.encode(self.score))

    def status(self, now: float) -> dict[str, Any]:
        score = self.score
        return {
            "watch": {
                "watched_s": round(score.watched_s),
                "breaks": score.breaks,
                "foreseen": score.foreseen,
                "median_lead_s": round(statistics.median(score.leads_s), 1) if score.leads_s else None,
                "alarms": score.foreseen + score.false_alarms,
                "false_alarms": score.false_alarms,
            }
        }

    def _judge(self, link: Link, watched: _Watched, now: float) -> None:
        worse = min(link.heard & 0xFF, link.heard_there, key=int.bit_count)
        alarmed = link.forecast < ALARM_BELOW
        if alarmed or worse.bit_count() < SOUND_HELLOS:
            watched.clean_since = now
        clean = now - watched.clean_since >= HORIZON_S
        if not watched.armed:
            watched.armed = clean
        elif worse.bit_count() <= BROKEN_HELLOS:
            missed_for = (~worse & 0xFF).bit_length() * timers.HELLO_S
            self._on_break(now - missed_for - (math.inf if watched.alarm_at is None else watched.alarm_at))
            watched.armed, watched.alarm_at = False, None
        elif watched.alarm_at is None:
            watched.alarm_at = now if alarmed else None
        elif clean or now - watched.alarm_at > MAX_ALARM_S:
            self.score.false_alarms += 1
            watched.alarm_at = None

    def _on_break(self, lead_s: float) -> None:
        self.score.breaks += 1
        if lead_s > 0:
            self.score.foreseen += 1
            self.score.leads_s = [*self.score.leads_s[1 - MAX_LEADS :], round(lead_s, 2)]
