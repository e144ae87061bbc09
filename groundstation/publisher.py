"""The station's side of model roll-out: gate, number, sign, keep and broadcast, and undo on an operator's word."""

import logging
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from onboard import checksum, envelope, reports, topics
from onboard.envelope import Envelope
from onboard.errors import Rejected, UserError
from onboard.host import Backend
from onboard.links.experts import Floats

FILE = "models.history"
MAX_FILE_BYTES = 8 << 20
KEPT = 30  # versions of each slot that can be rolled back to
MIN_GAIN = 0.01  # of held-out error; less is not worth a release's airtime
STANDARD_ERRORS = 2
MAX_VERSION_JUMP = 1_000_000  # so that a drone that lies about its version cannot use up the numbers
SHIPPED = 0  # the version of the weights that a slot starts with

Weights = dict[str, Floats]

log = logging.getLogger(__name__)


class Entry(msgspec.Struct, frozen=True):
    version: int
    origin: int  # the version under which these weights first went out
    why: str
    packed: dict[str, bytes]
    figures: dict[str, float]


class Slot(msgspec.Struct):
    contract: bytes
    highest: int = 0  # of the versions that we released or drones hold
    shipped: dict[str, bytes] = {}
    released: list[Entry] = []
    held: Entry | None = None  # the latest candidate that did not go out


class Ledger(msgspec.Struct):
    format: Literal[1]
    frozen: bool = False
    slots: dict[str, Slot] = {}


def _read_ledger(stored: bytes | None) -> Ledger:
    """Without one, numbering goes on from what the drones report. A damaged one may have held an order to freeze."""
    if stored is None:
        return Ledger(1)
    try:
        return reports.decode(checksum.removed(stored), Ledger, MAX_FILE_BYTES)
    except Rejected:
        log.warning("%s is damaged, so models are frozen: run `hedgehop models freeze DIR --off` to go on", FILE)
        return Ledger(1, frozen=True)


class Publisher:
    def __init__(self, signing_key: bytes, backend: Backend) -> None:
        self._key, self._backend = signing_key, backend
        self._ledger = _read_ledger(backend.load(FILE))
        self._unconfirmed: set[str] = set()  # released in this run, perhaps under a number that drones have passed

    @property
    def frozen(self) -> bool:
        return self._ledger.frozen

    @property
    def current(self) -> dict[str, Envelope]:
        return {name: self._envelope(name) for name, slot in self._ledger.slots.items() if slot.released}

    def restore(self, name: str, contract: bytes, shipped: Weights | None = None) -> Weights:
        """Take charge of a slot, and give its weights. `shipped` is what drones run before its first release."""
        slot = self._ledger.slots.setdefault(name, Slot(contract))
        if slot.contract != contract:
            slot = self._ledger.slots[name] = Slot(contract, slot.highest)
        slot.shipped = envelope.pack(shipped or {})
        return self.weights(name)

    def weights(self, name: str) -> Weights:
        """What the fleet runs now. An operator may change it at any time."""
        slot = self._ledger.slots[name]
        packed = slot.released[-1].packed if slot.released else slot.shipped
        return {key: envelope.unpack(data) for key, data in packed.items()}

    def version(self, name: str) -> int:
        released = self._ledger.slots[name].released
        return released[-1].version if released else SHIPPED

    def propose(
        self, name: str, weights: Weights, error: float | Floats, current_error: float | Floats, **figures: float
    ) -> bool:
        """Release a candidate if its error on held-out samples beats the current model's; else hold it.

        Given each sample's errors, the gain must also be more than chance explains.
        """
        gains = np.atleast_1d(current_error - error)
        figures = {"error": float(np.mean(error)), "current_error": float(np.mean(current_error)), **figures}
        if gains.mean() > max(MIN_GAIN * figures["current_error"], STANDARD_ERRORS * gains.std() / len(gains) ** 0.5):
            return self.release(name, weights, figures, "beat the current model")
        self._hold(name, weights, figures, "did not beat the current model")
        return False

    def release(self, name: str, weights: Weights, figures: dict[str, float], why: str = "trained") -> bool:
        """With no gate. While frozen, the weights are only held."""
        if self.frozen:
            self._hold(name, weights, figures, "came while frozen")
        else:
            self._send(name, envelope.pack(weights), figures, why)
        return not self.frozen

    def heard(self, versions: dict[str, int]) -> None:
        """Drones refuse older versions, so a station that lost some of its state goes on from theirs."""
        for name, slot in self._ledger.slots.items():
            held, ours = versions.get(name, SHIPPED), self.version(name)
            slot.highest = max(slot.highest, min(held, ours + MAX_VERSION_JUMP))
            if held > ours and name in self._unconfirmed and not self.frozen:
                last = slot.released[-1]
                self._send(name, last.packed, last.figures, f"version {ours}, renumbered", last.origin)
                self._unconfirmed.remove(name)  # once only, so that a liar cannot fill the air

    def repeat(self) -> None:
        for name in self.current:
            self._broadcast(name)

    def promote(self, name: str) -> None:
        """Release the held candidate after all."""
        held = self._changeable(name).held
        if held is None:
            raise UserError(f"no candidate is held for {name}: `hedgehop models list` shows where one is")
        self._send(name, held.packed, held.figures, "promoted by the operator")

    def rollback(self, name: str, to: int | None = None) -> None:
        """Release earlier weights under a new version. Without `to`, each call goes one model further back."""
        slot = self._changeable(name)
        kept = {SHIPPED: Entry(SHIPPED, SHIPPED, "", slot.shipped, {})} if slot.shipped else {}
        kept |= {entry.version: entry for entry in slot.released}
        if to is None:
            origin = slot.released[-1].origin if slot.released else SHIPPED
            to = max((version for version, e in kept.items() if version < origin and e.origin != origin), default=None)
            if to is None:
                raise UserError(f"{name} has no earlier model to go back to")
        if to not in kept:
            raise UserError(f"{name} has no version {to}: choose from {', '.join(map(str, kept)) or 'none yet'}")
        self._send(name, kept[to].packed, kept[to].figures, f"rolled back to version {to}", kept[to].origin)

    def freeze(self, frozen: bool = True) -> None:
        self._ledger.frozen = frozen
        self._save()

    def history(self, name: str) -> dict[str, Any]:
        """A slot's versions, oldest first, and its held candidate."""
        slot = self._slot(name)
        held = slot.held and {"why": slot.held.why, "figures": slot.held.figures}
        versions = [{"version": e.version, "why": e.why, "figures": e.figures} for e in slot.released]
        return {"slot": name, "version": self.version(name), "versions": versions, "held": held}

    def show(self, name: str, version: int | None = None) -> dict[str, Any]:
        """One version with its signature, which Ed25519 makes the same each time, and the slot's history."""
        entries = [entry for entry in self._slot(name).released if version in (None, entry.version)]
        if version is not None and not entries:
            raise UserError(f"{name} has no version {version}: `hedgehop models show` without one lists them")
        if not entries:
            return self.history(name)
        signed = envelope.sign(self._envelope(name, entries[-1]), self._key)
        details = {"why": entries[-1].why, "bytes": len(signed), "signature": signed[: envelope.SIGNATURE_BYTES].hex()}
        return self.history(name) | {"version": entries[-1].version, **details, "figures": entries[-1].figures}

    def overview(self) -> dict[str, Any]:
        slots = [
            {
                "slot": name,
                "version": self.version(name),
                "why": slot.released[-1].why if slot.released else "as shipped",
                "figures": slot.released[-1].figures if slot.released else {},
                "held": slot.held and slot.held.why,
            }
            for name, slot in self._ledger.slots.items()
        ]
        return {"frozen": self.frozen, "slots": slots}

    def _slot(self, name: str) -> Slot:
        if name not in self._ledger.slots:
            remedy = f"choose from {', '.join(self._ledger.slots)}" if self._ledger.slots else "fly first"
            raise UserError(f"the station has no model {name!r}: {remedy}")
        return self._ledger.slots[name]

    def _changeable(self, name: str) -> Slot:
        if self.frozen:
            raise UserError("models are frozen: run `hedgehop models freeze DIR --off` first")
        return self._slot(name)

    def _hold(self, name: str, weights: Weights, figures: dict[str, float], why: str) -> None:
        self._ledger.slots[name].held = Entry(0, 0, why, envelope.pack(weights), figures)
        self._save()

    def _send(
        self, name: str, packed: dict[str, bytes], figures: dict[str, float], why: str, origin: int | None = None
    ) -> None:
        slot = self._ledger.slots[name]
        version = slot.highest + 1
        entry = Entry(version, version if origin is None else origin, why, packed, figures)
        self._ledger.slots[name] = replace(slot, highest=version, released=[*slot.released, entry][-KEPT:], held=None)
        self._unconfirmed.add(name)
        self._save()
        self._broadcast(name)

    def _envelope(self, name: str, entry: Entry | None = None) -> Envelope:
        slot = self._ledger.slots[name]
        entry = entry or slot.released[-1]
        return Envelope(1, name, entry.version, slot.contract, entry.packed, entry.figures)

    def _broadcast(self, name: str) -> None:
        self._backend.publish(topics.model(name), envelope.sign(self._envelope(name), self._key), retain=True)

    def _save(self) -> None:
        self._backend.save(FILE, checksum.added(reports.encode(self._ledger)))
