"""Contact traces in The ONE simulator's format: lines of `TIME CONN A B up|down [INTERFACE]`."""

import math
from pathlib import Path
from typing import NamedTuple

from onboard.errors import UserError
from onboard.files import read_text

MAX_BYTES = 64 << 20  # about a million contacts
MAX_NODES = 2000
MESSAGE_EVENTS = {"C", "S", "DE", "A", "DR", "R"}  # the format's other lines; the bench makes its own traffic


class Contact(NamedTuple):
    start: float
    end: float
    a: int
    b: int


def read_trace(path: Path) -> list[Contact]:
    """Nodes are numbered from 0 as they appear, and time starts at the first event."""
    events = []
    nodes: dict[str, int] = {}
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        words = line.partition("#")[0].upper().split()
        if not words or (len(words) > 2 and words[1] in MESSAGE_EVENTS):
            continue
        match words:
            case [time, "CONN", a, b, "UP" | "DOWN" as state, *interface] if a != b and len(interface) < 2:
                pair = sorted(nodes.setdefault(name, len(nodes)) for name in (a, b))
                events.append((_seconds(time, f"{path}, line {number}"), state == "UP", pair[0], pair[1], interface))
            case _:
                raise UserError(f"{path}, line {number}: {line[:60]!r} is no event: write `TIME CONN A B up` or `down`")
        if len(nodes) > MAX_NODES:
            raise UserError(f"{path}, line {number}: more than {MAX_NODES} nodes: cut the trace down")
    events.sort(key=lambda event: event[0])
    contacts = []
    since: dict[tuple[int, int], float] = {}
    interfaces: dict[tuple[int, int], set[str]] = {}  # a pair is in contact while any of these is up
    for at, up, first, second, interface in events:
        live, at = interfaces.setdefault((first, second), set()), at - events[0][0]
        if up:
            live.add("".join(interface))
            since.setdefault((first, second), at)
        else:
            live.discard("".join(interface))
            if not live and (first, second) in since:
                contacts.append(Contact(since.pop((first, second)), at, first, second))
    contacts += [Contact(start, events[-1][0] - events[0][0], *ends) for ends, start in since.items()]
    if not any(contact.end > contact.start for contact in contacts):
        raise UserError(f"{path} holds no contact that lasts: give a file of `TIME CONN A B up` and `down` lines")
    return sorted(contacts)


def _seconds(text: str, where: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e11:
        raise UserError(f"{where}: {text[:30]!r} is not a time: write seconds, such as 12.5")
    return seconds
