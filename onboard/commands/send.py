"""`hedgehop send`: put a copy of a file in a machine's outbox. The agent need not be running."""

import argparse
import fcntl
import re
import secrets
from pathlib import Path

from onboard import config
from onboard.carry import boxes
from onboard.carry.bundle import ID_BYTES, MAX_LIFE_S, MAX_PRIORITY, sealed_size
from onboard.carry.keys import DIRECTORY, Keys
from onboard.carry.shelf import BLOCK, write
from onboard.drivers.shelf import DiskShelf
from onboard.errors import UserError
from onboard.host import STATION
from onboard.output import report

UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the sending machine's folder")
    parser.add_argument("file", metavar="FILE", type=Path, help="it is copied, and stays where it is")
    parser.add_argument("--to", metavar="NODE", type=_node, default=STATION, help="a drone's id, or station (default)")
    parser.add_argument(
        "--priority",
        metavar="P",
        type=int,
        choices=range(MAX_PRIORITY + 1),
        default=boxes.DEFAULT_PRIORITY,
        help=f"0 to {MAX_PRIORITY}; higher goes first (default: %(default)s)",
    )
    parser.add_argument(
        "--expires",
        metavar="T",
        type=_duration,
        default=boxes.DEFAULT_LIFE_S,
        help="how long to try, such as 90s, 10m, 2h or 7d (default: 1d)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    settings = config.load(args.folder)
    if args.to == settings.node:
        raise UserError(f"{args.folder} is the destination's own folder: name another machine with --to")
    if args.to not in Keys.load(args.folder).peers:
        raise UserError(f"node {args.to} is not in {args.folder / DIRECTORY}: check the id, or copy that file again")
    order = boxes.Order(1, boxes.safe_name(args.file.name), args.to, args.priority, args.expires)
    try:
        if not args.file.is_file():
            raise UserError(f"{args.file} is not a file: check the path, and pack a folder into one file first")
        size = _queue(args.folder, args.file, order, settings.carry.store_bytes)
    except OSError as error:
        raise UserError(f"cannot send {args.file} ({error}): check the permissions and the free space") from error
    queued = {"queued": order.name, "bytes": size, "to": args.to, "priority": args.priority, "expires_s": args.expires}
    report(queued, args.json)


def _queue(folder: Path, file: Path, order: boxes.Order, capacity: int) -> int:
    shelf, draft, size = DiskShelf(folder), f"{boxes.SENDING}/.draft", file.stat().st_size
    outbox = boxes.Outbox(shelf, capacity)
    with file.open("rb") as content, (folder / "keys/node.key").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # sends take turns at the draft, and at the last of the room
        if sealed_size(size) > (free := outbox.free(incoming=size)):
            raise UserError(
                f"the carry store is full: {file.name} needs {sealed_size(size):,} bytes and {max(free, 0):,} are free;"
                " wait for deliveries, free the disk, or raise `store_mb` under [carry] in config.toml"
            )
        write(shelf, draft, iter(lambda: content.read(BLOCK), b""))
        outbox.accept(draft, secrets.token_hex(ID_BYTES), order)
    return size


def _node(text: str) -> int:
    if text.lower() == "station":
        return STATION
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a drone's id nor `station`")
    return int(text)


def _duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text.lower())
    if not match or not 1 <= (seconds := float(match[1]) * UNITS_S[match[2]]) <= MAX_LIFE_S:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time from 1s to {MAX_LIFE_S // UNITS_S['d']}d")
    return seconds
