"""HTLR's QLS network, a small stack of sigmoid layers, trained by full-batch Rprop.

The weights are one flat vector: for each layer its matrix [out, in], then its biases. Samples lie along the
second axis and the backward pass is written out, which is several times faster than autograd at this size.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from onboard.links.experts import Floats
from training.optimisers import Rprop

INPUT_GAIN = 4.0  # features from 0 to 1 enter as -2 to 2


class Schedule(NamedTuple):
    iterations: int
    expected_error: float  # training stops below this mean squared error
    cross_entropy: bool = True  # unlike squared error, it tells 99% from 99.9%
    anchor: float = 0.0  # pull toward the starting weights; its share falls as samples come in
    first_step: float = 0.01


OFFLINE = Schedule(500, 0.005)
ONLINE = Schedule(200, 0.001, anchor=10.0)
ONLINE_AS_PUBLISHED = Schedule(200, 0.001, cross_entropy=False)


def split(layers: tuple[int, ...], flat: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Views of each layer's matrix and biases."""
    parts = flat.split([size for inputs, outputs in pairwise(layers) for size in (outputs * inputs, outputs)])
    return [(m.view(len(b), -1), b.view(-1, 1)) for m, b in zip(parts[::2], parts[1::2], strict=True)]


def initial(layers: tuple[int, ...], seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    parts = []
    for index, (inputs, outputs) in enumerate(pairwise(layers)):
        matrix = rng.normal(0, (2.0 if index else 0.7) / np.sqrt(inputs), (outputs, inputs))
        parts += [matrix.ravel(), -matrix.sum(1) / 2 * bool(index)]  # sigmoids centre on a half
    return np.concatenate(parts).astype(np.float32)


def _inputs(layers: tuple[int, ...], samples: Floats) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray((samples[:, : layers[0]].T - 0.5) * INPUT_GAIN))


def predict(layers: tuple[int, ...], weights: Floats, samples: Floats) -> Floats:
    values = _inputs(layers, samples)
    for matrix, biases in split(layers, torch.tensor(weights)):
        values = torch.addmm(biases, matrix, values).sigmoid()
    return values[0].numpy()


def train(layers: tuple[int, ...], start: Floats, samples: Floats, schedule: Schedule) -> Floats:
    """Fit `samples`, whose last column is the label."""
    origin, labels = torch.tensor(start), torch.tensor(samples[:, -1])
    weights = origin.clone()
    gradient = torch.zeros_like(weights)
    optimiser = Rprop(weights, schedule.first_step, 1e-6, 0.5)
    network, gradients = split(layers, weights), split(layers, gradient)
    values = [_inputs(layers, samples), *(torch.empty(size, len(samples)) for size in layers[1:])]
    errors = [torch.empty_like(value) for value in values[1:]]
    through_sigmoid = torch.ops.aten.sigmoid_backward.grad_input
    for _ in range(schedule.iterations):
        for (matrix, biases), (inputs, outputs) in zip(network, pairwise(values), strict=True):
            torch.addmm(biases, matrix, inputs, out=outputs).sigmoid_()
        miss = torch.sub(values[-1], labels, out=errors[-1])[0]
        if miss.dot(miss) < schedule.expected_error * len(samples):
            break
        for index in reversed(range(len(network))):
            error = errors[index]
            if index < len(network) - 1 or not schedule.cross_entropy:
                through_sigmoid(error, values[index + 1], grad_input=error)
            torch.mm(error, values[index].T, out=gradients[index][0])
            torch.sum(error, 1, keepdim=True, out=gradients[index][1])
            if index:
                torch.mm(network[index][0].T, error, out=errors[index - 1])
        if schedule.anchor:
            gradient.add_(weights - origin, alpha=schedule.anchor)
        optimiser.step(gradient)
    return weights.numpy()
