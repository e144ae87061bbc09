"""Missions flown through the fleet's link model: who will be out of reach, and where a relay helps. No I/O."""

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundstation import drawing
from groundstation.missions import MAX_RANGE_M, Mission
from groundstation.watch.radio import Floats, Radio, chunks, gain_db
from onboard.errors import UserError
from onboard.motion import Place

MAX_MISSIONS = 200
MAX_STEPS = 3600  # a second apart, or more in a longer flight
MARGINAL_DB = 3.0  # ordinary shadowing breaks a link that has less to spare
RELAY_GRID, RELAY_ROUNDS = 16, 3  # each round searches a finer grid around the last one's best
RELAY_SAMPLES = 4000  # drones times instants by which a place is judged
LEAST_RELAY_HEIGHT_M = 20.0
LIMITS = (
    "It knows nothing of terrain, buildings or interference: a hill between two drones breaks a link shown here.",
    "All missions start together, and a drone relays only until its own mission ends.",
)


def weakest_links(margins: Floats) -> Floats:
    """For each machine, the margin of the weakest link on its best path to machine 0. Takes [..., from, to]."""
    best = margins[..., 0, :].copy()
    best[..., 0] = np.inf
    while True:
        better = np.maximum(best, np.minimum(best[..., :, None], margins).max(axis=-2))
        if np.array_equal(better, best):
            return best
        best = better


class Forecast:
    def __init__(self, missions: Sequence[Mission], station: Place, radio: Radio, basis: str | None = None) -> None:
        """`basis` says where the radio's range came from, if the user gave it."""
        if len(missions) > MAX_MISSIONS:
            raise UserError(f"{len(missions)} missions are more than the limit of {MAX_MISSIONS}: forecast fewer")
        self._missions, self._station, self._radio = missions, station, radio
        self._basis = basis or ("learned from this fleet" if radio.learned else "assumed, as no flight has shown it")
        self._homes = np.array([station.offset_to(mission.home) for mission in missions])
        for mission, home in zip(missions, self._homes, strict=True):
            if (km := np.linalg.norm(home) / 1000) > MAX_RANGE_M / 1000:
                raise UserError(f"{mission.name} starts {km:.0f} km from the station: check the station's position")
        self._durations = np.array([mission.duration_s for mission in missions])
        self._step_s = max(1, math.ceil(self._durations.max() / MAX_STEPS))
        times = np.arange(0, self._durations.max() + 1e-6, self._step_s, dtype=float)
        tracks = [mission.track(times) + home for mission, home in zip(missions, self._homes, strict=True)]
        self._positions = np.stack([np.zeros((len(times), 3)), *tracks], axis=1, dtype=np.float32)  # [time, machine, 3]
        self._weights = np.clip(self._durations - times[:, None], 0, self._step_s)  # seconds flown in each step
        self._present = np.hstack([np.ones((len(times), 1), bool), self._weights > 0])
        self._margins = self._fly(self._positions, self._present)
        self._out = (self._margins < 0) & self._present[:, 1:]
        self._relay = self._best_relay() if self._out.any() else None

    def report(self) -> dict[str, Any]:
        outages = [
            {"file": mission.name, "from_s": round(start), "to_s": round(end), "for_s": round(end - start)}
            for drone, mission in enumerate(self._missions)
            for start, end in self._spans(drone)
        ]
        relay = None
        if self._relay:
            at, left_s = self._relay
            lat, lon, alt = self._station.moved(*at.tolist())
            relay = {
                "position": f"{lat:.6f},{lon:.6f},{alt:.0f}",
                "above_station_m": round(at[2]),
                "saves_s": round(self._seconds(self._out).sum() - left_s),
                "leaves_s": round(left_s),
            }
        notes = [f"{mission.name}: {note}" for mission in self._missions for note in mission.notes]
        return {
            "radio_range_m": round(self._radio.range_m),
            "radio_range_is": self._basis,
            "drones": [self._row(drone) for drone in range(len(self._missions))],
            "outages": outages,
            "relay": relay,
            "notes": [{"note": note} for note in (*LIMITS, *notes)],
        }

    def picture(self) -> str:
        """An SVG file: the map, and a timeline under it."""
        lines, rows = [], []
        for drone, mission in enumerate(self._missions):
            flown = max(int(self._present[:, drone + 1].sum()), 1)
            lines.append(drawing.Line(str(drone + 1), self._positions[:flown, drone + 1], self._out[:flown, drone]))
            spans = [drawing.Span("out", start, end) for start, end in self._spans(drone)]
            rows.append(drawing.Row(f"{drone + 1} {PurePath(mission.name).name}", 0, mission.duration_s, spans))
        marks = [drawing.Mark("station", np.zeros(3), self._radio.range_m)]
        if self._relay:
            marks.append(drawing.Mark("relay", self._relay[0], self._radio.range_m))
        return drawing.render("forecast.svg", map=drawing.Map(lines, marks), timeline=drawing.Timeline(rows))

    def _row(self, drone: int) -> dict[str, Any]:
        mission = self._missions[drone]
        corners = np.array([mission.legs[0].start, *(leg.end for leg in mission.legs)]) + self._homes[drone]
        return {
            "file": mission.name,
            "duration_s": round(mission.duration_s),
            "max_range_m": round(np.linalg.norm(corners, axis=1).max()),
            "out_of_reach_s": round(self._seconds(self._out)[drone]),
            "marginal_s": round(self._seconds((self._margins < MARGINAL_DB) & ~self._out)[drone]),
        }

    def _seconds(self, steps: NDArray[np.bool_]) -> Floats:
        return np.asarray((self._weights * steps).sum(axis=0))

    def _spans(self, drone: int) -> list[tuple[float, float]]:
        edges = np.flatnonzero(np.diff(self._out[:, drone], prepend=False, append=False)) * self._step_s
        return [(start, end) for start, end in np.minimum(edges, self._durations[drone]).reshape(-1, 2).tolist()]

    def _links(self, positions: Floats, present: NDArray[np.bool_]) -> Floats:
        return np.where(present[:, :, None] & present[:, None, :], self._radio.margins(positions), -np.inf)

    def _fly(self, positions: Floats, present: NDArray[np.bool_]) -> Floats:
        """[time, drone]: the margin of the way home."""
        parts = [weakest_links(self._links(positions[part], present[part])) for part in chunks(positions)]
        return np.concatenate(parts)[:, 1:]

    def _best_relay(self) -> tuple[Floats, float] | None:
        """Where it hovers, and the drones' seconds out of reach that are left; None if no place helps."""
        troubled = np.flatnonzero(self._out.any(axis=1))
        bad = troubled[:: math.ceil(len(troubled) * self._positions.shape[1] / RELAY_SAMPLES)]
        positions, present = self._positions[bad], self._present[bad]
        joined = (self._links(positions, present) >= 0).astype(np.float32)
        for _ in range(math.ceil(math.log2(positions.shape[1]))):
            joined = np.minimum(joined @ joined, 1)
        home = joined[:, :1] > 0  # [time, 1, machine]
        height = max(float(np.median(self._positions[:, 1:][self._out][:, 2])), LEAST_RELAY_HEIGHT_M)
        low, high = positions[present].min(axis=0)[:2], positions[present].max(axis=0)[:2]
        for _ in range(RELAY_ROUNDS):
            grid = np.meshgrid(*np.linspace(low, high, RELAY_GRID).T, [height])
            places = np.stack(grid, axis=-1, dtype=np.float32).reshape(-1, 3)
            margins = gain_db(places[:, None] - positions[:, None]) - self._radio.geometry.db  # [time, place, machine]
            margins = np.where(present[:, None], margins, -np.inf)
            score = np.zeros(len(places))
            for spare_db in (0, 1, 2, 4):  # among places that save as much, take the one with most to spare
                near = margins >= spare_db
                saved = (near.astype(np.float32) @ joined > 0) & ~home & (near & home).any(axis=2, keepdims=True)
                score += saved.sum(axis=(0, 2)) / 10**spare_db
            best, cell = places[score.argmax()], 2 * (high - low) / RELAY_GRID
            low, high = best[:2] - cell, best[:2] + cell
        positions, present = self._positions[troubled], self._present[troubled]
        relay = np.broadcast_to(best, (len(positions), 1, 3))
        margins = self._fly(np.hstack([positions, relay]), np.hstack([present, present[:, :1]]))
        out = np.zeros_like(self._out)
        out[troubled] = margins[:, :-1] < 0
        left_s = float(self._seconds(out).sum())
        return (best, left_s) if left_s < self._seconds(self._out).sum() else None
