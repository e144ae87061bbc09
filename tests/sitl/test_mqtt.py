"""The simulated MQTT, over a chain whose routes the test sets."""

from random import Random

from onboard.reconnect import Backoff
from sitl.scenario import Scenario
from sitl.score import Scorer
from sitl.sim.clock import Clock
from sitl.sim.mqtt import TCP_HEADERS, Broker, Client, MeshClient
from sitl.sim.network import Network, Packet
from sitl.world.world import World


class Chain:
    def __init__(self):
        self.world, self.clock = World(Scenario(flight="chain", drones=2)), Clock()
        self.scorer, self.asked = Scorer(self.world), []
        self.network = Network(self.world, self.clock, self.scorer, None, None, lambda *ask: self.asked.append(ask))
        ids = self.world.ids
        for radio in range(3):
            self.network.set_power(radio, True)
            for other in {0, 1, 2} - {radio}:
                self.network.set_route(radio, ids[other], ids[radio + (1 if other > radio else -1)])
        self.broker, self.up, self.down = Broker(self.clock, self.network), [], []
        self.ground = Client(self.broker, ["up/#"], lambda *message: self.up.append(message))
        self.drone = MeshClient(
            self.broker, ["all/#"], lambda *message: self.down.append(message), 2, Backoff(Random(1))
        )
        self.ground.open()

    def wait(self, seconds):
        self.clock.run_until(self.clock.now + seconds, self.network.air)

    def overhead(self):
        return self.scorer.result(0, 0)["overhead_Bps_per_radio"] * 3 * self.world.scenario.duration_s


def test_a_packet_with_no_route_waits_for_one_second():
    chain, arrived = Chain(), []
    chain.network.set_route(1, 2, None)
    for name in ("stale", "fresh"):
        chain.network.forward(0, Packet((chain.world.ids[0], 2, 0), 100, arrived.append, (name,)))
        chain.wait(0.6)
    assert (arrived, chain.asked) == ([], [(1, 2), (1, 2)])
    chain.network.set_route(1, 2, 2)
    chain.wait(0.1)
    assert arrived == ["fresh"]


def test_a_late_client_gets_what_was_retained_and_pays_for_every_hop():
    chain = Chain()
    chain.ground.publish("all/model", b"old", True)
    chain.ground.publish("all/model", b"new", True)
    chain.ground.publish("all/news", b"missed", False)
    chain.ground.publish("to/1", b"not ours", True)
    chain.drone.open()
    chain.wait(1)
    assert chain.down == [("all/model", b"new")]
    before = chain.overhead()
    chain.drone.publish("up/2", bytes(10_000), False)
    chain.wait(1)
    assert chain.up == [("up/2", bytes(10_000))]
    assert 21_000 < chain.overhead() - before < 23_000


def test_a_short_outage_delays_messages_and_a_long_one_loses_some():
    chain = Chain()
    chain.drone.open()
    chain.wait(1)
    for name, outage_s in ((b"delayed", 1), (b"lost", 8)):
        chain.world.cut[1, 0] = True
        chain.wait(0.1)
        chain.drone.publish("up/2", name, False)
        chain.wait(outage_s)
        assert ("up/2", name) not in chain.up
        chain.drone.publish("up/2", b"after", False)
        chain.world.cut[1, 0] = False
        chain.wait(8)
    assert [payload for _, payload in chain.up] == [b"delayed", b"after", b"after"]


def test_failing_handshakes_grow_rare_and_a_new_route_is_tried_at_once():
    chain = Chain()
    chain.world.cut[1, 0] = True
    chain.drone.open()
    chain.wait(120)
    assert 0 < chain.overhead() < 10 * 2 * 2 * TCP_HEADERS  # attempts, SYNs in each, hops
    chain.drone.set_reachable(False)
    chain.wait(5)
    chain.world.cut[1, 0], before = False, chain.overhead()
    chain.wait(60)
    assert chain.overhead() == before
    chain.drone.set_reachable(True)
    chain.wait(1)
    assert chain.drone.connected


def test_a_large_fleet_spreads_its_logins_although_it_was_small_at_the_first_route():
    chain, fleet = Chain(), [10]
    backoff = Backoff(Random(2), lambda: fleet[0])
    drone = MeshClient(chain.broker, [], print, 2, backoff)
    drone.open()
    chain.wait(0.2)
    fleet[0] = 100
    assert 40 < backoff.turn_s() < 50
    chain.wait(40)
    assert chain.overhead() == 0
    chain.wait(11)
    assert drone.connected
