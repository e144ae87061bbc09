"""The `hedgehop` command. A subcommand's module is imported only when that subcommand runs."""

import argparse
import logging
import os
import sys
import time
from importlib import metadata
from typing import NamedTuple, NoReturn

from onboard.errors import UserError

ENTRY_POINTS = "hedgehop.commands"
STARTED = time.monotonic()  # before any slow import


class Command(NamedTuple):
    summary: str
    extra: str | None = None  # what to install when one of its imports is missing


COMMANDS = {
    "fleet": Command("make and manage a fleet's configs and keys", "station"),
    "node": Command("run the onboard agent"),
    "station": Command("run the ground station", "station"),
    "status": Command("show the neighbours, routes and counters of a running agent"),
    "send": Command("send a file, which other drones carry if there is no route"),
    "models": Command("list, roll back and freeze the fleet's models", "station"),
    "forecast": Command("say who will be out of reach on planned missions", "station"),
    "debrief": Command("write a report of a recorded flight", "station"),
    "flash": Command("write a drone's or the station's card", "hardware"),
    "install": Command("make an offline package for a Jetson or another Debian system", "hardware"),
    "radio": Command("bring the radio up and keep it up"),
    "doctor": Command("check that this machine is fit to fly"),
    "sitl": Command("fly real agents in network namespaces", "sitl"),
    "sim": Command("fly the router in a seeded simulation", "sitl"),
    "train": Command("train a link model", "sitl"),
    "bench": Command("run a benchmark", "sitl"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def main(argv: list[str] | None = None) -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it on import, here and in our children
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # read as numpy loads; on our small arrays, threads only spin
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except UserError as error:
        print(f"hedgehop: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `hedgehop status | head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if not error.filename:
            raise
        print(f"hedgehop: cannot use {error.filename} ({error.strerror}): check that path", file=sys.stderr)
        return 1


def _dispatch(argv: list[str]) -> int:
    distribution = metadata.distribution("hedgehop")
    installed = distribution.entry_points.select(group=ENTRY_POINTS)
    parser = Parser(prog="hedgehop", description=distribution.metadata["Summary"])
    parser.add_argument("--version", action="version", version=f"hedgehop {distribution.version}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        if name in installed.names:
            choices.add_parser(name, help=command.summary)
    name = parser.parse_args(argv[:1] or ["--help"]).command
    command = COMMANDS[name]
    try:
        module = installed[name].load()
        parser = Parser(prog=f"hedgehop {name}", description=f"{command.summary[0].upper()}{command.summary[1:]}.")
        module.add_arguments(parser)
        return module.run(parser.parse_args(argv[1:])) or 0
    except ModuleNotFoundError as error:
        raise UserError(f"`{name}` needs {error.name}: {_remedy(error.name, command)}") from error


def _remedy(missing: str | None, command: Command) -> str:
    if missing in ("fcntl", "resource"):
        return "run it on Linux"
    return f"pip install 'hedgehop[{command.extra}]'" if command.extra else "install hedgehop again"
