"""FedRDR's Double DQN (equations 4 to 7), with one network that scores every candidate hop.

An episode lays one flow down hop by hop. A hop's reward is minus the delay that it adds to all flows, so the
rewards of all flows add up to equation 3 times their number. Delays span three decades, so the network gives
Q on a log scale, as a score: Q = -REFERENCE_MS * exp(-score). The loss is taken on that scale too.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onboard.links.experts import Floats
from onboard.steering import network
from onboard.steering.picture import FEATURES, MAX_CHOICES, Picture, Scorer, Walk
from training.optimisers import Adam

REFERENCE_MS = 10.0
INPUT_GAIN = 4.0  # features from 0 to 1 enter as -2 to 2
WIDTH, SMALL_WIDTH = 64, 16  # of a learner's hidden layers, and of the model that the station distils


class Settings(NamedTuple):
    """The paper's table 2. It gives no rule for exploring."""

    learning_rate: float = 0.001
    batch: int = 32
    memory: int = 10_000
    discount: float = 0.9
    target_steps: int = 100
    exploration: float = 0.2


def initial(width: int, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    parts = [rng.uniform(-1, 1, math.prod(shape)) / math.sqrt(shape[-1]) for shape in network.shapes(width)]
    return np.concatenate(parts).astype(np.float32)


def _parts(weights: Tensor) -> list[Tensor]:
    layout = network.shapes(network.width_of(weights.detach().numpy()))
    pieces = weights.split([math.prod(shape) for shape in layout])
    return [piece.view(shape) if len(shape) > 1 else piece for piece, shape in zip(pieces, layout, strict=True)]


def _run(parts: list[Tensor], rows: Tensor) -> Tensor:
    values = (rows - 0.5) * INPUT_GAIN
    for at in (0, 2, 4):
        values = torch.nn.functional.linear(values.relu() if at else values, *parts[at : at + 2])
    return values[..., 0]


def forward(weights: Tensor, rows: Tensor) -> Tensor:
    return _run(_parts(weights), rows)


def scorer(weights: Floats) -> Scorer:
    """It follows changes that are made to `weights` in place."""
    parts = _parts(torch.from_numpy(weights))
    return lambda rows: _run(parts, torch.from_numpy(rows)).numpy()


def targets(cost_ms: Tensor, main: Tensor, target: Tensor, valid: Tensor, discount: float) -> Tensor:
    """Equation 6, as a score: the main network picks the next hop, and the target network values it."""
    picked = main.masked_fill(~valid, -math.inf).argmax(1, keepdim=True)
    onward_ms = REFERENCE_MS * torch.exp(-target.gather(1, picked)[:, 0].clamp(-10, 10)) * valid.any(1)
    return -torch.log((cost_ms + discount * onward_ms) / REFERENCE_MS)


class Agent:
    def __init__(self, weights: Floats, seed: int, settings: Settings = Settings()) -> None:  # noqa: B008 - a tuple
        self.steps = 0
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self._stored = 0
        self._rows = np.zeros((settings.memory, 1 + MAX_CHOICES, len(FEATURES)), np.float32)  # the hop, then the next
        self._choices = np.zeros(settings.memory, np.int64)
        self._cost_ms = np.zeros(settings.memory, np.float32)
        self.load(weights)

    def load(self, weights: Floats) -> None:
        """Go on from these weights, with the same replay memory."""
        self._main = torch.tensor(weights, requires_grad=True)
        self.scores, self._target = scorer(self._main.detach().numpy()), scorer(self.weights)
        self._optimiser = Adam([self._main], self._settings.learning_rate, fused=True)

    @property
    def weights(self) -> Floats:
        return self._main.detach().numpy().copy()

    @property
    def seen(self) -> Floats:
        """The features of every hop in the replay memory."""
        return self._rows[: self._stored, 0]

    def step(self, picture: Picture) -> None:
        """Place one of the picture's flows afresh, and learn from one batch."""
        walk = Walk(picture, int(self._rng.integers(len(picture.demands))))
        rows = walk.rows()
        while len(rows):
            explore = len(rows) == 1 or self._rng.random() < self._settings.exploration
            choice = int(self._rng.integers(len(rows)) if explore else self.scores(rows).argmax())
            at, self._stored = self._stored % self._settings.memory, self._stored + 1
            self._rows[at, 0], self._cost_ms[at] = rows[choice], walk.take(choice)
            rows = walk.rows() if walk.choices else rows[:0]
            self._rows[at, 1 : 1 + len(rows)], self._choices[at] = rows, len(rows)
        self._learn()

    def _learn(self) -> None:
        settings = self._settings
        batch = self._rng.integers(min(self._stored, settings.memory), size=settings.batch)
        taken, following = self._rows[batch, 0], self._rows[batch, 1:]
        valid = torch.from_numpy(np.arange(MAX_CHOICES) < self._choices[batch, None])
        main, target = (torch.from_numpy(score(following)) for score in (self.scores, self._target))
        wanted = targets(torch.from_numpy(self._cost_ms[batch]), main, target, valid, settings.discount)
        self._optimiser.descend(torch.nn.functional.mse_loss(forward(self._main, torch.from_numpy(taken)), wanted))
        self.steps += 1
        if self.steps % settings.target_steps == 0:
            self._target = scorer(self.weights)
