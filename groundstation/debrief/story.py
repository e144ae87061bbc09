"""A flight's recorded entries, put together: tracks, outages, and warnings with what came of them. No I/O."""

import bisect
import contextlib
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from groundstation.watch.alarms import BACK_AFTER_S, LOST_AFTER_S, Event
from groundstation.watch.picture import place_of
from onboard import reports
from onboard.errors import Rejected
from onboard.host import STATION
from onboard.motion import Place
from onboard.recorder import Entry
from onboard.uplink import LEAST_QUALITY

AHEAD_S = 5.0  # a warning that comes later than this is too late to act on
GRACE_S = 5.0  # a loss still counts as announced if it comes this soon after the warning was withdrawn
WITHIN_S = 30.0  # a warning is false if no loss begins this soon after it


class Point(NamedTuple):
    at: float
    place: Place | None
    battery: int | None
    via: int | None
    quality: int
    source: str  # "station", or "drone" if only the drone's own recorder has it


@dataclass
class Outage:
    node: int
    began: float
    cause: str
    ended: float | None = None
    warned_s: float | None = None  # how long before it began
    aboard: str = ""  # what the drone's own recorder adds


@dataclass
class Forecast:
    node: int
    raised: float
    foreseen_s: float
    withdrawn: float | None = None
    happened_s: float | None = None  # from the warning to the drone's next loss of reach

    @property
    def true(self) -> bool:
        return self.happened_s is not None and self.happened_s <= WITHIN_S


class Story:
    def __init__(self, entries: list[Entry]) -> None:
        self.began, self.ended = (entries[0][0], entries[-1][0]) if entries else (0.0, 0.0)
        self.tracks: dict[int, list[Point]] = {}
        self.outages: list[Outage] = []
        self.forecasts: list[Forecast] = []
        self.actions: list[tuple[float, str]] = []
        self._entries = entries
        self._open: dict[int, Outage] = {}
        self._pending: dict[int, list[Forecast]] = {}
        from_console = any(kind == "reach" for _, _, kind, _ in entries)
        for at, node, kind, payload in entries:
            with contextlib.suppress(Rejected):
                if kind == "status":
                    self.tracks.setdefault(node, []).append(_point(at, payload, "station" if from_console else "drone"))
                elif kind == "event":
                    self._on_event(node, reports.decode(payload, Event), at)
        self.forecasts += [each for node, left in self._pending.items() if node not in self._open for each in left]
        self.forecasts.sort(key=lambda each: each.raised)
        if not from_console:
            self.outages = [outage for node, track in self.tracks.items() for outage in _own_outages(node, track)]

    @cached_property
    def _statuses(self) -> dict[tuple[int, bytes], float]:
        return _unique_statuses(self._entries)

    def _on_event(self, node: int, event: Event, at: float) -> None:
        pending, then = self._pending.setdefault(node, []), at - event.seconds
        if event.kind == "action":
            self.actions.append((at, event.text))
        elif event.kind == "warned":
            pending.append(Forecast(node, at, event.seconds))
        elif event.kind == "cleared" and pending:
            pending[-1].withdrawn = at
        elif event.kind == "back" and node in self._open:
            self._open.pop(node).ended = then
            pending[:] = [each for each in pending if each.raised >= then - 1e-3]  # the rest fell within the outage
        elif event.kind == "lost":
            outage = self._open[node] = Outage(node, then, event.text)
            self.outages.append(outage)
            for each in reversed(pending):
                each.happened_s = max(then - each.raised, 0)
                if each.withdrawn is None:
                    each.withdrawn = then
                if then <= each.withdrawn + GRACE_S:
                    outage.warned_s = each.happened_s
            self.forecasts += self._pending.pop(node)

    def add_drone(self, runs: Iterable[list[Entry]]) -> bool:
        """Fill the gaps from a drone's own recorder. Clocks are aligned by the reports that both sides hold."""
        matched = False
        for entries in runs:
            own = _unique_statuses(entries)
            shifts = [self._statuses[key] - at for key, at in own.items() if key in self._statuses]
            if not shifts:
                continue
            matched, shift, node = True, statistics.median(shifts), entries[0][1]
            track = self.tracks[node] = self.tracks.get(node, [])
            for key, at in own.items():
                if key not in self._statuses and self.began <= at + shift <= self.ended:
                    with contextlib.suppress(Rejected):
                        track.append(_point(at + shift, key[1], "drone"))
            track.sort(key=lambda point: point.at)
            for outage in self.outages:
                if outage.node == node and entries[0][0] + shift <= outage.began:
                    outage.aboard = _aboard(outage, track, entries[-1][0] + shift) or outage.aboard
        return matched

    def summary(self) -> dict[str, Any]:
        judged = [each for each in self.forecasts if self.judged(each)]
        return {
            "duration_s": round(self.ended - self.began),
            "drones": len(self.tracks.keys() - {STATION}),
            "losses": len(self.outages),
            "announced": sum((outage.warned_s or 0) >= AHEAD_S for outage in self.outages),
            "warnings": len(judged),
            "false_warnings": sum(not each.true for each in judged),
        }

    def judged(self, forecast: Forecast) -> bool:
        """Whether the recording goes on for long enough to tell if it was true."""
        return forecast.true or forecast.raised + WITHIN_S <= self.ended

    def length(self, outage: Outage) -> float:
        return (self.ended if outage.ended is None else outage.ended) - outage.began

    def last_place(self, node: int, at: float) -> Place | None:
        track = self.tracks.get(node, [])
        return next((track[i].place for i in reversed(range(_count_to(track, at))) if track[i].place), None)


def _count_to(track: list[Point], at: float) -> int:
    return bisect.bisect(track, at, key=lambda point: point.at)


def _point(at: float, payload: bytes, source: str) -> Point:
    status = reports.decode_status(payload)
    return Point(at, place_of(status), status.battery, status.via, status.quality, source)


def _unique_statuses(entries: list[Entry]) -> dict[tuple[int, bytes], float]:
    counts = Counter((node, payload) for _, node, kind, payload in entries if kind == "status")
    return {(node, payload): at for at, node, _, payload in entries if counts[node, payload] == 1}


def _own_outages(node: int, track: list[Point]) -> list[Outage]:
    """As a drone saw them, by its own route to the station."""
    outages: list[Outage] = []
    reached = False
    for point in track:
        was, reached = reached, point.quality >= 100 * LEAST_QUALITY
        last = outages[-1] if outages else None
        if was and not reached:
            if last and last.ended is not None and point.at - last.ended < BACK_AFTER_S:
                last.ended = None
            else:
                cause = "no route to the station" if point.via is None else "its path to the station faded"
                outages.append(Outage(node, point.at, cause))
        elif reached and not was and last and last.ended is None:
            last.ended = point.at
            if last.ended - last.began < LOST_AFTER_S:
                outages.pop()
    return outages


def _aboard(outage: Outage, track: list[Point], run_ended: float) -> str:
    during = track[_count_to(track, outage.began + LOST_AFTER_S) : _count_to(track, outage.ended or run_ended + 1)]
    if not during and run_ended < outage.began + LOST_AFTER_S:
        return "its recorder stops here: it lost power, or its agent ended"
    return "it kept running" + ("" if all(point.place for point in during) else ", at times with no trusted position")
