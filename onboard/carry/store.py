"""The bundles and receipts that a machine holds, kept so that a power cut at any moment loses none."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import msgspec

from onboard import checksum
from onboard.bounded import put
from onboard.carry import policy, wire
from onboard.carry.boxes import MAX_BUNDLES
from onboard.carry.bundle import RECEIPT_BYTES, Header, digest, settled_by
from onboard.carry.policy import Copy
from onboard.carry.shelf import BLOCK, Shelf, blocks
from onboard.decoding import UNDECODABLE
from onboard.errors import Rejected

FOLDER = "state/carry"
CLOCK = f"{FOLDER}/clock-1"
CLOCK_SAVE_S = 30.0  # a power cut adds at most this to a bundle's life, besides the time without power
LEAP_S = 60.0  # between two calls, which come about once a second
MAX_HEARD = 4096  # receipts of other machines
MAX_ARRIVED = 65_536  # our own, by which a bundle arrives only once


@dataclass(slots=True)
class Held:
    header: Header
    copy: Copy
    have: int = 0  # bytes of the body
    whole: bool = False  # all there, and checked
    token: str | None = None  # of its original in our outbox

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.copy.id.hex()}.body"


class _Record(msgspec.Struct):
    version: Literal[1]
    header: wire.PackedHeader
    saved_at: wire.Amount  # both on the store's clock
    expires_at: wire.Amount
    share: wire.Share
    bar: wire.Amount
    whole: bool
    token: str | None


class ReceiptLog:
    """The latest receipts by bundle id, in a file that grows to twice their size and is then written anew."""

    def __init__(self, shelf: Shelf, path: str, limit: int) -> None:
        self._shelf, self._path, self._limit = shelf, path, limit
        data = shelf.read(path, 0, 2 * limit * RECEIPT_BYTES) if shelf.size(path) else b""
        receipts = [data[at : at + RECEIPT_BYTES] for at in range(0, len(data) - RECEIPT_BYTES + 1, RECEIPT_BYTES)]
        self.receipts = {settled_by(receipt): receipt for receipt in receipts[-limit:]}

    def add(self, receipts: list[bytes]) -> None:
        size = self._shelf.size(self._path) or 0
        if size % RECEIPT_BYTES or size // RECEIPT_BYTES + len(receipts) > 2 * self._limit:  # torn, or long
            self._shelf.put(self._path, b"".join(self.receipts.values()))
        self._shelf.append(self._path, b"".join(receipts))
        self._shelf.sync(self._path)
        for receipt in receipts:
            put(self.receipts, settled_by(receipt), receipt, self._limit)


class Store:
    """Expiry is stored on a clock of its own, which counts the seconds that the store has run and needs no date."""

    def __init__(self, shelf: Shelf, capacity: int, counters: Counter[str], now: float) -> None:
        self.shelf, self.capacity, self._counters = shelf, capacity, counters
        self.held: dict[bytes, Held] = {}
        self.heard = ReceiptLog(shelf, f"{FOLDER}/heard-1", MAX_HEARD)
        self.arrived = ReceiptLog(shelf, f"{FOLDER}/arrived-1", MAX_ARRIVED)
        names = shelf.names(FOLDER)
        records = [record for name in names if name.endswith(".record") and (record := self._read(name))]
        self._started = now - max([self._read_clock(), *(record.saved_at for record in records)])
        self._clock_due, self._ran_at = now + CLOCK_SAVE_S, now
        for record in records:
            self._restore(record)
        kept = {bundle.hex() for bundle in self.held}
        for name in names:
            if "." in name and name.partition(".")[0] not in kept:
                shelf.remove(f"{FOLDER}/{name}")

    def _read_clock(self) -> int:
        try:
            return int.from_bytes(checksum.removed(self.shelf.read(CLOCK, 0, BLOCK)), "big")
        except (FileNotFoundError, Rejected):
            return 0

    def _read(self, name: str) -> _Record | None:
        try:
            record = msgspec.json.decode(checksum.removed(self.shelf.read(f"{FOLDER}/{name}", 0, BLOCK)), type=_Record)
            if name == f"{Header.unpack(record.header).id.hex()}.record":
                return record
        except (Rejected, *UNDECODABLE):
            pass
        self._counters["damaged"] += 1
        return None

    def _restore(self, record: _Record) -> None:
        header = Header.unpack(record.header)
        copy = copy_of(header, self._started + record.expires_at, record.share, record.bar)
        copy.original = record.token is not None
        held = Held(header, copy, token=record.token)
        held.have = self.shelf.size(held.path) or 0
        held.whole = record.whole and held.have == header.size
        if held.whole or not held.token:  # an original is simply sealed again
            self.held[copy.id] = held

    @property
    def used(self) -> int:
        return sum(held.header.size for held in self.held.values())

    def receipt(self, bundle: bytes) -> bytes | None:
        return self.arrived.receipts.get(bundle) or self.heard.receipts.get(bundle)

    def make_room(self, copy: Copy, *, insist: bool, spare: int = 0) -> bool:
        """Drop what the policy says so that a copy fits and leaves `spare` bytes of disk, or nothing if it cannot."""
        promised = sum(held.header.size - held.have for held in self.held.values())
        free = min(self.capacity - self.used, self.shelf.room() - promised - spare)
        if len(self.held) >= MAX_BUNDLES:
            free = min(free, copy.size - 1)
        # One whose receipt we have given is on its way into the inbox, and its source will not send it again.
        copies = (held.copy for bundle, held in self.held.items() if bundle not in self.arrived.receipts)
        victims = policy.victims(copies, copy, free, insist=insist)
        for victim in victims or ():
            self.drop(self.held[victim.id], "evicted")
        return victims is not None

    def save(self, held: Held, now: float) -> None:
        copy, times = held.copy, (now - self._started, held.copy.expires_at - self._started)
        record = _Record(1, held.header.pack(), *times, copy.share, copy.bar, held.whole, held.token)
        self.shelf.put(f"{FOLDER}/{copy.id.hex()}.record", checksum.added(msgspec.json.encode(record)))
        self.held[copy.id] = held

    def append(self, held: Held, data: bytes) -> None:
        try:
            self.shelf.append(held.path, data)
        finally:
            held.have = self.shelf.size(held.path) or 0

    def intact(self, held: Held) -> bool:
        return digest(blocks(self.shelf, held.path)) == held.header.digest

    def drop(self, held: Held, reason: str) -> None:
        self.shelf.remove(f"{FOLDER}/{held.copy.id.hex()}.record")
        self.shelf.remove(held.path)
        del self.held[held.copy.id]
        self._counters[reason] += 1

    def pass_time(self, now: float) -> None:
        """A leap of the machine's clock is not time that the store has run, and expires nothing."""
        gap_s, self._ran_at = now - self._ran_at, now
        if gap_s > LEAP_S:
            self._started += gap_s
            for held in self.held.values():
                held.copy.expires_at += gap_s

    def keep_time(self, now: float) -> None:
        if self.held and now >= self._clock_due:
            self._clock_due = now + CLOCK_SAVE_S
            self.shelf.put(CLOCK, checksum.added(int(now - self._started).to_bytes(4, "big")))


def copy_of(header: Header, expires_at: float, share: float = 1.0, bar: float = 0.0) -> Copy:
    return Copy(header.id, header.destination, header.size, header.priority, expires_at, share, bar)
