"""A long testbed flight with video, files, learning, restarts and an open console. Memory must stay flat."""

import argparse
import itertools
import signal
import statistics
import time
from collections import defaultdict
from typing import Any

from tqdm import tqdm

from sitl.bench.runner import Case, Figures
from sitl.scenario import checked
from sitl.testbed.testbed import Testbed
from sitl.testbed.witness import Parcels, console_page, processes

REAL_TIME = True
DRONES = 4  # the first learns, and the last is killed again and again
SAMPLE_S = 20
RESTART_S = 120
PAGES = ("/", "/preflight", "/learning", "/inbox", "/debrief")  # one is opened at each sample
PARTS = 6  # of the flight. The first half is for caches and bounded tables to fill.
FLAT_MB, FLAT_DESCRIPTORS = 1.0, 4  # growth over the second half
LAST_FILES_S = 180.0  # a drone may be out of reach as the flight ends


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=int, choices=range(3, 1381), default=30, metavar="N", help="(default: 30)")
    parser.set_defaults(seeds=1)


def cases(args: argparse.Namespace) -> list[Case]:
    return [{"seed": seed, "minutes": args.minutes} for seed in range(1, args.seeds + 1)]


def run(case: Case) -> Figures:
    seconds = 60 * case["minutes"]
    flight = {"drones": DRONES, "speed": 20, "video_kbps": 100, "learners": 1, "steering": True}
    usage: dict[str, list[tuple[float, int, int]]] = defaultdict(list)
    pictures, pages = 0, itertools.cycle(PAGES)
    with Testbed(checked(flight | {"seed": case["seed"], "seconds": seconds})) as bed:
        bed.configure(1, learner={"niceness": 10})  # so that it also learns on a busy computer
        parcels = Parcels(bed)
        bed.start()
        for second in tqdm(range(1, seconds + 1), desc="soaking", unit="s", leave=False, disable=None):
            time.sleep(max(second - bed.now, 0))
            bed.check()
            pictures += console_page(bed, "/picture") is not None
            if second % SAMPLE_S == 0:
                for radio in range(DRONES):
                    for name, pid in processes(bed, radio).items():
                        if pid:
                            usage[f"{bed.machines[radio].name} {name}"].append(_usage(bed, radio, pid))
                console_page(bed, next(pages))
                parcels.send(1 + second // SAMPLE_S % DRONES)
            if second % RESTART_S == 0:
                bed.stop_router(DRONES, signal.SIGKILL)
                bed.start_router(DRONES)
        files = parcels.tally(LAST_FILES_S)
        statuses = [bed.status(radio) for radio in range(DRONES)]
    ground = statuses[0]["ground"]
    return files | {
        "pictures": pictures,
        "reports": ground["received"],
        "model_updates": statuses[1]["model_updates"],
        "mqtt_connects": sum(status["mqtt"]["connects"] for status in statuses),
        "internal_errors": ground["internal_errors"] + sum(each["machine"]["internal_errors"] for each in statuses),
        "usage": usage,
    }


def _usage(bed: Testbed, radio: int, pid: int) -> tuple[float, int, int]:
    """Megabytes, open descriptors, and the id. Mapped files are left out: dropping their pages would hide growth."""
    lines = f"grep RssAnon /proc/{pid}/status", f"ls /proc/{pid}/fd | wc -l"
    _, kib, _, descriptors = bed.machines[radio].shell(*lines).split()
    return int(kib) * 1024 / 1e6, int(descriptors), pid


def judge(samples: list[tuple[float, int, int]]) -> dict[str, Any]:
    """Medians of each part, so that a moment's work is not taken for growth. A process that died is not flat."""
    ends = [len(samples) * part // PARTS for part in range(PARTS + 1)]
    parts = [samples[start:end] for start, end in itertools.pairwise(ends)]
    megabytes, descriptors = ([statistics.median(each[column] for each in part) for part in parts] for column in (0, 1))
    growth_mb, more_descriptors = (series[-1] - series[PARTS // 2 - 1] for series in (megabytes, descriptors))
    restarts = len({pid for _, _, pid in samples}) - 1
    return {
        "anonymous_mb": [round(each, 1) for each in megabytes],
        "growth_mb": round(growth_mb, 1),
        "more_descriptors": round(more_descriptors),
        "restarts": restarts,
        "flat": growth_mb <= FLAT_MB and more_descriptors <= FLAT_DESCRIPTORS and not restarts,
    }


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    rows = [
        {"seed": case["seed"], "process": name, **judge(samples)}
        for case, figures in results
        for name, samples in figures["usage"].items()
    ]
    totals = {name: sum(figures[name] for _, figures in results) for name in results[0][1] if name != "usage"}
    return {"minutes": args.minutes, "flat": all(row["flat"] for row in rows), **totals, "processes": rows}
