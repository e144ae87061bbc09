"""Missions, checked and timed as ArduCopter would fly them. The testbed uploads them and the forecast follows them."""

import bisect
import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundstation import mission_files
from groundstation.mission_files import DO_JUMP, Item, Written
from onboard.errors import UserError
from onboard.files import read_text
from onboard.motion import Place, Vector

# MAV_CMD and MAV_FRAME, by number so that reading a mission does not load pymavlink.
WAYPOINT, LOITER_FOREVER, LOITER_TURNS, LOITER_TIME, RETURN, LAND, TAKEOFF = range(16, 23)
LOITER_TO_ALT, SPLINE, VTOL_TAKEOFF, VTOL_LAND, DELAY, CHANGE_SPEED, JUMP_TO_TAG = 31, 82, 84, 85, 93, 178, 601
LAST_NAV = 95
PLACED = {WAYPOINT, LOITER_FOREVER, LOITER_TURNS, LOITER_TIME, LOITER_TO_ALT, SPLINE, LAND, TAKEOFF}
NO_PLACE, ABOVE_HOME = 2, 3
SEA_LEVEL_FRAMES, HOME_FRAMES, TERRAIN_FRAMES = (0, 5), (3, 6), (10, 11)

# ArduCopter's defaults, in metres and seconds.
CRUISE, CLIMB, DESCENT, ACCELERATION = 10.0, 2.5, 1.5, 2.5
RETURN_HEIGHT_M, RETURN_PAUSE_S, FLARE_HEIGHT_M, FLARE = 15.0, 5.0, 10.0, 0.5
CLIMB_ACCELERATION, JERK_S, SPOOL_UP_S = 1.0, 1.0, 4.0
TURN_RATE = math.radians(20)  # around a circle

MAX_RANGE_M = 100_000  # a waypoint farther from home has a slip in it, such as a lost minus sign
MAX_HEIGHT_M, MAX_DEPTH_M = 10_000, 1000  # around home; a mission may well descend into a valley
MIN_SPEED, MAX_SPEED = 0.1, 100.0
ENDLESS_S = 3600.0  # a mission that never ends is followed for this long
MAX_DURATION_S = 86_400.0
MAX_STEPS = 100_000
MAX_BYTES = 8 << 20  # a plan takes some 600 bytes an item


class Leg(NamedTuple):
    """A straight line at a steady pace. Points are metres north, east and up from home."""

    item: int
    start: Vector
    end: Vector
    seconds: float


class Mission(NamedTuple):
    name: str
    home: Place
    speed: float  # m/s until an item changes it, and on the way home
    items: list[Item]  # to upload, in order: home, then those that shape the flight, with heights above home
    legs: list[Leg]
    endless: bool  # it loops or loiters for ever, and `legs` hold the first ENDLESS_S
    notes: list[str]  # what had to be assumed

    @property
    def duration_s(self) -> float:
        return sum(leg.seconds for leg in self.legs)

    def track(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """[time, 3]: metres north, east and up from home. After its last leg the vehicle stays where it is."""
        ends = np.cumsum([0.0, *(leg.seconds for leg in self.legs)])
        points = np.array([self.legs[0].start, *(leg.end for leg in self.legs)])
        return np.stack([np.interp(times, ends, axis) for axis in points.T], axis=1)


def read_mission(path: Path, pad: Place | None = None) -> Mission:
    return parse_mission(read_text(path, MAX_BYTES), str(path), pad)


def parse_mission(text: str, name: str, pad: Place | None = None) -> Mission:
    """`pad` is home for a file that names none. A UserError names the file, the item and the reason."""
    try:
        return assemble(name, mission_files.parse(text), pad)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error


def assemble(name: str, written: Written, pad: Place | None = None) -> Mission:
    notes: dict[str, None] = {}
    placed = [item for item in written.items if item.command in PLACED - {TAKEOFF} and (item.lat or item.lon)]
    home = written.home or pad
    if not (placed or any(item.command in (TAKEOFF, VTOL_TAKEOFF) for item in written.items)):
        raise UserError("it has no take-off and no waypoint: add some")
    if home is None:
        if not placed or any(item.frame in SEA_LEVEL_FRAMES for item in placed):
            raise UserError("item 0: home is not set: set it in the planning program")
        home = Place(placed[0].lat, placed[0].lon, 0.0)
        notes["home is not set, so it is taken to be under the first waypoint, at sea level"] = None
    if not (abs(home.lat) <= 90 and abs(home.lon) <= 180 and -MAX_DEPTH_M <= home.alt <= MAX_HEIGHT_M):
        raise UserError(f"item 0: home ({home.lat:g}, {home.lon:g}, {home.alt:g} m) is not on Earth: correct it")
    speed = CRUISE if written.speed is None else written.speed
    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise UserError(f"the plan's speed of {speed:g} m/s cannot be flown: correct it in the mission's settings")
    items = [usable for item in written.items if (usable := _usable(item, home, notes))]
    first = next(item for item in items if item.command <= LAST_NAV and item.command != DELAY)
    if first.command != TAKEOFF:
        notes["it has no take-off, so one is added, to the height of the first waypoint"] = None
        items.insert(0, Item(0, TAKEOFF, ABOVE_HOME, (0.0,) * 4, alt=first.alt))
    if first.alt <= 0:
        raise UserError(f"item {first.number}: the flight starts {first.alt:g} m above home: start with a take-off")
    items = [Item(0, WAYPOINT, SEA_LEVEL_FRAMES[0], (0.0,) * 4, *home), *items]
    numbers = {item.number for item in written.items}
    items = [_aimed(item, items, numbers) if item.command == DO_JUMP else item for item in items]
    flight = _Flight(home, speed)
    endless = flight.follow(items)
    if endless:
        notes[f"it never ends, so only its first {ENDLESS_S / 60:.0f} minutes count"] = None
    return Mission(name, home, speed, items, flight.legs, endless, list(notes))


def _usable(item: Item, home: Place, notes: dict[str, None]) -> Item | None:
    """The item as we upload it, or None if it does not move the vehicle."""

    def refuse(reason: str) -> UserError:
        return UserError(f"item {item.number}: {reason}")

    item = item._replace(command={VTOL_TAKEOFF: TAKEOFF, VTOL_LAND: LAND}.get(item.command, item.command))
    if item.command == CHANGE_SPEED and item.params[1] > 0 and not MIN_SPEED <= item.params[1] <= MAX_SPEED:
        raise refuse(f"a speed of {item.params[1]:g} m/s cannot be flown: correct it")
    if item.command == DELAY and item.params[0] < 0:
        raise refuse("it waits for a time of day, so the flight cannot be timed: give the delay in seconds")
    if item.command in (RETURN, DELAY, CHANGE_SPEED, DO_JUMP):
        return Item(item.number, item.command, NO_PLACE, item.params)
    if item.command not in PLACED:
        if item.command <= LAST_NAV or item.command == JUMP_TO_TAG:
            raise refuse(f"command {item.command} is not one whose path can be followed: use waypoints or DO_JUMP")
        return None
    if item.frame not in SEA_LEVEL_FRAMES + HOME_FRAMES + TERRAIN_FRAMES:
        raise refuse(f"frame {item.frame} is not a latitude, longitude and altitude: use frame 0, 3 or 10")
    if item.frame in TERRAIN_FRAMES:
        notes["heights above the terrain are taken as heights above home"] = None
    if item.command == TAKEOFF:  # a copter climbs where it stands
        item = item._replace(lat=0.0, lon=0.0)
    if not (abs(item.lat) <= 90 and abs(item.lon) <= 180):
        raise refuse(f"latitude {item.lat:g}, longitude {item.lon:g} is not on Earth: correct it")
    distance = math.hypot(*home.offset_to(Place(item.lat, item.lon, 0))[:2])
    if (item.lat or item.lon) and distance > MAX_RANGE_M:
        raise refuse(f"it is {distance / 1000:.0f} km from home: correct its latitude and longitude, or home")
    height = item.alt - home.alt if item.frame in SEA_LEVEL_FRAMES and item.alt else item.alt
    if item.command == LAND:
        height = 0.0
    if not -MAX_DEPTH_M <= height <= MAX_HEIGHT_M:
        raise refuse(f"it is {height:.0f} m above home: correct its altitude")
    return item._replace(frame=ABOVE_HOME, alt=height)


def _aimed(jump: Item, items: list[Item], numbers: set[int]) -> Item:
    """A jump whose target is a place in `items`, which lack some of the file's."""
    target = jump.params[0]
    if target not in numbers:
        raise UserError(f"item {jump.number}: it jumps to an item that does not exist: correct its target")
    index = bisect.bisect_left(items, target, key=lambda item: item.number)
    if index == len(items) or items[index] is jump:
        raise UserError(f"item {jump.number}: there is nothing to fly where it jumps to: correct its target")
    return jump._replace(params=(index, *jump.params[1:]))


class _Flight:
    def __init__(self, home: Place, speed: float) -> None:
        self.legs: list[Leg] = []
        self._home, self._cruise = home, speed
        self._speeds = {"ground": speed, "up": CLIMB, "down": DESCENT}
        self._at: Vector = (0.0, 0.0, 0.0)
        self._heading = (0.0, 0.0)  # a unit vector, or zero at rest
        self._item, self._seconds = 0, 0.0

    def follow(self, items: list[Item]) -> bool:
        """Adds the legs, and tells whether the mission is endless."""
        self._wait(SPOOL_UP_S)
        index, endless = 1, False
        jumps: Counter[int] = Counter()
        for _ in range(MAX_STEPS):
            if index == len(items) or (endless and self._seconds >= ENDLESS_S):
                return endless
            item, index = items[index], index + 1
            self._item = item.number
            if item.command != DO_JUMP:
                self._fly(item)
            elif item.params[1] < 0 or jumps[index] < item.params[1]:
                jumps[index] += 1
                endless |= item.params[1] < 0 and item.params[0] < index
                index = int(item.params[0])
            if self._seconds > MAX_DURATION_S:
                raise UserError(f"item {item.number}: by now the flight has lasted over a day: shorten it")
            if item.command in (RETURN, LOITER_FOREVER):
                return item.command == LOITER_FOREVER
        raise UserError(f"item {self._item}: the mission loops here without going anywhere: correct its jump")

    def _fly(self, item: Item) -> None:
        first, second, third, _ = item.params
        north, east, up = self._at
        if item.lat or item.lon:  # ArduCopter takes zeros to mean where it is now
            north, east, _ = self._home.offset_to(Place(item.lat, item.lon, 0))
        if item.command == CHANGE_SPEED:
            if second > 0:
                self._speeds[{2.0: "up", 3.0: "down"}.get(first, "ground")] = second
        elif item.command == RETURN:
            self._speeds["ground"] = self._cruise
            self._go((north, east, max(up, RETURN_HEIGHT_M)))
            self._go((0.0, 0.0, self._at[2]))
            self._wait(RETURN_PAUSE_S)
            self._land()
        elif item.command == LAND:
            self._go((north, east, up))
            self._land()
        else:
            self._go((north, east, item.alt or up))
            if item.command == LOITER_FOREVER:
                self._wait(ENDLESS_S - self._seconds)
            elif item.command == LOITER_TURNS:  # timed, but taken to stay at the circle's centre
                self._wait(abs(first) * math.tau / min(TURN_RATE, self._speeds["ground"] / max(abs(third), 1)))
            elif item.command in (WAYPOINT, SPLINE, LOITER_TIME, DELAY):
                self._wait(first)

    def _go(self, end: Vector) -> None:
        """A corner costs the time to change the velocity, less the ground that is covered meanwhile."""
        north, east, up = (to - at for to, at in zip(end, self._at, strict=True))
        distance = math.hypot(north, east)
        rate = self._speeds["up" if up > 0 else "down"]
        seconds = abs(up) / rate + min(rate, abs(up)) / CLIMB_ACCELERATION
        heading = (north / distance, east / distance) if distance else (0.0, 0.0)
        if distance:
            turn = math.dist(heading, self._heading) / 2
            speed = min(self._speeds["ground"], math.sqrt(distance * ACCELERATION / max(turn, 1e-6)))
            seconds = max(seconds, distance / speed + turn * (speed / ACCELERATION + JERK_S))
        self._add(end, seconds)
        self._heading = heading

    def _wait(self, seconds: float) -> None:
        if seconds > 0:
            self._add(self._at, seconds)
            self._heading = (0.0, 0.0)

    def _land(self) -> None:
        north, east, up = self._at
        self._go((north, east, min(up, FLARE_HEIGHT_M)))
        self._add((north, east, min(up, 0.0)), self._at[2] / FLARE)

    def _add(self, end: Vector, seconds: float) -> None:
        if seconds > 0:
            self.legs.append(Leg(self._item, self._at, end, seconds))
            self._at, self._seconds = end, self._seconds + seconds
