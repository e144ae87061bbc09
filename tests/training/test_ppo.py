import argparse

import msgspec
import numpy as np
import pytest
import torch

from groundstation.selection import SHAPES, SHIPPED, STATE, Learner, Policy, fastest, observe
from onboard.errors import UserError
from sitl.federation.episodes import reward
from sitl.train import selector
from training import ppo
from training.episode import Episode


def test_returns_and_the_clipped_objective_match_worked_cases():
    assert ppo.returns([1.0, 2.0, 99.0], last_value=8.0, discount=0.5) == [4.0, 6.0]
    ratios, advantages = torch.tensor([2.0, 2.0, 0.5, 0.5]), torch.tensor([1.0, -1.0, 1.0, -1.0])
    assert ppo.clipped_objective(ratios, advantages).item() == pytest.approx((1.2 - 2 + 0.5 - 0.8) / 4)
    assert (reward(0.6, 3, 2.0, as_published=True), reward(0.6, 3, 2.0, False)) == pytest.approx((-0.2, -0.4))


def test_the_station_runs_the_network_that_was_trained_whatever_the_padding():
    trainer, state = ppo.Trainer(SHAPES, 1), np.random.default_rng(1).random((5, len(STATE)), np.float32)
    padded = trainer.actor(torch.tensor(state[None]), torch.tensor([[1.0, 1, 1, 0, 0]]))[0, :3].detach()
    np.testing.assert_allclose(Policy(1, STATE, "", {}, trainer.weights()).logits(state[:3]), padded, atol=2e-3)


def test_it_learns_whom_to_choose():
    trainer, rng = ppo.Trainer(SHAPES, 1), np.random.default_rng(1)
    for update in range(12):
        policy = Policy(1, STATE, "", {}, trainer.weights())
        states = list(rng.random((200, 3, len(STATE)), np.float32))
        actions = [policy.logits(state) + rng.logistic(size=3) > 0 for state in states]
        rewards = [float((state[:, 0] - 0.5) @ action) for state, action in zip(states, actions, strict=True)]
        trainer.update([Episode(states, [np.ones(3, bool)] * 200, actions, rewards)], update / 12)
    state = rng.random((200, len(STATE)), np.float32)
    assert np.mean((Policy(1, STATE, "", {}, trainer.weights()).logits(state) > 0) == (state[:, 0] > 0.5)) > 0.85


@pytest.mark.parametrize("size", [1, 4, 200])
@pytest.mark.parametrize("choose", [Policy.load(None), fastest], ids=["ppo", "fastest"])
def test_a_selector_keeps_to_the_delay_limit_in_a_fleet_of_any_size(size, choose):
    learners = [Learner(500, delay_s=30.0 if index % 2 else 0.5, rested=1) for index in range(size)]
    chosen = choose(observe(learners, 0.4, 10.0), 10, np.random.default_rng(1))
    assert 1 <= chosen.sum() <= 10 and not chosen[1::2].any()


def test_training_writes_a_selector_that_loads_and_a_wrong_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(selector, "FLIGHTS", 1)
    monkeypatch.setattr(selector, "EPISODES", 2)
    flags = {"updates": 1, "as_published": True, "seed": 3, "jobs": 1, "scheduler": None}
    selector.run(argparse.Namespace(out=tmp_path, **flags))
    policy = Policy.load(tmp_path)
    assert policy.command.endswith("--as-published")
    (tmp_path / SHIPPED.name).write_bytes(msgspec.json.encode(msgspec.structs.replace(policy, weights=[1.0])))
    with pytest.raises(UserError, match="another version"):
        Policy.load(tmp_path)
