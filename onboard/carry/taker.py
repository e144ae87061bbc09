"""The receiving side of transfers: which offers to take, and pulling their chunks at a pace that yields.

The taker asks for one burst at a time, so a giver keeps no state and any holder can continue another's transfer.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from onboard.carry import policy, wire
from onboard.carry.bundle import Header
from onboard.carry.ends import Ends
from onboard.carry.policy import Carrier, Copy, Sighting
from onboard.carry.store import Held, Store, copy_of
from onboard.carry.wire import CHUNK_BYTES, Verdict
from onboard.errors import Rejected
from onboard.motion import Place

MAX_TRANSFERS = 4  # at once, one from each giver
SILENCE_S = 3.0  # a transfer is then set aside
BURST_TIMEOUT_S = 0.2
LEAST_BURST = 2
FIRST_BURST = 4
WINDOW = 4 * wire.MAX_BURST  # chunks kept while an earlier one is missing
# A radio that cannot hear ours gives a frame up after about 20 ms of retries, so a burst must be shorter than that.
# The rest after it is a multiple of its length, so a channel that others keep busy moves fewer bytes.
BURST_S = 0.005
REST, BUSY_REST = 2.0, 6.0

Send = Callable[[int, wire.Message], None]


@dataclass
class _Transfer:
    held: Held
    granted: Copy  # what the copy becomes once it is whole
    heard_at: float
    burst: int = FIRST_BURST
    asked: set[int] = field(default_factory=set)  # chunks under way
    began_at: float | None = None  # when the first of them came
    due_at: float = 0.0  # when to ask again
    early: dict[int, bytes] = field(default_factory=dict)


class Taker:
    def __init__(self, carrier: Carrier, store: Store, ends: Ends, counters: Counter[str], send: Send) -> None:
        self.relay, self.busy = True, False
        self._carrier, self._store, self._ends, self._counters, self._send = carrier, store, ends, counters, send
        self._transfers: dict[int, _Transfer] = {}

    @property
    def deadline(self) -> float:
        return min((transfer.due_at for transfer in self._transfers.values()), default=math.inf)

    def poll(self, now: float) -> None:
        for giver, transfer in list(self._transfers.items()):
            if now - transfer.heard_at > SILENCE_S or not self._is_held(transfer):
                self._set_aside(giver)
            elif now >= transfer.due_at:
                transfer.due_at = now + BURST_TIMEOUT_S
                self._end_burst(transfer)
                self._pull(giver, transfer, now)

    def on_offer(self, giver: int, offer: wire.Offer, now: float) -> None:
        headers = [(Header.unpack(item.header), item) for item in offer.items]
        wanted = [(header, item) for header, item in headers if not self._store.receipt(header.id)]
        verdicts = [(header.id, self._consider(giver, header, item, offer.trust, now)) for header, item in wanted]
        if verdicts:
            self._send(giver, wire.Answer(verdicts))

    def on_chunk(self, giver: int, chunk: wire.Chunk, now: float) -> None:
        transfer = self._transfers.get(giver)
        if transfer is None or transfer.held.copy.id != chunk.id or not self._is_held(transfer):
            return
        held = transfer.held
        if not chunk.data or len(chunk.data) != min(CHUNK_BYTES, held.header.size - chunk.index * CHUNK_BYTES):
            raise Rejected("malformed")
        transfer.heard_at = now
        if 0 <= chunk.index - held.have // CHUNK_BYTES < WINDOW:
            transfer.early[chunk.index] = chunk.data
        if chunk.index not in transfer.asked:
            return
        transfer.asked.remove(chunk.index)
        transfer.began_at = transfer.began_at or now
        if chunk.last or not transfer.asked:
            took_s = min(now - transfer.began_at, BURST_TIMEOUT_S)
            transfer.burst = min(max(transfer.burst + (1 if took_s < BURST_S else -1), LEAST_BURST), wire.MAX_BURST)
            transfer.due_at = now + took_s * (BUSY_REST if self.busy or chunk.busy else REST)
            self._end_burst(transfer)

    def _is_held(self, transfer: _Transfer) -> bool:
        return self._store.held.get(transfer.held.copy.id) is transfer.held

    def _consider(self, giver: int, header: Header, item: wire.Item, trust: float, now: float) -> Verdict:
        held, ours = self._store.held.get(header.id), header.destination == self._carrier.node
        if held and held.whole:
            return Verdict.HELD
        if header.source == self._carrier.node:
            return Verdict.NO
        if ours and not self._ends.readable(header):
            self._counters["unreadable"] += 1
            return Verdict.NO
        offered = copy_of(header, now + item.life_s, item.share, item.bar)
        granted = offered if ours else self._split(offered, item, trust, now)
        if granted is None:
            return Verdict.NO
        current = self._transfers.get(giver)
        if current and current.held is held:
            return Verdict.TAKING
        no_turn = current.held.header.priority >= header.priority if current else len(self._transfers) >= MAX_TRANSFERS
        if no_turn or any(transfer.held is held for transfer in self._transfers.values()):
            return Verdict.LATER
        if held is None:
            to_open = header.size if ours else 0  # the file is written out beside its sealed copy
            if not self._store.make_room(granted, insist=ours, spare=to_open):
                self._counters["no_room"] += 1
                return Verdict.NO
            self._store.save(held := Held(header, copy_of(header, granted.expires_at, share=0.0)), now)
        elif held.have:
            self._counters["resumed"] += 1
        self._set_aside(giver)
        held.copy.share = granted.share
        self._transfers[giver] = _Transfer(held, granted, now, due_at=now)
        return Verdict.TAKING

    def _split(self, offered: Copy, item: wire.Item, trust: float, now: float) -> Copy | None:
        if item.sighting:
            age_s, lat, lon, speed = item.sighting
            self._carrier.see(offered.destination, Sighting(now - age_s, Place(lat, lon, 0.0), speed))
        promise = trust * self._carrier.promise(offered.destination, now)
        return policy.split(offered, item.promise, promise) if self.relay else None

    def _set_aside(self, giver: int) -> None:
        """What has come stays, to be resumed, but is the first to make room."""
        if transfer := self._transfers.pop(giver, None):
            transfer.held.copy.share = 0.0

    def _end_burst(self, transfer: _Transfer) -> None:
        if transfer.asked:
            transfer.burst = max(transfer.burst // 2, LEAST_BURST)
        transfer.asked.clear()
        first, skip = divmod(transfer.held.have, CHUNK_BYTES)  # a power cut may leave part of a chunk
        run: list[bytes] = []
        while data := transfer.early.pop(first + len(run), None):
            run.append(data)
        if run:
            self._store.append(transfer.held, b"".join(run)[skip:])

    def _pull(self, giver: int, transfer: _Transfer, now: float) -> None:
        held = transfer.held
        if held.have >= held.header.size:
            self._finish(giver, now)
        else:
            first, count = held.have // CHUNK_BYTES, -(-held.header.size // CHUNK_BYTES)
            missing = [index for index in range(first, min(first + WINDOW, count)) if index not in transfer.early]
            transfer.asked, transfer.began_at = set(missing[: transfer.burst]), None
            self._send(giver, wire.Pull(held.copy.id, missing[: transfer.burst]))

    def _finish(self, giver: int, now: float) -> None:
        transfer = self._transfers.pop(giver)
        held, granted = transfer.held, transfer.granted
        if not self._store.intact(held):
            self._store.drop(held, "damaged")
            self._send(giver, wire.Answer([(granted.id, Verdict.DAMAGED)]))
            return
        self._store.shelf.sync(held.path)
        held.copy, held.whole = granted, True
        self._store.save(held, now)
        if granted.destination == self._carrier.node:
            self._ends.deliver(held)
            self._send(giver, wire.Receipts([self._store.arrived.receipts[granted.id]]))
        else:
            self._counters["taken"] += 1
            self._send(giver, wire.Answer([(granted.id, Verdict.TAKEN)], granted.share, granted.bar))
