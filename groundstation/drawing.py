"""Maps and timelines as SVG, for files that must open anywhere. The templates escape all text."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from groundstation.watch.radio import Floats

WIDTH, MAP_HEIGHT, BORDER = 900, 520, 40  # in pixels
LABELS, ROW = 170, 24
LEAST_SPAN_M = 200.0


class Line(NamedTuple):
    label: str
    points: Floats  # metres north, east and up
    out: NDArray[np.bool_]  # whether the drone is out of reach from each point to the next


class Mark(NamedTuple):
    label: str
    point: Floats
    range_m: float = 0.0


class Span(NamedTuple):
    kind: str  # "out" or "warned"
    start: float
    end: float


class Row(NamedTuple):
    label: str
    start: float
    end: float
    spans: list[Span]


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(max(seconds, 0)), 60))


class Map:
    def __init__(self, lines: Sequence[Line], marks: Sequence[Mark]) -> None:
        self.lines, self.marks = lines, marks
        points = np.vstack([*(line.points for line in lines), *(mark.point for mark in marks)])[:, :2]
        low, high = points.min(axis=0), points.max(axis=0)
        self._centre = (low + high) / 2
        room = np.array([MAP_HEIGHT, WIDTH]) - 2 * BORDER
        self.scale = float((room / np.maximum(high - low, LEAST_SPAN_M)).min())  # pixels a metre
        wanted_m = 70 / self.scale
        decade = 10 ** math.floor(math.log10(wanted_m))
        self.grid_m = next(step * decade for step in (1, 2, 5, 10) if step * decade >= wanted_m)

    def pixels(self, points: Floats) -> NDArray[np.int_]:
        north, east = ((points[..., :2] - self._centre) * self.scale).T
        return np.asarray(np.rint(np.stack([WIDTH / 2 + east, MAP_HEIGHT / 2 - north], axis=-1)), int)

    def path(self, line: Line, out: bool) -> str:
        """The parts of a line that are out of reach, or the others."""
        pixels = self.pixels(line.points)
        edges = np.flatnonzero(np.diff(line.out == out, prepend=False, append=False)).reshape(-1, 2)
        parts = (pixels[start : end + 1] for start, end in edges)
        return "".join("M" + "L".join(_distinct(part)) for part in parts)


def _distinct(pixels: NDArray[np.int_]) -> Iterator[str]:
    moved = np.append(True, (pixels[1:] != pixels[:-1]).any(axis=1))
    return map("{} {}".format, *pixels[moved].T.tolist())


class Timeline:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.height = rows, ROW * (len(rows) + 1) + 10
        self._start = min((row.start for row in rows), default=0)
        self._seconds = max(max((row.end for row in rows), default=0) - self._start, 1)
        steps = (10, 30, 60, 120, 300, 600, 1800, 3600)
        step = next((step for step in steps if self._seconds <= 10 * step), math.ceil(self._seconds / 36_000) * 3600)
        self.ticks = range(math.ceil(self._start / step) * step, int(self._start + self._seconds) + 1, step)

    def x(self, seconds: float) -> float:
        return round(LABELS + max(seconds - self._start, 0) / self._seconds * (WIDTH - LABELS - BORDER), 1)


def _printable(value: object) -> object:
    return "".join(filter(str.isprintable, value)) if type(value) is str and not value.isprintable() else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("groundstation"),
    autoescape=True,
    finalize=_printable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"WIDTH": WIDTH, "MAP_HEIGHT": MAP_HEIGHT, "ROW": ROW, "LABELS": LABELS, "zero": np.zeros(3)}
_templates.filters["clock"] = clock


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
