"""`hedgehop flash`: write one machine's card, or a whole fleet's."""

import argparse
from importlib import metadata
from pathlib import Path
from typing import Literal

import msgspec

from groundstation.fleet import Fleet
from groundstation.roster import ROSTER, Roster
from hw import boards, ssh, target, tools
from hw.card import Cards
from hw.machine import Machine
from onboard.decoding import UNDECODABLE
from onboard.errors import UserError
from onboard.files import read_text, write_atomic

RECORD = "flashed.json"  # in the fleet's folder


class Record(msgspec.Struct):
    version: Literal[1]
    cards: dict[str, str]  # by machine, a digest of all that went on its card


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="a drone's or the station's folder, or the fleet's for every drone")
    add("--image", type=Path, required=True, help="64-bit Raspberry Pi OS, as .img or .img.xz")
    add("--to", type=Path, required=True, metavar="DEVICE_OR_FILE", help="for a fleet, a device or a folder")
    add("--board", required=True, choices=boards.BOARDS)
    add("--learner", action="store_true", help="add torch and turn on the learner")
    add("--ssh-key", type=Path, metavar="FILE", help="a public key that may log in as root (default: no login)")
    add("--yes", action="store_true", help="erase without asking; a fleet still waits for each card")
    add("--again", action="store_true", help="for a fleet, also write the cards that are up to date")


def run(args: argparse.Namespace) -> None:
    with tools.building() as work:
        if not args.image.is_file():
            raise UserError(f"{args.image} is not a file: download 64-bit Raspberry Pi OS Lite and name it")
        if args.to.exists() and args.to.samefile(args.image):
            raise UserError("--to is the image itself: name another file")
        (_flash_fleet if (Fleet(args.folder).station / ROSTER).exists() else _flash_one)(args, work)


def _flash_one(args: argparse.Namespace, work: Path) -> None:
    machine = Machine(args.folder, args.learner, boards.MAVLINK)
    target.at_stake(args.to)  # a refusal comes before the slow part
    _write(_prepare(args, machine, work), machine, args.to, ask=not args.yes)


def _flash_fleet(args: argparse.Namespace, work: Path) -> None:
    fleet, to_files = Fleet(args.folder), args.to.is_dir()
    if not to_files and not args.to.is_block_device():
        raise UserError(f"{args.to} is not a card or a folder: insert the first card, or make a folder for the images")
    drones = [Machine(fleet.drone(n), args.learner, boards.MAVLINK) for n in sorted(Roster.load(fleet.station).active)]
    record = Record(1, {}) if args.again else _read_record(args.folder / RECORD)
    ssh_key = args.ssh_key and ssh.read_public_key(args.ssh_key)
    context = args.image.name, args.image.stat().st_size, args.board, ssh_key, metadata.version("hedgehop")
    digests = {drone.name: drone.digest(*context, to_files and args.to.resolve()) for drone in drones}
    gone = {name for name in digests if to_files and not (args.to / f"{name}.img").exists()}
    left = [drone for drone in drones if drone.name in gone or record.cards.get(drone.name) != digests[drone.name]]
    print(f"{len(drones) - len(left)} of {len(drones)} cards are up to date")
    if not left:
        return
    cards = _prepare(args, left[0], work)
    for drone in left:
        if to_files:
            _write(cards, drone, args.to / f"{drone.name}.img", ask=not args.yes)
        else:
            _wait_for_card(drone.name, args.to, {name for name in digests if record.cards.get(name) == digests[name]})
            _write(cards, drone, args.to, ask=not args.yes)
        record.cards[drone.name] = digests[drone.name]
        write_atomic(args.folder / RECORD, msgspec.json.encode(record), 0o644)


def _wait_for_card(name: str, device: Path, done: set[str]) -> None:
    """A slip here must not cost the unpacked image, nor a card that the record counts as written."""
    while True:
        _answer(f"Put the card for {name} in {device} and press Enter. Ctrl-C stops; your place is kept. ")
        try:
            target.at_stake(device)
        except UserError as error:
            print(error)
            continue
        if (owner := target.owner(device)) not in done:
            return
        print(f"that is {owner}'s card, which is done: insert another, or pass --again to start over")


def _prepare(args: argparse.Namespace, machine: Machine, work: Path) -> Cards:
    cards = Cards(args.image, args.board, work, args.ssh_key and ssh.read_public_key(args.ssh_key))
    print(f"image: {cards.platform.arch}, Python {cards.platform.python}, first boot by {cards.first_boot}")
    print(f"radio: {machine.radio.summary()}")
    if machine.is_station and not args.ssh_key:
        print("without --ssh-key, this card's console cannot be reached")
    return cards


def _write(cards: Cards, machine: Machine, path: Path, ask: bool) -> None:
    contents = cards.contents(machine)
    if erased := target.at_stake(path):
        print(f"This erases {erased}")
        if ask and _answer(f"Type yes to write {machine.name}: ").strip().lower() != "yes":
            raise UserError(f"{path} is unchanged, since the answer was not yes")
    target.write(path, contents)
    print(f"{machine.name} is on {path}, and reads back correctly")


def _answer(question: str) -> str:
    try:
        return input(question)
    except EOFError:
        raise UserError("there is nobody to ask: run this in a terminal, or for one card pass --yes") from None


def _read_record(path: Path) -> Record:
    try:
        return msgspec.json.decode(read_text(path), type=Record) if path.exists() else Record(1, {})
    except UNDECODABLE as error:
        raise UserError(f"{path} is damaged ({error}): pass --again to start from the first card") from error
