"""HTLR's experiments: its routers, its baselines and ours, over speeds and fleet sizes in a 1,000 m cube."""

import argparse
import io
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from onboard.files import write_atomic
from onboard.links.policies import ROUTERS
from sitl.baselines.swarm import BASELINES, Swarm
from sitl.bench._statistics import interval, wilcoxon_p
from sitl.bench.runner import Case, Figures
from sitl.cube import cube
from sitl.scenario import Scenario, checked
from sitl.sim.simulator import Simulator

Point = tuple[int, float]  # drones, speed
Runs = dict[Point, dict[str, dict[int, Figures]]]  # by router, then seed

DRONES, SPEED = CENTRE = 100, 25
POINTS: dict[str, list[Point]] = {
    "centre": [CENTRE],
    "slow": [(DRONES, 10)],
    "fast": [(DRONES, 40)],
    "sparse": [(50, SPEED)],
    "dense": [(150, SPEED)],
    "between": [(DRONES, 15), (DRONES, 20), (DRONES, 30), (DRONES, 35), (75, SPEED), (125, SPEED)],
}
COMPARED = ("hedgehop", "htlr", "n-htlr", *BASELINES)
REFERENCE = "htlr"
DELIVERY, LOSS = "delivered_pct", "avoidable_loss_pct"
PLOTTED = {
    DELIVERY: "Delivered (%)",
    "eer": "EER (J for each second)",
    "delay_mean_ms": "Delay (ms)",
    "jitter_ms": "Jitter (ms)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(seeds=20)
    add, routers = parser.add_argument, [*ROUTERS, *BASELINES]
    add("--only", nargs="+", choices=routers, default=COMPARED, metavar="ROUTER", help=f"of: {', '.join(routers)}")
    add("--points", nargs="+", choices=POINTS, default=list(POINTS), help="parts of the sweeps (default: all)")
    add("--seconds", type=float, default=200, metavar="S", help="seconds scored in each run (default: 200)")
    add("--warmup", type=float, default=15, metavar="S", help="seconds flown before that (default: 15)")
    add("--sweep-seeds", type=int, metavar="N", help="fewer seeds away from 100 drones at 25 m/s")
    add("--sweep-times", type=float, nargs=2, metavar=("SECONDS", "WARMUP"), help="shorter runs there")


def cases(args: argparse.Namespace) -> list[Case]:
    """Seed by seed, so that a run that is cut short still holds whole pairs."""
    points = [point for part in dict.fromkeys(args.points) for point in POINTS[part]]
    sweep_seeds = args.seeds if args.sweep_seeds is None else args.sweep_seeds
    times = args.seconds, args.warmup
    flights = [
        cube(router, seed, *point, *(times if point == CENTRE else args.sweep_times or times))
        for seed in range(1, args.seeds + 1)
        for point in points
        if point == CENTRE or seed <= sweep_seeds
        for router in dict.fromkeys(args.only)
    ]
    return [msgspec.to_builtins(checked(msgspec.structs.asdict(flight))) for flight in flights]


def run(case: Case) -> Figures:
    scenario = msgspec.convert(case, Scenario)
    if scenario.router in BASELINES:
        return Swarm(scenario).run()
    simulator = Simulator(scenario, ground=scenario.router == "hedgehop")
    if scenario.router in ("htlr", "n-htlr"):
        for machine in simulator.machines:
            machine.services.detach()  # the paper has no MQTT, and nor do its baselines
    if scenario.router != "htlr":
        return simulator.run()

    from sitl.piggyback import Piggyback  # it needs torch, which is slow to import

    learning = Piggyback(simulator)
    return simulator.run() | {"model_updates": learning.updates, "learning": learning.coach.status()}


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    runs: Runs = defaultdict(lambda: defaultdict(dict))
    for case, figures in results:
        eer = figures["eer"] and figures["eer"] / case["seconds"]  # so that runs of any length compare
        runs[case["drones"], case["speed"]][case["router"]][case["seed"]] = figures | {"eer": eer}
    report: dict[str, Any] = {
        f"{drones} drones at {speed:g} m/s": [_row(router, routers) for router in routers]
        for (drones, speed), routers in runs.items()
    }
    if args.out:
        report["plot"] = str(_plot(runs, args.out / "htlr.png"))
    return report


def _values(seeds: dict[int, Figures], figure: str) -> dict[int, float]:
    """Runs that delivered nothing have no EER, delay or jitter."""
    return {seed: figures[figure] for seed, figures in seeds.items() if figures[figure] is not None}


def _row(router: str, routers: dict[str, dict[int, Figures]]) -> dict[str, Any]:
    """Means with half their 95% intervals (`ci`), and HTLR's lead over this router on the same flights."""
    row: dict[str, Any] = {"router": router, "runs": len(routers[router])}

    def put(name: str, values: list[float]) -> None:
        mean, half = interval(values) if values else (None, None)
        row.update({name: mean and round(mean, 1), f"{name.partition('_')[0]}_ci": half and round(half, 1)})

    for figure in (*PLOTTED, LOSS):
        put(figure, list(_values(routers[router], figure).values()))
    if router != REFERENCE and REFERENCE in routers:
        for figure, name in ((DELIVERY, "delivered"), ("eer", "eer")):
            ours, theirs = _values(routers[REFERENCE], figure), _values(routers[router], figure)
            leads = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
            if figure == DELIVERY:
                put("htlr_lead", leads)
            row[f"{name}_p"] = round(wilcoxon_p(leads), 4)
    return row


def _plot(runs: Runs, path: Path) -> Path:
    from matplotlib.figure import Figure

    page = Figure(figsize=(13, 6), layout="constrained")
    routers = list(dict.fromkeys(router for by_router in runs.values() for router in by_router))
    sweeps = ((1, f"Speed (m/s), {DRONES} drones", 0.35), (0, f"Drones, at {SPEED} m/s", 1.2))
    for (varied, label, nudge), row in zip(sweeps, page.subplots(2, len(PLOTTED)), strict=True):
        points = sorted(point for point in runs if point[1 - varied] == CENTRE[1 - varied])
        for (figure, title), axes in zip(PLOTTED.items(), row, strict=True):
            for index, router in enumerate(routers):
                values = {p[varied]: list(_values(runs[p][router], figure).values()) for p in points}
                means = {x + nudge * (index - len(routers) // 2): interval(v) for x, v in values.items() if v}
                ys, halves = [mean for mean, _ in means.values()], [half or 0 for _, half in means.values()]
                axes.errorbar(list(means), ys, halves, label=router, marker="o", markersize=4, elinewidth=0.6)
            axes.set(xlabel=label, ylabel=title, xticks=[point[varied] for point in points])
            axes.set_ylim(bottom=0)
    page.legend(*page.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(routers))
    image = io.BytesIO()
    page.savefig(image, format="png", dpi=80)
    write_atomic(path, image.getvalue(), 0o644)
    return path
