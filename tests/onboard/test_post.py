import contextlib
import itertools
from collections import deque
from random import Random
from types import SimpleNamespace

import pytest

from onboard.errors import Rejected
from onboard.post import MAX_PAYLOAD, Kind, Post
from onboard.service import Service
from sitl.scenario import Scenario
from sitl.sim.simulator import Simulator


@pytest.fixture
def chain():
    simulator = Simulator(Scenario(router="measured", flight="chain", drones=3, videos=0), ground=False)
    simulator.run_until(5)
    return simulator


def listen(chain, radio, key_of=None):
    heard = []
    post = chain.nodes[radio].open_post(Kind.MAVLINK, lambda *message: heard.append(message[:2]), key_of)
    return post, heard


def send(chain, post, radio, payload):
    post.send(chain.world.ids[radio], payload, chain.clock.now)
    chain.run_until(chain.clock.now + 0.5)


def test_the_first_and_the_largest_payload_cross_two_hops(chain):
    (post, _), (_, heard) = listen(chain, 1), listen(chain, 3)
    send(chain, post, 3, b"first")
    send(chain, post, 3, bytes(MAX_PAYLOAD))
    assert heard == [(1, b"first"), (1, bytes(MAX_PAYLOAD))]


def test_a_receiver_that_restarts_misses_one_payload(chain):
    (post, _), _ = listen(chain, 1), listen(chain, 3)
    send(chain, post, 3, b"before")
    _, heard = listen(chain, 3)
    send(chain, post, 3, b"missed")
    send(chain, post, 3, b"after")
    assert heard == [(1, b"after")]


@pytest.mark.parametrize("lost", list(itertools.combinations(range(6), 2)))
def test_a_first_meeting_survives_any_two_losses(lost):
    """Both ends speak first, and then only one does."""
    wire, heard, count = deque(), [], itertools.count()

    def end(node):
        backend = SimpleNamespace(send=lambda to, datagram, dscp: wire.append((node, to, datagram)))
        return Post(Kind.CARRY, node, lambda _: bytes(32), lambda *m: heard.append(m[1]), backend, Random(node))

    posts = {1: end(1), 2: end(2)}
    posts[2].send(1, b"once", 0)
    for second in range(8):
        posts[1].send(2, b"%d" % second, second)
        while wire:
            source, to, datagram = wire.popleft()
            if next(count) not in lost:
                with contextlib.suppress(Rejected):
                    posts[to].receive(source, datagram, second)
    assert heard[-1:] == [b"7"]


def test_only_a_drones_own_key_reaches_it(chain):
    station, other, drone = (chain.nodes[radio].identity for radio in (0, 1, 2))
    _, heard = listen(chain, 2, lambda _: drone.node_key)
    send(chain, listen(chain, 1, lambda _: other.node_key)[0], 2, b"from another drone")
    send(chain, listen(chain, 0, station.drone_keys.get)[0], 2, b"from the station")
    assert heard == [(station.node, b"from the station")]
    assert chain.nodes[2].router.counters["dropped_forged"] == 1


def test_routing_outlives_a_service_that_fails(chain):
    class Broken(Service):
        def tick(self, now):
            raise ZeroDivisionError

    bugs, relay = [], chain.nodes[2]
    relay.services.append(Broken())
    relay.services.on_bug = bugs.append
    chain.run_until(10)
    assert len(bugs) > 10
    assert chain.tables[1][3] == 2
