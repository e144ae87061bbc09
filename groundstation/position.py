"""Where the station is: typed or from a GPS receiver, and used unless the drones on the pad contradict it."""

import contextlib
import functools
import logging
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from onboard.decoding import UNDECODABLE
from onboard.errors import UserError
from onboard.links.link import Link
from onboard.links.own import FIX_TIMEOUT_S
from onboard.motion import Fix, Place, Vector

LOWEST_M, HIGHEST_M = -500, 9000  # from the Dead Sea to Everest
KNOT = 0.514444  # m/s
MAX_SPEED = 60.0  # m/s; beacons hold no more
MAX_LINE_BYTES = 16_384  # gpsd's list of satellites is the longest

STILL = 0.75  # m/s
HEIGHT_ERROR_M, SLOPE = 40.0, 0.3  # of two GPS heights and a mast, and of the ground between them
HOVER_M = 200.0  # above this, a drone that may be airborne
MAX_DISTANCE_M, PLACE_ERROR_M = 50_000.0, 100.0
LOUDEST_AT_1M_DBM = 20.0  # 50 dB of power and antennas, less free space at 900 MHz

log = logging.getLogger(__name__)


def on_the_ground(place: Place) -> bool:
    return abs(place.lat) <= 90 and abs(place.lon) <= 180 and LOWEST_M <= place.alt <= HIGHEST_M


def parse_place(text: str) -> Place:
    """LAT,LON,ALT as a user types it."""
    try:
        lat, lon, alt = map(float, text.split(","))
    except ValueError:
        raise UserError(f"{text!r} is not a position: give three numbers, such as 47.39,8.54,490") from None
    if not on_the_ground(place := Place(lat, lon, alt)):
        raise UserError(f"{text!r} is not on the ground: give latitude, longitude, then metres")
    return place


class _Report(msgspec.Struct):
    """gpsd's TPV. Before version 3.20, `alt` stands for `altMSL`."""

    kind: str = msgspec.field(name="class")
    mode: int = 0
    lat: float = math.nan
    lon: float = math.nan
    alt: float = math.nan
    above_sea: float | None = msgspec.field(name="altMSL", default=None)
    speed: float = 0.0
    track: float = 0.0


class Receiver:
    """Reads the lines of gpsd's JSON or of NMEA 0183, whichever come."""

    def __init__(self) -> None:
        self.fix: Fix | None = None
        self._rest = b""
        self._velocity: Vector = (0.0, 0.0, 0.0)
        self._velocity_at = -math.inf

    def feed(self, data: bytes, now: float) -> None:
        *lines, rest = (self._rest + data).replace(b"$", b"\n$").replace(b"\r", b"\n").split(b"\n")
        self._rest = rest[-MAX_LINE_BYTES:]
        for line in lines:
            with contextlib.suppress(IndexError, *UNDECODABLE):
                if line.startswith(b"{"):
                    self._on_report(msgspec.json.decode(line, type=_Report), now)
                elif line.startswith(b"$"):
                    self._on_sentence(line, now)

    def _on_report(self, report: _Report, now: float) -> None:
        if report.kind == "TPV":
            self._move(report.speed, report.track, now)
            alt = report.alt if report.above_sea is None else report.above_sea
            self._locate(Place(report.lat, report.lon, alt) if report.mode == 3 else None, now)

    def _on_sentence(self, line: bytes, now: float) -> None:
        body, _, checksum = line[1:].partition(b"*")
        if functools.reduce(operator.xor, body, 0) != int(checksum, 16):
            return
        fields = body.decode("ascii").split(",")
        if fields[0].endswith("RMC") and fields[2] == "A":
            self._move(float(fields[7] or 0) * KNOT, float(fields[8] or 0), now)
        elif fields[0].endswith("GGA"):
            measured = fields[6] in ("1", "2", "3", "4", "5") and fields[9]  # not absent, reckoned or typed in
            place = Place(_degrees(*fields[2:4]), _degrees(*fields[4:6]), float(fields[9])) if measured else None
            self._locate(place, now)

    def _move(self, speed: float, course: float, now: float) -> None:
        if 0 <= speed <= MAX_SPEED and abs(course) <= 360:
            north, east = speed * math.cos(math.radians(course)), speed * math.sin(math.radians(course))
            self._velocity, self._velocity_at = (north, east, 0.0), now

    def _locate(self, place: Place | None, now: float) -> None:
        velocity = self._velocity if now - self._velocity_at < FIX_TIMEOUT_S else (0.0, 0.0, 0.0)
        self.fix = Fix(place, velocity, now) if place and on_the_ground(place) else None


def _degrees(text: str, side: str) -> float:
    whole, minutes = divmod(float(text), 100)
    return (whole + minutes / 60) * (-1 if side in ("S", "W") else 1)


class Position:
    """`source` gives what the station is told, and `armed` what the bridge knows of a drone.

    The witnesses are neighbours that stand still. Disarmed ones are surely on the ground, and once one has been heard,
    only they count. Until then, so do those that have never moved. The last verdict stands while there is no witness.
    """

    def __init__(self, name: str, source: Callable[[], Fix | None], armed: Callable[[int], bool | None]) -> None:
        self._name, self._source, self._armed = name, source, armed
        self._problem: str | None = None
        self._flown: set[int] = set()
        self._seen_disarmed = False

    def fix(self) -> Fix | None:
        return None if self._problem else self._source()

    def review(self, links: Iterable[Link], now: float) -> None:
        still = []
        for link in links:
            if link.hello.motion and math.hypot(*link.hello.motion.velocity) > STILL:
                self._flown.add(link.node)
            elif link.hello.motion and not link.gone:
                still.append((link, link.hello.motion.place))
        if not (told := self._current(now)):
            return
        witnesses = [(link, place) for link, place in still if self._armed(link.node) is False]
        self._seen_disarmed |= bool(witnesses)
        if not self._seen_disarmed:
            witnesses = [(link, place) for link, place in still if link.node not in self._flown]
        if witnesses:
            objections = [found for link, place in witnesses if (found := self._objection(told.place, link, place))]
            problem = objections[0] if 2 * len(objections) > len(witnesses) else None
            if problem and not self._problem:
                log.warning("not using the station's position, because %s", problem)
            self._problem = problem

    def status(self, now: float) -> dict[str, Any]:
        problem = self._problem or (None if self._current(now) else "the receiver gives no 3D fix: check it")
        return {"source": self._name, "used": problem is None, "problem": problem}

    def _current(self, now: float) -> Fix | None:
        fix = self._source()
        return fix if fix and now - fix.at <= FIX_TIMEOUT_S else None

    def _objection(self, here: Place, link: Link, there: Place) -> str | None:
        north, east, up = here.offset_to(there)
        distance = math.hypot(north, east)
        audible_m = MAX_DISTANCE_M if link.level is None else 10 ** ((LOUDEST_AT_1M_DBM - link.level) / 20)
        if distance > min(audible_m, MAX_DISTANCE_M) + PLACE_ERROR_M:
            return (
                f"drone {link.node} could not be heard like this from {distance / 1000:.1f} km, and stands at"
                f" {there.lat:.5f},{there.lon:.5f}: correct the latitude and longitude"
            )
        slack = HEIGHT_ERROR_M + SLOPE * distance
        if not -slack <= up <= slack + (0 if self._seen_disarmed else HOVER_M):
            return (
                f"it says {here.alt:.0f} m, and drone {link.node} stands {distance:.0f} m away at {there.alt:.0f} m:"
                " give the height in metres above sea level"
            )
        return None
