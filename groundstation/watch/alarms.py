"""Warnings before a drone leaves reach, and outages, with their causes, once it has."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from groundstation.watch.outlook import Outlook
from groundstation.watch.picture import Member, Picture, name
from groundstation.watch.radio import Floats
from onboard.host import STATION

LOST_AFTER_S = 3.0  # shorter gaps are the router's business
BACK_AFTER_S = 5.0  # shorter contacts do not end an outage
RAISE_DB = -0.8  # the margin that a drone must be heading below for a warning
KEEP_DB = 2.0  # and the same for the warning to stand
RAISE_WITHIN_S = 15
LASTING_S = 3
DOUBT_DB = -2.0  # so low a margin for a drone that is in reach means that a relay or a link is not reported yet
STRONG_DB = 6.0  # range does not explain the loss of a drone that had this much to spare
FLAT_PERCENT = 10


class Event(msgspec.Struct, frozen=True, array_like=True):
    format: Literal[1]
    kind: Literal["warned", "cleared", "lost", "back", "action"]
    seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)]  # to the loss, if warned; else how long ago it happened
    text: str


@dataclass
class Alarm:
    changed_at: float = -math.inf  # when it last came into reach or left it
    in_reach: bool = False
    loses_at: float | None = None  # while a warning stands
    lost_at: float | None = None  # during an outage
    cause: str = ""
    margin_db: float | None = None  # the least of the next few seconds, as last foreseen


class Alarms:
    def __init__(self, picture: Picture, tell: Callable[[int, Event, float], None]) -> None:
        self._picture, self._tell = picture, tell
        self._alarms: dict[int, Alarm] = defaultdict(Alarm)

    def __getitem__(self, node: int) -> Alarm:
        return self._alarms[node]

    def follow(self, now: float) -> None:
        """Open and close outages. Each is dated back to when it really began or ended."""
        drones = self._picture.drones
        for drone in drones:
            if (alarm := self[drone.node]).in_reach != drone.in_reach:
                alarm.in_reach, alarm.changed_at = drone.in_reach, now
                if alarm.lost_at is not None:
                    alarm.loses_at = None
        for drone in drones:
            alarm = self[drone.node]
            steady_s = now - alarm.changed_at
            if alarm.lost_at is None and not alarm.in_reach and LOST_AFTER_S <= steady_s < math.inf:
                alarm.lost_at, alarm.loses_at, alarm.cause = alarm.changed_at, None, self._cause(drone, alarm)
                self._tell(drone.node, Event(1, "lost", steady_s, alarm.cause), now)
            elif alarm.lost_at is not None and alarm.in_reach and steady_s >= BACK_AFTER_S:
                alarm.lost_at = None
                self._tell(drone.node, Event(1, "back", steady_s, ""), now)

    def foresee(self, outlook: Outlook, now: float) -> None:
        for node, margins in zip(outlook.nodes[1:], outlook.margins.T[1:], strict=True):
            alarm = self[node]
            drone = self._picture.members[node]
            located = drone.located(now)
            alarm.margin_db = float(margins[: LASTING_S + 1].min()) if located else None
            if alarm.loses_at is None and (margins[0] < DOUBT_DB or self._picture.hops(drone) is None):
                continue
            warned = alarm.loses_at is not None
            if warned:
                danger = _first_below(margins, KEEP_DB)
            else:
                danger = _first_below(margins[: RAISE_WITHIN_S + LASTING_S], RAISE_DB)
            if danger is None or not located:
                alarm.loses_at = None
                if warned:
                    self._tell(node, Event(1, "cleared", 0, ""), now)
                continue
            crossing = _first_below(margins, 0)
            seconds = max(int(margins.argmin()) if crossing is None else crossing, 1)
            alarm.loses_at = now + seconds
            if not warned:
                self._tell(node, Event(1, "warned", seconds, ""), now)

    def _cause(self, drone: Member, alarm: Alarm) -> str:
        """A reading of the last reports, since the drone itself can no longer say."""
        status, members = drone.status, self._picture.members
        if status is None:
            return "unknown: it never reported"
        via = status.via
        if via is not None and via != STATION and via in members and not members[via].in_reach:
            return f"its relay, {name(via)}, was lost"
        if status.battery is not None and status.battery <= FLAT_PERCENT:
            return f"battery at {status.battery}%"
        if alarm.margin_db is None:
            return "unknown: it had no trusted position"
        if alarm.margin_db >= STRONG_DB:
            return "sudden silence on a strong link: power, radio or an obstacle"
        hop = members.get(via) if via is not None else None
        if not (hop and hop.place and drone.place):
            return "out of range"
        north, east, up = drone.place.offset_to(hop.place)
        if abs(up) > math.hypot(north, east):
            return f"{'below' if up > 0 else 'above'} {name(hop.node)}, where antennas are weak"
        return f"out of range, {round(math.hypot(north, east, up), -1):.0f} m from {name(hop.node)}"


def _first_below(margins: Floats, db: float) -> int | None:
    """The first second from which the margin stays below `db` for long enough to count as an outage."""
    (seconds,) = np.nonzero(np.convolve(margins < db, np.ones(LASTING_S), "valid") == LASTING_S)
    return int(seconds[0]) if len(seconds) else None
