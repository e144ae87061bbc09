"""The one feature function of the default router, for training and for flight.

Levels and distances are given as margins over this radio's edge, where most hellos are lost. Each
machine finds its edge in flight, so one model serves any radio and nobody configures a range.
"""

import math
from dataclasses import dataclass, field

from onboard.links.link import Link, unicast_delivery
from onboard.links.own import Own
from onboard.links.propagation import Geometry, Propagation, geometry
from onboard.routing.timers import HELLO_JITTER_S, HELLO_S

# Each is scaled to lie between 0 and 1, and is clipped there by whoever reads it. Unknown is 0.5 beside a flag.
STEP = ("heard_2", "heard_there_2", "level", "level_there", "range")
WINDOW = 4  # steps of STEP that the LSTM sees, two hellos apart
CURRENT = (
    "measured",
    "heard_4",
    "heard_16",
    "heard_there_8",
    "heard_there_slow",
    "silence",
    "unicast",
    "retries",
    "has_level",
    "level_slow",
    "level_spread",
    "shadow",
    "has_range",
    "range_change",
    "antenna_change",
    "speed",
    "load",
    *STEP,
)
FEATURES = (*CURRENT, *(f"{name}@{age}" for age in range(1, WINDOW) for name in STEP))

FAST_GAIN, SLOW_GAIN = 0.33, 0.12  # of one tick's level
MAX_SHIFT_DB = 4.0  # a larger change of geometry in one tick is a GPS jump
CLEAR_DB = 5.0  # over the edge, from where few fades are hidden from the radio's readings
COLLISIONS = 0.1  # the share of hellos that even a strong link is taken to lose

FASTEST_DB = 24.0  # over the edge, from where Wi-Fi sends at its top rate even through collisions
SLOWEST_AIRTIME = 7.0  # how much longer a packet takes at the edge
AHEAD = 0.35  # airtime is priced when this share of the look-ahead's change has come, and of a shadow has gone


def measured(link: Link) -> float:
    """The plain expert: the last few seconds go on, and the latest hellos count most."""
    heard, there = link.heard, link.heard_there
    here = (heard.bit_count() + (heard & 0xFF).bit_count() + 2 * (heard & 0xF).bit_count()) / 32
    out = (there.bit_count() + (there & 0xF).bit_count() + round(6 * link.heard_there_slow)) / 18
    return unicast_delivery(out, here) * link.unicast


@dataclass(slots=True)
class _Track:
    past: list[float] = field(default_factory=list)
    where: Geometry | None = None  # at the last tick
    nearer: float = 0.0  # how many dB distance has moved `slow` since readings last bore it out
    turned: float = 0.0  # the same for the antennas
    slow: float = 0.0
    spread: float = 2.0
    asymmetry: float = 0.0  # how much better it hears us than we hear it, in dB
    reports: int = 0


class Features:
    def __init__(self) -> None:
        self.radio = Propagation()
        self._tracks: dict[int, _Track] = {}
        self._ticks = 0

    def rows(self, links: list[Link], own: Own, now: float) -> list[list[float]]:
        """Call once a tick, with every link. Also sets `Link.level` and `Link.airtime`."""
        self._ticks += 1
        self._tracks = {link.node: self._tracks.get(link.node) or _Track() for link in links}
        return [self._row(link, track, own, now) for link, track in zip(links, self._tracks.values(), strict=True)]

    def _row(self, link: Link, track: _Track, own: Own, now: float) -> list[float]:
        radio, heard, there, motion = self.radio, link.heard, link.heard_there, link.hello.motion
        where = geometry(own.motion, motion, now - link.hello_at) if own.motion and motion else None
        count = heard.bit_count()
        if heard & 1 and 5 <= count <= 10 and heard >> 12 and there != 0xFF:
            if where:
                radio.range_edge.observe(where.path + where.antennas)
            if link.reading is not None:
                radio.level_edge.observe(link.reading)
        link.level = level = self._smooth(link, track, where)
        track.where = where
        margin, path_change, antenna_change, speed, shadow = 0.5, 0.0, 0.0, 0.0, 0.0
        if where:
            margin, speed = (where.path + where.antennas - radio.range_edge.db + 8) / 32, where.speed
            path_change = radio.path.value * where.path_change
            antenna_change = radio.antennas.value * where.antenna_change
            if level is not None:
                shadow = radio.shadow(where, level, typical=count > 8)
        floor = radio.level_edge.db - 8
        level_out = _level_out(link, track, now)
        level_there = 0.5 if level_out is None else (level_out - floor) / 32
        level_here = 0.5 if level is None else (level - floor) / 32
        step = [(heard & 3).bit_count() / 2, (there & 3).bit_count() / 2, level_here, level_there, margin]
        over_edge_db = 32 * (margin if level_out is None else level_there) - 8
        short = 1 - (over_edge_db + AHEAD * (path_change + antenna_change - shadow)) / FASTEST_DB
        link.airtime = 1 + SLOWEST_AIRTIME * (0.0 if short < 0 else short * short if short < 1 else 1.0)
        past = track.past or step * (WINDOW - 1)
        track.past = past if self._ticks & 1 else step + past[: -len(STEP)]
        return [
            measured(link),
            (heard & 0xF).bit_count() / 4,
            count / 16,
            there.bit_count() / 8,
            link.heard_there_slow,
            (now - link.hello_at) / 2,
            link.unicast,
            link.retries,
            level is not None,
            0.5 if level is None else (track.slow + track.asymmetry - floor) / 32,
            0.5 if level is None else track.spread / 6,
            0.5 + shadow / 32,
            where is not None,
            0.5 + path_change / 12,
            0.5 + antenna_change / 24,
            speed / 80,
            max(own.load, link.hello.load),
            *step,
            *past,
        ]

    def _smooth(self, link: Link, track: _Track, where: Geometry | None) -> float | None:
        """The level at which we hear the link. Geometry moves both filters at once, so they lag only behind shadows."""
        radio, level, reading, was = self.radio, link.level, link.reading, track.where
        edge = radio.level_edge.db
        if level is None:
            if reading is not None:  # a link is first heard by a lucky frame, unless it is strong
                level = track.slow = reading - track.spread * (reading < edge + 4 * track.spread)
            return level
        if where and was:
            nearer, turned = where.path - was.path, where.antennas - was.antennas
            if abs(nearer + turned) < MAX_SHIFT_DB:
                shift = radio.gain(nearer, turned)
                level, track.slow = level + shift, track.slow + shift
                track.nearer = nearer + (1 - SLOW_GAIN) * track.nearer
                track.turned = turned + (1 - SLOW_GAIN) * track.turned
                if reading is not None and track.slow > edge + CLEAR_DB and link.heard >> 12:
                    radio.path.observe(track.nearer, reading - track.slow)
                    radio.antennas.observe(track.turned, reading - track.slow)
        if reading is not None:
            track.spread += 0.1 * (abs(reading - level) - track.spread)
        seen = level if reading is None else reading
        if not link.heard & 1:
            seen = _unheard(level, seen, edge, track.spread)
        track.slow += SLOW_GAIN * (seen - track.slow)
        return level + FAST_GAIN * (seen - level)


def _level_out(link: Link, track: _Track, now: float) -> float | None:
    """The level at which the neighbour hears us. Shadowing is the same both ways, so both ends' readings count."""
    if link.level is None or link.level_there is None:
        return link.level_there if link.level is None else link.level
    surprise = link.level_there - link.level - track.asymmetry
    if now - link.reported_at > HELLO_S + HELLO_JITTER_S:
        return link.level + track.asymmetry + surprise / 4
    track.reports += 1
    level = link.level + track.asymmetry + surprise / 2
    track.asymmetry += surprise * max(1 / (track.reports + 3), 0.04)
    return level


def _unheard(level: float, seen: float, edge: float, spread: float) -> float:
    """The likely level of a hello that was lost: under the edge if it faded, and as usual if it collided.

    Radios report only the frames that they decode, so without this a dying link seems to stay at the edge.
    """
    width = 0.75 * max(spread, 1.0)  # of the logistic curve that stands for fading
    over = max(-10.0, min((level - edge) / width, 10.0))
    faded = 1 / (1 + math.exp(over))
    mean_if_faded = edge - width * math.log1p(math.exp(-over)) / faded
    return seen + (mean_if_faded - seen) * faded / (faded + COLLISIONS * (1 - faded))
