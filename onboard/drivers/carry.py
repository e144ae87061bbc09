"""Runs the courier in a thread, so that the disk and bulk encryption never delay a beacon."""

import contextlib
import logging
import queue
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from onboard.carry import boxes
from onboard.carry.courier import Courier, View
from onboard.carry.keys import DIRECTORY, Keys
from onboard.carry.service import Carrying
from onboard.drivers.loop import Loop
from onboard.drivers.shelf import DiskShelf
from onboard.errors import UserError
from onboard.node import Node

MAX_WAITING = 256  # datagrams in each direction; more are dropped, as a socket would
FLUSH_BATCH = 32  # datagrams sent in one turn of the routing loop
MAX_WAIT_S = 60.0
CLOSE_S = 5.0

log = logging.getLogger(__name__)


class CarryThread:
    """The courier's stand-in. The routing loop calls `flush` when it is woken."""

    def __init__(self, node: Node, folder: Path, loop: Loop) -> None:
        self.idle = True
        self._node, self._folder, self._loop = node, folder, loop
        self._inward: queue.Queue[tuple[int, bytes] | View | None] = queue.Queue(MAX_WAITING)
        self._outward: deque[tuple[int, bytes]] = deque(maxlen=MAX_WAITING)
        self._status: dict[str, Any] = {}
        self._closing, self._keys_written = False, 0
        self._service = Carrying(node)
        self._service.worker = self
        self._thread = threading.Thread(target=self._run, name="carry", daemon=True)
        self._thread.start()

    def look(self, view: View, now: float) -> None:
        self._hand_over(view)

    def receive(self, peer: int, payload: bytes, now: float) -> None:
        self._hand_over((peer, payload))

    def status(self, now: float) -> dict[str, Any]:
        return self._status

    def flush(self, now: float) -> None:
        for _ in range(min(len(self._outward), FLUSH_BATCH)):
            self._node.services.guarded(self._service.send, *self._outward.popleft(), now)
        if self._outward:
            self._loop.wake()

    def close(self) -> None:
        self._closing = True
        self._hand_over(None)
        self._thread.join(CLOSE_S)

    def _hand_over(self, item: tuple[int, bytes] | View | None) -> None:
        with contextlib.suppress(queue.Full):
            self._inward.put_nowait(item)

    def _run(self) -> None:
        try:
            courier = self._open()
        except (UserError, OSError) as error:
            log.warning("carrying is off, because %s", error)
            self._status = {"off": str(error)}
            return
        while not self._closing:
            try:
                self._turn(courier)
            except Exception as bug:
                self._loop.on_bug(bug)
            self.idle = courier.idle
            if self._outward:
                self._loop.wake()

    def _turn(self, courier: Courier) -> None:
        with contextlib.suppress(queue.Empty):
            item = self._inward.get(timeout=min(max(courier.deadline - time.monotonic(), 0), MAX_WAIT_S))
            self._follow_directory()
            if isinstance(item, View):
                courier.look(item, now := time.monotonic())
                self._status = courier.status(now)
            elif item:
                courier.receive(*item, time.monotonic())
        if self._inward.empty() and (now := time.monotonic()) >= courier.deadline:  # unread chunks are not lost ones
            courier.poll(now)

    def _follow_directory(self) -> None:
        """So that a running station can read the bundles of a drone that was added, and not of one revoked."""
        with contextlib.suppress(UserError, OSError):  # it may be half copied
            if (written := (self._folder / DIRECTORY).stat().st_mtime_ns) != self._keys_written:
                self._keys.peers, self._keys_written = Keys.load(self._folder).peers, written

    def _open(self) -> Courier:
        node, shelf = self._node, DiskShelf(self._folder)
        self._keys = Keys.load(self._folder)
        for box in boxes.INBOX, boxes.OUTBOX:
            shelf.make_folder(self._folder / box)

        def send(peer: int, payload: bytes) -> None:
            self._outward.append((peer, payload))

        return Courier(
            node.identity.node, self._keys, shelf, node.config.carry.store_bytes, send, node.rng, time.monotonic()
        )
