"""A drone's own check on the link model: while it forecasts worse than plain measurement, routing does without it."""

from collections import deque
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from onboard import reports, topics
from onboard.history import History, Rows, as_floats
from onboard.host import STATION, Backend
from onboard.learner import HISTORY, LearnerPort
from onboard.links.experts import Experts
from onboard.links.learned import Learned
from onboard.service import Service

KIND = "fallback"
STATION_HISTORY = "history"  # the station's samples of all its links, which never go on the air
BATCHES = 8  # judged together: 40 s
MIN_SAMPLES = 60
# A good model loses to measurement on some stretches by chance, and by a hair on links that never change.
WORSE_RATIO, WORSE_MARGIN = 1.25, 0.01
REPEAT_S = 30.0  # the report may be lost, and the station may restart

_Error = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Fallback(msgspec.Struct, frozen=True, array_like=True):
    format: Literal[1]
    active: bool
    model_error: _Error  # mean squared, on this drone's links
    measured_error: _Error


class Guard(Service):
    """It goes on scoring a model that is out of use, and so takes it back when it, or its successor, does well."""

    def __init__(self, node: int, policy: Learned, experts: Experts, backend: Backend) -> None:
        self._node, self._policy, self._experts, self._backend = node, policy, experts, backend
        self._batches: deque[tuple[int, float, float]] = deque(maxlen=BATCHES)
        self._verdict = Fallback(1, False, 0.0, 0.0)
        self._reported_at = 0.0

    def judge(self, rows: Rows, now: float) -> None:
        samples = as_floats(rows)
        forecasts = np.nan_to_num(self._experts.run(samples[:, :-1])[0]).clip(0, 1), samples[:, 0]
        by_model, by_measuring = (float(np.square(forecast - samples[:, -1]).sum()) for forecast in forecasts)
        self._batches.append((len(rows), by_model, by_measuring))
        count, by_model, by_measuring = map(sum, zip(*self._batches, strict=True))
        if count < MIN_SAMPLES:
            return
        model, measured, was = by_model / count, by_measuring / count, self._verdict.active
        active = model > (measured + WORSE_MARGIN / 2 if was else WORSE_RATIO * measured + WORSE_MARGIN)
        self._verdict = Fallback(1, active, round(model, 4), round(measured, 4))
        self._policy.scorer = None if active else self._experts
        if active != was or (active and now - self._reported_at >= REPEAT_S):
            self._reported_at = now
            self._backend.publish(topics.up(self._node, KIND), reports.encode(self._verdict))

    def status(self, now: float) -> dict[str, Any]:
        _, active, model, measured = msgspec.structs.astuple(self._verdict)
        return {"fallback": {"active": active, "model_error": model, "measured_error": measured}}


def watch(
    node: int, policy: Learned, experts: Experts, learner: LearnerPort, backend: Backend, now: float
) -> list[Service]:
    """The services that read a machine's link history: for its guard, its learner, and the station's screening."""
    history, guard = History(policy.sampler, now), Guard(node, policy, experts, backend)

    def share(rows: Rows, _: float) -> None:
        payload = reports.encode_samples(reports.Samples(policy.model, rows))
        if node == STATION:
            backend.publish(topics.up(node, STATION_HISTORY), payload)
        else:
            learner.send(HISTORY, payload)

    history.readers += [guard.judge, share]
    return [history, guard]
