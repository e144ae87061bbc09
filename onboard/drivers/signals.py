"""Signal levels from a radio that is not Wi-Fi, as JSON datagrams on loopback: {"00:00:00:00:00:02": -81}."""

import re
import socket
from functools import lru_cache

import msgspec

from onboard.decoding import UNDECODABLE
from onboard.errors import UserError

MAX_REPORTS = 64  # read at once; a radio sends about ten a second
MAX_REPORT_BYTES = 16384  # some 600 neighbours
WEAKEST_DBM, STRONGEST_DBM = -150.0, 30.0

_MAC = re.compile(r"[0-9a-fA-F]{2}([:-][0-9a-fA-F]{2}){5}")
_REPORT = msgspec.json.Decoder(dict[str, float])


@lru_cache(maxsize=512)
def _mac(text: str) -> bytes | None:
    return bytes.fromhex(re.sub("[:-]", "", text)) if _MAC.fullmatch(text) else None


class SignalPort:
    """Read just before each poll of the router, rather than at a wake-up for every report."""

    def __init__(self, port: int) -> None:
        self.rejected = 0
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        try:
            self._socket.bind(("127.0.0.1", port))
        except OSError as error:
            self._socket.close()
            raise UserError(
                f"cannot listen on UDP port {port} ({error.strerror}): pick another --signal-port"
            ) from error

    def read(self) -> dict[bytes, float]:
        """Each MAC address's mean level in dBm, over the reports that have come since the last call."""
        levels: dict[bytes, list[float]] = {}
        for _ in range(MAX_REPORTS):
            try:
                report = _REPORT.decode(self._socket.recv(MAX_REPORT_BYTES))
            except BlockingIOError:
                break
            except UNDECODABLE:
                self.rejected += 1
                continue
            for name, dbm in report.items():
                if (mac := _mac(name)) and WEAKEST_DBM <= dbm <= STRONGEST_DBM:
                    levels.setdefault(mac, []).append(dbm)
                else:
                    self.rejected += 1
        return {mac: sum(heard) / len(heard) for mac, heard in levels.items()}

    def close(self) -> None:
        self._socket.close()
