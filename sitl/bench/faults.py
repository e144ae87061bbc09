"""Seeded simulations under every kind of fault. No route may loop, and all must return once the faults stop."""

import argparse
from collections import Counter
from typing import Any

from sitl.bench.runner import Case, Figures

BUNDLES = 3  # files under way in each simulation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(seeds=1000)


def cases(args: argparse.Namespace) -> list[Case]:
    return [{"seed": seed} for seed in range(1, args.seeds + 1)]


def run(case: Case) -> Figures:
    from sitl.sim.faults import trial

    outcome = trial(case["seed"], bundles=BUNDLES)
    return {
        "loops": outcome.loops,
        "unrecovered": len(outcome.missing) + outcome.bundles_stuck,
        "bundles_lost": outcome.bundles_lost,
        "leftover_loops_s": outcome.leftover_loops_s,
        "recovery_s": round(outcome.recovery_s, 1),
        "injected": dict(outcome.injected),
    }


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    failures = ("loops", "unrecovered", "bundles_lost")
    leftovers = [seconds for _, figures in results for seconds in figures["leftover_loops_s"]]
    return {
        "simulations": len(results),
        **{name: sum(figures[name] for _, figures in results) for name in failures},
        "leftover_loops": len(leftovers),
        "longest_leftover_loop_s": round(max(leftovers, default=0.0), 2),
        "slowest_recovery_s": max(figures["recovery_s"] for _, figures in results),
        "failing_seeds": [case["seed"] for case, figures in results if any(figures[name] for name in failures)],
        "injected": dict(sum((Counter(figures["injected"]) for _, figures in results), Counter[str]())),
    }
