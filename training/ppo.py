"""PPO for a binary choice on each member of a fleet of any size (FABD's equations 23 to 25)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from training.episode import Episode
from training.optimisers import Adam

DISCOUNT = 0.6  # a round's choice matters little a few rounds on
CLIP = 0.2
EPOCHS, BATCH, RATE = 4, 300, 0.006
ENTROPY = 0.003  # keeps it trying drones that it has ruled out


class SetNetwork(nn.Module):
    """A number for each member, from its own row and the mean over the fleet. `present` masks the padding."""

    def __init__(self, shapes: tuple[tuple[int, ...], ...], generator: torch.Generator) -> None:
        super().__init__()
        scales = [shape[0] ** -0.5 if len(shape) == 2 else 0.05 for shape in shapes]
        parts = (scale * torch.randn(shape, generator=generator) for shape, scale in zip(shapes, scales, strict=True))
        self.parts = nn.ParameterList(parts)

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        first, bias, second, second_bias, last, last_bias = self.parts
        own = torch.tanh((2 * states - 1) @ first + bias)
        both = torch.cat([own, _mean(own, present[..., None])[:, None].expand_as(own)], -1)
        numbers: Tensor = torch.tanh(both @ second + second_bias) @ last + last_bias
        return numbers


def _mean(values: Tensor, present: Tensor) -> Tensor:
    return (values * present).sum(1) / present.sum(1)


def returns(rewards: list[float], last_value: float, discount: float = DISCOUNT) -> list[float]:
    """Of every step but the last, whose state's value stands for all that the time limit cut off."""
    totals = [last_value]
    for reward in reversed(rewards[:-1]):
        totals.append(reward + discount * totals[-1])
    return totals[:0:-1]


def clipped_objective(ratios: Tensor, advantages: Tensor) -> Tensor:
    return torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()


def _padded(rows: list[np.ndarray]) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.from_numpy(row).float() for row in rows], batch_first=True)


class Trainer:
    """The global network. The old actor of the paper is kept as its probabilities for the batch."""

    def __init__(self, shapes: tuple[tuple[int, ...], ...], seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self.actor, self._critic = SetNetwork(shapes, self._generator), SetNetwork(shapes, self._generator)
        self._optimiser = Adam([*self.actor.parameters(), *self._critic.parameters()], RATE)

    def weights(self) -> list[float]:
        return [round(value, 4) for value in nn.utils.parameters_to_vector(self.actor.parameters()).tolist()]

    def update(self, episodes: list[Episode], progress: float) -> None:
        """`progress` runs from 0 to 1, and the learning rate falls with it."""
        states = _padded([row for e in episodes for row in e.states[:-1]])
        allowed = _padded([row for e in episodes for row in e.allowed[:-1]])
        actions = _padded([row for e in episodes for row in e.actions[:-1]])
        present = _padded([np.ones(len(row)) for e in episodes for row in e.states[:-1]])

        def policy(rows: Tensor | slice) -> tuple[Tensor, Tensor]:
            choice = torch.distributions.Bernoulli(logits=self.actor(states[rows], present[rows]), validate_args=False)
            chance, entropy = choice.log_prob(actions[rows]), choice.entropy()
            return (chance * allowed[rows]).sum(1), (entropy * allowed[rows]).sum(1)

        with torch.no_grad():
            ends = [self._value(_padded(e.states[-1:]), torch.ones(1, len(e.states[-1]))).item() for e in episodes]
            targets = torch.tensor([r for e, end in zip(episodes, ends, strict=True) for r in returns(e.rewards, end)])
            advantages, old = targets - self._value(states, present), policy(slice(None))[0]
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self._optimiser.rate = RATE * math.cos(progress * math.pi / 2)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(states), generator=self._generator).split(BATCH):
                chances, entropies = policy(rows)
                gain = clipped_objective((chances - old[rows]).exp(), advantages[rows]) + ENTROPY * entropies.mean()
                miss = nn.functional.mse_loss(self._value(states[rows], present[rows]), targets[rows])
                self._optimiser.descend(miss - gain)

    def _value(self, states: Tensor, present: Tensor) -> Tensor:
        return _mean(self._critic(states, present), present)
