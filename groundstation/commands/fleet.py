"""`hedgehop fleet`: make and change a fleet's folder."""

import argparse
from pathlib import Path

from groundstation import backup
from groundstation.commands.arguments import add_actions
from groundstation.fleet import Fleet
from groundstation.folders import disk_errors
from groundstation.roster import MAX_DRONES
from onboard import config
from onboard.errors import UserError
from onboard.host import STATION
from onboard.output import report

ACTIONS = {
    "init": "make a folder with a config and keys for the station and for each drone",
    "add": "add drones, or a replacement for a revoked one",
    "list": "show the drones and the state of their keys",
    "revoke": "shut a drone out of the broker",
    "rekey": "replace every key that a drone holds",
    "repair": "write missing or wrong key files again, as after a power cut",
    "backup": "write the fleet's secrets, configs and models to one file",
    "restore": "make a fleet's folder from a backup, as on a new laptop",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = add_actions(parser, ACTIONS, "the fleet's folder")
    actions["init"].add_argument("--nodes", type=int, required=True, metavar="N", help="how many drones")
    actions["init"].add_argument(
        "--prefix", default=config.DEFAULTS.prefix, help="the mesh's /16 network (default %(default)s)"
    )
    actions["add"].add_argument("nodes", type=int, nargs="*", metavar="ID", help="default: the next id")
    actions["revoke"].add_argument("node", type=int, metavar="ID")
    for name in ("backup", "restore"):
        actions[name].add_argument("file", type=Path, metavar="FILE", help="the backup")


@disk_errors()
def run(args: argparse.Namespace) -> None:
    report(_act(Fleet(args.folder), args), args.json)


def _act(fleet: Fleet, args: argparse.Namespace) -> dict[str, object]:
    advice = None
    match args.action:
        case "init":
            _check_init(args.nodes, args.prefix)
            fleet.init(args.nodes, args.prefix)
            advice = f"copy each folder in {fleet.folder / 'nodes'} to its drone, and run `hedgehop fleet backup`"
        case "add":
            advice = "; ".join(f"copy {fleet.drone(node)} to drone {node}" for node in fleet.add(args.nodes))
        case "revoke":
            fleet.revoke(args.node)
            advice = f"drone {args.node} still holds the mesh and radio keys: run `hedgehop fleet rekey` after landing"
        case "rekey":
            fleet.rekey()
            advice = (
                "copy each drone's `keys` folder to it, and restart its radio and agent and the station's; a drone with"
                " the old keys is not heard. Run `hedgehop fleet backup` again: an older backup holds the old keys"
            )
        case "repair":
            fleet.repair()
        case "backup":
            backup.save(fleet, args.file)
            advice = f"keep {args.file} secret: whoever has it can act as your station"
        case "restore":
            backup.restore(fleet, args.file)
            advice = "start the station; the drones need no change. Never run the old station beside it"
    return {"drones": fleet.describe()} | ({"next": advice} if advice else {})


def _check_init(drones: int, prefix: str) -> None:
    if not 1 <= drones <= MAX_DRONES:
        raise UserError(f"a fleet cannot have {drones} drones; give --nodes from 1 to {MAX_DRONES}")
    try:
        config.Config(version=config.VERSION, node=STATION, prefix=prefix)
    except ValueError as error:
        raise UserError(str(error)) from error
