"""What positions say of a link's level, and what each machine learns in flight about its own radio."""

import math
from collections import deque
from typing import NamedTuple

from onboard.links.own import LOOK_AHEAD_S
from onboard.routing.wire import Motion

DB_PER_DECADE = 25.0  # the first guess: between free space and ground clutter
EDGE_MEMORY = 512  # observations: some minutes of flight
SLOPE_PRIOR, SLOPE_MEMORY = 300.0, 3000  # the first guess's weight in dB², and observations
USUAL_MEMORY = 100  # observations
_REFERENCE_DB = -DB_PER_DECADE * math.log10(300)


class Geometry(NamedTuple):
    """Gains in dB, by the first guess."""

    path: float
    antennas: float
    path_change: float  # over the look-ahead
    antenna_change: float
    speed: float  # of one end against the other, in m/s


def gains(north: float, east: float, up: float) -> tuple[float, float]:
    """The dB due to distance, and to two upright antennas, which are weak above and below."""
    flat = north * north + east * east + 25.0  # positions are not known to better than some metres
    whole = flat + up * up
    return -DB_PER_DECADE / 2 * math.log10(whole), 15 * math.log10(flat / whole * 0.9 + 0.1)


def geometry(own: Motion, other: Motion, age_s: float) -> Geometry:
    """`other` is as a neighbour told it, `age_s` ago."""
    place, velocity, (cn, ce, cu) = other
    own_place, own_velocity, (on, oe, ou) = own
    (north, east, up), (vn, ve, vu) = own_place.offset_to(place), velocity
    north, east, up = north + vn * age_s, east + ve * age_s, up + vu * age_s
    path, antennas = gains(north, east, up)
    ahead = gains(north + (cn - on) * LOOK_AHEAD_S, east + (ce - oe) * LOOK_AHEAD_S, up + (cu - ou) * LOOK_AHEAD_S)
    return Geometry(path, antennas, ahead[0] - path, ahead[1] - antennas, math.dist(velocity, own_velocity))


class Edge:
    """The mean of the lowest quarter, in dB, of some quantity on links that lose about half of their hellos.

    Collisions make strong links lose hellos too, which would drag a median up.
    """

    def __init__(self, guess: float) -> None:
        self.db = guess
        self._seen: deque[float] = deque(maxlen=EDGE_MEMORY)
        self._count = 0

    def observe(self, db: float) -> None:
        self._seen.append(db)
        self._count += 1
        if self._count % (4 if self._count < 32 else 16) == 0:
            lowest = sorted(self._seen)[: len(self._seen) // 4 + 1]
            self.db = sum(lowest) / len(lowest)


class Slope:
    """How many dB the level really moves for each dB that one part of the geometry gives."""

    def __init__(self) -> None:
        self.value = 1.0
        self._evidence = SLOPE_PRIOR

    def observe(self, moved_db: float, surprise_db: float) -> None:
        """Recursive least squares: a level above its forecast after a rise means a steeper slope."""
        self._evidence += moved_db * moved_db - (self._evidence - SLOPE_PRIOR) / SLOPE_MEMORY
        self.value = min(max(self.value + surprise_db * moved_db / self._evidence, 0.0), 2.0)


class Propagation:
    def __init__(self) -> None:
        self.level_edge = Edge(-89.0)
        self.range_edge = Edge(_REFERENCE_DB)
        self.path, self.antennas = Slope(), Slope()
        self._usual_db = 0.0  # a level, less what its geometry gives
        self._seen = 0

    def gain(self, path: float, antennas: float) -> float:
        return self.path.value * path + self.antennas.value * antennas

    def shadow(self, where: Geometry, level: float, *, typical: bool) -> float:
        """How many dB a link is above the usual level for its geometry. Shadows pass, so that will not last."""
        # Against a common distance, so that a change of slope barely moves what is usual.
        excess = level - self.gain(where.path - _REFERENCE_DB, where.antennas)
        if typical:
            self._seen = min(self._seen + 1, USUAL_MEMORY)
            self._usual_db += (excess - self._usual_db) / self._seen
        return excess - self._usual_db if self._seen else 0.0
