from itertools import permutations

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from onboard.host import STATION
from onboard.routing import timers
from onboard.routing.table import STEM, Table, after, newer
from onboard.routing.wire import INFINITY

NOW = 10.0
RELAY = 2


@pytest.fixture
def table():
    """Node 1, which reaches the station directly and has said so. Node 2 is a neighbour too."""
    table = Table(1, lambda *_: None, 0.0)
    table.set_costs({STATION: 10, RELAY: 10}, NOW)
    table.learn(STATION, [(STATION, 100, 0)], NOW)
    assert (STATION, 100, 10) in table.take_adverts(NOW, regular=True)
    return table


def test_sequence_numbers_wrap():
    assert after(65535) == STEM
    assert all(newer(after(n), n) and not newer(n, after(n)) and not newer(n, n) for n in range(65536))


@given(st.integers(0, 65535), st.integers(0, 600), st.integers(0, STEM - 1))
@example(32779, 2, 12)
def test_the_numbers_of_two_runs_have_one_order(old, steps, fresh):
    later = old
    for _ in range(steps):
        later = after(later)
    for a, b, c in permutations([old, later, fresh]):
        assert not (newer(a, b) and newer(b, c) and newer(c, a))


def test_a_fading_link_is_left_once_the_longer_path_has_a_fresh_number(table):
    table.learn(RELAY, [(STATION, 100, 10)], NOW)
    table.set_costs({STATION: 300, RELAY: 10}, NOW)
    assert table.routes[STATION].via == STATION
    assert table.urgent and table.take_call(NOW) == (RELAY, [], [(RELAY, STATION, 101, timers.REQUEST_HOPS)])
    table.learn(STATION, [(STATION, 101, 0)], NOW)
    assert (STATION, 100, 300) in table.take_adverts(NOW, regular=True)  # our number waits
    table.learn(RELAY, [(STATION, 101, 10)], NOW)
    assert (table.routes[STATION].via, table.routes[STATION].reason) == (RELAY, "better path")


def test_a_lost_route_is_retracted_at_once_and_not_taken_back_from_a_dependant(table):
    table.learn(RELAY, [(STATION, 100, 20)], NOW)
    table.forget(STATION, "link lost", NOW)
    assert table.routes[STATION].via is None and table.urgent
    assert (STATION, 100, INFINITY) in table.take_adverts(NOW, regular=False)


def test_a_restarted_node_goes_on_from_the_number_that_others_remember(table):
    table.answer(RELAY, 1, 20_000, 5, NOW)
    assert table.take_call(NOW) == (RELAY, [(1, 20_000, 0)], [])


def test_a_request_is_passed_on_and_its_answer_goes_back_to_the_asker(table):
    table.answer(RELAY, STATION, 101, 5, NOW)
    assert table.take_call(NOW) == (STATION, [], [(STATION, STATION, 101, 4)]) and not table.calls
    table.learn(STATION, [(STATION, 101, 0)], NOW)
    assert table.take_call(NOW) == (RELAY, [(STATION, 101, 10)], []) and not table.calls


def test_only_direct_routes_are_taken_just_after_a_start():
    table = Table(1, lambda *_: None, NOW)
    table.set_costs({RELAY: 10}, NOW)
    for now, via in (NOW, None), (NOW + timers.HOLD_DOWN_S, RELAY):
        table.learn(RELAY, [(RELAY, 1, 0), (STATION, 1, 10)], now)
        assert (table.routes[RELAY].via, table.routes[STATION].via) == (RELAY, via)


def test_beacons_keep_to_their_budget_with_the_station_and_traffic_in_every_one(table):
    table.learn(RELAY, [(destination, 1, 10) for destination in range(3, 103)], NOW)
    table.carried = {50: 100.0}
    for _ in range(12):  # the new routes go out
        table.take_adverts(NOW, regular=True)
    beacons = [{advert[0] for advert in table.take_adverts(NOW, regular=True)} for _ in range(10)]
    assert all(len(beacon) <= timers.ADVERTS_PER_BEACON and {STATION, 50} <= beacon for beacon in beacons)
    assert set().union(*beacons) >= set(range(3, 103))


def test_a_node_that_does_not_relay_offers_only_itself():
    table = Table(1, lambda *_: None, 0.0)
    table.relay = False
    table.set_costs({STATION: 10}, NOW)
    table.learn(STATION, [(STATION, 100, 0)], NOW)
    assert table.routes[STATION].via == STATION
    assert table.take_adverts(NOW, regular=True) == [(1, 1, 0)]


def test_an_overtaken_advert_does_not_improve_our_distance():
    """A call and a beacon can pass each other. The relay's distance at number 101 stays 500, and ours must be worse."""
    table = Table(1, lambda *_: None, 0.0)
    table.set_costs({RELAY: 10}, NOW)
    table.learn(RELAY, [(STATION, 101, 500)], NOW)
    assert (STATION, 101, 510) in table.take_adverts(NOW, regular=True)
    table.learn(RELAY, [(STATION, 100, 20)], NOW)
    table.set_costs({RELAY: 10}, NOW)
    assert (STATION, 101, 510) in table.take_adverts(NOW, regular=True)
