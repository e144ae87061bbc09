"""Damages a valid input. Most changes keep its syntax, so that they get past the parser to the code behind it."""

import contextlib
import json
import math
import re

import msgspec

WHOLE = [
    0,
    1,
    2,
    3,
    -1,
    100,
    101,
    127,
    255,
    256,
    0x7FFF,
    -0x8000,
    0xFF01,
    0xFFFF,
    900_000_000,
    2**32,
    2**63 - 1,
    2**64 - 1,
]
REAL = [0.0, -0.5, 5e-324, 1e-9, 90.0, 1e12, -1e12, 1e29, 1e308, -1e308, math.inf, -math.inf, math.nan]
TEXT = ["", " ", ".", "..", "/", "\0", "\n", "é" * 70, "x" * 300, "<b>", "a..b", "-1"]
WORDS = [*map(repr, WHOLE + REAL), *map(json.dumps, TEXT), "9" * 5000, "true", "[]", "{}", "[[]]", "1979-05-27", "²"]
DEEP = 3000  # levels of nesting, which is more than Python's stack holds
PIECES = [b"\0", b"\xff", b"\xff" * 4, b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\0\x7c", b"\xff\x7b", b"\r", b"[" * DEEP]
TOKEN = re.compile(rb'"[^"\n]*"|-?\d[\d.]*|true|false')


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        data = (rng.random() < 0.8 and (_in_structure(data, rng) or _in_text(data, rng))) or _in_bytes(data, rng)
    return data


def _in_structure(data, rng):
    """JSON, or MessagePack with or without a byte before it."""
    with contextlib.suppress(ValueError, RecursionError, TypeError):
        if data.startswith(b"{"):
            if rng.random() < 0.05:
                return b'{"unknown":' + b"[" * DEEP + b"]" * DEEP + b"," + data[1:]
            return json.dumps(_changed(json.loads(data), rng)).encode()
    for skip in (0, 1):
        with contextlib.suppress(msgspec.MsgspecError, ValueError, RecursionError, TypeError):
            return data[:skip] + msgspec.msgpack.encode(_changed(msgspec.msgpack.decode(data[skip:]), rng))
    return None


def _changed(value, rng):
    if rng.random() < 0.03:
        return rng.choice([None, True, [], {}, [value], rng.choice(WHOLE + REAL + TEXT)])
    if value and isinstance(value, dict):
        pairs = _changed([list(pair) for pair in value.items()], rng)
        return dict(pairs)
    if value and isinstance(value, list):
        at = rng.randrange(len(value))
        copies = rng.choice([0, 2, 30]) if rng.random() < 0.1 else None
        return value[:at] + ([_changed(value[at], rng)] if copies is None else [value[at]] * copies) + value[at + 1 :]
    if isinstance(value, bytes):
        return mutate(value, rng)
    return not value if isinstance(value, bool) else rng.choice({float: REAL, str: TEXT}.get(type(value), WHOLE))


def _in_text(data, rng):
    if not (data.isascii() and (tokens := list(TOKEN.finditer(data)))):
        return None
    token = rng.choice(tokens)
    return data[: token.start()] + rng.choice(WORDS).encode() + data[token.end() :]


def _in_bytes(data, rng):
    at, piece = rng.randint(0, len(data)), rng.choice([rng.randbytes(1), rng.choice(PIECES)])
    replaced = data[:at] + piece + data[at + len(piece) :]
    return rng.choice([replaced, replaced, replaced, data[:at] + piece + data[at:], data[:at], data + data[at:]])
