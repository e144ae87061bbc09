"""The MLS table: a next hop for each destination, loop-free for any link costs.

A metric is the sum of link costs, which are -log SLS plus a hop cost: the least sum is the greatest product.
Each destination raises its sequence number with every hello. For each we remember the best distance (newest
number, then least metric) that we ever advertised, and move only to a neighbour whose distance is better.
Distances therefore improve strictly along every chain of next hops, and no chain can close.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from onboard.host import STATION
from onboard.routing import timers
from onboard.routing.wire import INFINITY, Advert, Request

COST_SCALE = 1000  # a cost of 10 is 1% of delivery
SWITCH_MARGIN = 3  # a path must be this much cheaper, and SWITCH_SHARE of the cost, before traffic moves
SWITCH_SHARE = 0.05
WORTH_ASKING = 150  # for a smaller gain, the number comes soon enough by itself
LARGE_CHANGE = 40  # about 4% of delivery: worth an urgent beacon when it is also half of the metric


# Numbers run once from 0 up a stem, and then round a circle. On a plain circle, a restart's fresh numbers could
# be ahead of some of the last run's and behind others, and such an order lets routes loop. The stem is behind the
# whole circle, and takes longer to climb than anyone remembers a number.
STEM = 0x1000
CIRCLE = 0x10000 - STEM


def newer(a: int, b: int) -> bool:
    """Whether 16-bit sequence number `a` comes after `b`."""
    return a > b if a < STEM or b < STEM else 0 < (a - b) % CIRCLE < CIRCLE // 2


def after(number: int) -> int:
    return number + 1 if number < 0xFFFF else STEM


@dataclass(slots=True)
class Route:
    destination: int
    offers: dict[int, tuple[int, int, float]] = field(default_factory=dict)  # neighbour: number, metric, when
    via: int | None = None
    metric: int = INFINITY
    reason: str = ""
    changed_at: float = 0.0
    best: tuple[int, int] | None = None  # the best (number, metric) that we have advertised
    finite_at: float = 0.0  # when we last advertised a way there, by `Table._talked_s`
    advertised: int = INFINITY
    waiting: bool = False  # a cheaper offer is not feasible yet
    asked: int | None = None  # a number that neighbours wait for
    askers: tuple[int, ...] = ()
    requested_at: float = -timers.REQUEST_GAP_S


class Call(NamedTuple):
    """What one neighbour must hear at once, by unicast. Both are keyed by destination."""

    answers: dict[int, None]
    requests: dict[int, Request]


def feasible(route: Route, number: int, metric: int) -> bool:
    """Whether a neighbour that advertises this distance is certain not to lead back to us."""
    best = route.best
    return best is None or (metric < best[1] if number == best[0] else newer(number, best[0]))


class Table:
    def __init__(self, node: int, install: Callable[[int, int | None], None], now: float) -> None:
        self.node = node
        self.number = 0
        self.routes: dict[int, Route] = {}
        self.costs: dict[int, int] = {}  # of the links that are up
        self.carried: dict[int, float] = {}  # bytes a second that we send or forward, by destination
        self.relay = True
        self.urgent = False  # traffic waits for what we have to say
        self.news = False  # an idle route has gone
        self.calls: dict[int, Call] = {}  # by neighbour
        self.steered: dict[int, set[int]] = {}  # destination: other next hops in use, to keep feasible if we can
        self.on_tighten: Callable[[float], None] = lambda now: None  # a spare may have turned infeasible
        self._install = install
        # Time spent sending beacons. A leap of the clock must not make us forget what our neighbours still rely on.
        self._talked_s, self._talked_at = 0.0, now
        self.held_until = now + timers.HOLD_DOWN_S
        self._offer_timeout_s = timers.MIN_OFFER_TIMEOUT_S
        self._changed: dict[int, Route] = {}  # these go out first
        self._rotation: deque[Route] = deque()

    def set_costs(self, costs: dict[int, int], now: float) -> None:
        """Take new link costs, and choose again where it matters. Idle routes wait for their turn."""
        old, self.costs = self.costs, costs
        worse = {n for n, was in old.items() if costs.get(n, INFINITY) - was > max(LARGE_CHANGE, was // 2)}
        due = self.carried.keys() | {STATION} | (costs.keys() - old.keys())
        if worse:
            due.update(r.destination for r in self.routes.values() if r.via in worse)
        for destination in due:
            if route := self.routes.get(destination):
                self._select(route, now)

    def forget(self, neighbour: int, reason: str, now: float) -> None:
        self.costs.pop(neighbour, None)
        self.calls.pop(neighbour, None)
        for route in self.routes.values():
            if route.offers.pop(neighbour, None) and route.via == neighbour:
                self._select(route, now, reason)
        self.on_tighten(now)

    def next_hop_loads(self) -> dict[int, float]:
        """Bytes a second, for each next hop in use."""
        loads: dict[int, float] = {}
        for destination, rate in self.carried.items():
            if (route := self.routes.get(destination)) and route.via is not None:
                loads[route.via] = loads.get(route.via, 0.0) + rate
        return loads

    def spares(self, destination: int, now: float) -> dict[int, int]:
        """Every next hop that cannot make a loop, with its metric. True until `on_tighten` is next called."""
        route = self.routes.get(destination)
        if route is None or route.via is None:
            return {}
        checked = now >= self.held_until and route.best is not None
        return {
            hop: metric + self.costs[hop]
            for hop, (number, metric, at) in route.offers.items()
            if hop in self.costs and at >= now - self._offer_timeout_s
            if hop in (route.via, destination) or (checked and feasible(route, number, metric))
        }

    def learn(self, neighbour: int, adverts: Iterable[Advert], now: float) -> None:
        routes, cost = self.routes, self.costs.get(neighbour, INFINITY)
        for destination, number, metric in adverts:
            route = routes.get(destination)
            if route is None:
                if destination == self.node:
                    self._reach(number)
                    continue
                if metric == INFINITY or len(routes) >= timers.MAX_DESTINATIONS:
                    continue
                route = routes[destination] = Route(destination, finite_at=self._talked_s)
                self._rotation.append(route)
            if metric == INFINITY:
                route.offers.pop(neighbour, None)
            else:
                route.offers[neighbour] = (number, metric, now)
            if route.via == neighbour:
                if metric > route.metric or route.asked is not None or destination in self.carried:
                    self._select(route, now)
            elif (route.via is None or route.waiting) and metric + cost < route.metric:
                self._select(route, now)

    def answer(self, asker: int, destination: int, number: int, hops: int, now: float) -> None:
        """A neighbour needs this sequence number: advertise it, or ask our own next hop for it."""
        if destination == self.node:
            self._reach(number)
            self._call(asker).answers[destination] = None
        elif (route := self.routes.get(destination)) and route.via is not None:
            route.asked, route.askers = number, (*{*route.askers, asker},)
            self._select(route, now)
            if route.via is not None and hops > 1 and newer(number, route.offers[route.via][0]):
                self._request(route, route.via, number, hops - 1, now)

    def _reach(self, number: int) -> None:
        """Others remember a number of our last run: go on from there."""
        if newer(number, self.number):
            self.number = number

    def _request(self, route: Route, neighbour: int, number: int, hops: int, now: float) -> None:
        if now - route.requested_at >= timers.REQUEST_GAP_S:
            route.requested_at = now
            self._call(neighbour).requests[route.destination] = (neighbour, route.destination, number, hops)

    def _call(self, neighbour: int) -> Call:
        return self.calls.setdefault(neighbour, Call({}, {}))

    def _select(self, route: Route, now: float, lost: str = "next hop has no route") -> None:
        """Keeping a next hop is always safe, and so is going straight to the destination."""
        costs, via, destination = self.costs, route.via, route.destination
        oldest, held = now - self._offer_timeout_s, now < self.held_until
        current = least = wanted = INFINITY
        choice = blocked = None
        for neighbour, (number, metric, at) in route.offers.items():
            total = metric + costs.get(neighbour, INFINITY)
            if neighbour == via and at >= oldest:
                current = min(total, INFINITY)
            elif total < least and at >= oldest:
                if neighbour == destination or (not held and feasible(route, number, metric)):
                    least, choice = total, neighbour
                elif total < wanted:
                    wanted, blocked = total, neighbour
        if current < INFINITY and least > current * (1 - SWITCH_SHARE) - SWITCH_MARGIN:
            least, choice = current, via
        route.metric = least
        if choice != via:
            if via is not None and via not in costs and via in route.offers:
                lost = "link lost"
            route.reason = "first route" if via is None else lost if current == INFINITY else "better path"
            route.via, route.changed_at = choice, now
            self._install(destination, choice)
        in_use = destination in self.carried or destination == STATION
        route.waiting = wanted <= least * (1 - SWITCH_SHARE) - SWITCH_MARGIN and blocked is not None
        if blocked is not None and route.best and route.waiting:
            # An idle route asks too if it lags by more than slow news explains: its destination has restarted.
            lag = (route.best[0] - route.offers[blocked][0]) & 0xFFFF
            if (in_use and least - wanted > WORTH_ASKING) or lag * timers.HELLO_S > self._offer_timeout_s:
                self._request(route, blocked, after(route.best[0]), timers.REQUEST_HOPS, now)
        if route.asked is not None and choice is not None and not newer(route.asked, route.offers[choice][0]):
            self._changed[destination] = route
            for asker in route.askers:
                self._call(asker).answers[destination] = None
            route.askers = ()
        if self.relay and abs(least - route.advertised) > max(LARGE_CHANGE, min(least, route.advertised) // 2):
            self._changed[destination] = route
            self.urgent |= in_use and (least > route.advertised or route.advertised == INFINITY)
            self.news |= least == INFINITY

    def take_call(self, now: float) -> tuple[int, list[Advert], list[Request]]:
        """The oldest call: to whom, our answers and our requests."""
        neighbour = next(iter(self.calls))
        answers, requests = self.calls.pop(neighbour)
        adverts = self._adverts_of(list(answers)[: timers.ADVERTS_PER_BEACON], now)
        return neighbour, adverts, list(requests.values())[: timers.REQUESTS_PER_BEACON]

    def take_adverts(self, now: float, *, regular: bool) -> list[Advert]:
        """What the next beacon says: ourselves, then changes, the station, traffic, and the rest in rotation."""
        self._talked_s, self._talked_at = self._talked_s + min(now - self._talked_at, timers.LINK_TIMEOUT_S), now
        room = timers.ADVERTS_PER_BEACON - 1
        chosen = sorted(self._changed, key=lambda d: (d != STATION, d not in self.carried))
        if regular:
            self.number = after(self.number)
            first = dict.fromkeys(d for d in (STATION, *chosen, *self.carried) if d in self.routes)
            chosen = list(first)[: room * 2 // 3]
            chosen += self._rotate(room - len(chosen), set(chosen), now)
        for destination in chosen[:room]:
            self._changed.pop(destination, None)
        self.urgent = self.news = False
        return self._adverts_of([self.node, *chosen[:room]], now)

    def _adverts_of(self, destinations: list[int], now: float) -> list[Advert]:
        adverts: list[Advert] = []
        for destination in destinations:
            if destination == self.node:
                adverts.append((destination, self.number, 0))
            elif (route := self.routes.get(destination)) and (advert := self._advertise(route)):
                adverts.append(advert)
        self.on_tighten(now)
        return adverts

    def _rotate(self, room: int, skip: set[int], now: float) -> list[int]:
        slowest_turn_s = len(self.routes) / (timers.ADVERTS_PER_BEACON // 3) * timers.HELLO_S
        self._offer_timeout_s = min(max(3 * slowest_turn_s, timers.MIN_OFFER_TIMEOUT_S), timers.MAX_OFFER_TIMEOUT_S)
        chosen: list[int] = []
        for _ in range(len(self._rotation)):
            if len(chosen) == room:
                break
            route = self._rotation.popleft()
            if route.destination not in skip:
                self._select(route, now)
            if (
                route.via is None
                and self._talked_s - route.finite_at > timers.FEASIBILITY_MEMORY_S
                and route.destination not in skip
            ):
                del self.routes[route.destination]
                self._changed.pop(route.destination, None)
                continue
            self._rotation.append(route)
            if route.destination not in skip:
                chosen.append(route.destination)
        return chosen

    def _advertise(self, route: Route) -> Advert | None:
        best = route.best
        if route.via is None or not self.relay:
            route.advertised, route.asked = INFINITY, None
            if self._talked_s - route.finite_at > timers.FEASIBILITY_MEMORY_S:
                route.best = None
            recent = self._talked_s - route.finite_at < self._offer_timeout_s
            return (route.destination, best[0], INFINITY) if best and recent else None
        number, metric = route.offers[route.via][0], route.metric
        if best and newer(best[0], number):  # the offer was overtaken on its way, and proves nothing of our number
            metric = max(metric, best[1])
        answers = route.asked is not None and not newer(route.asked, number)
        if answers:
            route.asked = None
        for hop in () if answers else self.steered.get(route.destination, ()):
            if (offer := route.offers.get(hop)) and hop != route.via and not newer(offer[0], number):
                number = max(offer[0] - 1, 0)
        # While a cheaper path is not feasible, our number stands still, so that the path's number overtakes it.
        if best and not (newer(number, best[0]) and (answers or not route.waiting)):
            number = best[0]
        if best is None or number != best[0] or metric < best[1]:
            route.best = (number, metric)
        route.advertised, route.finite_at = route.metric, self._talked_s
        return route.destination, number, metric
