"""The reports of a fleet too large to simulate: real flight paths, with links that follow from distance alone."""

import math

import numpy as np

from groundstation.watch.radio import Radio, gain_db
from onboard import reports
from onboard.uplink import MAX_LINKS
from sitl.scenario import Scenario
from sitl.world.world import World

SPACING_M = 160.0  # gives each drone about as many neighbours as a report holds


class MadeUpFleet:
    def __init__(self, drones: int, seed: int = 1) -> None:
        self.world = World(Scenario(drones=drones, seed=seed, area=SPACING_M * math.sqrt(drones)))
        self._radio = Radio()

    def status(self, node: int, t: float, battery: int = 100, about: reports.About | None = None) -> bytes:
        """Its next hop is its strongest neighbour among those nearer to the station."""
        fix, positions, ids = self.world.fix(node, t), self.world.positions(t), self.world.ids
        assert fix
        margins = gain_db(positions - positions[node]) - self._radio.geometry.db
        best = [radio for radio in np.argsort(-margins)[: MAX_LINKS + 1].tolist() if margins[radio] > -3]
        best.remove(node)
        via = next((ids[r] for r in best if math.hypot(*positions[r]) < math.hypot(*positions[node])), None)
        heard = [(ids[r], int(min(50 + 12 * margins[r], 99)), round(margins[r] + self._radio.level.db)) for r in best]
        (lat, lon, alt), (north, east, up) = fix.place, (round(10 * speed) for speed in fix.velocity)
        motion = (round(lat * 1e7), round(lon * 1e7), round(alt)), (north, east, up)
        detail = reports.Detail(None, "better path", 1, [], about)
        return reports.encode(reports.Status(1, *motion, battery, via, 95, heard, {}, detail))
