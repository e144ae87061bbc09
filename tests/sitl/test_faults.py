import random

import pytest

from onboard.host import STATION
from onboard.routing import timers
from sitl.scenario import Scenario
from sitl.sim.faults import ALL_FAULTS, Faults, missing_routes, trial
from sitl.sim.simulator import Simulator

SEEDS = range(6)


def kinds(seed):
    """All faults at once can hide each other, so odd seeds get half of them."""
    return random.Random(seed).sample(ALL_FAULTS, len(ALL_FAULTS) // 2) if seed % 2 else ALL_FAULTS


@pytest.mark.parametrize("seed", SEEDS)
def test_no_fault_makes_a_loop_and_all_routes_return(seed):
    outcome = trial(seed, kinds(seed), bundles=3)
    assert set(+outcome.injected) == set(kinds(seed))
    assert outcome.loops == 0
    assert outcome.missing == []
    assert (outcome.bundles_lost, outcome.bundles_stuck) == (0, 0)


def test_without_the_feasibility_rule_the_same_trials_find_loops(monkeypatch):
    monkeypatch.setattr("onboard.routing.table.feasible", lambda *_: True)
    assert any(trial(seed, kinds(seed)).loops for seed in SEEDS)


def test_only_a_loop_through_an_absent_agent_is_counted_apart():
    faults = Faults(Scenario(router="measured", flight="chain", drones=3, videos=0), kinds=())
    simulator = faults.simulator
    simulator.run_until(5)
    faults.restart(simulator.machines[3], 4, "crash")
    simulator.machines[1].set_route(STATION, 2)
    assert (simulator.scorer.loops, faults.leftover_loops_s) == (1, [])
    simulator.machines[1].set_route(STATION, STATION)
    simulator.machines[2].set_route(STATION, 3)
    simulator.run_until(5.5)
    assert (simulator.scorer.loops, faults.leftover_loops_s) == (1, [pytest.approx(0.5, abs=0.1)])


def test_the_trials_notice_a_file_that_is_lost_and_one_that_is_stuck(monkeypatch):
    monkeypatch.setattr("sitl.sim.faults.FAULTY_S", 10)
    monkeypatch.setattr("sitl.sim.faults.DELIVERY_S", 1)
    monkeypatch.setattr("onboard.carry.boxes.file_away", lambda shelf, path, *_: shelf.remove(path))
    assert trial(1, (), "measured", bundles=3).bundles_lost
    monkeypatch.setattr("onboard.carry.giver.Giver.tick", lambda *_: None)
    outcome = trial(1, (), "measured", bundles=3)
    assert outcome.bundles_stuck and not outcome.bundles_lost


@pytest.mark.parametrize("leap_after_s", [0.001, 0.5])  # before its first hello, and after
def test_a_leap_of_the_clock_erases_no_promise_and_shortens_no_hold_down(leap_after_s):
    simulator = Simulator(Scenario(router="measured", flight="chain", drones=2, videos=0), ground=False)
    simulator.run_until(5)
    relay, far = simulator.machines[1:]
    relay.cut_power()
    far.jump_clock(10 * timers.FEASIBILITY_MEMORY_S)
    simulator.run_until(10)
    assert far.node.router.table.routes[STATION].best

    relay.start()
    simulator.run_until(15)
    far.cut_power()
    far.start()
    simulator.run_until(15 + leap_after_s)
    far.jump_clock(3600)
    simulator.run_until(15 + timers.HOLD_DOWN_S - timers.HELLO_S - 2 * timers.HELLO_JITTER_S)
    assert STATION not in simulator.tables[2]
    simulator.run_until(20)
    assert STATION in simulator.tables[2]


def test_the_recovery_check_notices_a_missing_route_and_a_dead_hop():
    simulator = Simulator(Scenario(flight="chain", drones=2), ground=False)
    simulator.run_until(10)
    assert missing_routes(simulator) == []
    simulator.tables[2][STATION] = STATION
    del simulator.tables[1][2]
    assert set(missing_routes(simulator)) == {(2, STATION), (1, 2), (STATION, 2)}
