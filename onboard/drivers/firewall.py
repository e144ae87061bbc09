"""Whether a firewall drops the packets that we would relay. Docker's does, by default.

It reads nftables, which also holds what today's `iptables` writes, and legacy iptables, which Jetsons use. It
follows the rules that hold for every packet from the mesh interface back to it, and passes over narrower ones.
"""

import contextlib
import os
import socket
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from onboard.drivers import netlink
from onboard.drivers.netlink import attributes

DROP, ACCEPT, _JUMP, _GOTO, _RETURN = 0, 1, -3, -4, -5  # verdicts, as nftables numbers them
MAX_DEPTH = 16  # of jumps, as in the kernel

_GET_CHAINS, _GET_RULES, _FORWARD = 0xA04, 0xA07, 2
_FAMILIES = (1, 2)  # inet and ip
_INTERFACE_INDEX, _INTERFACE_NAME, _PROTOCOL = (4, 5), (6, 7), 15  # keys of `meta`
_HARMLESS = (b"counter\0", b"log\0")
_LEGACY_TABLES = Path("/proc/net/ip_tables_names")
_GET_INFO, _GET_ENTRIES, _INFO = 64, 65, struct.Struct("=32sI5I5III")
# Address masks; interfaces and their masks; protocol, flags, inversions; offsets of the target and the next rule.
_ENTRY = struct.Struct("=8x8s16s16s16s16sHBB4xHH20x")
_LEGACY_GOTO = 0x2

Rule = tuple[int, object]  # a verdict, and the chain to which it leads


def dropped_by(interface: str) -> str | None:
    """The name of the table at fault. Raises OSError if we may not look."""
    name = os.fsencode(interface).ljust(16, b"\0")
    return _nftables(name, socket.if_nametoindex(interface)) or _legacy(name)


def remedy(table: str, interface: str) -> str:
    if table in ("ip filter", "legacy filter"):
        program = "iptables-legacy" if table == "legacy filter" else "iptables"
        return f"{program} -I FORWARD -i {interface} -o {interface} -j ACCEPT"
    return f"put `iifname {interface} oifname {interface} accept` first in the forward chain of table {table}"


def _follow(chains: Mapping[object, Sequence[Rule]], chain: object, depth: int = 0) -> int | None:
    for verdict, target in chains.get(chain, ()) if depth < MAX_DEPTH else ():
        if verdict in (DROP, ACCEPT, _RETURN):
            return None if verdict == _RETURN else verdict
        if (result := _follow(chains, target, depth + 1)) is not None or verdict == _GOTO:
            return result
    return None


def _nftables(name: bytes, index: int) -> str | None:
    try:
        with contextlib.closing(netlink.Netlink(netlink.NETFILTER)) as channel:
            hooked = [c for c in _dump(channel, _GET_CHAINS) if _integer(_fields(c[1].get(4)).get(1)) == _FORWARD]
            rules = _dump(channel, _GET_RULES) if hooked else []
    except PermissionError:
        raise
    except OSError:  # a kernel without nftables
        return None
    tables: dict[object, dict[object, list[Rule]]] = defaultdict(lambda: defaultdict(list))
    for family, rule in rules:
        if found := _nft_rule(rule.get(4, b""), name, index):
            tables[family, rule[1]][rule[2]].append(found)
    for family, chain in hooked:
        verdict = _follow(tables[family, chain[1]], chain[3])
        if (_integer(chain.get(5)) if verdict is None else verdict) == DROP:
            return f"{'inet' if family == 1 else 'ip'} {chain[1][:-1].decode(errors='replace')}"
    return None


def _dump(channel: netlink.Netlink, kind: int) -> list[tuple[int, dict[int, bytes]]]:
    replies = channel.request(kind, netlink.DUMP, bytes(4))
    return [(reply[0], _fields(reply[4:])) for reply in replies if reply[0] in _FAMILIES]


def _nft_rule(expressions: bytes, name: bytes, index: int) -> Rule | None:
    """Attributes are numbered as in nf_tables.h."""
    known = {_PROTOCOL: bytes([socket.AF_INET])} | dict.fromkeys(_INTERFACE_NAME, name)
    known |= dict.fromkeys(_INTERFACE_INDEX, struct.pack("=I", index))
    loaded = b""
    for _, expression in attributes(expressions):
        kind, settings = _fields(expression)[1], _fields(_fields(expression).get(2))
        if kind == b"meta\0" and (key := _integer(settings.get(2))) in known:
            loaded = known[key]
        elif kind == b"cmp\0" and (operator := _integer(settings[2])) in (0, 1):  # equal, not equal
            if loaded.startswith(_fields(settings[3])[1]) == operator:
                return None
        elif kind == b"immediate\0" and (verdict := _fields(_fields(settings[2]).get(2))):
            return _integer(verdict[1]), verdict.get(2)
        elif kind == b"reject\0" or (kind == b"target\0" and settings[1] == b"REJECT\0"):
            return DROP, None
        elif kind not in _HARMLESS:
            return None
    return None


def _legacy(name: bytes) -> str | None:
    if not _LEGACY_TABLES.exists():
        return None
    with contextlib.suppress(PermissionError):  # only root may read the list; the socket needs just our capabilities
        if "filter" not in _LEGACY_TABLES.read_text().split():
            return None
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        try:
            info = _INFO.unpack(_exchange(raw, _GET_INFO, b"filter".ljust(_INFO.size, b"\0")))
        except FileNotFoundError:
            return None
        table = _exchange(raw, _GET_ENTRIES, struct.pack("=32sI4x", b"filter", info[-1]) + bytes(info[-1]))[40:]
    chains: dict[object, list[Rule]] = {}
    waiting: list[object] = [forward := info[2 + _FORWARD]]
    while waiting:
        if isinstance(start := waiting.pop(), int) and start not in chains:
            chains[start] = list(_legacy_rules(table, start, name))
            waiting += [target for _, target in chains[start]]
    return "legacy filter" if _follow(chains, forward) == DROP else None


def _legacy_rules(table: bytes, at: int, name: bytes) -> Iterator[Rule]:
    """A chain is named by its offset, and ends with a rule that holds for every packet."""
    while at < len(table):
        masks, arriving, leaving, *interface_masks, protocol, flags, inverted, target_at, size = _ENTRY.unpack_from(
            table, at
        )
        target, verdict = struct.unpack_from("=2x29sxi", table, at + target_at)
        at += max(size, _ENTRY.size)
        fits = [
            all(not (ours ^ theirs) & bit for ours, theirs, bit in zip(name, wanted, mask, strict=True))
            for wanted, mask in zip((arriving, leaving), interface_masks, strict=True)
        ]
        narrower = any(masks) or protocol or flags & ~_LEGACY_GOTO or target_at != _ENTRY.size
        if narrower or fits != [not inverted & 1, not inverted & 2]:
            continue
        if not target.strip(b"\0") and verdict >= 0:
            yield _GOTO if flags else _JUMP, verdict
        elif not target.strip(b"\0") or target.startswith(b"REJECT\0"):
            yield DROP if target[0] else {-1: DROP, -2: ACCEPT}.get(verdict, _RETURN), None
            return


def _exchange(raw: socket.socket, option: int, request: bytes) -> bytes:
    """Python's getsockopt cannot pass data in."""
    import ctypes

    buffer, size = ctypes.create_string_buffer(request, len(request)), ctypes.c_uint32(len(request))
    if ctypes.CDLL(None, use_errno=True).getsockopt(
        raw.fileno(), socket.IPPROTO_IP, option, buffer, ctypes.byref(size)
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return buffer.raw


def _fields(data: bytes | None) -> dict[int, bytes]:
    return dict(attributes(data or b""))


def _integer(value: bytes | None) -> int:
    """-1 for an attribute that is absent."""
    return -1 if value is None else int.from_bytes(value, "big", signed=True)
