"""The federated B.A.T.M.A.N. paper's LSTM: from four steps of two routes' costs, whether to take the second."""

import numpy as np
import torch
from torch import nn

from onboard.links.batman import HISTORY, WINDOW
from onboard.links.experts import Floats
from training.export import ONNX_GATES, Graph
from training.optimisers import Adam

HIDDEN, LAYERS = 8, 2
EPOCHS, RATE = 10, 0.01  # as published
BATCH = 128  # the paper's 5 suits its 50 samples
GAIN = 8.0  # the best route's TQ is 0.5 now, and the differences that matter are small


class Picker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(2, HIDDEN, LAYERS, batch_first=True)
        self.head = nn.Linear(HIDDEN, 1)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        steps, _ = self.recurrent((rows.view(-1, WINDOW, 2) - 0.5) * GAIN)
        return torch.sigmoid(self.head(steps[:, -1])[:, 0])


def train(samples: Floats, seed: int) -> Picker:
    """The last column of `samples` is 1 where the second route is the one to take."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        picker, data = Picker(), torch.from_numpy(samples)
        optimiser = Adam(picker.parameters(), RATE)
        for _ in range(EPOCHS):
            for batch in data[torch.randperm(len(data))].split(BATCH):
                optimiser.descend(nn.functional.binary_cross_entropy(picker(batch[:, :-1]), batch[:, -1]))
    return picker


def to_graph(picker: Picker) -> bytes:
    """A link model with one expert, so that the usual loader runs it."""
    weights, graph = {name: value.numpy() for name, value in picker.state_dict().items()}, Graph()

    def gates(name: str) -> Floats:
        values: Floats = weights[f"recurrent.{name}"]
        return values.reshape(4, -1)[ONNX_GATES].reshape(1, *values.shape)

    rows = graph.op("Mul", graph.op("Sub", graph.input("rows", ["links", len(HISTORY)]), 0.5), GAIN)
    steps = graph.op("Transpose", graph.op("Reshape", rows, [-1, WINDOW, 2]), perm=[1, 0, 2])
    for n in range(LAYERS):
        biases = np.hstack([gates(f"bias_ih_l{n}"), gates(f"bias_hh_l{n}")])
        every = graph.op("LSTM", steps, gates(f"weight_ih_l{n}"), gates(f"weight_hh_l{n}"), biases, hidden_size=HIDDEN)
        steps = graph.op("Squeeze", every, [1])
    last = graph.op("Gather", steps, WINDOW - 1, axis=0)
    second = graph.op("Sigmoid", graph.op("Gemm", last, weights["head.weight"], weights["head.bias"], transB=1))
    return graph.finish({"mixed": (graph.op("Squeeze", second, [1]), ["links"]), "forecasts": (second, ["links", 1])})
