"""A large fleet in one process, as a station hears it. `_crowded` runs it on a testbed machine.

Each drone has its own TLS connection, and sends a made-up flight's status with a simulated flight's samples. One
drone in fifteen is a neighbour with a real router, which advertises the others as lying behind it. Every few seconds
something changes. Each change and each message is printed.
"""

import json
import random
import resource
import sys
import time
import zlib
from pathlib import Path

import numpy as np

from groundstation.fleet import Fleet
from onboard import config, reports, topics
from onboard.drivers.control import ControlSocket
from onboard.drivers.mqtt import MqttClient
from onboard.host import Flow
from onboard.links.learned import Learned
from onboard.links.policy import Policy
from onboard.links.sampler import SAMPLE_GAP_S
from onboard.reconnect import SPREAD_S
from onboard.routing.router import Router
from onboard.routing.table import Table
from onboard.routing.wire import INFINITY, Advert
from onboard.uplink import FIRST_REPORT_S
from sitl import samples
from sitl.bench._made_up import MadeUpFleet
from sitl.scenario import Scenario
from sitl.testbed.machine import INTERFACE

GROUP = 15  # with itself, what one beacon has room for
CHANGE_S = 2.0
STEP_S = 0.02
LOGIN_S = 20.0  # real drones spread their logins over up to two minutes


class Group(Table):
    def __init__(self, node: int, last: int, cut_off: set[int], now: float) -> None:
        super().__init__(node, lambda *_: None, now)
        self._nodes, self._cut_off = range(node, min(node + GROUP, last + 1)), cut_off

    def take_adverts(self, now: float, *, regular: bool) -> list[Advert]:
        self.number, self.urgent, self.news = (self.number + 1) & 0xFFFF, False, False
        return [(n, self.number, INFINITY if n in self._cut_off else 20 * (n != self.node)) for n in self._nodes]


class Crowd:
    def __init__(self, fleet: Fleet, drones: int) -> None:
        settings, key = config.load(fleet.drone(1)), config.read_key(fleet.drone(1) / "keys/fleet.key")
        self._fleet, self._logged_in = MadeUpFleet(drones), False
        self._samples = np.concatenate(list(samples.collect(Scenario(seconds=10, warmup=0, videos=0)).values()))
        self._socket = ControlSocket(INTERFACE, settings.control_port)
        self._rng, self._began = random.Random(1), time.monotonic()
        self._cut_off: set[int] = set()
        self._routers = []
        for node in range(1, drones + 1, GROUP):
            rng = random.Random()
            router = Router(node, self._fleet.world.macs[node], key, Policy(rng), self, rng, self._began)
            router.table = Group(node, drones, self._cut_off, self._began)
            self._routers.append(router)
        where = settings.broker_host, settings.broker.port
        self._clients = {
            node: MqttClient(
                fleet.drone(node),
                *where,
                str(node),
                [topics.to(node, "#"), f"{topics.TO_ALL}#"],
                machines=lambda: min(drones, round((LOGIN_S / SPREAD_S) ** 0.5)),
            )
            for node in range(1, drones + 1)
        }
        self._gaps = dict.fromkeys(self._clients, FIRST_REPORT_S)
        self._due = {node: self._began + self._rng.uniform(0, FIRST_REPORT_S) for node in self._clients}
        self._batteries = dict.fromkeys(self._clients, 100)

    def transmit(self, datagram: bytes, neighbour: int | None) -> None:
        self._socket.send(datagram)

    def set_neighbour(self, node: int, mac: bytes | None) -> None:
        """This machine's kernel finds the station by itself."""

    def set_route(self, destination: int, via: int | None) -> None:
        """As above."""

    def steer(self, flow: Flow, via: int | None) -> None:
        """As above."""

    def run(self) -> None:
        for client in self._clients.values():
            client.start()
        change_at = self._began
        while True:
            time.sleep(STEP_S)
            now = time.monotonic()
            datagrams = self._socket.read()
            if now >= change_at:
                change_at = now + CHANGE_S * self._rng.uniform(0.9, 1.1)
                self._change(now)
                if not self._logged_in and all(client.connected for client in self._clients.values()):
                    self._logged_in = True
                    _tell(logged_in=len(self._clients))
            for router in self._routers:
                for datagram in datagrams:
                    router.receive(datagram, now)
                router.poll(now)
            for node in [node for node, due in self._due.items() if now >= due]:
                self._report(node, now)

    def _change(self, now: float) -> None:
        """One drone's route is withdrawn, and another reports a new battery level."""
        lost, drained = self._rng.sample([n for n in self._clients if n % GROUP != 1 and n not in self._cut_off], 2)
        self._cut_off.clear()
        self._cut_off.add(lost)
        self._routers[(lost - 1) // GROUP].table.urgent = True  # as for any lost route
        self._batteries[drained] = (self._batteries[drained] - 1) % 100
        self._due[drained] = now
        for node, shows in ((lost, "No route"), (drained, f"{self._batteries[drained]}%")):
            _tell(node=node, shows=shows)

    def _report(self, node: int, now: float) -> None:
        client, about = self._clients[node], None
        for _, payload in (message for message in client.drain() if message[0] == topics.to(node, "watch")):
            watch = reports.decode(payload, reports.Watch)
            self._gaps[node] = watch.gap_ms / 1000
            about = reports.About("bench", "hedgehop", self._fleet.world.macs[node]) if watch.about else None
        self._due[node] = now + self._gaps[node]
        if not client.connected and not self._logged_in:
            return
        status = self._fleet.status(node, now - self._began, self._batteries[node], about)
        rows = self._samples[self._rng.sample(range(len(self._samples)), round(self._gaps[node] / SAMPLE_GAP_S))]
        client.publish(topics.up(node, "status"), status)
        client.publish(topics.up(node, "samples"), reports.encode_samples(reports.Samples(Learned.model, rows)))
        for stored in status, rows.tobytes():
            _tell(node=node, checksum=zlib.crc32(stored))


def _tell(**event: object) -> None:
    print(json.dumps({"at": time.time(), **event}), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    Crowd(Fleet(Path(sys.argv[1])), int(sys.argv[2])).run()
