"""`hedgehop forecast`: who will be out of reach on planned missions."""

import argparse
from pathlib import Path

from groundstation.commands.arguments import place
from groundstation.commands.saving import save
from groundstation.console.settings import CONSOLE_FOLDER
from groundstation.folders import disk_errors, station_in
from groundstation.forecast import Forecast
from groundstation.missions import read_mission
from groundstation.watch import radio
from onboard.errors import Rejected, UserError
from onboard.output import report
from onboard.progress import working
from onboard.reports import MAX_BYTES

LEAST_RANGE_M, MOST_RANGE_M = 10, 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("missions", type=Path, nargs="+", metavar="MISSION", help="a .plan or .waypoints file for each drone")
    add("--station", type=place, required=True, metavar="LAT,LON,ALT", help="the antenna, in metres above sea level")
    add("--picture", type=Path, metavar="FILE", help="draw the forecast into this SVG file")
    add("--json", action="store_true", help="print one JSON object")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--fleet", type=Path, metavar="DIR", help="use the range that this fleet's station has learned")
    source.add_argument("--range", type=float, metavar="M", help=f"use this range (default: {radio.ASSUMED_RANGE_M:g})")


@disk_errors()
def run(args: argparse.Namespace) -> None:
    report(_forecast(args), args.json)


@working("forecasting")
def _forecast(args: argparse.Namespace) -> dict[str, object]:
    if args.picture and args.picture.suffix.lower() != ".svg":  # `--picture *.plan` would overwrite a mission
        raise UserError(f"--picture {args.picture} is not an SVG file: give a name that ends in .svg")
    missions = [read_mission(path, args.station) for path in args.missions]
    if args.fleet:
        forecast = Forecast(missions, args.station, _learned(args.fleet))
    elif args.range is None:
        forecast = Forecast(missions, args.station, radio.Radio(), "assumed: give --fleet DIR or --range M")
    elif LEAST_RANGE_M <= args.range <= MOST_RANGE_M:
        forecast = Forecast(missions, args.station, radio.Radio(args.range), "as given")
    else:
        raise UserError(f"--range {args.range:g} is out of bounds: give {LEAST_RANGE_M} to {MOST_RANGE_M} metres")
    if args.picture:
        save(args.picture, forecast.picture())
    return forecast.report()


def _learned(fleet: Path) -> radio.Radio:
    path = station_in(fleet) / CONSOLE_FOLDER / radio.FILE
    try:
        with path.open("rb") as file:
            return radio.Radio.decode(file.read(MAX_BYTES))
    except FileNotFoundError:
        raise UserError(f"{path} does not exist: name a fleet that has flown, or use --range") from None
    except Rejected:
        raise UserError(f"{path} is damaged: fly again to replace it, or use --range") from None
