import math
from random import Random

import pytest

from onboard.host import STATION
from onboard.links import batman, htlr
from onboard.links.experts import Experts, read_model
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.motion import Place
from onboard.routing.router import quality
from onboard.routing.table import Table
from onboard.routing.wire import Hello, Motion

ORIGIN = Place(47.0, 8.0, 500.0)
STILL = (0.0, 0.0, 0.0)


def motion(north, speed=0.0):
    return Motion(ORIGIN.moved(north, 0, 0), (speed, 0.0, 0.0), STILL)


def link(node, at=None, extra=b""):
    hello = Hello(0, b"abcdef", 0.0, 0.75, at, extra)
    return Link(
        node, b"", hello.mac, hello, 0.0, 0.0, hellos=0xFFFF, heard=0xFFFF, heard_there=0xFF, heard_there_slow=1.0
    )


def with_model(policy):
    policy.scorer = Experts(*read_model(None, policy.model, policy.columns))
    return policy


def told_of_station():
    """What a drone beside the station, which stands at ORIGIN, adds to its hellos."""
    policy = htlr.Htlr(Random(1))
    policy.forecast([link(STATION, motion(0)), link(2, motion(200))], Own(motion=motion(100)), 0.0)
    return policy.extra


def test_inputs_and_label_follow_the_equations():
    inputs = htlr.Inputs()
    [row] = inputs.rows([link(1, motion(105, -30), told_of_station())], Own(motion=motion(280, 10)), 0.0)
    assert row == pytest.approx([0.8, 0.75, 0.4, 0.04, 0, 1, 1 / 32, 1 / 32, 0.75], abs=1e-3)
    assert inputs.labels[1] == pytest.approx(0.5 + 0.5 * (0.4 * 0.75 + 0.4 + 0.2 * 0.96), abs=1e-3)


def test_htlr_prefers_progress_and_warns_of_a_neighbour_that_is_leaving():
    edge, extra = htlr.WARNING_M - 10, told_of_station()
    links = [link(1, motion(600 - edge), extra), link(2, motion(600 + edge)), link(3, motion(600 - edge, -30))]
    ahead, behind, leaving = with_model(htlr.Htlr(Random(1))).forecast(links, Own(motion=motion(600)), 0.0)
    assert 1 > ahead > behind > leaving == 0


@pytest.mark.parametrize("extra", [b"", b"short", b"\xff" * 13, b"\x7f" * 13])
@pytest.mark.parametrize("own", [None, motion(0)])
def test_htlr_routes_on_without_positions_whatever_neighbours_add(own, extra):
    assert with_model(htlr.Htlr(Random(1))).forecast([link(1, None, extra)], Own(motion=own), 0.0) == [0.5]


@pytest.mark.parametrize(
    ("rq", "eq", "tq"), [(64, 64, 255), (48, 48, 252), (32, 40, 224), (16, 16, 148), (64, 32, 127), (0, 9, 0)]
)
def test_link_tq(rq, eq, tq):
    assert batman.link_tq(rq, eq) == tq


def tick(policy, links):
    for each in links:
        each.on_hello(each.hello._replace(number=(each.hello.number + 1) & 0xFF), 0.0)
    return policy.forecast(links, Own(), 0.0)


def test_batman_counts_64_messages_across_the_wrap_and_a_hop_keeps_78_percent():
    policy, links = batman.Batman(Random(1)), [link(1)]
    scores = [tick(policy, links)[0] for _ in range(300)]
    assert scores[20] < 0.7 and set(scores[70:]) == {1.0}
    links[0].heard_there = 0
    assert [tick(policy, links)[0] for _ in range(34)][-1] == pytest.approx(0.5, abs=0.01)
    assert quality(policy.hop_cost) == pytest.approx(0.78, abs=0.002)
    links[0].forecast = 0.5
    for each in policy, with_model(batman.BatmanLstm(Random(1))):
        assert quality(each.costs(links, Own(fleet=100))[1]) == pytest.approx(0.39, abs=0.002)


def test_the_lstm_leaves_a_falling_route_while_it_is_still_the_best():
    policy, links = with_model(batman.BatmanLstm(Random(1))), [link(1), link(2)]
    policy.table = Table(3, lambda *_: None, 0.0)
    policy.table.learn(2, [(STATION, 1, 400)], 0.0)

    def offered(metric):
        policy.table.learn(1, [(STATION, 1, metric)], 0.0)
        first, second = tick(policy, links)
        return math.log(first * quality(metric) / (second * quality(400)))

    assert [offered(100) for _ in range(80)][-1] == pytest.approx(0.3)
    assert [offered(metric) for metric in range(100, 400, 40)][-1] < 0
