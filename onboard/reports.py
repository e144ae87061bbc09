"""What drones and the station tell each other, as MessagePack arrays that start with the format's version."""

from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from onboard.decoding import UNDECODABLE
from onboard.errors import Rejected

MAX_BYTES = 16_384
MAX_FOCUS = 4  # links of one drone that can be looked at closely at once
MAX_NAME = 32
MAX_LISTED = 256  # links in one report; an honest drone lists 16

_T = TypeVar("_T")
NodeId = Annotated[int, Meta(ge=0, le=0xFFFF)]
Percent = Annotated[int, Meta(ge=0, le=100)]
Name = Annotated[str, Meta(max_length=MAX_NAME)]
_Small = Annotated[int, Meta(ge=-32768, le=32767)]
_Degrees = Annotated[int, Meta(ge=-1_800_000_000, le=1_800_000_000)]
_Latitude = Annotated[int, Meta(ge=-900_000_000, le=900_000_000)]


class About(msgspec.Struct, frozen=True, array_like=True):
    """What stays the same during a run."""

    release: Name
    router: Name
    mac: Annotated[bytes, Meta(max_length=6)]


class Look(msgspec.Struct, frozen=True, array_like=True):
    """One link, close up."""

    neighbour: NodeId
    heard: Percent  # of its last hellos
    heard_there: Percent
    dbm_there: _Small | None
    experts: Annotated[dict[Name, Percent], Meta(max_length=16)]


class Detail(msgspec.Struct, frozen=True, array_like=True):
    """What a drone adds while someone watches."""

    target: tuple[_Small, _Small, _Small] | None  # metres north, east and up to the end of its leg
    reason: Name  # why its route to the station last changed
    changed_s: _Small  # how long ago
    looks: Annotated[list[Look], Meta(max_length=MAX_FOCUS)] = []
    about: About | None = None


class Status(msgspec.Struct, frozen=True, array_like=True):
    format: Literal[1]
    position: tuple[_Latitude, _Degrees, _Small] | None  # degrees x 1e7, metres above sea level
    velocity: tuple[_Small, _Small, _Small] | None  # north, east and up, in dm/s
    battery: Percent | None
    via: NodeId | None  # the next hop to the station
    quality: Percent  # MLS of that path
    links: Annotated[list[tuple[NodeId, Percent, _Small | None]], Meta(max_length=MAX_LISTED)]  # neighbour, SLS, dBm
    models: dict[Name, Annotated[int, Meta(ge=0)]]  # the version in each slot
    detail: Detail | None = None


class Reach(msgspec.Struct, frozen=True, array_like=True):
    """The station's own routes. They cost no airtime, and tell of a loss before a missing report can."""

    format: Literal[1]
    routes: dict[NodeId, Percent]  # the MLS of the path to each drone


class Watch(msgspec.Struct, frozen=True, array_like=True):
    """Asks one drone for faster and fuller reports. It lapses by itself."""

    format: Literal[1]
    gap_ms: Annotated[int, Meta(ge=500, le=5000)]
    focus: Annotated[list[NodeId], Meta(max_length=MAX_FOCUS)]  # the neighbours whose links are being looked at
    about: bool


class _Samples(msgspec.Struct, array_like=True):
    format: Literal[1]
    model: Name
    width: Annotated[int, Meta(ge=2, le=256)]
    data: bytes


class Samples(NamedTuple):
    model: str
    rows: NDArray[np.uint8]  # features, then the label


def decode(payload: bytes, kind: type[_T], limit: int = MAX_BYTES) -> _T:
    if len(payload) > limit:
        raise Rejected("too_large")
    try:
        return msgspec.msgpack.decode(payload, type=kind)
    except UNDECODABLE:
        raise Rejected("malformed") from None


encode = msgspec.msgpack.encode


def decode_status(payload: bytes) -> Status:
    return decode(payload, Status)


def encode_samples(samples: Samples) -> bytes:
    return encode(_Samples(1, samples.model, samples.rows.shape[1], samples.rows.tobytes()))


def decode_samples(payload: bytes) -> Samples:
    message = decode(payload, _Samples)
    if len(message.data) % message.width:
        raise Rejected("malformed")
    return Samples(message.model, np.frombuffer(message.data, np.uint8).reshape(-1, message.width))
