"""Carrying in the simulator: a disk and a courier for each machine, files to send, and what became of them."""

import math
import random
from collections import Counter
from statistics import fmean
from typing import Any

from onboard.carry import boxes, keys
from onboard.carry.courier import Courier, View
from onboard.carry.service import Carrying
from sitl.scenario import Scenario
from sitl.sim.clock import Clock
from sitl.sim.machine import WAKE_LATENCY_S, Machine

DISK_BYTES = 1 << 33
SENDING_SHARE = 0.5  # files are sent in this first part of the scored time
GARBLE_CHANCE = 0.3  # that a power cut leaves zeros in place of data that was not synced
CHECK_S = 1.0


class MemoryShelf:
    """Files under `state/` live in `state`, so that they are lost with the rest of a machine's state."""

    def __init__(self, state: dict[str, bytes]) -> None:
        self.boxes: dict[str, bytes] = {}
        self._state = state
        self._safe: dict[str, int] = {}  # how much is on the disk, of files that have more

    def cut_power(self, rng: random.Random) -> None:
        for path, safe in self._safe.items():
            if data := self._files(path).get(path):
                kept = rng.randint(safe, len(data))
                self._files(path)[path] = data[: safe if rng.random() < GARBLE_CHANCE else kept].ljust(kept, b"\0")
        self._safe.clear()

    def _files(self, path: str) -> dict[str, bytes]:
        return self._state if path.startswith("state/") else self.boxes

    def names(self, folder: str) -> list[str]:
        paths = (path.rpartition("/") for path in self._files(folder))
        return sorted(name for parent, _, name in paths if parent == folder and name[0] != ".")

    def size(self, path: str) -> int | None:
        return len(self._files(path)[path]) if path in self._files(path) else None

    def read(self, path: str, offset: int, size: int) -> bytes:
        if path not in self._files(path):
            raise FileNotFoundError(path)
        return self._files(path)[path][offset : offset + size]

    def append(self, path: str, data: bytes) -> None:
        old = self._files(path).get(path, b"")
        self._safe[path] = min(self._safe.get(path, len(old)), len(old))
        self._files(path)[path] = old + data

    def sync(self, path: str) -> None:
        self._safe.pop(path, None)

    def put(self, path: str, data: bytes) -> None:
        self._files(path)[path] = data
        self._safe.pop(path, None)

    def move(self, path: str, target: str) -> bool:
        if target in self._files(target):
            return False
        self._files(target)[target] = self._files(path).pop(path)
        if path in self._safe:
            self._safe[target] = self._safe.pop(path)
        return True

    def remove(self, path: str) -> None:
        self._files(path).pop(path, None)
        self._safe.pop(path, None)

    def finished(self, path: str, now: float) -> bool:
        return True

    def room(self) -> int:
        return DISK_BYTES


class _Timed:
    """Does for a courier what the agent's thread does: polls it at its deadline."""

    def __init__(self, courier: Courier, machine: Machine, clock: Clock) -> None:
        self._courier, self._machine, self._node, self._clock = courier, machine, machine.node, clock
        self._booked = math.inf

    @property
    def idle(self) -> bool:
        return self._courier.idle

    def look(self, view: View, now: float) -> None:
        self._courier.look(view, now)
        self._book(now)

    def receive(self, peer: int, payload: bytes, now: float) -> None:
        self._courier.receive(peer, payload, now)
        self._book(now)

    def status(self, now: float) -> dict[str, Any]:
        return self._courier.status(now)

    def _book(self, now: float) -> None:
        if (deadline := self._courier.deadline) < self._booked:
            self._booked = deadline
            self._clock.after(max(deadline - now, 0) + WAKE_LATENCY_S, self._poll, deadline)

    def _poll(self, booked: float) -> None:
        if booked != self._booked:
            return
        self._booked = math.inf
        if self._machine.on and self._machine.node is self._node:
            self._courier.poll(self._machine.now)
            self._book(self._machine.now)


class Cargo:
    """Made once the machines have started. Drones take turns to drop the scenario's files in their outboxes."""

    def __init__(self, scenario: Scenario, clock: Clock, machines: list[Machine]) -> None:
        self.shelves = [MemoryShelf(machine.services.files) for machine in machines]
        self.couriers: dict[int, Courier] = {}  # by radio
        self._clock, self._rng = clock, random.Random(f"cargo {scenario.seed}")
        self._public = {each.node.identity.node: keys.public(each.node.identity.node_key) for each in machines}
        self._sent: dict[bytes, tuple[int, float]] = {}  # content: radio, time
        self._delays: dict[bytes, float] = {}
        for machine in machines:
            self._attach(machine)
            machine.on_start.append(self._attach)
        for number in range(scenario.bundles):
            at = scenario.warmup + SENDING_SHARE * scenario.seconds * number / scenario.bundles
            clock.at(at, self.drop, 1 + number % scenario.drones, round(1000 * scenario.bundle_kb))
        clock.every(CHECK_S, self._note_arrivals)

    def drop(self, radio: int, size: int) -> None:
        """Put a file for the station in a drone's outbox."""
        content = self._rng.randbytes(size)
        self.shelves[radio].put(f"{boxes.OUTBOX}/photo-{len(self._sent)}.jpg", content)
        self._sent[content] = radio, self._clock.now

    def figures(self) -> dict[str, float | None]:
        """A bundle is lost if its content is neither in the inbox nor still at its source."""
        self._note_arrivals()
        arrivals = self._arrivals()
        kept = {content for content, (radio, _) in self._sent.items() if content in self.shelves[radio].boxes.values()}
        return {
            "bundles_sent": len(self._sent),
            "bundles_delivered": len(self._delays),
            "bundles_lost": len(self._sent.keys() - arrivals.keys() - kept),
            "bundles_repeated": sum(count - 1 for count in arrivals.values()),
            "bundle_delay_s": round(fmean(self._delays.values()), 1) if self._delays else None,
        }

    def waiting(self) -> list[int]:
        """The source of each file that has not arrived."""
        arrivals = self._arrivals()
        return [radio for content, (radio, _) in self._sent.items() if content not in arrivals]

    def _arrivals(self) -> Counter[bytes]:
        files = self.shelves[0].boxes.items()
        return Counter(content for path, content in files if content in self._sent and "/." not in path)

    def _note_arrivals(self) -> None:
        for content in self._arrivals():
            self._delays.setdefault(content, self._clock.now - self._sent[content][1])

    def _attach(self, machine: Machine) -> None:
        node, shelf, service = machine.node, self.shelves[machine.radio], Carrying(machine.node)
        shelf.cut_power(self._rng)
        self.couriers[machine.radio] = courier = Courier(
            node.identity.node,
            keys.Keys(node.identity.node_key, self._public),
            shelf,
            node.config.carry.store_bytes,
            lambda peer, payload: service.send(peer, payload, machine.now),
            self._rng,
            machine.now,
        )
        service.worker = _Timed(courier, machine, self._clock)
