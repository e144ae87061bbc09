"""The messages between neighbours, as they stand inside a sealed datagram. See docs/protocol.md."""

import struct
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from onboard.errors import Rejected
from onboard.motion import Place, Vector

INFINITY = 0xFFFF
NO_LEVEL = 127

Advert = tuple[int, int, int]  # destination, sequence number, metric
Report = tuple[int, int, int]  # neighbour, which of its last 8 hellos we heard, their dBm
Request = tuple[int, int, int, int]  # the neighbour asked, destination, least sequence number, hops left

_HELLO, _MOTION, _GOODBYE, _PROBE = 1, 2, 4, 8
_NO_BATTERY = 255
_COUNTS = struct.Struct("!BBBB")  # flags and the length of the extra, adverts, reports, requests
_HELLO_FIELDS = struct.Struct("!B6sBB")  # number, MAC, load, battery in percent
_MOTION_FIELDS = struct.Struct("!iih6b")  # degrees x 1e7, metres, velocity and course in 0.5 m/s
_ADVERT, _REPORT, _REQUEST = struct.Struct("!HHH"), struct.Struct("!HBb"), struct.Struct("!HHHB")
_PROBE_FIELDS = struct.Struct("!BH?")


class Motion(NamedTuple):
    place: Place
    velocity: Vector
    course: Vector  # the mean velocity that the sender expects of itself over the look-ahead


class Hello(NamedTuple):
    number: int  # counts hellos, modulo 256
    mac: bytes
    load: float  # 0 to 1
    battery: float | None
    motion: Motion | None
    extra: bytes = b""  # what the policy tells its neighbours, at most 15 bytes


class Beacon(NamedTuple):
    """A regular one holds a hello, and an urgent one what changed. A call, sent by unicast, requests and answers."""

    hello: Hello | None = None
    adverts: Sequence[Advert] = ()
    reports: Sequence[Report] = ()
    requests: Sequence[Request] = ()
    goodbye: bool = False


class Probe(NamedTuple):
    """A unicast that asks a neighbour if it is there, or the answer."""

    to: int
    asks: bool


def encode(message: Beacon | Probe) -> bytes:
    if isinstance(message, Probe):
        return _PROBE_FIELDS.pack(_PROBE, *message)
    hello, adverts, reports, requests, goodbye = message
    flags, parts = _GOODBYE * goodbye, []
    if hello:
        flags |= _HELLO | len(hello.extra) << 4
        battery = _NO_BATTERY if hello.battery is None else round(100 * hello.battery)
        parts.append(_HELLO_FIELDS.pack(hello.number, hello.mac, round(255 * hello.load), battery) + hello.extra)
        if hello.motion:
            flags |= _MOTION
            (lat, lon, alt), velocity, course = hello.motion
            speeds = [round(2 * v) if -63 < v < 63 else 126 if v > 0 else -126 for v in velocity + course]
            height = max(-32768, min(round(alt), 32767))
            parts.append(_MOTION_FIELDS.pack(round(lat * 1e7), round(lon * 1e7), height, *speeds))
    parts += starmap(_ADVERT.pack, adverts)
    parts += starmap(_REPORT.pack, reports)
    parts += starmap(_REQUEST.pack, requests)
    return _COUNTS.pack(flags, len(adverts), len(reports), len(requests)) + b"".join(parts)


def decode(data: bytes) -> Beacon | Probe:
    try:
        if data[0] == _PROBE:
            return Probe(*_PROBE_FIELDS.unpack(data)[1:])
        flags, adverts, reports, requests = _COUNTS.unpack_from(data)
        at, hello, motion = _COUNTS.size, None, None
        if flags & _HELLO:
            number, mac, load, battery = _HELLO_FIELDS.unpack_from(data, at)
            at += _HELLO_FIELDS.size + (flags >> 4)
            extra = data[at - (flags >> 4) : at]
            if flags & _MOTION:
                lat, lon, alt, vn, ve, vu, cn, ce, cu = _MOTION_FIELDS.unpack_from(data, at)
                at += _MOTION_FIELDS.size
                motion = Motion(Place(lat / 1e7, lon / 1e7, alt), (vn / 2, ve / 2, vu / 2), (cn / 2, ce / 2, cu / 2))
            hello = Hello(number, mac, load / 255, battery / 100 if battery <= 100 else None, motion, extra)
    except (struct.error, IndexError):
        raise Rejected("malformed") from None
    reports_at = at + adverts * _ADVERT.size
    requests_at = reports_at + reports * _REPORT.size
    if flags & _PROBE or requests_at + requests * _REQUEST.size != len(data):
        raise Rejected("malformed")
    return Beacon(
        hello,
        list(_ADVERT.iter_unpack(data[at:reports_at])),
        list(_REPORT.iter_unpack(data[reports_at:requests_at])),
        list(_REQUEST.iter_unpack(data[requests_at:])) if requests else [],
        bool(flags & _GOODBYE),
    )
