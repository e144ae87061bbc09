"""The onboard agent: one `Node`, and the drivers that join it to this machine."""

import contextlib
import gc
import logging
import math
import random
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onboard.cli import STARTED
from onboard.config import Config, read_key
from onboard.drivers import health
from onboard.drivers.carry import CarryThread
from onboard.drivers.control import BATCH
from onboard.drivers.kernel import find_interface
from onboard.drivers.learner import LearnerProcess, torch_installed
from onboard.drivers.loop import Loop
from onboard.drivers.mesh import KernelMesh
from onboard.drivers.mqtt import MqttClient
from onboard.drivers.queues import priority_queues
from onboard.drivers.routed import RoutedSocket
from onboard.drivers.rtnetlink import watch_interfaces
from onboard.drivers.runtime import RuntimeTrial
from onboard.drivers.sensors import Sensors
from onboard.drivers.status import StatusSocket
from onboard.drivers.store import Store
from onboard.drivers.traffic import TrafficCounters
from onboard.errors import UserError
from onboard.hold import HOLD_S
from onboard.host import STATION
from onboard.links.policies import ROUTERS
from onboard.motion import Fix, Place
from onboard.node import Identity, Node

if TYPE_CHECKING:
    from onboard.drivers.autopilot import Autopilot

KEY_FILES = "fleet.key", "station.pub", "node.key"
TRAFFIC_S = 1.0
RECONCILE_S = 5.0  # for changes that raise no event, such as another program flushing our routes
# Waking for a beacon costs more than handling it. In a crowd, beacons are left to gather for a moment.
CROWD = 8  # neighbours
GATHER_S = 0.04

log = logging.getLogger(__name__)


class Agent:
    """Inside the `with` block the machine has its mesh address; on leaving it, everything is put back.

    `position` is for a machine that stands still. The agent is also the node's `NodeBackend`.
    """

    node: Node

    def __init__(self, folder: Path, config: Config, position: Place | None = None) -> None:
        if config.router not in ROUTERS:
            raise UserError(f"there is no router {config.router!r}: choose from {', '.join(ROUTERS)}")
        self.status_extras: dict[str, Callable[[], object]] = {}
        self.drone_keys: dict[int, bytes] = {}  # the station keeps these up to date
        self.autopilot: Autopilot | None = None
        self._folder, self._config = folder, config
        fixed = Fix(position, (0.0, 0.0, 0.0), math.inf) if position else None
        self.standing: Callable[[], Fix | None] = lambda: fixed  # the position while no autopilot gives one
        self._broker_node = config.broker_node
        self._polled_at = time.monotonic()
        self._gather_until = math.inf

    def __enter__(self) -> "Agent":
        with contextlib.ExitStack() as self._opened:
            self._start()
            self._opened = self._opened.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def run(self) -> None:
        """Route until SIGTERM, SIGINT or `stop`."""
        node, loop = self.node, self.loop
        gc.freeze()  # spares the collector a walk over every imported module
        try:
            while not loop.stopping:
                loop.turn(min(node.deadline, self._gather_until))
                now = time.monotonic()
                if now >= min(node.deadline, self._gather_until):
                    self._receive(now)  # also before a poll, which would take unread beacons for lost ones
                if now >= node.deadline:
                    self._sense(now)
                    node.poll(now)
                    self._drop_stale_packets(now)
        finally:
            node.goodbye(time.monotonic())

    def stop(self) -> None:
        self.loop.stop()

    def every(self, seconds: float, callback: Callable[[], object]) -> None:
        """The callback runs in the routing loop, so it must be quick. A UserError from it ends `run`."""
        self.loop.every(seconds, self.loop.guarded(lambda _: callback()))

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        self._mqtt.publish(topic, payload, retain=retain)

    def send(self, destination: int, datagram: bytes, dscp: int) -> None:
        self._routed.send(destination, datagram, dscp)

    def save(self, name: str, data: bytes) -> None:
        self._store.save(name, data)

    def load(self, name: str) -> bytes | None:
        return self._store.load(name)

    def status(self) -> dict[str, Any]:
        now = time.monotonic()
        return {
            **self.node.status(now),
            "address": self._config.address(self._config.node),
            "uptime_s": round(now - STARTED, 1),
            "autopilot": self.autopilot.status(now) if self.autopilot else None,
            "mqtt": self._mqtt.status(),
            "machine": {
                **self._mesh.status(),
                "relay": self.node.relay,
                "bad_signal_reports": self._sensors.signals.rejected if self._sensors.signals else 0,
                "service_send_errors": self._routed.errors,
                "write_errors": self._store.errors,
                "internal_errors": self.loop.faults,
            },
            "flows": [
                {"source": source, "destination": destination, "dscp": dscp, "Bps": round(rate)}
                for (source, destination, dscp), rate in sorted(self.node.traffic.items())
            ],
            **{name: extra() for name, extra in self.status_extras.items()},
        }

    def _start(self) -> None:
        """Whatever can be checked without changing the machine comes first."""
        folder, config, keep = self._folder, self._config, self._opened.enter_context
        interface, identity = self._identify()
        trial = keep(closing(RuntimeTrial()))
        self.loop = loop = keep(closing(Loop(self._on_wake)))
        keep(loop.stopping_on_signals())
        self.requests = keep(closing(StatusSocket(folder, loop)))
        self._mqtt = MqttClient(
            folder,
            config.broker_host,
            config.broker.port,
            str(config.node),
            [],
            loop.wake,
            machines=lambda: len(self.node.router.table.routes),
        )
        self._mqtt.set_reachable(self._broker_node is None)
        self._open_sensors(interface)
        self._routed = keep(closing(RoutedSocket(config)))
        self._store = keep(closing(Store(folder / "state")))
        self._mesh = keep(closing(KernelMesh(config, interface, identity.mac, self._store, self._on_route)))
        if config.radio_kbps:
            keep(priority_queues(interface, config.radio_kbps))
        self._opened.callback(self._mqtt.stop)  # while it still has routes

        models, rng = Path(config.models) if config.models else None, random.SystemRandom()
        self.node = Node(
            identity, self._mesh, self, rng, STARTED, config.router, models, use_models=False, config=config
        )
        self.node.relay, self.node.services.on_bug = config.relay, loop.on_bug
        self._start_services()
        self._mqtt.subscriptions = self.node.subscriptions
        if models and trial.passed():  # the user named these, so a wrong file stops the start
            self.node.load_models(time.monotonic())
            self._mqtt.start()
        else:
            loop.watch(trial, loop.guarded(lambda _: self._after_trial(trial)))
        self._sense = loop.guarded(self._read_sensors)
        loop.watch(self._mesh.control, self._receive)
        loop.watch(self._mesh.tun, self._catch)
        loop.watch(self._routed, self._deliver_datagrams)
        self.requests.handlers |= {"status": lambda *_: self.status(), **self.node.services.handlers()}
        self._watch_kernel(interface)
        self._watch_health(interface)  # last, since it tells systemd that we are ready
        log.info("node %d is at %s on %s", config.node, config.address(config.node), interface)

    def _identify(self) -> tuple[str, Identity]:
        """The radio's interface, and who we are on it."""
        fleet_key, station_key, node_key = (read_key(self._folder / "keys" / name) for name in KEY_FILES)
        interface, mac = find_interface(self._config.interface)
        return interface, Identity(self._config.node, mac, fleet_key, station_key, node_key, self.drone_keys)

    def _start_services(self) -> None:
        """Those that need a thread, a process or a device of this machine."""
        folder, config, keep = self._folder, self._config, self._opened.enter_context
        self._carry = keep(closing(CarryThread(self.node, folder, self.loop)))
        if self.autopilot and config.bridge and config.node != STATION:
            self._start_bridge(self.autopilot)
        if config.learner.enabled and torch_installed():
            learner = keep(closing(LearnerProcess(folder, config, self.node, self, self.loop)))
            self.status_extras["learner"] = learner.status

    def _after_trial(self, trial: RuntimeTrial) -> None:
        """MQTT starts only now, since the first thing that it brings is weights for the models."""
        self.loop.unwatch(trial)
        try:
            trial.require()
            self.node.load_models(time.monotonic())
        except UserError as error:
            log.warning("routing on measurements alone, because %s", error)
        finally:
            self._mqtt.start()

    def _open_sensors(self, interface: str) -> None:
        self._sensors = Sensors(self._config, interface, self.loop, self._opened)
        self.autopilot = self._sensors.autopilot

    def _start_bridge(self, autopilot: "Autopilot") -> None:
        from onboard.autopilot.bridge import Bridge

        def call_at(when: float, job: Callable[[float], None]) -> None:
            self.loop.at(when, self.loop.guarded(job))

        bridge = Bridge(self.node, autopilot.vehicle, autopilot.write, call_at, time.monotonic())
        autopilot.listeners.append(bridge.on_frame)
        self.node.services.append(bridge)

    def _watch_kernel(self, interface: str) -> None:
        events = self._opened.enter_context(watch_interfaces())

        def on_event(now: float) -> None:
            with contextlib.suppress(OSError):  # until it is empty; what the events say does not matter
                while events.recv(1):
                    pass
            self._mesh.reconcile(now)

        self.loop.watch(events, on_event)
        self.loop.every(RECONCILE_S, self._mesh.reconcile)
        self._mesh.reconcile(time.monotonic())
        try:
            counters = TrafficCounters(interface, self._config.prefix, time.monotonic())
        except OSError as error:
            log.warning("routing without traffic counts, which need Linux 5.12 with nftables (%s)", error.strerror)
            return
        self._opened.callback(counters.close)

        def count(now: float) -> None:
            self.node.traffic = counters.rates(now)

        self.loop.every(TRAFFIC_S, self.loop.guarded(count))

    def _watch_health(self, interface: str) -> None:
        monitor = health.Health(self._folder, self._config.node, interface, self)

        @self.loop.guarded
        def check(_: float) -> None:
            monitor.check()
            self.node.relay = self._config.relay and not monitor.dropped_by

        check(time.monotonic())
        self.loop.every(health.PERIOD_S, check)

    def _receive(self, now: float) -> None:
        datagrams = self._mesh.control.read()
        for datagram in datagrams:
            self.node.receive(datagram, now)
        gather = 0 < len(datagrams) < BATCH and self._mesh.neighbours > CROWD
        gathering = self._gather_until < math.inf
        if gather and not gathering:
            self.loop.unwatch(self._mesh.control)
        elif gathering and not gather:
            self.loop.watch(self._mesh.control, self._receive)
        self._gather_until = now + GATHER_S if gather else math.inf

    def _catch(self, now: float) -> None:
        self._drop_stale_packets(now)
        for destination in self._mesh.catch(now):
            self.node.on_no_route(destination, now)

    def _drop_stale_packets(self, now: float) -> None:
        if now - self._polled_at > HOLD_S:
            self._mesh.discard_caught()
        self._polled_at = now

    def _read_sensors(self, now: float) -> None:
        self._sensors.read(self.node, self.standing(), now)

    def _on_wake(self, now: float) -> None:
        self._carry.flush(now)
        for topic, payload in self._mqtt.drain():
            self.node.on_message(topic, payload, now)

    def _deliver_datagrams(self, now: float) -> None:
        for source, datagram in self._routed.read():
            self.node.on_datagram(source, datagram, now)

    def _on_route(self, destination: int, exists: bool) -> None:
        if destination == self._broker_node:
            self._mqtt.set_reachable(exists)
