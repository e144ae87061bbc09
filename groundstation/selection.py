"""Who takes part in a round: what the station knows of each learner, and the rules that choose among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from onboard.decoding import UNDECODABLE
from onboard.errors import UserError
from onboard.files import read_text
from onboard.links.experts import Floats

SHIPPED = Path(__file__).parent / "models" / "selector.json"
GAIN = 0.5  # of one round in a learner's delay and answer rate
RETRY_ROUNDS = 20  # after so long unasked, a learner that broke the delay limit may have recovered
QUICK_SHARE = 0.01  # of the delay limit: all quicker answers count as this
FULL_SAMPLES, FULL_FLEET = 4000, 50
HIDDEN = 16

# FABD's state, a row for each learner: the task, its resources, its data, and the last selection.
STATE = ("loss", "fleet", "untried", "delay", "rank", "answers", "path", "samples", "chosen", "rested")
DELAY, RESTED = STATE.index("delay"), STATE.index("rested")
SHAPES = ((len(STATE), HIDDEN), (HIDDEN,), (2 * HIDDEN, HIDDEN), (HIDDEN,), (HIDDEN,), (1,))

Chosen = NDArray[np.bool_]
Selector = Callable[[Floats, int, np.random.Generator], Chosen]  # from the state and the most that it may choose


@dataclass
class Learner:
    """Its delay, from invitation to update, is timed by the station: training and both transfers (FABD's 12, 13)."""

    samples: int
    path: float = 1.0  # MLS of its route to the station
    delay_s: float | None = None
    answers: float = 1.0
    rested: int = RETRY_ROUNDS  # rounds since it was last asked

    def answered(self, delay_s: float, in_time: bool = True) -> None:
        if in_time and self.delay_s is not None:
            delay_s = self.delay_s + GAIN * (delay_s - self.delay_s)
        self.delay_s = delay_s
        self.answers += GAIN * (in_time - self.answers)

    def missed(self, limit_s: float) -> None:
        self.answered(limit_s if self.delay_s is None else (self.delay_s + limit_s) / 2, in_time=False)


def observe(learners: list[Learner], loss: float, limit_s: float) -> Floats:
    """Delays are on a log scale that reaches 1 at the limit."""
    shares = np.array([(learner.delay_s or 0.0) / limit_s for learner in learners]).clip(QUICK_SHARE, 2)
    delays, ranks = 1 - np.log(shares) / np.log(QUICK_SHARE), (shares[:, None] > shares).mean(1)
    task = min(loss, 1.0), min(len(learners) / FULL_FLEET, 1.0)
    rows = [
        (*task, one.delay_s is None, delay, rank, one.answers, one.path, min(one.samples / FULL_SAMPLES, 1.0))
        for one, delay, rank in zip(learners, delays, ranks, strict=True)
    ]
    turns = [(one.rested == 0, min(one.rested / RETRY_ROUNDS, 1.0)) for one in learners]
    return np.hstack([rows, turns], dtype=np.float32)


def within_limit(state: Floats) -> Chosen:
    """FABD's constraint. If all break it, none is ruled out."""
    allowed: Chosen = (state[:, DELAY] < 1) | (state[:, RESTED] >= 1)
    return allowed | ~allowed.any()


def best(scores: NDArray[np.floating], count: int) -> Chosen:
    chosen: Chosen = np.argsort(np.argsort(-scores, kind="stable")) < count
    return chosen


def everyone(state: Floats, most: int, rng: np.random.Generator) -> Chosen:
    """In turns, if there are too many."""
    return best(state[:, RESTED] + 0.01 * rng.random(len(state)), most)


def at_random(state: Floats, most: int, rng: np.random.Generator) -> Chosen:
    return best(rng.random(len(state)), most)


def fastest(state: Floats, most: int, rng: np.random.Generator) -> Chosen:
    """An untried learner counts as the quickest."""
    return best(-state[:, DELAY], most) & within_limit(state)


class Policy(msgspec.Struct, frozen=True, dict=True):
    """The PPO selector. Each learner passes through the same layers beside the fleet's mean, so any number fit."""

    format: Literal[1]
    state: tuple[str, ...]
    command: str
    figures: dict[str, float]
    weights: list[float]

    @classmethod
    def load(cls, folder: Path | None) -> "Policy":
        """The folder's own, if it has one."""
        path = folder / SHIPPED.name if folder and (folder / SHIPPED.name).exists() else SHIPPED
        remedy = "make it again with `hedgehop train selector`"
        try:
            policy = msgspec.json.decode(read_text(path), type=cls)
        except UNDECODABLE as error:
            raise UserError(f"{path} is not a selector ({error}); {remedy}") from None
        if policy.state != STATE or len(policy.weights) != sum(np.prod(shape) for shape in SHAPES):
            raise UserError(f"{path} is for another version of Hedgehop; {remedy}")
        return policy

    @cached_property
    def _layers(self) -> list[Floats]:
        parts = np.split(np.array(self.weights, np.float32), np.cumsum([np.prod(shape) for shape in SHAPES[:-1]]))
        return [part.reshape(shape) for part, shape in zip(parts, SHAPES, strict=True)]

    def logits(self, state: Floats) -> Floats:
        first, bias, second, second_bias, last, last_bias = self._layers
        own = np.tanh((2 * state - 1) @ first + bias)
        both = np.hstack([own, np.broadcast_to(own.mean(0), own.shape)])
        logits: Floats = np.tanh(both @ second + second_bias) @ last + last_bias
        return logits

    def draw(self, state: Floats, rng: np.random.Generator) -> NDArray[np.float64]:
        """Each learner's binary action is whether its draw is above zero."""
        return np.where(within_limit(state), self.logits(state) + rng.logistic(size=len(state)), -np.inf)

    def __call__(self, state: Floats, most: int, rng: np.random.Generator) -> Chosen:
        return limited(self.draw(state, rng), most)


def limited(draws: NDArray[np.float64], most: int) -> Chosen:
    """Those drawn, but at least one and at most `most`."""
    return best(draws, min(max(int((draws > 0).sum()), 1), most))


def selector(name: str, models: Path | None) -> Selector:
    return Policy.load(models) if name == "ppo" else {"all": everyone, "random": at_random, "fastest": fastest}[name]
