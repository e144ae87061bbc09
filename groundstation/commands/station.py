"""`hedgehop station`: the mesh agent, with the broker and the ground services."""

import argparse
import importlib.util

from groundstation.commands.arguments import place
from onboard import config
from onboard.commands import node
from onboard.errors import UserError
from onboard.host import STATION


def add_arguments(parser: argparse.ArgumentParser) -> None:
    node.add_arguments(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--gps",
        metavar="SOURCE",
        help="follow a GPS receiver: gpsd, gpsd:HOST:PORT, or NMEA from DEVICE:BAUD, udpin:HOST:PORT or tcp:HOST:PORT",
    )
    where.add_argument(
        "--position",
        type=place,
        metavar="LAT,LON,ALT",
        help="where the antenna stands, in degrees and metres above sea level; write it as --position=LAT,LON,ALT",
    )


def run(args: argparse.Namespace) -> None:
    settings = config.load(args.folder, args)
    if settings.node != STATION:
        raise UserError(f"{args.folder} is a drone's folder: run `hedgehop node`, or name the station's")
    if args.watch:
        if args.gps:
            raise UserError("--watch does not follow a GPS receiver: give --position, or neither")
        return node.watch(args.folder, settings, args.position)
    for module in ("torch", "onnx"):
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(name=module)
    from groundstation.station import serve

    serve(args.folder, settings, args.position, args.gps)
