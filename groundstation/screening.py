"""Judges what drones send against what the station trusts: its own links, and the offline model.

Drones see links that the station does not. So a limit widens when most of the fleet is near it, and an honest
fleet is never shut out.
"""

from statistics import median_low

import numpy as np

from groundstation.reputation import Reputation
from onboard.history import Rows, as_floats
from onboard.host import STATION
from onboard.links.experts import Floats
from training import client, fedavg

USUAL_TIMES = 3.0  # of the fleet's median
SAMPLE_ERROR = 0.25  # the offline model's mean squared error: about 0.05 on honest batches, and 0.18 on a small one
SAMPLE_SHARE = 2  # times the median drone's count

JUDGING_SAMPLES = 512
CLIP_TIMES, OVERSIZE_TIMES = 1.5, 4.0  # of the length of the station's own update
HARM = 0.1  # rise in cross-entropy; an honest update from an unlike site usually stays below it
REVERSED = 0.015  # an update that raises it by this, and whose opposite lowers it by this, has the wrong sign
DOUBTFUL = 0.04  # an update so much worse than its opposite is left out, but is no fault


def screen_samples(new: dict[int, Floats], offline: dict[int, Floats], reputation: Reputation) -> list[Floats]:
    """Each drone's samples that may be learned from, given the offline model's forecasts of them."""
    errors = {node: float(np.mean((offline[node] - rows[:, -1]) ** 2)) for node, rows in new.items()}
    limit = max(SAMPLE_ERROR, USUAL_TIMES * max(median_low(errors.values()), errors.get(STATION, 0.0)))
    most, passed = SAMPLE_SHARE * median_low(map(len, new.values())), []
    for node, error in errors.items():
        fault = f"its labels contradict its features: error {error:.2f}, limit {limit:.2f}" if error > limit else None
        if reputation.judge(node, "samples", fault):
            passed.append(new[node][-most:])
    return passed


def screen_updates(
    weights: Floats, changes: dict[int, Floats], trusted: Rows, reputation: Reputation, rng: np.random.Generator
) -> dict[int, Floats]:
    """The changes to `weights` that may be averaged, each cut to the length that an honest one has."""
    samples, own = as_floats(rng.permutation(trusted)[:JUDGING_SAMPLES]), client.local_change(weights, trusted, rng)
    before = fedavg.loss(weights, samples)
    usual = max(float(np.linalg.norm(own)), 1e-3)
    sizes = {node: float(np.linalg.norm(change)) / usual for node, change in changes.items()}
    clipped = {node: change * (CLIP_TIMES / max(sizes[node], CLIP_TIMES)) for node, change in changes.items()}
    harms = {node: fedavg.loss(weights + change, samples) - before for node, change in clipped.items()}
    limit = max(HARM, USUAL_TIMES * median_low([0.0, *harms.values()]))  # the station has a vote
    passed = {}
    for node, change in clipped.items():
        harm, opposite = harms[node], fedavg.loss(weights - change, samples) - before
        fault = None
        if sizes[node] > OVERSIZE_TIMES:
            fault = f"its update is {sizes[node]:.0f} times the size of the station's own"
        elif harm > limit:
            fault = f"its update raises the loss on the station's links from {before:.2f} to {before + harm:.2f}"
        elif harm > REVERSED and opposite < -REVERSED:
            fault = "its update points the wrong way: its opposite lowers the loss on the station's links"
        if reputation.judge(node, "updates", fault) and harm - opposite < DOUBTFUL:
            passed[node] = change
    return passed
