"""For state in which a flipped bit would still parse, and then do harm: weights, orders, times of expiry."""

import zlib

from onboard.errors import Rejected

_BYTES = 4


def added(data: bytes) -> bytes:
    """The checksum starts from 1, so that a file of zeros does not pass."""
    return data + zlib.crc32(data, 1).to_bytes(_BYTES, "big")


def removed(stored: bytes | None) -> bytes:
    """Raises `Rejected` for what is missing or damaged."""
    if not stored or added(stored[:-_BYTES]) != stored:
        raise Rejected("damaged")
    return stored[:-_BYTES]
