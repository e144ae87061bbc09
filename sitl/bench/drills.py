"""Faults on the testbed: killed processes, full disks, damaged state, wrong dates, a silent broker, two fleets."""

import argparse
import statistics
from typing import Any

from onboard.errors import UserError
from sitl.bench.runner import Case, Figures
from sitl.testbed.drills import DRILLS, Row

REAL_TIME = True
MUST_BE_ZERO = ("files_lost", "orders_lost", "mixed_up")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=DRILLS, metavar="NAME", help=f"of: {', '.join(DRILLS)}")
    parser.set_defaults(seeds=1)


def cases(args: argparse.Namespace) -> list[Case]:
    names = dict.fromkeys(args.only or DRILLS)
    return [{"drill": name, "seed": seed} for seed in range(1, args.seeds + 1) for name in names]


def run(case: Case) -> Figures:
    rows: list[Row] = []
    try:
        for row in DRILLS[case["drill"]](case["seed"]):
            rows.append(row)
    except (TimeoutError, UserError) as error:
        return {"rows": rows, "failure": f"{case['drill']}, seed {case['seed']}: {error}"}
    return {"rows": rows, "failure": None}


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    rows = [row for _, figures in results for row in figures["rows"]]
    faults = dict.fromkeys(row["fault"] for row in rows)
    return {
        "failures": [figures["failure"] for _, figures in results if figures["failure"]],
        **{name: sum(row.get(name, 0) for row in rows) for name in MUST_BE_ZERO},
        "faults": [_merged([row for row in rows if row["fault"] == fault]) for fault in faults],
    }


def _merged(rows: list[Row]) -> Row:
    """Times give their median and their worst, and counts their sum."""
    merged: Row = {"fault": rows[0]["fault"], "runs": len(rows)}
    for name in list(rows[0])[1:]:
        values = [row[name] for row in rows]
        if name.endswith("_s"):
            merged |= {name: round(statistics.median(values), 2), f"worst_{name}": round(max(values), 2)}
        else:
            merged[name] = sum(values)
    return merged
