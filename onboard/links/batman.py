"""B.A.T.M.A.N. IV's link metric on our core, and the LSTM that picks between its two best routes.

Hellos stand for originator messages, and reports for their echoes. See docs/papers.md.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np

from onboard.host import STATION
from onboard.links.learned import Learned
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.links.policy import Policy
from onboard.routing.router import quality
from onboard.routing.table import COST_SCALE

TQ_MAX = 255
COUNTED = 64  # the latest messages, over which RQ and EQ are counted
AVERAGED = 5  # the latest TQs, of which the mean of those above zero is used
HOP_PENALTY = 30  # applied twice when a message leaves by the radio that it came in on

WINDOW = 4  # steps of history that the LSTM sees...
STEP_TICKS = 2  # ...this many hellos apart
HISTORY = tuple(f"{route}@{age}" for age in reversed(range(WINDOW)) for route in ("best", "second"))
YIELD = 0.6  # a route that the LSTM leaves scores this share of the other, which clears the core's switching margin


def link_tq(rq: int, eq: int) -> int:
    """From how many of its messages we heard, and how many of ours it echoed."""
    local = TQ_MAX * min(eq, rq) // rq if rq else 0
    asymmetry = TQ_MAX - TQ_MAX * (COUNTED - rq) ** 3 // COUNTED**3
    return local * asymmetry // TQ_MAX


@dataclass(slots=True)
class _Counts:
    number: int  # of the latest hello counted
    received: int = 0
    echoed: int = 0
    tqs: deque[int] = field(default_factory=lambda: deque(maxlen=AVERAGED))

    def tick(self, link: Link) -> float:
        mask, new = (1 << COUNTED) - 1, (link.hello.number - self.number) & 0xFF
        self.number = link.hello.number
        self.received = (self.received << new | link.hellos) & mask
        self.echoed = (self.echoed << 1 | link.heard & link.heard_there & 1) & mask
        self.tqs.append(link_tq(self.received.bit_count(), self.echoed.bit_count()) if link.heard & 1 else 0)
        return sum(self.tqs) / max(len(self.tqs) - self.tqs.count(0), 1) / TQ_MAX


class Batman(Policy):
    hop_cost = round(-2 * COST_SCALE * math.log(1 - HOP_PENALTY / TQ_MAX))
    contrast = 1.0
    as_published = True

    def __init__(self, rng: Random) -> None:
        super().__init__(rng)
        self._counts: dict[int, _Counts] = {}

    def forecast(self, links: list[Link], own: Own, now: float) -> list[float]:
        self._counts = {link.node: self._counts.get(link.node) or _Counts(link.hello.number) for link in links}
        return [self._counts[link.node].tick(link) for link in links]


class Choice(NamedTuple):
    """The two next hops with the best TQ to the station, and the LSTM's input: their TQs over the best one's now."""

    best: int
    second: int
    row: list[float]


class BatmanLstm(Learned):
    model = "batman-lstm"
    columns = HISTORY
    online = False
    hop_cost = Batman.hop_cost
    contrast = 1.0
    as_published = True

    def __init__(self, rng: Random) -> None:
        super().__init__(rng)
        self.tap: Callable[[dict[int, float], Choice | None], None] | None = None  # gets each tick's TQs and choice
        self._batman = Batman(rng)
        self._past: deque[dict[int, float]] = deque(maxlen=(WINDOW - 1) * STEP_TICKS + 1)

    def forecast(self, links: list[Link], own: Own, now: float) -> list[float]:
        scores = dict(zip((link.node for link in links), self._batman.forecast(links, own, now), strict=True))
        route = self.table.routes.get(STATION) if self.table else None
        offers = route.offers if route else {}
        tqs = {hop: quality(offer[1]) * scores[hop] for hop, offer in offers.items() if scores.get(hop)}
        choice = self._choice(tqs)
        if self.tap:
            self.tap(tqs, choice)
        if choice and self.scorer and self.scorer.run(np.array([choice.row], np.float32))[0][0] > 0.5:
            scores[choice.best] *= YIELD * tqs[choice.second] / tqs[choice.best]
        return list(scores.values())

    def _choice(self, tqs: dict[int, float]) -> Choice | None:
        self._past.append(tqs)
        if len(tqs) < 2 or len(self._past) != self._past.maxlen:
            return None
        best, second, *_ = sorted(tqs, key=tqs.__getitem__, reverse=True)
        steps, full = list(self._past)[::STEP_TICKS], 2 * tqs[best]
        return Choice(best, second, [min(step.get(hop, 0.0) / full, 1.0) for step in steps for hop in (best, second)])
