"""The ground services: a process of its own, so that training and disk writes never delay the station's routing."""

import contextlib
import functools
import math
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from groundstation import children
from groundstation.folders import radio_file
from groundstation.requests import prepare
from groundstation.roster import GROUND, Roster
from groundstation.settings import Settings
from groundstation.store import Store
from onboard.config import Config
from onboard.drivers import store as state
from onboard.drivers.loop import Loop
from onboard.drivers.mqtt import MqttClient
from onboard.drivers.status import StatusSocket
from onboard.errors import Rejected
from onboard.files import read_text
from onboard.reports import decode_samples, decode_status
from onboard.topics import ALL_UP, sender

POLL_S = 1.0
PATIENCE_S = 0.5  # the services stand still while a client reads its answer
INBOX_MESSAGES = 16_384  # 40 s of 1,000 drones' reports, which arrive while we train


class Services:
    """Joins `Ground` to the broker, the database and the request socket. It is also Ground's `Backend`."""

    def __init__(self, station: Path, config: Config, opened: contextlib.ExitStack) -> None:
        import torch

        from groundstation.ground import Ground

        torch.set_num_threads(1)
        keep, settings, folder = opened.enter_context, Settings.of(config), prepare(station)
        self.loop = loop = keep(closing(Loop(self._on_wake)))
        self._received = self._connects = 0
        self._rejected: Counter[str] = Counter()
        requests = keep(closing(StatusSocket(folder, loop, PATIENCE_S)))
        self._state = keep(closing(state.Store(folder)))
        radio = radio_file(station)
        self._store = keep(closing(Store(station, settings.store_mb << 20, read_text(radio) if radio else None)))
        opened.callback(self._store.flush)
        host, port = config.broker_host, config.broker.port
        self._mqtt = MqttClient(folder, host, port, GROUND, [ALL_UP], loop.wake, capacity=INBOX_MESSAGES)
        opened.callback(self._mqtt.stop)

        models = Path(config.models) if config.models else None
        signing_key = Roster.load(station).signing_key
        self.ground = Ground(signing_key, self, time.monotonic(), config.router, models, settings)
        self.ground.services.on_bug = loop.on_bug
        durably = self._state.durably()
        requests.handlers |= {name: durably(handler) for name, handler in self.ground.services.handlers().items()}
        requests.handlers["status"] = lambda *_: self.status()
        loop.every(POLL_S, lambda _: self._store.flush())
        loop.every(POLL_S, loop.guarded(self.ground.poll))

    def run(self) -> None:
        self._mqtt.start()
        with self.loop.stopping_on_signals():
            while not self.loop.stopping:
                self.loop.turn(math.inf)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        self._mqtt.publish(topic, payload, retain=retain)

    def save(self, name: str, data: bytes) -> None:
        self._state.save(name, data)

    def load(self, name: str) -> bytes | None:
        return self._state.load(name)

    def status(self) -> dict[str, Any]:
        return {
            "received": self._received,
            "rejected": dict(self._rejected),
            "write_errors": self._state.errors,
            "internal_errors": self.loop.faults,
            "mqtt": self._mqtt.status(),
            "store": self._store.status(),
            **self.ground.status(time.monotonic()),
        }

    def _on_wake(self, now: float) -> None:
        if self._mqtt.connects != self._connects:  # a restarted broker has forgotten what was retained
            self._connects = self._mqtt.connects
            self.ground.on_connect(now)
        for topic, payload in self._mqtt.drain():
            self.loop.guarded(functools.partial(self._on_message, topic, payload))(now)

    def _on_message(self, topic: str, payload: bytes, now: float) -> None:
        self._received += 1
        try:
            node, kind = sender(topic)
            if kind == "status":
                decode_status(payload)
                self._store.add_status(node, payload)
            elif kind == "samples":
                samples = decode_samples(payload)
                self._store.add_samples(node, samples.model, samples.rows)
            self.ground.on_message(topic, payload, now)
        except Rejected as reason:
            self._rejected[str(reason)] += 1


if __name__ == "__main__":
    children.main("ground services", Services)
