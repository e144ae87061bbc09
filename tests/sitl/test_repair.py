"""How the router meets links that fail, on hovering drones whose places the tests choose."""

import pytest

from onboard.host import STATION
from onboard.routing.timers import LINK_MEMORY_S
from sitl.scenario import Scenario
from sitl.sim.simulator import Simulator

SETTLED_S = 8.0
FAR, RELAYS = 3, {1, 2}


def diamond(seed, router):
    """Drone 3 reaches the station only through drone 1 or drone 2."""
    scenario = Scenario(router=router, seed=seed, drones=3, seconds=30, shadowing_db=0, videos=0, pairs=0)
    simulator = Simulator(scenario, ground=False)
    for radio, place in enumerate([(100, -20, 30), (100, 20, 30), (200, 0, 30)], 1):
        simulator.world.move(radio, place, (0, 0, 0))
    simulator.world.cut[0, FAR] = simulator.world.cut[FAR, 0] = True
    simulator.run_until(SETTLED_S + seed / 7)
    return simulator


def relays(simulator):
    return {simulator.tables[FAR].get(STATION), simulator.tables[STATION].get(FAR)}


@pytest.mark.parametrize("router", ["hedgehop", "measured"])
@pytest.mark.parametrize("seed", range(5))
def test_traffic_leaves_a_dead_relay_within_a_second_and_a_half(seed, router):
    simulator = diamond(seed, router)
    dead = simulator.tables[FAR][STATION]
    simulator.machines[dead].cut_power()
    simulator.run_until(simulator.clock.now + 1.5)
    assert relays(simulator) == RELAYS - {dead}


@pytest.mark.parametrize("seed", range(5))
def test_telemetry_leaves_a_link_that_is_suddenly_blocked_after_one_missed_hello(seed):
    simulator = diamond(seed, "hedgehop")
    hidden = simulator.tables[FAR][STATION]
    simulator.world.cut[FAR, hidden] = simulator.world.cut[hidden, FAR] = True
    simulator.run_until(simulator.clock.now + 0.7)  # the cut begins with the world's next step
    assert simulator.tables[FAR][STATION] in RELAYS - {hidden}


@pytest.mark.parametrize("seed", range(3))
def test_traffic_leaves_a_relay_that_is_heard_but_cannot_hear(seed):
    simulator = diamond(seed, "hedgehop")
    deaf = simulator.tables[FAR][STATION]
    simulator.world.cut[FAR, deaf] = True
    simulator.run_until(simulator.clock.now + 3)
    assert simulator.tables[FAR][STATION] in RELAYS - {deaf}


def test_a_goodbye_moves_traffic_at_once():
    simulator = diamond(0, "hedgehop")
    leaving = simulator.tables[FAR][STATION]
    machine = simulator.machines[leaving]
    machine.node.goodbye(machine.now)
    simulator.run_until(simulator.clock.now + 0.005)
    machine.cut_power()
    simulator.run_until(simulator.clock.now + 0.5)
    assert relays(simulator) == RELAYS - {leaving}


def test_a_radio_that_returns_under_another_id_keeps_its_signal_levels():
    simulator = diamond(0, "hedgehop")
    watcher, renamed = simulator.nodes[0].router, simulator.nodes[2].router
    mac = simulator.world.macs[1]
    simulator.machines[1].cut_power()
    watcher.by_mac[mac] = successor = watcher.links[renamed.node]
    simulator.run_until(simulator.clock.now + LINK_MEMORY_S + 1)
    assert 1 not in watcher.links and watcher.by_mac[mac] is successor
