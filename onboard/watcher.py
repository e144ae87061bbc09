"""`hedgehop node --watch`: beacons and forecasts beside another mesh, with no change to the machine."""

import logging
import random
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from onboard.agent import Agent
from onboard.cli import STARTED
from onboard.drivers.control import ControlSocket
from onboard.drivers.loop import Loop
from onboard.drivers.runtime import RuntimeTrial
from onboard.drivers.status import StatusSocket
from onboard.drivers.store import Store
from onboard.foresight import Foresight
from onboard.host import Flow
from onboard.node import Node

log = logging.getLogger(__name__)


class BeaconsOnly:
    """A `Mesh` that installs nothing. It sends no unicast either, since no machine has its mesh address."""

    def __init__(self, control: ControlSocket) -> None:
        self._control = control

    def transmit(self, datagram: bytes, neighbour: int | None) -> None:
        if neighbour is None:
            self._control.send(datagram)

    def set_neighbour(self, node: int, mac: bytes | None) -> None:
        pass

    def set_route(self, destination: int, via: int | None) -> None:
        pass

    def steer(self, flow: Flow, via: int | None) -> None:
        pass


class Watcher(Agent):
    """An agent with its sensors and its models, but with no address, route, broker or bridge."""

    def run(self) -> None:
        try:
            while not self.loop.stopping:
                self.loop.turn(self.node.deadline)
                if (now := time.monotonic()) >= self.node.deadline:
                    self._receive(now)
                    self._read_sensors(now)
                    self.node.poll(now)
        finally:
            self.node.goodbye(time.monotonic())
            self.foresight.save()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        pass

    def send(self, destination: int, datagram: bytes, dscp: int) -> None:
        pass

    def status(self) -> dict[str, Any]:
        now = time.monotonic()
        status = self.node.status(now)
        return {
            **{name: status[name] for name in ("node", "router", "position", "watch", "neighbours", "counters")},
            "autopilot": self.autopilot.status(now) if self.autopilot else None,
        }

    def _start(self) -> None:
        folder, config, keep = self._folder, self._config, self._opened.enter_context
        interface, identity = self._identify()
        with closing(RuntimeTrial()) as trial:
            trial.require()
        self.loop = loop = keep(closing(Loop(lambda _: None)))
        keep(loop.stopping_on_signals())
        self.requests = keep(closing(StatusSocket(folder, loop)))
        self._open_sensors(interface)
        self._store = keep(closing(Store(folder / "state")))
        self._control = keep(closing(ControlSocket(interface, config.control_port)))
        models = Path(config.models) if config.models else None
        mesh, rng = BeaconsOnly(self._control), random.SystemRandom()
        self.node = Node(identity, mesh, self, rng, STARTED, config.router, models)
        self.node.relay = False  # in case full agents hear us
        self.node.services.on_bug = loop.on_bug
        self.foresight = Foresight(self.node.router, self, time.monotonic())
        self.node.services.append(self.foresight)
        self.requests.handlers["status"] = lambda *_: self.status()
        loop.watch(self._control, self._receive)
        log.info("node %d is watching on %s, and changes no route", config.node, interface)

    def _receive(self, now: float) -> None:
        for datagram in self._control.read():
            self.node.receive(datagram, now)


def watch(watcher: Watcher) -> dict[str, Any]:
    """Run until SIGTERM or SIGINT, and return the score."""
    with watcher:
        watcher.run()
        return watcher.foresight.status(time.monotonic())
