"""Federated rounds for the LSTM expert: invite, wait until the deadline, screen, average, and propose the result."""

import contextlib
import hashlib
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from groundstation import screening, selection
from groundstation.publisher import Publisher
from groundstation.reputation import Reputation
from groundstation.selection import Learner, Selector
from groundstation.service import GroundService
from groundstation.thresholds import RoundSettings
from onboard import checksum, reports, rounds, topics
from onboard.envelope import pack, unpack
from onboard.errors import Rejected
from onboard.guard import STATION_HISTORY
from onboard.history import Window, as_floats
from onboard.host import STATION, Backend
from onboard.links.experts import Floats
from onboard.rollout import LSTM
from training import client, fedavg

FILE, TRUSTED_FILE, HELD_OUT_FILE = "rounds", "trusted.samples", "held-out.samples"
TRUSTED_SAMPLES, HELD_OUT_SAMPLES = 4000, 2000
HELD_OUT_PART = 3  # every third batch of the station's own samples judges candidates, and nothing else
SILENT_S = 2.5 * rounds.OFFER_S
PROBATION_ROUNDS = 5  # how often a drone in quarantine is asked, to see whether it has mended
KEPT_ROUNDS = 30
FAULTS = {"mismatched_update": "its update has the wrong shape", "non_finite_update": "its update is not finite"}


class _Saved(msgspec.Struct):
    format: Literal[1]
    number: int
    version: int  # of the release that the weights grew from
    weights: bytes


@dataclass
class _Round:
    ticket: bytes
    invited: list[int]
    waiting: set[int]
    changes: dict[int, Floats] = field(default_factory=dict)


class Rounds(GroundService):
    """`weights` go on from round to round. Drones route with them only once the publisher has admitted them."""

    weights: Floats
    _step: Floats
    _version: int  # of the release that they grew from
    _round: _Round | None

    def __init__(
        self,
        backend: Backend,
        publisher: Publisher,
        reputation: Reputation,
        settings: RoundSettings,
        selector: Selector,
        seed: int = 0,
    ) -> None:
        self.number = 0  # of rounds closed
        self.learners: dict[int, Learner] = {}
        self.trusted, self.held_out = Window(TRUSTED_SAMPLES), Window(HELD_OUT_SAMPLES)
        self.history: deque[dict[str, Any]] = deque(maxlen=KEPT_ROUNDS)
        self._backend, self._publisher, self._reputation = backend, publisher, reputation
        self._settings, self._selector, self._rng = settings, selector, np.random.default_rng(seed)
        self._heard_at: dict[int, float] = {}
        self._asked: dict[int, tuple[bytes, float]] = {}  # each learner's unanswered ticket, and when it went out
        self._opened_at, self._loss, self._batches = -math.inf, 1.0, 0
        self._start_from_release()
        self.trusted.load(backend, TRUSTED_FILE)
        self.held_out.load(backend, HELD_OUT_FILE)
        with contextlib.suppress(Rejected):
            saved = reports.decode(checksum.removed(backend.load(FILE)), _Saved)
            self.number = saved.number
            if saved.version == self._version and len(saved.weights) == 2 * len(self.weights):
                self.weights = unpack(saved.weights)

    @property
    def deadline(self) -> float | None:
        return self._opened_at + self._settings.deadline_s if self._round else None

    def on_status(self, node: int, status: reports.Status, now: float) -> None:
        if node in self.learners:
            self.learners[node].path = status.quality / 100

    def on_upload(self, node: int, kind: str, payload: bytes, now: float) -> None:
        if kind == STATION_HISTORY and node == STATION:
            self._batches += 1
            (self.trusted if self._batches % HELD_OUT_PART else self.held_out).add(reports.decode_samples(payload))
        elif kind == rounds.OFFER:
            self._meet(node, reports.decode(payload, rounds.Offer).samples, now)
        elif kind == rounds.UPDATE:
            self._take(node, reports.decode(payload, rounds.Update), now)

    def tick(self, now: float) -> None:
        for node in [node for node, at in self._heard_at.items() if now - at > SILENT_S]:
            if not (self._round and node in self._round.invited):
                del self.learners[node], self._heard_at[node]
                self._asked.pop(node, None)
        if self._publisher.version(LSTM) != self._version:  # the operator has chosen another model
            self._start_from_release()
        if self._publisher.frozen:
            self._round = None
            return
        if self._round and (not self._round.waiting or now >= self._opened_at + self._settings.deadline_s):
            self._close(self._round, now)
        ready = len(self.trusted.rows) >= client.MIN_SAMPLES and len(self.held_out.rows)
        if self.learners and ready and not self._round and now >= self._opened_at + self._settings.period_s:
            self._open(now)

    def status(self, now: float) -> dict[str, Any]:
        waiting = sorted(self._round.waiting) if self._round else []
        return {"rounds": self.number, "learners": sorted(self.learners), "waiting_for": waiting}

    def combine(self, changes: dict[int, Floats]) -> tuple[list[int], Floats | None]:
        """Whose changes are used, and their mean."""
        passed = screening.screen_updates(self.weights, changes, self.trusted.rows, self._reputation, self._rng)
        claims = [self.learners[node].samples for node in passed]
        return sorted(passed), fedavg.average(list(passed.values()), claims) if passed else None

    def _start_from_release(self) -> None:
        self.weights, self._version = self._publisher.weights(LSTM)[LSTM], self._publisher.version(LSTM)
        self._step, self._round = np.zeros_like(self.weights), None

    def _meet(self, node: int, samples: int, now: float) -> Learner:
        learner = self.learners.setdefault(node, Learner(0))
        learner.samples, self._heard_at[node] = min(samples, client.MAX_SAMPLES), now
        return learner

    def _open(self, now: float) -> None:
        settings, nodes = self._settings, sorted(self.learners)
        free = [node for node in nodes if not self._reputation.quarantined(node)]
        invited = [node for node in nodes if node not in free and self.learners[node].rested >= PROBATION_ROUNDS - 1]
        invited = invited[: settings.clients]
        if free:
            state = selection.observe([self.learners[node] for node in free], self._loss, settings.deadline_s)
            invited += np.array(free)[self._selector(state, settings.clients, self._rng)].tolist()
        packed = pack({LSTM: self.weights})[LSTM]
        ticket = hashlib.sha256(b"%d " % self.number + packed).digest()[:8]
        self._opened_at, self._round = now, _Round(ticket, sorted(invited), set(invited)) if invited else None
        for node, learner in self.learners.items():
            learner.rested = 0 if node in invited else learner.rested + 1
        for node in invited:
            self._asked[node] = ticket, now
            invitation = reports.encode(rounds.Invitation(1, ticket, packed))
            self._backend.publish(topics.to(node, rounds.INVITATION), invitation)

    def _take(self, node: int, update: rounds.Update, now: float) -> None:
        """A late update is no fault. It shows that the learner is alive, and how slow."""
        learner, open_round = self._meet(node, update.samples, now), self._round
        ticket, asked_at = self._asked.get(node, (None, now))
        if update.ticket != ticket:
            raise Rejected("stale_update")
        del self._asked[node]
        if not (open_round and open_round.ticket == ticket and node in open_round.waiting):
            learner.delay_s = now - asked_at
            raise Rejected("stale_update")
        learner.answered(now - asked_at)
        open_round.waiting.remove(node)
        try:
            open_round.changes[node] = rounds.expand(update, len(self.weights))
        except Rejected as reason:
            self._reputation.judge(node, "updates", FAULTS[str(reason)])
            raise

    def _close(self, closing: _Round, now: float) -> None:
        self._round, self.number = None, self.number + 1
        for node in closing.waiting:
            self.learners[node].missed(self._settings.deadline_s)
        used, mean = self.combine(closing.changes) if closing.changes else ([], None)
        released = mean is not None and self._advance(mean, len(used))
        self.history.append(
            {
                "round": self.number,
                "seconds": round(now - self._opened_at, 1),
                "used": used,
                "refused": [node for node in closing.invited if node not in used and node not in closing.waiting],
                "missing": sorted(closing.waiting),
                "loss": round(self._loss, 4) if used else None,
                "released": self._version if released else None,
            }
        )
        saved = _Saved(1, self.number, self._version, pack({LSTM: self.weights})[LSTM])
        self._backend.save(FILE, checksum.added(reports.encode(saved)))
        self.trusted.save(self._backend, TRUSTED_FILE)
        self.held_out.save(self._backend, HELD_OUT_FILE)

    def _advance(self, mean: Floats, updates: int) -> bool:
        self._step = fedavg.next_step(self._step, mean, updates)
        self.weights = self.weights + self._step
        publisher, samples = self._publisher, as_floats(self.held_out.rows)
        losses, current = (fedavg.losses(weights, samples) for weights in (self.weights, publisher.weights(LSTM)[LSTM]))
        released = publisher.propose(LSTM, {LSTM: self.weights}, losses, current, round=self.number, drones=updates)
        self._version, self._loss = publisher.version(LSTM), float(losses.mean())
        return released
