"""Netlink framing, for routes, nftables and nl80211.

Packed by hand because pyroute2 costs 25 MB, 0.25 s to import and 0.6 ms a route, which a drone cannot spare.
The numbers here and in the modules that use this one come from the kernel's `include/uapi/linux`.
"""

import os
import socket
import struct
from collections.abc import Iterator, Sequence

ROUTE, NETFILTER, GENERIC = 0, 12, 16
REQUEST, ACK, REPLACE, EXCLUSIVE, DUMP, CREATE, APPEND = 0x1, 0x4, 0x100, 0x200, 0x300, 0x400, 0x800

_ERROR, _DONE = 2, 3
_NESTED, _TYPE_MASK = 0x8000, 0x3FFF
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence number, port
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_READ_BYTES = 65536  # the kernel sends a dump in parts of at most 32 kB

Message = tuple[int, int, bytes]  # type, flags, body


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *members: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(members))


def u32(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("=I", value))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, os.fsencode(value) + b"\0")


def number(value: bytes) -> int:
    """An unsigned attribute of any width, in the host's byte order."""
    return int(struct.unpack({1: "=B", 2: "=H", 4: "=I", 8: "=Q"}[len(value)], value)[0])


def attributes(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    while offset + 4 <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        yield kind & _TYPE_MASK, data[offset + 4 : offset + length]
        offset += max(4, length + 3 & ~3)


class Netlink:
    """Requests and their replies. The kernel answers within the call that sends, so nothing here waits."""

    def __init__(self, protocol: int, opened: socket.socket | None = None) -> None:
        """`opened` is a socket of that protocol from another network namespace."""
        self._socket = opened or socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)
        self._sequence = 0

    def request(self, kind: int, flags: int, body: bytes) -> list[bytes]:
        """The bodies of the replies. A refusal raises OSError."""
        return self.exchange([(kind, flags | ACK, body)])

    def exchange(self, messages: Sequence[Message]) -> list[bytes]:
        """Send several messages at once, exactly one of which asks for an ACK."""
        self._sequence = self._sequence % 0xFFFFFFFF + 1
        self._socket.send(
            b"".join(
                _HEADER.pack(_HEADER.size + len(body), kind, flags | REQUEST, self._sequence, 0) + body
                for kind, flags, body in messages
            )
        )
        replies: list[bytes] = []
        while True:
            data, offset = self._socket.recv(_READ_BYTES), 0
            while offset < len(data):
                length, kind, _, sequence, _ = _HEADER.unpack_from(data, offset)
                body = data[offset + _HEADER.size : offset + length]
                offset += max(_HEADER.size, length + 3 & ~3)
                if sequence != self._sequence:
                    continue  # left over from a request that failed
                if kind not in (_ERROR, _DONE):
                    replies.append(body)
                elif code := -struct.unpack_from("=i", body)[0]:
                    raise OSError(code, os.strerror(code))
                else:
                    return replies

    def close(self) -> None:
        self._socket.close()
