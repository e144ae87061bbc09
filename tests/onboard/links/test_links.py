import math
import shutil
from random import Random

import pytest

from onboard.errors import UserError
from onboard.links.experts import SHIPPED, Experts, read_model
from onboard.links.features import FEATURES
from onboard.links.learned import Learned
from onboard.links.link import Link
from onboard.links.own import Own
from onboard.links.policy import Policy
from onboard.links.propagation import DB_PER_DECADE
from onboard.motion import Fix, Place
from onboard.routing.timers import HELLO_S
from onboard.routing.wire import Hello, Motion

HOME = Place(47.0, 8.0, 500.0)


def fly(policy, dbm, velocity=0.0, silent_after=99.0, seconds=6):
    """One link with no lost hellos until `silent_after`. It ends 300 m away, at `dbm`. Gives the last forecast."""
    own, hello = Own(Fix(HOME, (0.0, 0.0, 0.0), float("inf"))), Hello(0, bytes(6), 0.0, None, None)
    link = Link(2, b"", bytes(6), hello, 0.0, 0.0)
    for number in range(1, round(seconds / HELLO_S) + 1):
        now = number * HELLO_S
        if now <= silent_after:
            motion = Motion(HOME.moved(300 + velocity * (now - seconds), 0, 0), (velocity, 0, 0), (velocity, 0, 0))
            link.on_hello(hello._replace(number=number, motion=motion), now)
            link.on_report((1, 0xFF, dbm), now)
            link.level_sum, link.level_count = dbm, 1
        own.tick(now)
        link.tick(now)
        (forecast,) = policy.forecast([link], own, now)
    return forecast


def learned():
    policy = Learned(Random(1))
    policy.scorer = Experts(*read_model(None, policy.model, policy.columns))
    return policy


def test_the_shipped_model_tells_apart_links_that_measure_alike():
    strong, nearing, leaving = fly(learned(), -70), fly(learned(), -84, -40.0), fly(learned(), -84, 40.0)
    assert strong > 0.98 and strong > leaving < nearing


def test_without_a_model_forecasts_are_as_measured():
    assert fly(Learned(Random(1)), -84, 40.0) == 1.0


def test_samples_are_labelled_by_what_the_link_did_next():
    policy = Learned(Random(1))
    fly(policy, -70, silent_after=6.0, seconds=11)
    samples = policy.sampler.take()
    looked_perfect = samples[samples[:, 0] == 255]
    assert (looked_perfect[0, -1], looked_perfect[-1, -1] < 128, samples[-1, -1]) == (255, True, 0)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("hedgehop.onnx", b"cut", "does not match"), ("hedgehop.json", b"\xff{", "not a model manifest")],
)
def test_a_damaged_model_is_named(tmp_path, name, content, cause):
    shutil.copytree(SHIPPED, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_model(tmp_path, "hedgehop", FEATURES)


def test_a_graph_that_onnxruntime_rejects_is_named():
    with pytest.raises(UserError, match="cannot load a model"):
        Experts(read_model(None, "hedgehop", FEATURES)[0], b"not a graph")


def test_a_model_for_other_features_is_refused():
    with pytest.raises(UserError, match="another version"):
        read_model(None, "hedgehop", FEATURES[::-1])


@pytest.mark.parametrize("db_per_decade", [20, 40])
def test_the_slope_of_level_with_distance_is_learned_in_flight(db_per_decade):
    policy, rng = Policy(Random(1)), Random(2)
    own, hello = Own(Fix(HOME, (0.0, 0.0, 0.0), float("inf"))), Hello(0, bytes(6), 0.0, None, None)
    link = Link(2, b"", bytes(6), hello, 0.0, 0.0)
    for number in range(1, 1000):
        now = number * HELLO_S
        metres, speed = 160 + 120 * math.sin(now / 5), (24 * math.cos(now / 5), 0, 0)
        link.on_hello(hello._replace(number=number & 0xFF, motion=Motion(HOME.moved(metres, 0, 0), speed, speed)), now)
        link.level_sum, link.level_count = rng.gauss(20 - db_per_decade * math.log10(metres), 2), 1
        own.tick(now)
        link.tick(now)
        policy.forecast([link], own, now)
    assert policy.features.radio.path.value * DB_PER_DECADE == pytest.approx(db_per_decade, abs=2)


def test_a_large_fleet_prefers_a_fast_link_with_collisions_to_a_slow_clean_one():
    fast, slow = (Link(node, b"", bytes(6), None, 0.0, 0.0, level=-70.0) for node in (1, 2))
    fast.forecast, slow.forecast, slow.airtime = 0.99, 0.999, 4.0
    few, many = (learned().costs([fast, slow], Own(fleet=fleet)) for fleet in (12, 100))
    assert few[1] > few[2] and many[1] < many[2]


@pytest.mark.parametrize("fleet", [12, 100])
def test_a_fleet_of_any_size_prefers_two_clean_hops_to_one_that_loses_a_tenth(fleet):
    lossy, clean = (Link(node, b"", bytes(6), None, 0.0, 0.0, level=-80.0) for node in (1, 2))
    lossy.forecast, lossy.airtime, clean.forecast, clean.airtime = 0.9, 7.0, 0.999, 5.0
    costs = learned().costs([lossy, clean], Own(fleet=fleet))
    assert costs[1] > 2 * costs[2]
