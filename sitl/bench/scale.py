"""What one drone spends on control traffic and processor time, in a small swarm and in a large one as dense."""

import argparse
import math
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

from onboard.host import STATION
from sitl.bench.runner import Case, Figures
from sitl.scenario import checked

DRONES_PER_KM2 = 15  # as twelve drones in the default square
TRAFFIC = {"telemetry_hz": 0.5, "command_hz": 0.1, "videos": 0, "pairs": 0}  # so that 500 do not jam the station
TIMED = ("receive", "poll", "on_signal", "on_message")  # where the simulator enters a node
COSTS = ("control_Bps", "cpu_pct")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--drones", type=int, nargs=2, default=[50, 500], metavar=("FEW", "MANY"), help="(default: 50 500)")
    add("--warmup", type=float, default=30, metavar="S", help="seconds for the tables to fill (default: 30)")
    add("--seconds", type=float, default=10, metavar="S", help="seconds measured after that (default: 10)")
    parser.set_defaults(seeds=1)


def cases(args: argparse.Namespace) -> list[Case]:
    flights = []
    for drones in args.drones:
        flight = {"drones": checked({"drones": drones}).drones, "area": 1000 * math.sqrt(drones / DRONES_PER_KM2)}
        flight |= {"warmup": args.warmup, "seconds": args.seconds, **TRAFFIC}
        checked(flight)
        flights += [flight | {"seed": seed} for seed in range(1, args.seeds + 1)]
    return flights


class Stopwatch:
    """Processor time within chosen calls. The world's own work, which grows with pairs of drones, is left out."""

    seconds = 0.0

    def timed(self, call: Callable[..., None]) -> Callable[..., None]:
        def timed_call(*arguments: object) -> None:
            began = time.thread_time()
            call(*arguments)
            self.seconds += time.thread_time() - began

        return timed_call


def run(case: Case) -> Figures:
    from sitl.sim.simulator import Simulator

    scenario, stopwatch = checked(case), Stopwatch()
    simulator = Simulator(scenario, ground=False)
    simulator.run_until(scenario.warmup)
    earlier_Bps, drones = simulator.scorer.result(0, 0)["overhead_Bps_per_radio"], simulator.nodes[1:]
    for node in drones:
        for name in TIMED:
            setattr(node, name, stopwatch.timed(getattr(node, name)))
    scores, seconds = simulator.run(), scenario.duration_s - scenario.warmup
    tables = [simulator.tables[node.router.node] for node in drones]
    return {
        "control_Bps": (scores["overhead_Bps_per_radio"] - earlier_Bps) * scenario.duration_s / seconds,
        "cpu_pct": 100 * stopwatch.seconds / seconds / len(drones),
        "neighbours": fmean(len(node.router.links) for node in drones),
        "routes_pct": 100 * fmean(map(len, tables)) / len(drones),
        "station_route_pct": 100 * fmean(STATION in table for table in tables),
        "avoidable_loss_pct": scores["avoidable_loss_pct"] or 0.0,
        "loops": scores["loops"],
    }


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    def means(drones: int) -> Figures:
        runs = [figures for case, figures in results if case["drones"] == drones]
        return {"drones": drones} | {name: round(fmean(run[name] for run in runs), 2) for name in runs[0]}

    few, many = map(means, args.drones)
    return {f"{name}_ratio": round(many[name] / few[name], 2) for name in COSTS} | {"swarms": [few, many]}
