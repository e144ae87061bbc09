"""When to ask a neighbour, by unicast, whether it is there.

A hello can be lost to one collision, and can pass where data fails. A probe and its answer are retried like data.
"""

import math
from collections.abc import Callable, Iterable

from onboard.links.link import MAX_DOUBT, Link
from onboard.routing import timers
from onboard.routing.table import Table

SOUND_HELLOS = 13  # of the last 16: a link that is heard this well...
FAILING = 0.9  # ...and delivers less unicast than this is tried again and again


class Prober:
    def __init__(self, table: Table, send: Callable[[Link, float], None], lost: Callable[[Link, float], None]) -> None:
        """`send` puts a probe on the air, and `lost` is told of each that gets no answer."""
        self._table, self._send, self._lost = table, send, lost

    def watch(self, links: Iterable[Link], now: float) -> float:
        """Ask the next hops that have fallen silent. Gives the time at which to call again."""
        soonest, loads, late = math.inf, self._table.next_hop_loads(), now + 1e-6
        busy_bps = timers.BUSY_BPS if len(self._table.routes) <= timers.ROOMY else math.inf
        for link in links:
            if link.asked and late >= link.asked_at + timers.ANSWER_S:
                link.on_no_answer()
                self._lost(link, now)
            if link.node in loads and not link.asked and link.doubt < MAX_DOUBT:
                due = link.heard_at + (timers.ASK_BUSY_S if loads[link.node] >= busy_bps else timers.ASK_S)
                if link.doubt or late >= due:
                    self._ask(link, now)
                else:
                    soonest = min(soonest, due)
            if link.asked:
                soonest = min(soonest, link.asked_at + timers.ANSWER_S)
        return soonest

    def sample(self, links: Iterable[Link], now: float) -> float:
        """Try one next hop in use, or one link that failed but looks sound. Gives the time at which to `watch`."""
        loads, costs = self._table.next_hop_loads(), self._table.costs
        due = [
            link
            for link in links
            if (link.unicast < FAILING and link.heard.bit_count() >= SOUND_HELLOS)
            or (link.node in loads and now - link.unicast_at > timers.PROBE_GAP_S)
            if link.node in costs and not link.asked
        ]
        if not due:
            return math.inf
        self._ask(min(due, key=lambda link: link.unicast_at), now)
        return now + timers.ANSWER_S

    def _ask(self, link: Link, now: float) -> None:
        link.asked, link.asked_at, link.unicast_at = True, now, now
        self._send(link, now)
