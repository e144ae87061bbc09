"""The sealed datagram: encrypted, authenticated, and provably recent without a shared clock.

Each run of a program is a session with a random id and a key of its own, so a nonce never repeats even on a
reflashed card. Datagrams carry the sender's monotonic stamp. A session is believed once it has echoed one of
our own recent stamps; from then on its stamps give the age of all that it sends.
"""

import hmac
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from onboard.bounded import put
from onboard.errors import Rejected

VERSION = 1
SESSION_BYTES = 8
LANES = 16  # a network may reorder traffic classes, so each has its own replay counter
MAX_DATAGRAM = 1472
ECHO_ROUND_TRIP_S = 0.25  # an echo must be this fresh, which also bounds the error of every age
LEAP_S = ECHO_ROUND_TRIP_S + 0.05
CLOCK_DRIFT = 2e-4  # twice what two cheap crystals differ by
MAX_PEERS = 2048
MAX_OWED = 256
YOUNG_S = 3.0  # a session that has just begun needs its handshakes at once
MAX_ECHOES = 8  # in one datagram

_HEADER = struct.Struct("!BH8s6s")  # version and lane, sender, session, stamp in microseconds
_ECHO = struct.Struct("!8s6s?")  # the peer's session, its clock as we know it, whether we want an echo back
_NONCE = slice(_HEADER.size - 12, _HEADER.size)
OVERHEAD = _HEADER.size + 1 + 16


class Opened(NamedTuple):
    sender: int
    session: bytes
    payload: bytes
    sent_at: float  # on our clock


@dataclass(slots=True)
class _Peer:
    session: bytes
    cipher: ChaCha20Poly1305
    proved_at: float = 0.0  # the time of ours that it last echoed
    offset: float = 0.0  # our clock less its clock, by the quickest datagram so far
    offset_at: float = 0.0
    stamps: list[int] = field(default_factory=lambda: [-1] * LANES)


class Channel:
    """One machine's end of the conversation among all who hold `key`."""

    def __init__(self, key: bytes, node: int, session: bytes, now: float, max_age_s: float) -> None:
        self._key, self._node, self._session, self._born, self._max_age_s = key, node, session, now, max_age_s
        self._cipher = self._cipher_of(node, session)
        self._stamp = -1
        self._peers: dict[int, _Peer] = {}
        self.owed: dict[bytes, tuple[float, bool]] = {}  # session: its offset, and whether we want an echo back
        self.hurried = False  # some of those should not wait: they are for more than a new face at the edge of range

    def _cipher_of(self, node: int, session: bytes) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(
            hmac.digest(self._key, b"hedgehop session" + node.to_bytes(2, "big") + session, "sha256")
        )

    def seal(self, payload: bytes, now: float, lane: int = 0, *, echo: bool = True) -> bytes:
        """With `echo`, the datagram also carries echoes that we owe, so it should reach every peer."""
        echoes: list[bytes] = []
        while echo and self.owed and len(echoes) < MAX_ECHOES:
            session, (offset, want) = self.owed.popitem()
            echoes.append(_ECHO.pack(session, (int((now - offset) * 1e6) % 2**48).to_bytes(6, "big"), want))
        self.hurried = self.hurried and bool(self.owed)
        self._stamp = max(self._stamp + 1, int((now - self._born) * 1e6))
        header = _HEADER.pack(VERSION << 4 | lane, self._node, self._session, self._stamp.to_bytes(6, "big"))
        return header + self._cipher.encrypt(header[_NONCE], b"".join([bytes([len(echoes)]), *echoes, payload]), header)

    def open(self, datagram: bytes, now: float) -> Opened | None:
        """Raises `Rejected` unless the datagram is authentic, new and recent. Our own gives None."""
        if not OVERHEAD <= len(datagram) <= MAX_DATAGRAM:
            raise Rejected("malformed")
        first, sender, session, stamp_bytes = _HEADER.unpack_from(datagram)
        if first >> 4 != VERSION:
            raise Rejected("other_version")
        if session == self._session:
            return None
        known = peer = self._peers.get(sender)
        if peer is None or peer.session != session:
            peer = _Peer(session, self._cipher_of(sender, session))
        try:
            plain = peer.cipher.decrypt(datagram[_NONCE], datagram[_HEADER.size :], datagram[: _HEADER.size])
        except InvalidTag:
            raise Rejected("forged") from None
        if sender == self._node:
            raise Rejected("own_id")
        stamp, lane, start = int.from_bytes(stamp_bytes, "big"), first % LANES, 1 + plain[0] * _ECHO.size
        if stamp <= peer.stamps[lane]:
            raise Rejected("replayed")
        if start > len(plain):
            raise Rejected("malformed")
        offset = now - stamp * 1e-6
        if start > 1 and self._proves(peer, known, plain[1:start], offset, now):
            put(self._peers, sender, peer, MAX_PEERS)
            known = peer
        least = min(offset, peer.offset + CLOCK_DRIFT * (now - peer.offset_at))
        # No datagram is that much quicker than the proof: a clock has leapt or slept, so its age is unknown.
        if peer is not known or offset - least > self._max_age_s or peer.offset - offset > LEAP_S:
            self._owe(session, offset, now, want=True)
            self.hurried |= known is not None
            raise Rejected("stale" if peer is known else "unproved")
        if len(plain) == 1:  # a bare greeting, from a peer that missed our echo and cannot believe us without one
            self._owe(session, offset, now, want=False)
        peer.stamps[lane], peer.offset, peer.offset_at = stamp, least, now
        return Opened(sender, session, plain[start:], now - (offset - least))

    def _owe(self, session: bytes, offset: float, now: float, *, want: bool) -> None:
        put(self.owed, session, (offset, want), MAX_OWED)
        self.hurried |= now - max(offset, self._born) < YOUNG_S

    def _proves(self, peer: _Peer, known: _Peer | None, echoes: bytes, offset: float, now: float) -> bool:
        """Whether the echoes show that `peer` is alive now, and not a recording or the run before `known`."""
        for session, stamp, want in _ECHO.iter_unpack(echoes):
            if session != self._session:
                continue
            if want:
                self._owe(peer.session, offset, now, want=False)
            echoed_at = self._born + int.from_bytes(stamp, "big") * 1e-6
            if abs(now - echoed_at) <= ECHO_ROUND_TRIP_S and (known is None or echoed_at > known.proved_at):
                peer.proved_at, peer.offset, peer.offset_at = echoed_at, offset, now
                return True
        return False
