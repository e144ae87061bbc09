"""The default policy: the experts' forecasts, mixed by Hedge."""

from random import Random

import numpy as np

from onboard.links.experts import Experts
from onboard.links.features import FEATURES
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.links.policy import Policy
from onboard.links.sampler import Sampler


class Learned(Policy):
    model = "hedgehop"
    columns: tuple[str, ...] = FEATURES
    contrast = 0.7
    online = True  # whether the station trains and hedges for it

    def __init__(self, rng: Random) -> None:
        super().__init__(rng)
        self.sampler = Sampler(rng)
        self.scorer: Experts | None = None  # without one, forecasts are as measured, and samples still flow
        self._links: list[Link] = []
        self._forecasts = np.empty((0, 0), np.float32)

    def forecast(self, links: list[Link], own: Own, now: float) -> list[float]:
        rows = self.features.rows(links, own, now)
        self.sampler.observe(links, rows, now, own.fleet)
        if not (self.scorer and links):
            return [row[0] for row in rows]
        mixed, self._forecasts = self.scorer.run(np.array(rows, np.float32))
        self._links = links
        result: list[float] = mixed.tolist()
        return result

    def _contrast(self) -> float:
        return self.contrast if self.scorer or self.as_published else Policy.contrast

    def experts(self, link: Link) -> dict[str, float]:
        for scored, forecasts in zip(self._links, self._forecasts, strict=True):
            if scored is link and self.scorer:
                return dict(zip(self.scorer.manifest.experts, forecasts.tolist(), strict=True))
        return super().experts(link)
