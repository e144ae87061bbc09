"""What nl80211 knows about a Wi-Fi interface: whether it encrypts, and how each peer is doing."""

import socket
import struct
from typing import NamedTuple

from onboard.drivers import netlink
from onboard.drivers.netlink import attribute, attributes, number, text, u32

MIN_PERIOD_S = 0.1  # between station dumps, which some drivers answer by asking their firmware

_CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 16, 3, 1, 2
_GET_INTERFACE, _GET_KEY, _GET_STATION = 5, 9, 17
_IFINDEX, _MAC, _KEY_INDEX, _KEY_CIPHER, _STATION_INFO, _FREQUENCY = 3, 6, 8, 9, 21, 38
_SIGNAL, _RX_PACKETS, _TX_PACKETS, _TX_RETRIES, _TX_FAILED, _SIGNAL_AVERAGE = 7, 9, 10, 11, 12, 13
_HEADER = struct.Struct("=BBxx")  # command, version
_SOUND_CIPHERS = {0x000FAC04, 0x000FAC08, 0x000FAC09, 0x000FAC0A}  # CCMP and GCMP; not WEP or TKIP
_GROUP_KEYS = range(4)


class Peer(NamedTuple):
    """What has changed for one peer since the last reading."""

    mac: bytes
    dbm: float | None  # None if nothing was heard: a silent peer stays listed for half an hour
    unicast: tuple[int, int, int] | None  # sent, retries, failed; None if none was sent or the driver does not count


class Wifi:
    def __init__(self, channel: netlink.Netlink, family: int, interface: str) -> None:
        self._netlink, self._family, self._interface = channel, family, interface
        self._counts: dict[bytes, dict[int, int]] = {}
        self._read_at = -MIN_PERIOD_S

    @classmethod
    def open(cls, interface: str) -> "Wifi | None":
        """None if the interface is not Wi-Fi."""
        channel = netlink.Netlink(netlink.GENERIC)
        try:
            (reply,) = channel.request(_CONTROLLER, 0, _HEADER.pack(_GET_FAMILY, 1) + text(_FAMILY_NAME, "nl80211"))
            wifi = cls(channel, number(dict(attributes(reply, _HEADER.size))[_FAMILY_ID]), interface)
            wifi._ask(_GET_INTERFACE)
        except OSError:
            channel.close()
            return None
        return wifi

    def encrypted(self) -> bool:
        """A link secured by SAE or WPA2 holds a group key from the moment it is joined, even with no peer."""
        for index in _GROUP_KEYS:
            try:
                (key,) = self._ask(_GET_KEY, attribute(_KEY_INDEX, bytes([index])))
            except OSError:
                continue
            if _KEY_CIPHER in key and number(key[_KEY_CIPHER]) in _SOUND_CIPHERS:
                return True
        return False

    def joined(self) -> bool:
        """An interface has a channel only while it is in a network."""
        try:
            return _FREQUENCY in self._ask(_GET_INTERFACE)[0]
        except OSError:  # unplugged
            return False

    def read(self, now: float) -> list[Peer]:
        if now - self._read_at < MIN_PERIOD_S:
            return []
        self._read_at = now
        try:
            stations = self._ask(_GET_STATION, flags=netlink.DUMP)
        except OSError:  # the interface is down
            return []
        before, self._counts, peers = self._counts, {}, []
        for station in stations:
            mac, info = station[_MAC], dict(attributes(station.get(_STATION_INFO, b"")))
            counts = {kind: number(info[kind]) for kind in range(_RX_PACKETS, _TX_FAILED + 1) if kind in info}
            self._counts[mac] = counts
            if mac in before:
                peers.append(_peer(mac, info, {kind: n - before[mac].get(kind, n) for kind, n in counts.items()}))
        return peers

    def close(self) -> None:
        self._netlink.close()

    def _ask(self, command: int, extra: bytes = b"", flags: int = 0) -> list[dict[int, bytes]]:
        body = _HEADER.pack(command, 0) + u32(_IFINDEX, socket.if_nametoindex(self._interface)) + extra
        return [dict(attributes(reply, _HEADER.size)) for reply in self._netlink.request(self._family, flags, body)]


def _peer(mac: bytes, info: dict[int, bytes], change: dict[int, int]) -> Peer:
    level = int.from_bytes(info.get(_SIGNAL_AVERAGE) or info.get(_SIGNAL, b""), "big", signed=True)
    unicast = change.get(_TX_PACKETS, 0), change.get(_TX_RETRIES, 0), change.get(_TX_FAILED, 0)
    counted = _TX_FAILED in change and any(unicast) and min(unicast) >= 0  # counts start again when a peer rejoins
    return Peer(mac, float(level) if level < 0 and change.get(_RX_PACKETS) else None, unicast if counted else None)
