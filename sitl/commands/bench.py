"""`hedgehop bench`: run a benchmark's cases and print its summary."""

import argparse
from pathlib import Path

from onboard.output import report
from sitl.bench import runner

DEFAULT_SEEDS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=f"one of: {', '.join(runner.names())}")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="see `hedgehop bench NAME --help`")
    parser.set_defaults(parser_class=type(parser))


def run(args: argparse.Namespace) -> None:
    """The flags are parsed only now, so that only the chosen bench is imported."""
    bench = runner.find(args.name)
    parser = args.parser_class(prog=f"hedgehop bench {args.name}", description=bench.__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--seeds", type=_count, default=DEFAULT_SEEDS, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep each result here, and resume from those it holds")
    parser.add_argument("--jobs", type=_count, metavar="N", help="cases at once (one a core; one if in real time)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the cases on this Dask cluster")
    if hasattr(bench, "add_arguments"):
        bench.add_arguments(parser)
    options = parser.parse_args(args.flags)
    report(runner.run(args.name, options), options.json)


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1000000")
    return int(text)
