"""How far this fleet's radios reach, learned from the positions, levels and link scores that drones report.

Everything is a margin in dB over the edge, where a link delivers half of what is sent on it.
The saved counts are binned by `gain_db`, so it is kept apart from the first guess that a drone's forecasts start from.
"""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from onboard import reports

Floats = NDArray[np.floating[Any]]  # a forecast uses single precision

FILE = "radio"
DB_PER_DECADE = 25.0  # between free space and ground clutter
NULL_DB = 15.0  # the most that two upright antennas lose when one is above the other
NEAREST_M = 5.0  # positions are not known better than this
ASSUMED_RANGE_M, ASSUMED_EDGE_DBM = 400.0, -90.0  # plain Wi-Fi, until reports say otherwise
ENOUGH = 200  # reports of links near the edge, after which it counts as learned
CHUNK_PAIRS = 50_000
MEMORY = 50_000  # of the same; older ones fade, so that new antennas are noticed

_BINS = np.arange(-140.0, 0.0)
_EDGES = np.arange(-140.0, 0.0, 0.1)
_SPREAD_DB = 1.5
_STRAY = 0.1  # the share of reports that defy their level: an obstacle, a bad antenna, or a neighbour that just died
_DELIVERY = _STRAY + (1 - 2 * _STRAY) / (1 + np.exp((_EDGES[:, None] - _BINS) / _SPREAD_DB))
_LIKELIHOOD = np.log(np.hstack([_DELIVERY, 1 - _DELIVERY]))  # [edge, bins of deliveries then of losses]
_PRIOR_DB = 5.0
_ALIKE = 10  # reports of one link in a row, which say no more than one does
_NEAR_DB = 4.0

_Counts = Annotated[
    list[Annotated[float, msgspec.Meta(ge=0, le=1e15)]],
    msgspec.Meta(min_length=2 * len(_BINS), max_length=2 * len(_BINS)),
]


def gain_db(offsets: Floats) -> Floats:
    """What distance and antennas make of a link. The last axis is north, east and up, in metres."""
    flat = offsets[..., 0] ** 2 + offsets[..., 1] ** 2 + NEAREST_M**2
    whole = flat + offsets[..., 2] ** 2
    return np.asarray(np.maximum(20 * np.log10(flat / whole), -NULL_DB) - DB_PER_DECADE / 2 * np.log10(whole))


def chunks(positions: Floats) -> list[slice]:
    """Parts of [time, machine, 3] whose links can be worked at once within bounded memory."""
    size = max(1, CHUNK_PAIRS // positions.shape[1] ** 2)
    return [slice(start, start + size) for start in range(0, len(positions), size)]


class Edge:
    """The value of some quantity in dB at which links deliver half: a logistic fit to a histogram."""

    def __init__(self, assumed: float) -> None:
        self.db = self._assumed = assumed
        self.counts: Floats = np.zeros((2, len(_BINS)))

    def add(self, db: ArrayLike, delivery: ArrayLike) -> None:
        bins = np.clip(np.rint(np.asarray(db) - _BINS[0]), 0, len(_BINS) - 1).astype(int)
        np.add.at(self.counts[0], bins, delivery)
        np.add.at(self.counts[1], bins, 1 - np.asarray(delivery))

    def fit(self) -> None:
        self.counts *= min(1, MEMORY / max(self.evidence, 1))
        prior = -(((_EDGES - self._assumed) / _PRIOR_DB) ** 2) / 2
        self.db = float(_EDGES[np.argmax(_LIKELIHOOD @ self.counts.ravel() / _ALIKE + prior)])

    @property
    def evidence(self) -> int:
        return int(self.counts[:, abs(_BINS - self.db) < _NEAR_DB].sum())


class Radio:
    def __init__(self, range_m: float = ASSUMED_RANGE_M) -> None:
        self.geometry = Edge(-DB_PER_DECADE * math.log10(range_m))
        self.level = Edge(ASSUMED_EDGE_DBM)

    @classmethod
    def decode(cls, data: bytes) -> "Radio":
        radio = cls()
        _, *counts = reports.decode(data, tuple[Literal[1], _Counts, _Counts])
        radio.geometry.counts, radio.level.counts = np.reshape(counts, (2, 2, -1))
        radio.fit()
        return radio

    def encode(self) -> bytes:
        return reports.encode((1, self.geometry.counts.ravel().tolist(), self.level.counts.ravel().tolist()))

    def fit(self) -> None:
        self.geometry.fit()
        self.level.fit()

    @property
    def range_m(self) -> float:
        """Between two machines at one height."""
        return float(10 ** (-self.geometry.db / DB_PER_DECADE))

    @property
    def learned(self) -> bool:
        return self.geometry.evidence >= ENOUGH

    def margins(self, positions: Floats) -> Floats:
        """[..., from, to], for positions [..., machine, 3]."""
        axes = np.ascontiguousarray(np.moveaxis(positions, -1, 0))  # each in a block of its own is several times faster
        return gain_db(np.moveaxis(axes[..., :, None] - axes[..., None, :], 0, -1)) - self.geometry.db
