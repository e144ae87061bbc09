"""What a machine knows of itself, and where it expects to be."""

import math
from dataclasses import dataclass

from onboard.motion import Fix, Vector
from onboard.routing.wire import Motion

LOOK_AHEAD_S = 1.5  # late in the horizon, since a fading link loses most there
FIX_TIMEOUT_S = 1.5
TURN_MS2 = 3.0  # how hard a copter is taken to turn toward its target
BUSY_BYTES_PER_S = 250_000  # counts as full load


@dataclass
class Own:
    fix: Fix | None = None
    battery: float | None = None
    load: float = 0.0
    fleet: int = 0  # other machines in the mesh
    motion: Motion | None = None  # as of the last tick
    _earlier: Fix | None = None
    _acceleration: Vector = (0.0, 0.0, 0.0)

    def tick(self, now: float) -> None:
        fix = self.fix
        if fix is None or now - fix.at > FIX_TIMEOUT_S:
            self.motion = self._earlier = None
            return
        (vn, ve, vu), age = fix.velocity, max(0.0, now - fix.at)
        place = fix.place.moved(vn * age, ve * age, vu * age)
        self._track_acceleration(fix)
        (an, ae, au), half = self._acceleration, LOOK_AHEAD_S / 2
        course = (vn + an * half, ve + ae * half, vu + au * half)
        if fix.target:
            course = _toward(place.offset_to(fix.target), course)
        self.motion = Motion(place, fix.velocity, course)

    def _track_acceleration(self, fix: Fix) -> None:
        earlier = self._earlier
        if earlier is None:
            self._earlier, self._acceleration = fix, (0.0, 0.0, 0.0)
        elif (gap := fix.at - earlier.at) >= 0.35:  # over shorter gaps, noise in the velocity dominates
            north, east, up = ((v - was) / gap for v, was in zip(fix.velocity, earlier.velocity, strict=True))
            self._earlier, self._acceleration = fix, (north, east, up)


def _toward(target: Vector, course: Vector) -> Vector:
    """Bend a course toward the target, as far as a copter can, and do not fly past it."""
    distance = math.hypot(*target)
    speed = min(math.hypot(*course), distance / LOOK_AHEAD_S)
    change = [t * speed / max(distance, 1e-6) - c for t, c in zip(target, course, strict=True)]
    share = min(1.0, TURN_MS2 * LOOK_AHEAD_S / 2 / max(math.hypot(*change), 1e-6))
    return course[0] + share * change[0], course[1] + share * change[1], course[2] + share * change[2]
