"""A real station on one core, with its broker's TLS and access list: does it keep up with a very large fleet?"""

import argparse
import contextlib
import os
import sqlite3
import statistics
import time
import zlib
from pathlib import Path
from typing import Any

from groundstation.store import DATABASE
from onboard.errors import UserError
from sitl.bench._crowded import Crowded
from sitl.bench.runner import Case, Figures
from sitl.scenario import MAX_DRONES

REAL_TIME = True
PATIENCE_S = 10.0  # a message that is not stored by then counts as lost
TABLES = ("status", "samples")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--drones", type=int, default=1000, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=60, metavar="S", help="measured (default: %(default)s)")
    parser.set_defaults(seeds=1)


def cases(args: argparse.Namespace) -> list[Case]:
    if not (5 <= args.drones <= MAX_DRONES and 5 <= args.seconds <= 1800):
        raise UserError(f"this bench holds 5 to {MAX_DRONES} drones for 5 to 1,800 s: correct --drones or --seconds")
    return [{"drones": args.drones, "seconds": args.seconds, "run": run} for run in range(args.seeds)]


def run(case: Case) -> Figures:
    with Crowded(case["drones"]) as bed:
        bed.machines[0].shell(f"taskset -cp {max(os.sched_getaffinity(0))} 1")  # process 1 starts all the others
        bed.start()
        began, (cpu_s, _), before = time.time(), bed.processes[0].usage(), _children_cpu_s(bed)
        time.sleep(case["seconds"])
        ended, (cpu_after_s, resident), after = time.time(), bed.processes[0].usage(), _children_cpu_s(bed)
        time.sleep(PATIENCE_S)
        sent = [event for event in bed.events("checksum") if began <= event["at"] < ended]
        stored, status = _stored(bed.folder(0)), bed.status(0)
    delays = [at - event["at"] for event in sent if (at := stored.get((event["node"], event["checksum"])))]
    spent = {name: after[name] - before[name] for name in after}
    spent = {"all": cpu_after_s - cpu_s, "agent": cpu_after_s - cpu_s - sum(spent.values())} | spent
    return {
        "sent": len(sent),
        "lost": len(sent) - sum(delay < PATIENCE_S for delay in delays),
        "delay_median_s": round(statistics.median(delays), 3) if delays else None,
        "delay_worst_s": round(max(delays), 2) if delays else None,
        "routes": len(status["routes"]),
        "rss_mb": round(resident / 1e6),
        "cpu_pct": {name: round(100 * seconds / (ended - began), 1) for name, seconds in spent.items()},
    }


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    return {"drones": args.drones, "runs": [figures for _, figures in results]}


def _children_cpu_s(bed: Crowded) -> dict[str, float]:
    return {child["name"].replace(" ", "_"): bed.child_usage(child["pid"])[0] for child in bed.status(0)["services"]}


def _stored(station: Path) -> dict[tuple[int, int], float]:
    """When each message was taken in, by its sender and checksum."""
    with contextlib.closing(sqlite3.connect(station / DATABASE)) as db:
        rows = (row for table in TABLES for row in db.execute(f"SELECT node, data, received FROM {table}"))
        return {(node, zlib.crc32(data)): at for node, data, at in rows}
