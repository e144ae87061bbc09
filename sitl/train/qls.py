"""The offline link model, from simulated flights or from a station's stored samples."""

import argparse
from pathlib import Path
from typing import Any

from onboard.errors import UserError
from onboard.progress import working

MIN_SAMPLES = 1000
MAX_SAMPLES = 300_000  # more do not lower the held-out error
HELD_OUT_SHARE = 0.15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--flights", type=int, default=60, metavar="N", help="flights to simulate (default: 60)")
    source.add_argument("--station", type=Path, metavar="DIR", help="use this station's stored samples instead")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from groundstation.store import read_samples
    from onboard.history import as_floats
    from onboard.links.learned import Learned
    from sitl import samples
    from sitl.parallel import parallel_map
    from training import offline

    if args.station:
        rows, source = read_samples(args.station, Learned.model), "--station DIR"
    else:
        scenarios = [samples.varied(1000 * args.seed + flight) for flight in range(args.flights)]
        flights = parallel_map(samples.collect, scenarios, jobs=args.jobs, scheduler=args.scheduler, label="flying")
        parts = [rows for flight in flights for rows in flight.values()]
        rows, source = np.concatenate(parts) if parts else np.empty((0, 0), np.uint8), f"--flights {args.flights}"
    if len(rows) < MIN_SAMPLES:
        raise UserError(f"{len(rows)} samples are too few: fly more, until there are {MIN_SAMPLES}")
    cut = round(len(rows) * (1 - HELD_OUT_SHARE))  # rows are in order of flight, so the last flights are held out
    rng = np.random.default_rng(args.seed)
    drawn = (part[rng.permutation(len(part))[:MAX_SAMPLES]] for part in (rows[:cut], rows[cut:]))
    training, held_out = (as_floats(part) for part in drawn)
    command = f"hedgehop train qls {source} --seed {args.seed}"
    with working("training"):
        return {"out": str(args.out)} | offline.make(training, held_out, args.out, command, args.seed)
