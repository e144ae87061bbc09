"""The LSTM expert: two recurrent layers over the last four steps of a link's history."""

import numpy as np
import torch
from torch import nn

from onboard.links.experts import Floats
from onboard.links.features import CURRENT, STEP, WINDOW
from training.optimisers import Adam
from training.qls import INPUT_GAIN

HIDDEN = 8
LAYERS = 2
# The feature columns of each step, oldest first.
COLUMNS = np.arange(WINDOW * len(STEP)).reshape(WINDOW, -1)[::-1] + len(CURRENT) - len(STEP)


class Network(nn.Module):
    def __init__(self, weights: Floats | None = None) -> None:
        super().__init__()
        self.lstm = nn.LSTM(len(STEP), HIDDEN, LAYERS, batch_first=True)
        self.head = nn.Linear(HIDDEN, 1)
        if weights is not None:
            nn.utils.vector_to_parameters(torch.tensor(weights), self.parameters())

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.lstm(windows)[0][:, -1])[:, 0]
        return logits

    def flat(self) -> Floats:
        return nn.utils.parameters_to_vector(self.parameters()).detach().numpy()


def _windows(samples: Floats) -> torch.Tensor:
    return torch.from_numpy((samples[:, COLUMNS] - 0.5) * INPUT_GAIN)


def initial(seed: int) -> Floats:
    bound = HIDDEN**-0.5
    return np.random.default_rng(seed).uniform(-bound, bound, len(Network().flat())).astype(np.float32)


def predict(weights: Floats, samples: Floats) -> Floats:
    with torch.no_grad():
        forecasts: Floats = Network(weights)(_windows(samples)).sigmoid().numpy()
    return forecasts


def train(start: Floats, samples: Floats, epochs: int, seed: int, batch: int = 256, rate: float = 0.01) -> Floats:
    """Fit `samples`, whose last column is the label, with Adam at a rate that falls to zero."""
    network, windows, labels = Network(start), _windows(samples), torch.tensor(samples[:, -1])
    optimiser = Adam(network.parameters(), rate)
    generator = torch.Generator().manual_seed(seed)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(samples), generator=generator).split(batch)]
    for step, rows in enumerate(batches):
        optimiser.rate = rate * (1 - step / len(batches))
        optimiser.descend(nn.functional.binary_cross_entropy_with_logits(network(windows[rows]), labels[rows]))
    return network.flat()
