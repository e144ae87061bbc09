"""Training samples: a link's features, labelled by what the link did next."""

from collections import deque
from collections.abc import Callable
from random import Random

import numpy as np
from numpy.typing import NDArray

from onboard.links.link import HORIZON_S, Link

SAMPLE_GAP_S = 0.9  # a sample a second costs about 36 B/s on each hop to the station
SAMPLING_DRONES = 24  # a larger fleet uploads as many samples as one of this size
MAX_WAITING = 32  # samples kept for the next upload


class Sampler:
    def __init__(self, rng: Random) -> None:
        self.tap: Callable[[Link, list[float], float], None] | None = None  # gets every link's sample of each round
        self.label: Callable[[Link], float] = Link.delivery
        self._rng = rng
        self._open: deque[tuple[float, list[Link], list[list[float]]]] = deque()
        self._waiting: deque[list[float]] = deque(maxlen=MAX_WAITING)

    def observe(self, links: list[Link], rows: list[list[float]], now: float, fleet: int) -> None:
        """A link that vanishes is still held here, and has heard nothing, so it scores 0."""
        while self._open and now - self._open[0][0] >= HORIZON_S - 0.1:
            _, old_links, old_rows = self._open.popleft()
            if self.tap:
                for link, row in zip(old_links, old_rows, strict=True):
                    self.tap(link, row, self.label(link))
            if self._rng.random() * fleet < SAMPLING_DRONES:
                pick = self._rng.randrange(len(old_links))
                self._waiting.append([*old_rows[pick], self.label(old_links[pick])])
        if not self._open or now - self._open[-1][0] >= SAMPLE_GAP_S:
            alive = [i for i, link in enumerate(links) if not link.gone]
            if alive:
                self._open.append((now, [links[i] for i in alive], [rows[i] for i in alive]))

    def take(self) -> NDArray[np.uint8]:
        """The samples to upload."""
        rows = quantise(list(self._waiting))
        self._waiting.clear()
        return rows


def quantise(rows: list[list[float]]) -> NDArray[np.uint8]:
    """Samples as they are sent and stored: a byte for each feature, then one for the label."""
    return np.rint(np.clip(np.array(rows, np.float32), 0, 1) * 255).astype(np.uint8)
