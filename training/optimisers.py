"""torch's optimisers, through its functions. Its classes import the compiler: over a second and 70 MB on a laptop."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rprop import rprop


class Adam:
    """With torch's defaults. `rate` may be changed between steps."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, *, fused: bool = False) -> None:
        self.rate, self._fused = rate, fused
        self._parameters = list(parameters)
        self._means, self._squares = ([torch.zeros_like(each) for each in self._parameters] for _ in range(2))
        self._steps = [torch.zeros(()) for _ in self._parameters]

    def descend(self, loss: Tensor) -> None:
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            adam(
                self._parameters,
                gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=self._fused,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )


class Rprop:
    """For one tensor, whose gradient the caller works out."""

    def __init__(self, weights: Tensor, first_step: float, least_step: float, most_step: float) -> None:
        self._weights, self._least, self._most = weights, least_step, most_step
        self._previous, self._sizes = torch.zeros_like(weights), torch.full_like(weights, first_step)
        self._steps = torch.zeros(())

    def step(self, gradient: Tensor) -> None:
        rprop(
            [self._weights],
            [gradient],
            [self._previous],
            [self._sizes],
            [self._steps],
            step_size_min=self._least,
            step_size_max=self._most,
            etaminus=0.5,
            etaplus=1.2,
        )
