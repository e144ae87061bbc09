import pytest
import torch

from training.optimisers import Adam, Rprop


def loss(weights):
    return (weights - torch.arange(5.0)).pow(4).sum()


def by_class(kind, **settings):
    weights = torch.ones(5, requires_grad=True)
    optimiser = kind([weights], 0.1, **settings)
    for _ in range(20):
        optimiser.zero_grad()
        loss(weights).backward()
        optimiser.step()
    return weights.tolist()


@pytest.mark.parametrize("fused", [False, True])
def test_adam_takes_torchs_steps(fused):
    weights = torch.ones(5, requires_grad=True)
    optimiser = Adam([weights], 0.1, fused=fused)
    for _ in range(20):
        optimiser.descend(loss(weights))
    assert weights.tolist() == by_class(torch.optim.Adam, fused=fused)


def test_rprop_takes_torchs_steps():
    weights = torch.ones(5)
    optimiser = Rprop(weights, 0.1, 0.01, 0.2)
    for _ in range(20):
        optimiser.step(torch.autograd.functional.jacobian(loss, weights))
    assert weights.tolist() == by_class(torch.optim.Rprop, step_sizes=(0.01, 0.2))
