"""All of one machine's carrying. It is handed time, bytes and a shelf, whose calls may be slow."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, NamedTuple

from onboard.bounded import put
from onboard.carry import wire
from onboard.carry.bundle import Header, settled_by
from onboard.carry.ends import Ends
from onboard.carry.giver import Giver
from onboard.carry.keys import Keys
from onboard.carry.policy import MAX_KNOWN, Carrier, Sighting
from onboard.carry.shelf import Shelf
from onboard.carry.store import Held, Store
from onboard.carry.taker import Taker
from onboard.errors import Rejected
from onboard.routing.wire import Motion

SCAN_S = 0.9  # of the outbox and for expiry; just under the gap between an idle machine's views
PARTING_S = 10.0  # a route that comes back sooner is not a new meeting
GOSSIP = 10 * wire.RECEIPTS_PER_MESSAGE  # the latest receipts, told once to each peer that we talk to
LISTED = 50  # bundles in the status

log = logging.getLogger(__name__)


class View(NamedTuple):
    """What the router knows."""

    routed: frozenset[int]
    neighbours: Mapping[int, Motion | None]  # those with a good link
    motion: Motion | None = None
    domains: Mapping[int, int] = {}
    relay: bool = True
    busy: bool = False  # live traffic passes here


class Courier:
    def __init__(
        self,
        node: int,
        keys: Keys,
        shelf: Shelf,
        capacity: int,
        send: Callable[[int, bytes], None],
        rng: Random,
        now: float,
    ) -> None:
        self.counters: Counter[str] = Counter()
        self.store, self.carrier = Store(shelf, capacity, self.counters, now), Carrier(node)
        self._ends = Ends(node, keys, self.store, self.counters, rng, now)
        self._taker = Taker(self.carrier, self.store, self._ends, self.counters, self._send)
        self._giver = Giver(self.carrier, self.store, self.counters, self._send)
        self._transmit, self._scan_at = send, now
        self._routed_at: dict[int, float] = {}
        self._told: dict[int, list[bytes]] = {}  # for each peer, the newest receipt of each log that it was sent

    @property
    def idle(self) -> bool:
        return not self.store.held

    @property
    def deadline(self) -> float:
        """When to call `poll`. It may come forward with each `receive`."""
        return self._taker.deadline

    def poll(self, now: float) -> None:
        self._guarded(self._taker.poll, now)

    def look(self, view: View, now: float) -> None:
        """To be called after each hello, or once a second while idle."""
        self.store.pass_time(now)
        self._observe(view, now)
        if now >= self._scan_at:
            self._scan_at = now + SCAN_S
            self._guarded(self._tidy, now)
            self._guarded(self._ends.scan, now)
        self._guarded(self._giver.tick, view.routed, view.neighbours, now)

    def receive(self, peer: int, payload: bytes, now: float) -> None:
        self.store.pass_time(now)
        self._guarded(self._act, peer, payload, now)

    def status(self, now: float) -> dict[str, Any]:
        bundles = [
            {
                "id": held.copy.id.hex()[:8],
                "source": held.header.source,
                "destination": held.header.destination,
                "bytes": held.header.size,
                "progress": round(held.have / held.header.size, 3),
                "priority": held.header.priority,
                "expires_s": round(held.copy.expires_at - now),
            }
            for held in itertools.islice(self.store.held.values(), LISTED)
        ]
        return {
            "held": len(self.store.held),
            "stored_bytes": self.store.used,
            "capacity_bytes": self.store.capacity,
            "refused_for_room": len(self._ends.refused),
            "bundles": bundles,
            "counters": dict(self.counters),
        }

    def _guarded(self, call: Callable[..., None], *arguments: object) -> None:
        """Every step can be taken again, so a full or failing disk only delays."""
        try:
            call(*arguments)
        except Rejected as reason:
            self.counters[f"dropped_{reason}"] += 1
        except OSError as error:
            if not self.counters["disk_errors"]:
                log.warning("carrying cannot use the disk (%s), and keeps trying", error)
            self.counters["disk_errors"] += 1

    def _observe(self, view: View, now: float) -> None:
        carrier = self.carrier
        carrier.place, carrier.velocity = (view.motion.place, view.motion.course) if view.motion else (None, (0, 0, 0))
        carrier.domains, self._taker.relay = view.domains, view.relay
        self._taker.busy = self._giver.busy = view.busy
        for node in view.routed:
            if now - self._routed_at.get(node, -math.inf) > PARTING_S:
                carrier.meet(node, now)
            put(self._routed_at, node, now, MAX_KNOWN)
        for node, motion in view.neighbours.items():
            if motion:
                carrier.see(node, Sighting.of(motion.place, motion.velocity, now))

    def _tidy(self, now: float) -> None:
        """A bundle that meets a disk error must not hold up those behind it."""
        for held in list(self.store.held.values()):
            self._guarded(self._settle, held, now)
        self.store.keep_time(now)

    def _settle(self, held: Held, now: float) -> None:
        """Also finishes what a power cut or a disk error interrupted."""
        if held.whole and held.header.destination == self.carrier.node:
            try:
                self._ends.deliver(held)
            except Rejected:
                self.store.drop(held, "unreadable")
        elif self.store.receipt(held.copy.id):
            self._ends.close(held, "cleared")
        elif now >= held.copy.expires_at:
            self._ends.close(held, "expired")

    def _act(self, peer: int, payload: bytes, now: float) -> None:
        match message := wire.decode(payload):
            case wire.Offer():
                asked = (self.store.receipt(Header.unpack(item.header).id) for item in message.items)
                self._send_receipts(peer, [receipt for receipt in asked if receipt])
                self._taker.on_offer(peer, message, now)
            case wire.Answer():
                self._send_receipts(peer, [])
                self._giver.on_answer(peer, message, now)
            case wire.Pull():
                self._giver.on_pull(peer, message)
            case wire.Chunk():
                self._taker.on_chunk(peer, message, now)
            case wire.Receipts():
                self._on_receipts(peer, message.receipts, now)

    def _on_receipts(self, peer: int, receipts: list[bytes], now: float) -> None:
        news = {bundle: receipt for receipt in receipts if not self.store.receipt(bundle := settled_by(receipt))}
        if news:
            self.store.heard.add(list(news.values()))
        if cleared := [held for bundle in news if (held := self.store.held.get(bundle))]:
            for held in cleared:
                self.carrier.audit(peer, held.copy.id, kept=True)
                self._ends.close(held, "cleared")
            self._giver.offer_next(peer, now)

    def _send_receipts(self, peer: int, asked: list[bytes]) -> None:
        """Those that it asked for, and the latest that it has not been told."""
        told, receipts = self._told.get(peer, ()), list(asked)
        logs = self.store.arrived.receipts.values(), self.store.heard.receipts.values()
        for known in logs:
            receipts += itertools.islice(itertools.takewhile(lambda r: r not in told, reversed(known)), GOSSIP)
        put(self._told, peer, [next(reversed(known), b"") for known in logs], MAX_KNOWN)
        receipts = list(dict.fromkeys(receipts))[:GOSSIP]
        for start in range(0, len(receipts), wire.RECEIPTS_PER_MESSAGE):
            self._send(peer, wire.Receipts(receipts[start : start + wire.RECEIPTS_PER_MESSAGE]))

    def _send(self, peer: int, message: wire.Message) -> None:
        self._transmit(peer, wire.encode(message))
