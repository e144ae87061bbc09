"""The messages between two machines about bundles, as they stand inside a sealed datagram."""

from enum import IntEnum
from typing import Annotated

import msgspec
from msgspec import Meta

from onboard.carry.bundle import HEADER_BYTES, ID_BYTES, MAX_LIFE_S, RECEIPT_BYTES
from onboard.decoding import UNDECODABLE
from onboard.errors import Rejected

VERSION = b"\x01"
# Each of these fills a datagram.
CHUNK_BYTES = 1384
ITEMS_PER_OFFER = 8
RECEIPTS_PER_MESSAGE = 40

MAX_BURST = 24  # chunks that one pull may ask for

Id = Annotated[bytes, Meta(min_length=ID_BYTES, max_length=ID_BYTES)]
PackedHeader = Annotated[bytes, Meta(min_length=HEADER_BYTES, max_length=HEADER_BYTES)]
Receipt = Annotated[bytes, Meta(min_length=RECEIPT_BYTES, max_length=RECEIPT_BYTES)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Degrees = Annotated[float, Meta(ge=-360, le=360)]
Index = Annotated[int, Meta(ge=0, le=1 << 32)]


class Verdict(IntEnum):
    NO = 0
    LATER = 1
    TAKING = 2
    TAKEN = 3
    HELD = 4
    DAMAGED = 5  # what arrived does not match the header


class Item(msgspec.Struct, frozen=True, array_like=True):
    header: PackedHeader
    life_s: Annotated[float, Meta(ge=0, le=MAX_LIFE_S)]  # what is left
    share: Share
    bar: Amount
    promise: Amount
    sighting: tuple[Amount, Degrees, Degrees, Amount] | None  # of the destination: age, latitude, longitude, speed


class Offer(msgspec.Struct, frozen=True, array_like=True, tag=1):
    trust: Annotated[float, Meta(ge=1e-9, le=1)]  # the sender's, in the receiver
    items: Annotated[list[Item], Meta(max_length=ITEMS_PER_OFFER)]


class Answer(msgspec.Struct, frozen=True, array_like=True, tag=2):
    verdicts: list[tuple[Id, Verdict]]
    share: Share = 0.0  # with TAKEN, those of the new copy
    bar: Amount = 0.0


class Pull(msgspec.Struct, frozen=True, array_like=True, tag=3):
    id: Id
    chunks: Annotated[list[Index], Meta(max_length=MAX_BURST)]


class Chunk(msgspec.Struct, frozen=True, array_like=True, tag=4):
    id: Id
    index: Index
    last: bool  # of its burst
    busy: bool  # the sender has live traffic
    data: bytes


class Receipts(msgspec.Struct, frozen=True, array_like=True, tag=5):
    receipts: list[Receipt]


Message = Offer | Answer | Pull | Chunk | Receipts

_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def encode(message: Message) -> bytes:
    return VERSION + msgspec.msgpack.encode(message)


def decode(payload: bytes) -> Message:
    if payload[:1] != VERSION:
        raise Rejected("other_version")
    try:
        return _decoder.decode(payload[1:])
    except UNDECODABLE:
        raise Rejected("malformed") from None
