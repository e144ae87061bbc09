"""Catches the packets that have no route, and sends them on once they have one."""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator

from onboard.errors import UserError

TUN_NAME = "hedgehop0"
BATCH = 64  # packets read at one wake-up, so that a flood cannot delay a beacon

_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001
_IPV4_HEADER_BYTES = 20


class Tun:
    def __init__(self) -> None:
        self.errors = 0
        try:
            self._device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:
            remedy = "run as root" if isinstance(error, PermissionError) else "load the driver with `modprobe tun`"
            raise UserError(f"cannot open /dev/net/tun ({error.strerror}): {remedy}") from error
        try:
            fcntl.ioctl(self._device, _TUNSETIFF, struct.pack("16sH22x", TUN_NAME.encode(), _IFF_TUN_NO_PI))
            # Unlike a write to the TUN, a raw socket costs no TTL and passes no source check.
            self._raw = socket.socket(socket.AF_INET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_RAW)
        except OSError as error:
            os.close(self._device)
            if error.errno == errno.EBUSY:
                raise UserError(f"another agent on this machine holds {TUN_NAME}: stop it first") from error
            raise
        self._raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)  # a whole queue is released at once

    def fileno(self) -> int:
        return self._device

    def bind(self, interface: str) -> None:
        """Packets sent on can then never come back to the TUN, whatever has happened to their route."""
        self._raw.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(interface))

    def read(self, limit: int = BATCH) -> Iterator[tuple[int, bytes]]:
        """Waiting packets, each with the id of its destination."""
        for _ in range(limit):
            try:
                packet = os.read(self._device, 65535)
            except BlockingIOError:
                return
            except OSError as error:
                raise UserError(f"{TUN_NAME} has been removed ({error.strerror}): start the agent again") from error
            if len(packet) >= _IPV4_HEADER_BYTES and packet[0] >> 4 == 4 and packet[16] < 224:  # unicast IPv4
                yield packet[18] << 8 | packet[19], packet

    def send_on(self, packet: bytes) -> None:
        try:
            self._raw.sendto(packet, (socket.inet_ntoa(packet[16:20]), 0))
        except OSError:
            self.errors += 1

    def close(self) -> None:
        self._raw.close()
        os.close(self._device)
