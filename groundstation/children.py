"""Both ends of starting one of the station's own processes: `python -m MODULE STATION_FOLDER CONFIG_AS_JSON`."""

import contextlib
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import msgspec

from onboard.config import Config
from onboard.drivers.child import Child
from onboard.errors import UserError

NICENESS = 10  # well below routing, but not starved on a busy laptop


class Program(Protocol):
    def run(self) -> None: ...


def child(name: str, module: str, station: Path, config: Config) -> Child:
    station = station.resolve()
    if config.models:
        config = msgspec.structs.replace(config, models=str(Path(config.models).resolve()))
    arguments = [str(station), msgspec.json.encode(config).decode()]
    return Child(name, ["nice", f"-n{NICENESS}", sys.executable, "-m", module, *arguments], station)


def main(name: str, start: Callable[[Path, Config, contextlib.ExitStack], Program]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C during a slow import must not print a traceback
    logging.basicConfig(level=logging.INFO, format=f"%(levelname)s {name}: %(message)s")
    _, station, config = sys.argv
    try:
        with contextlib.ExitStack() as opened:
            start(Path(station), msgspec.json.decode(config, type=Config), opened).run()
    except (UserError, OSError) as error:
        sys.exit(f"hedgehop: the {name} cannot run: {error}")
