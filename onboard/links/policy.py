"""A policy turns links into forecasts, and forecasts into costs. It is all that differs between routers."""

import math
from random import Random

from onboard.links.features import Features, measured
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.routing.table import COST_SCALE, Table

LEAST_SLS = 0.02  # a bad forecast makes a link dear, and never removes it

# A large fleet loses packets to full queues more than to breaking links. So it pays more for airtime. Its size
# sets how much, not a node's own neighbours: if prices differed from node to node, paths would detour through the
# thin parts of the swarm.
FEW, MANY = 16, 48  # other machines
CROWD_AIRTIME = 3.0


class Policy:
    """The `measured` router, and the base of the others."""

    hop_cost = 5  # as much as 0.5% of delivery, for the least airtime that a hop can take
    # The power to which a forecast's loss is raised. Below 1 it stretches small losses, so that traffic leaves a
    # link before they grow. Measurement sees them late, and does best with a low power.
    contrast = 0.33
    as_published = False  # whether it is a paper's router, which gets none of our additions
    extra = b""  # goes out in each hello
    table: Table | None = None  # the router hands it over

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.features = Features()

    def forecast(self, links: list[Link], own: Own, now: float) -> list[float]:
        """Each link's delivery, from 0 to 1. Called once a tick, with every link."""
        return [row[0] for row in self.features.rows(links, own, now)]

    def costs(self, links: list[Link], own: Own) -> dict[int, int]:
        """-log SLS plus the price of airtime, by neighbour."""
        crowd = 0.0 if self.as_published else min(max((own.fleet - FEW) / (MANY - FEW), 0.0), 1.0)
        price, contrast = self.hop_cost * (1 + CROWD_AIRTIME * crowd), self._contrast()
        costs = {}
        for link in links:
            sls = 1 - math.pow(1 - link.forecast, contrast)
            costs[link.node] = round(price * link.airtime - COST_SCALE * math.log(max(sls, LEAST_SLS)))
        return costs

    def _contrast(self) -> float:
        return self.contrast

    def experts(self, link: Link) -> dict[str, float]:
        """What each expert said of a link at the last tick."""
        return {"measured": measured(link)}
