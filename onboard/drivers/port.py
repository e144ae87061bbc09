"""The ways to an autopilot or a GPS receiver: a serial device, UDP in either direction, or TCP. None ever blocks."""

import errno
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import serial

from onboard.drivers.loop import Loop
from onboard.errors import UserError

MIN_BAUD, MAX_BAUD = 1200, 12_000_000
READ_BYTES = 65535
SILENCE_S = 5.0  # then a port is opened afresh: a TCP peer that lost power never says so
BITS_PER_BYTE = 10  # with the start and stop bits
MAX_BACKLOG_S = 0.2  # a slow line must not store up commands

_NETWORK_URL = re.compile(r"(udpin|udpout|tcp):(?://)?([\w.-]+):([0-9]{1,5})")
_SERIAL_URL = re.compile(r"(?:serial:(?://)?)?([^\0]*/[^\0]+)[:,]([0-9]{1,9})")


class Port(Protocol):
    """`read` and `write` raise BlockingIOError when they cannot go on now, and any other OSError when broken."""

    def fileno(self) -> int: ...
    def read(self) -> bytes: ...
    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


def opener(url: str) -> Callable[[], Port]:
    """Checks a URL against this machine, and gives the function that opens it, as often as needed."""
    scheme, place, number = parse_url(url)
    if scheme == "serial":
        if os.path.exists(place) and not Path(place).is_char_device():
            raise UserError(f"{place} is not a serial device: name one such as /dev/ttyAMA0")
        return lambda: SerialPort(place, number)
    try:
        address = socket.gethostbyname(place), number
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot find the host in the URL {url}: give its IPv4 address") from error
    return lambda: NetworkPort(scheme, address)


def parse_url(url: str) -> tuple[str, str, int]:
    """The scheme, host and port; or "serial", the device and its baud rate."""
    if (found := _NETWORK_URL.fullmatch(url)) and 0 < int(found[3]) <= 65535:
        return found[1], found[2], int(found[3])
    if (found := _SERIAL_URL.fullmatch(url)) and MIN_BAUD <= int(found[2]) <= MAX_BAUD:
        return "serial", found[1], int(found[2])
    raise UserError(
        f"{url!r} is not the URL of a port: use DEVICE:BAUD (such as /dev/ttyAMA0:57600),"
        " udpin:HOST:PORT, udpout:HOST:PORT or tcp:HOST:PORT"
    )


class SerialPort:
    def __init__(self, device: str, baud: int) -> None:
        try:
            self._serial = serial.Serial(device, baud, timeout=0, exclusive=True)
        except ValueError as error:
            raise UserError(f"{device} cannot run at {baud} baud: use a standard rate such as 57600") from error

    def fileno(self) -> int:
        return self._serial.fileno()

    def read(self) -> bytes:
        return self._serial.read(READ_BYTES)

    def write(self, data: bytes) -> None:
        if self._serial.out_waiting * BITS_PER_BYTE / self._serial.baudrate > MAX_BACKLOG_S:
            raise BlockingIOError
        os.write(self.fileno(), data)  # pyserial's own write spins while the buffer is full

    def close(self) -> None:
        self._serial.close()


class NetworkPort:
    def __init__(self, scheme: str, address: tuple[str, int]) -> None:
        self._scheme = scheme
        self._peer: tuple[str, int] | None = None  # under udpin, the latest sender
        kind = socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM
        self._socket = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
        if scheme == "tcp":
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self._socket.bind(address) if scheme == "udpin" else self._socket.connect(address)
        except BlockingIOError:
            pass  # TCP is connecting; a failure will show at the first read
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> bytes:
        data, self._peer = self._socket.recvfrom(READ_BYTES)
        if not data and self._scheme == "tcp":
            raise ConnectionError("the connection closed")
        return data

    def write(self, data: bytes) -> None:
        if self._scheme != "udpin":
            self._socket.send(data)
        elif self._peer:
            self._socket.sendto(data, self._peer)

    def close(self) -> None:
        self._socket.close()


class KeptPort:
    """A port that is opened again whenever it breaks or falls silent. Call `tend` about once a second."""

    def __init__(self, url: str, on_data: Callable[[bytes, float], None], loop: Loop, now: float) -> None:
        self.failure: str | None = None
        self._open, self._on_data, self._loop = opener(url), on_data, loop
        self._port: Port | None = None
        self._active_at = now
        try:
            self._connect(now)
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES, errno.EWOULDBLOCK):  # waiting will not mend these
                cause = "no permission" if error.errno == errno.EACCES else "another program has it"
                raise UserError(f"cannot open {url} ({cause}): free it for this user, or use another port") from error
            self._fail(error)  # the other end may well start after us

    def write(self, data: bytes) -> None:
        """What the port cannot take at once is dropped, so that nothing is ever delivered late."""
        try:
            if self._port:
                self._port.write(data)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(error)

    def tend(self, now: float) -> None:
        if now - self._active_at > SILENCE_S:
            self.close()
        if self._port is None:
            try:
                self._connect(now)
            except OSError as error:
                self._fail(error)
            except UserError as error:  # it refuses a start, but must not end a flight's routing
                self.failure = str(error)

    def close(self) -> None:
        if self._port:
            self._loop.unwatch(self._port)
            self._port.close()
            self._port = None

    def _connect(self, now: float) -> None:
        self._port, self._active_at, self.failure = self._open(), now, None
        self._loop.watch(self._port, self._loop.guarded(self._read))

    def _fail(self, error: OSError) -> None:
        self.failure = error.strerror or str(error)
        self.close()

    def _read(self, now: float) -> None:
        try:
            data = self._port.read() if self._port else b""
        except BlockingIOError:
            return
        except OSError as error:
            self._fail(error)
            return
        self._active_at = now
        self._on_data(data, now)
