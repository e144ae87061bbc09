"""Steering in the simulator. Drone 2's video has a slow link straight to the station, and two quick ones by drone 1."""

import random

import pytest
from msgspec.structs import replace

from onboard import domains, reports
from onboard.config import DEFAULTS
from onboard.host import STATION
from onboard.routing.table import Table
from onboard.steering.member import LEASE_S
from onboard.steering.messages import Orders
from sitl.scenario import Scenario
from sitl.sim.simulator import Simulator

VIDEO = (2, STATION, 0)
DETOUR = {"drones": 2, "flight": "pad", "shadowing_db": 0, "asymmetry_db": 0, "fading": 1000, "video_kbps": 5400}


def announce(simulator, *groups, steering=True):
    """The first of each group controls it."""
    named = tuple(domains.Domain(name, group[0], group) for name, group in enumerate(groups))
    for node in simulator.nodes:
        node.on_message(domains.TOPIC, reports.encode(domains.DomainMap(1, named, steering)), 0)


def detour(simulator):
    for drone in (1, 2):
        simulator.world.move(drone, (0, 120 * drone, 20), (0, 0, 0))
    return simulator


def quiet(**settings):
    return detour(Simulator(Scenario(router="measured", **DETOUR | settings), ground=False))


def steered(simulator):
    return simulator.network.steered.get(VIDEO)


def test_a_heavy_flow_takes_the_quicker_way_while_the_rest_follow_mls():
    delays = {}
    for steering in (False, True):
        simulator = quiet(warmup=8, seconds=2)
        announce(simulator, (1, 2), steering=steering)
        simulator.run_until(10)
        assert simulator.network.steered == ({VIDEO: {2: 1}} if steering else {})
        assert simulator.tables[2][STATION] == STATION
        delays[steering] = simulator.run()["delay_p95_ms"]
    assert delays[True] < delays[False] / 2


def test_a_lease_runs_out_when_the_controller_is_lost():
    simulator = quiet(drones=3, videos=2)
    announce(simulator, (3, 1, 2))
    simulator.run_until(7)
    assert steered(simulator)
    simulator.machines[3].cut_power()
    simulator.run_until(7.5 + LEASE_S)
    assert not steered(simulator) and simulator.tables[2][STATION] == STATION


def test_no_flow_is_steered_through_another_domain():
    simulator = quiet()
    announce(simulator, (1,), (2,))
    simulator.run_until(6)
    assert simulator.nodes[2].steering.status(6)["steering"]["plans"] and not steered(simulator)


def test_nothing_is_sent_without_a_heavy_flow():
    simulator, sent = quiet(videos=0), []
    announce(simulator, (1, 2))
    simulator.network.send = lambda *datagram: sent.append(datagram)
    simulator.run_until(6)
    assert not sent


def loops_under_random_orders(seed):
    """Each drone is told to take any neighbour, anew every half second, in a fast swarm."""
    scenario = Scenario(router="measured", seed=seed, drones=6, speed=30, area=600, videos=0, telemetry_hz=1)
    simulator, rng, leases = Simulator(scenario, ground=False), random.Random(seed), 0
    for step in range(4, 30):
        simulator.run_until(now := step / 2)
        for node in simulator.nodes[1:]:
            hops = list(node.router.links)
            node.steering.member.obey(Orders(1, [], [(VIDEO, rng.choice(hops))] if hops else []), now)
        leases += len(steered(simulator) or ())
    assert leases > 20
    return simulator.scorer.loops


@pytest.fixture
def any_hop(monkeypatch):
    monkeypatch.setattr("onboard.steering.member.Member._hops", lambda member, _: list(member._table.costs))


@pytest.mark.parametrize("seed", range(3))
def test_feasibility_alone_keeps_any_orders_free_of_loops(any_hop, seed):
    assert loops_under_random_orders(seed) == 0


def test_without_feasibility_the_loops_are_counted(any_hop, monkeypatch):
    monkeypatch.setattr(Table, "spares", lambda table, *_: table.costs)
    assert loops_under_random_orders(0) > 0


@pytest.mark.parametrize("sharing", ["distil", "average"])
def test_what_a_controller_learns_reaches_a_drone_that_cannot_train(sharing, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("training.steering.STEPS_PER_PICTURE", 50)
    config = replace(DEFAULTS, station={"domains": {"steering": True, "sharing": sharing}})
    simulator = detour(Simulator(Scenario(learners=1, **DETOUR | {"video_kbps": 300}), config=config))
    simulator.run_until(30)
    learner, plain = (node.status(30)["steering"] for node in simulator.nodes[1:])
    assert (learner["role"], learner["model"], plain["model"]) == ("controller", "own", "fleet")
    assert simulator.ground.status(30)["sharing"]["rounds"] >= 1
