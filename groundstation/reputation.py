"""How far the station trusts each drone's samples and updates, why, and who is in quarantine."""

import contextlib
from typing import Any, Literal

import msgspec

from onboard import checksum, reports
from onboard.errors import Rejected, UserError
from onboard.host import Backend

FILE = "reputation"
MAX_FILE_BYTES = 8 << 20
GAIN = 0.3  # the weight of one verdict
QUARANTINE_BELOW, RELEASE_ABOVE = 0.35, 0.8  # three faults in a row lead in, and four or five passes out
KEPT_REASONS = 4

Kind = Literal["samples", "updates"]


class Record(msgspec.Struct):
    trust: dict[str, float] = {}  # for each kind apart, so that good samples cannot pay for bad updates
    quarantined: bool = False
    faults: int = 0
    reasons: list[str] = []  # the latest last


class _Book(msgspec.Struct):
    format: Literal[1]
    drones: dict[int, Record] = {}


class Reputation:
    """Nothing from a drone in quarantine is used, but all of it is still judged, so the drone can earn its way back."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._book = backend, _Book(1)
        with contextlib.suppress(Rejected):
            self._book = reports.decode(checksum.removed(backend.load(FILE)), _Book, MAX_FILE_BYTES)

    def quarantined(self, node: int) -> bool:
        return node in self._book.drones and self._book.drones[node].quarantined

    def judge(self, node: int, kind: Kind, fault: str | None = None) -> bool:
        """Record a verdict, and tell whether what was judged may be used."""
        record = self._book.drones.setdefault(node, Record())
        trust, was = record.trust.get(kind, 1.0), record.quarantined
        record.trust[kind] = trust + GAIN * ((fault is None) - trust)
        record.quarantined = min(record.trust.values()) < (RELEASE_ABOVE if was else QUARANTINE_BELOW)
        if fault:
            record.faults += 1
            record.reasons = [*record.reasons, fault][-KEPT_REASONS:]
        if trust < RELEASE_ABOVE or (fault and not was):
            self._save()
        return not (fault or record.quarantined)

    def pardon(self, node: int) -> None:
        if not self.quarantined(node):
            raise UserError(f"drone {node} is not in quarantine: `hedgehop models list` shows who is")
        self._book.drones[node] = Record(faults=self._book.drones[node].faults, reasons=["pardoned by the operator"])
        self._save()

    def describe(self) -> list[dict[str, Any]]:
        """The drones that have had a fault."""
        return [
            {
                "node": node,
                "quarantined": record.quarantined,
                "trust": round(min(record.trust.values(), default=1.0), 2),
                "faults": record.faults,
                "reasons": record.reasons,
            }
            for node, record in sorted(self._book.drones.items())
            if record.faults
        ]

    def _save(self) -> None:
        self._backend.save(FILE, checksum.added(reports.encode(self._book)))
