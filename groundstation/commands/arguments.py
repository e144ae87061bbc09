"""Arguments that several commands take."""

import argparse
from pathlib import Path

from groundstation.position import parse_place
from onboard.errors import UserError
from onboard.motion import Place


def add_actions(
    parser: argparse.ArgumentParser, summaries: dict[str, str], folder: str
) -> dict[str, argparse.ArgumentParser]:
    """A parser for each action of `COMMAND ACTION DIR [--json]`. `folder` is the help for DIR."""
    choices = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions = {name: choices.add_parser(name, help=summary, description=summary) for name, summary in summaries.items()}
    for action in actions.values():
        action.add_argument("folder", type=Path, metavar="DIR", help=folder)
        action.add_argument("--json", action="store_true", help="print one JSON object")
    return actions


def place(text: str) -> Place:
    try:
        return parse_place(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(error) from None
