"""A real station under a large fleet, watched in Chromium: how soon a change shows, and the station's CPU."""

import argparse
import queue
import statistics
import time
from typing import Any

from onboard.errors import UserError
from sitl.bench._crowded import Crowded
from sitl.bench.runner import Case, Figures
from sitl.testbed.console import console_relay
from sitl.testbed.testbed import BOOT_TIMEOUT_S

REAL_TIME = True
SETTLE_S = 10.0
NEVER_S = 4.0  # a change that has not shown by then counts as missed

# Notes when each row's state and battery first read as they do.
OBSERVER = """() => {
  const last = {};
  window.seen = [];
  new MutationObserver(() => {
    for (const row of document.querySelectorAll("[data-drone]")) {
      const node = Number(row.dataset.drone), text = row.cells[1].textContent + " " + row.cells[4].textContent;
      if (last[node] !== text) seen.push([Date.now() / 1000, node, (last[node] = text)]);
    }
  }).observe(document.querySelector(".fleet"), { subtree: true, characterData: true, childList: true });
}"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--drones", type=int, default=150, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=40, metavar="S", help="measured (default: %(default)s)")
    parser.set_defaults(seeds=1)


def cases(args: argparse.Namespace) -> list[Case]:
    if not (5 <= args.drones <= 200 and 5 <= args.seconds <= 3600):
        raise UserError("this bench holds 5 to 200 drones for 5 to 3,600 s: correct --drones or --seconds")
    return [{"drones": args.drones, "seconds": args.seconds, "run": run} for run in range(args.seeds)]


def run(case: Case) -> Figures:
    try:
        from sitl.testbed.browser import browser
    except ModuleNotFoundError as error:
        raise UserError("this bench drives a browser: pip install playwright") from error
    addresses: queue.SimpleQueue[str] = queue.SimpleQueue()
    with (
        Crowded(case["drones"]) as bed,
        console_relay(bed.machines[0], bed.folder(0), 0, addresses.put),
        browser() as page,
    ):
        bed.start()
        page.goto(addresses.get(timeout=BOOT_TIMEOUT_S))
        page.wait_for_function(f"document.querySelectorAll('[data-node]').length > {case['drones']}")
        page.evaluate(OBSERVER)
        time.sleep(SETTLE_S)
        began, (cpu_s, _) = time.time(), bed.processes[0].usage()
        time.sleep(case["seconds"])
        ended, (cpu_after_s, resident) = time.time(), bed.processes[0].usage()
        seen = page.evaluate("seen")
        changes = bed.events("shows")
    delays = [
        min(
            (at - change["at"] for at, node, text in seen if node == change["node"] and change["shows"] in text),
            key=lambda delay: delay if delay >= 0 else NEVER_S,
            default=NEVER_S,
        )
        for change in changes
        if began <= change["at"] < ended - NEVER_S
    ]
    return {
        "delays_s": [delay if 0 <= delay < NEVER_S else None for delay in delays],
        "station_cpu_pct": 100 * (cpu_after_s - cpu_s) / (ended - began),
        "station_rss_mb": resident / 1e6,
    }


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    delays = [delay for _, figures in results for delay in figures["delays_s"]]
    shown = [delay for delay in delays if delay is not None]
    return {
        "drones": args.drones,
        "changes": len(delays),
        "missed": len(delays) - len(shown),
        "delay_median_s": round(statistics.median(shown), 2) if shown else None,
        "delay_worst_s": round(max(shown), 2) if shown else None,
        **{key: round(max(each[key] for _, each in results), 1) for key in ("station_cpu_pct", "station_rss_mb")},
    }
