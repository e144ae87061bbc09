"""Seeded faults. A trial injects them with a loop check after every route change, then heals and awaits all routes."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onboard.host import Mesh, NodeBackend
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.node import Identity, Node
from onboard.routing.table import STEM
from onboard.routing.timers import LINK_TIMEOUT_S
from sitl.scenario import Scenario
from sitl.score import closes_loop
from sitl.sim.machine import Machine
from sitl.sim.simulator import Simulator

DATAGRAM_FAULTS = ("loss", "duplication", "reordering", "corruption")
OUTAGES = ("restart", "lost_state", "crash", "stall", "sleep")
EVENT_FAULTS = ("one_way", "partition", *OUTAGES, "clock_jump", "gps_jump", "wrong_model")
ALL_FAULTS = (*DATAGRAM_FAULTS, *EVENT_FAULTS, "wrap", "garbage")

MAX_CHANCE = {"loss": 0.4, "duplication": 0.2, "reordering": 0.3, "corruption": 0.1, "garbage": 0.6}  # drawn per trial
MAX_DELAY_S = 1.5  # of a duplicated or reordered datagram
MAX_EVENT_GAP_S = 10.0  # between two faults of one kind
MAX_EVENT_S = 5.0
GPS_JUMP_M = 2000.0
CLOCK_JUMPS_S = (0.05, 86_400.0)  # the least and the most, with every power of ten as likely
WRAPS = (STEM, 0x10000, 0x8000)  # where sequence numbers enter their circle, wrap, and are about halfway round
WRAP_LEAD = 60  # hellos before that
GARBAGE = (math.nan, math.inf, -math.inf, -1.0, 0.0, 1.0, 1e30, 1e-300)

FAULTY_S = 30.0
RECOVERY_S = 20.0
DELIVERY_S = 60.0  # a source asks again for a receipt only after 30 s
CHECK_S = 0.5
LOOP_CHECK_S = 0.05
USABLE_BELOW_GOOD_DB = 6.0  # a route over a link weaker than this is a leftover, not a recovery


class Outcome(NamedTuple):
    loops: int
    leftover_loops_s: list[float]  # how long each lasted that ran through an absent agent's leftover route
    missing: list[tuple[int, int]]  # source and destination ids that good links join but no route does
    recovery_s: float
    injected: Counter[str]
    bundles_lost: int
    bundles_stuck: int  # not delivered, although good links join their source to the station


class Faults:
    """A simulation under faults. Each kind draws from a random stream of its own."""

    def __init__(self, scenario: Scenario, kinds: Collection[str] = ALL_FAULTS) -> None:
        self.injected: Counter[str] = Counter()
        self._active = set(kinds)
        self._rngs = {kind: random.Random(f"{kind} {scenario.seed}") for kind in ALL_FAULTS}
        self._chances = {kind: self._rngs[kind].uniform(most / 4, most) for kind, most in MAX_CHANCE.items()}
        self._router = scenario.router
        self._cuts: list[list[tuple[int, int]]] = []
        self._wrong_until: dict[int, float] = {}  # by node id
        self._absent_until: dict[int, float] = {}  # by node id: its kernel may hold routes that no agent tends
        self.leftover_loops_s: list[float] = []
        self.simulator = Simulator(scenario, ground=False, factory=self._make_node)
        self._clock, self._world = self.simulator.clock, self.simulator.world
        network = self.simulator.network
        network.on_datagram = partial(self._mistreat, network.on_datagram)
        network.on_routed = partial(self._mistreat, network.on_routed)
        network.set_route = partial(self._set_route, network.set_route)  # type: ignore[method-assign]
        for kind in EVENT_FAULTS:
            self._book(kind)
        if "wrap" in kinds:
            for node in self.simulator.nodes:
                node.router.table.number = self._rngs["wrap"].choice(WRAPS) - self._rngs["wrap"].randint(1, WRAP_LEAD)
                self.injected["wrap"] += 1

    def heal(self) -> None:
        """Inject no more, let the faults under way run out, and make every drone hover."""
        self._active.clear()
        self._wrong_until.clear()
        for radio, (north, east, up) in enumerate(self._world.positions(self._clock.now).tolist()):
            self._world.move(radio, (north, east, up), (0.0, 0.0, 0.0))
        while self._cuts or not all(machine.on and not any(machine.gps_jump) for machine in self.simulator.machines):
            self.simulator.run_until(self._clock.now + CHECK_S)

    def _strikes(self, kind: str) -> bool:
        struck = kind in self._active and self._rngs[kind].random() < self._chances[kind]
        self.injected[kind] += struck
        return struck

    def _mistreat(self, deliver: Callable[..., None], *arguments: Any) -> None:
        *addresses, datagram = arguments
        if self._strikes("loss"):
            return
        if self._strikes("corruption"):
            datagram = _corrupted(datagram, self._rngs["corruption"])
        if self._strikes("duplication"):
            self._clock.after(self._rngs["duplication"].uniform(0, MAX_DELAY_S), deliver, *addresses, datagram)
        if self._strikes("reordering"):
            self._clock.after(self._rngs["reordering"].uniform(0, MAX_DELAY_S), deliver, *addresses, datagram)
        else:
            deliver(*addresses, datagram)

    def _set_route(self, install: Callable[..., None], radio: int, destination: int, via: int | None) -> None:
        """No protocol can take a route out of a dead agent's kernel, so a loop through one is counted apart."""
        scorer, tables, cycle = self.simulator.scorer, self.simulator.tables, [self._world.ids[radio]]
        before = scorer.loops
        install(radio, destination, via)
        if scorer.loops > before:
            while (hop := tables[cycle[-1]][destination]) not in cycle:
                cycle.append(hop)
            if any(self._clock.now <= self._absent_until.get(node, -1) for node in cycle):
                scorer.loops = before
                self.leftover_loops_s.append(0.0)
                self._time_loop(len(self.leftover_loops_s) - 1, cycle[0], destination)

    def _time_loop(self, index: int, node: int, destination: int) -> None:
        if closes_loop(self.simulator.tables, node, destination):
            self.leftover_loops_s[index] += LOOP_CHECK_S
            self._clock.after(LOOP_CHECK_S, self._time_loop, index, node, destination)

    def _make_node(self, identity: Identity, mesh: Mesh, backend: NodeBackend, rng: random.Random, now: float) -> Node:
        node = Node(identity, mesh, backend, rng, now, router=self._router)
        forecast, noise = node.router.policy.forecast, self._rngs["garbage"]

        def garbled(links: list[Link], own: Own, now: float) -> list[float]:
            honest = forecast(links, own, now)
            if self._strikes("garbage"):
                return [noise.choice(GARBAGE) if noise.random() < 0.5 else noise.random() for _ in honest]
            wrong = identity.node in self._wrong_until and self._clock.now < self._wrong_until[identity.node]
            return [1 - each for each in honest] if wrong else honest

        node.router.policy.forecast = garbled  # type: ignore[method-assign]
        return node

    def _book(self, kind: str) -> None:
        self._clock.after(self._rngs[kind].uniform(0, MAX_EVENT_GAP_S), self._inject, kind)

    def _inject(self, kind: str) -> None:
        if kind not in self._active:
            return
        self._book(kind)
        rng, radios = self._rngs[kind], range(len(self._world.ids))
        machine, lasts_s = rng.choice(self.simulator.machines), MAX_EVENT_S * rng.random() ** 2  # many are brief
        if not machine.on:
            return
        self.injected[kind] += 1
        if kind == "one_way":
            self._cut([(a, b) for a in radios for b in radios if rng.random() < 0.2], lasts_s)
        elif kind == "partition":
            side = rng.sample(radios, rng.randrange(1, len(radios)))
            self._cut([(a, b) for a in radios for b in radios if (a in side) != (b in side)], lasts_s)
        elif kind == "gps_jump":
            machine.gps_jump = (rng.gauss(0, GPS_JUMP_M), rng.gauss(0, GPS_JUMP_M), rng.gauss(0, GPS_JUMP_M / 10))
            self._clock.after(lasts_s, setattr, machine, "gps_jump", (0.0, 0.0, 0.0))
        elif kind == "clock_jump":
            machine.jump_clock(math.exp(rng.uniform(*map(math.log, CLOCK_JUMPS_S))))
        elif kind == "wrong_model":
            self._wrong_until[machine.node.identity.node] = self._clock.now + lasts_s
        elif kind in ("stall", "sleep"):
            self._freeze(machine, lasts_s, asleep=kind == "sleep")
        else:
            self.restart(machine, lasts_s, kind)

    def restart(self, machine: Machine, after_s: float, kind: str) -> None:
        if kind == "crash":  # of the agent alone: the kernel goes on forwarding by its last routes
            machine.on = False
            machine.services.detach()
            self._absent_until[machine.node.identity.node] = self._clock.now + after_s
        else:
            machine.cut_power()
        if kind == "lost_state":
            machine.services.files.clear()
        self._clock.after(after_s, machine.start)

    def _freeze(self, machine: Machine, lasts_s: float, asleep: bool) -> None:
        """A stalled agent's kernel and clock go on. Asleep, the radio is off and the clock falls behind."""

        def thaw() -> None:
            machine.on = True
            machine.jump_clock(-lasts_s if asleep else 0.0)

        machine.on = False
        # A sleeper does not know that time has passed, and keeps its old neighbours until they time out.
        self._absent_until[machine.node.identity.node] = self._clock.now + lasts_s + asleep * LINK_TIMEOUT_S
        if asleep:
            others = range(len(self._world.ids))
            self._cut([link for other in others for link in ((machine.radio, other), (other, machine.radio))], lasts_s)
        self._clock.after(lasts_s, thaw)

    def _cut(self, links: list[tuple[int, int]], lasts_s: float) -> None:
        def apply() -> None:
            self._world.cut[:] = False
            for cut in self._cuts:
                for link in cut:
                    self._world.cut[link] = True

        def mend() -> None:
            self._cuts.remove(links)
            apply()

        self._cuts.append(links)
        apply()
        self._clock.after(lasts_s, mend)


def _corrupted(datagram: bytes, rng: random.Random) -> bytes:
    """Cut short, or with one bit flipped."""
    at = rng.randrange(len(datagram))
    if rng.random() < 0.3:
        return datagram[:at]
    return datagram[:at] + bytes([datagram[at] ^ 1 << rng.randrange(8)]) + datagram[at + 1 :]


def missing_routes(simulator: Simulator) -> list[tuple[int, int]]:
    """The pairs of ids that good links join, but that the tables do not join over usable links."""
    world, now, radio_of = simulator.world, simulator.clock.now, simulator.network.radio_of
    usable = world.levels(now) > world.channel.good_dbm - USABLE_BELOW_GOOD_DB

    def arrives(node: int, destination: int) -> bool:
        for _ in world.ids:
            if node == destination:
                return True
            via = simulator.tables[node].get(destination)
            if via is None or not usable[radio_of[node], radio_of[via]]:
                return False
            node = via
        return False

    pairs = [(world.ids[a], world.ids[b]) for a, b in np.argwhere(world.reachable(now))]
    return [pair for pair in pairs if not arrives(*pair)]


def stuck_bundles(simulator: Simulator) -> int:
    joined = simulator.world.reachable(simulator.clock.now)[0]
    return sum(bool(joined[radio]) for radio in simulator.cargo.waiting()) if simulator.cargo else 0


def trial(seed: int, kinds: Collection[str] = ALL_FAULTS, router: str = "hedgehop", bundles: int = 0) -> Outcome:
    """A small, fast-moving swarm, some hops across, under faults for FAULTY_S."""
    rng = random.Random(seed)
    scenario = Scenario(
        router=router,
        seed=seed,
        drones=rng.randint(5, 10),
        speed=rng.uniform(10, 35),
        area=rng.uniform(600, 1000),
        signal=rng.random() < 0.7,
        warmup=0,
        seconds=FAULTY_S + MAX_EVENT_S + RECOVERY_S,
        telemetry_hz=1,
        command_hz=0.5,
        videos=0,
        bundles=bundles,
        bundle_kb=30,
    )
    faults = Faults(scenario, kinds)
    simulator, clock = faults.simulator, faults.simulator.clock
    simulator.run_until(FAULTY_S)
    faults.heal()
    healed_at = clock.now
    while (missing := missing_routes(simulator)) and clock.now < healed_at + RECOVERY_S:
        simulator.run_until(clock.now + CHECK_S)
    recovery_s = clock.now - healed_at
    while (stuck := stuck_bundles(simulator)) and clock.now < healed_at + DELIVERY_S:
        simulator.run_until(clock.now + CHECK_S)
    lost = int(simulator.cargo.figures()["bundles_lost"] or 0) if simulator.cargo else 0
    return Outcome(simulator.scorer.loops, faults.leftover_loops_s, missing, recovery_s, faults.injected, lost, stuck)
