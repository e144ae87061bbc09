"""`hedgehop models`: see and steer what the fleet runs. It works whether or not the station is running."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from groundstation import orders
from groundstation.commands.arguments import add_actions
from groundstation.fleet import lock
from groundstation.folders import disk_errors, station_in
from groundstation.publisher import Publisher
from groundstation.reputation import Reputation
from groundstation.requests import GROUND_FOLDER, request
from groundstation.roster import Roster
from onboard.drivers.store import Store
from onboard.output import report

ACTIONS = {
    "list": "show each slot's model, and the drones that are distrusted or have set the model aside",
    "show": "show a model's signature and figures, and its slot's history",
    "promote": "release a candidate that the station held back",
    "rollback": "release an earlier model again, as a new version",
    "freeze": "stop all changes to models, until it is turned off",
    "pardon": "end a drone's quarantine",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = add_actions(parser, ACTIONS, "the station's folder, or the fleet's")
    for name in ("show", "promote", "rollback"):
        actions[name].add_argument("slot", metavar="SLOT", help="such as qls, lstm or hedge")
    for name, default in (("show", "the current one"), ("rollback", "the one before; 0 is the shipped model")):
        actions[name].add_argument("version", type=int, nargs="?", metavar="VERSION", help=f"default: {default}")
    actions["rollback"].add_argument("--freeze", action="store_true", help="and keep it: freeze at the same moment")
    actions["freeze"].add_argument("--off", action="store_true", help="let models change again")
    actions["pardon"].add_argument("node", type=int, metavar="ID")


class _Shelf(Store):
    """A stopped station's state, as a `Backend`."""

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """The station broadcasts its current models when it starts."""


@disk_errors()
def run(args: argparse.Namespace) -> None:
    order = {name: value for name, value in vars(args).items() if name in orders.Order.__struct_fields__}
    report(_ask(station_in(args.folder), order), args.json)


def _ask(station: Path, order: dict[str, Any]) -> dict[str, Any]:
    signing_key, folder = Roster.load(station).signing_key, station / GROUND_FOLDER
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock(folder) as ours:  # running ground services hold this lock
        if not ours:
            return request(station, "models", **order)
        with contextlib.closing(_Shelf(folder)) as shelf, shelf.durably():
            return orders.obey(order, Publisher(signing_key, shelf), Reputation(shelf))
