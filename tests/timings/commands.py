"""The commands that end by themselves."""

import os
import shlex
import subprocess
from typing import NamedTuple

from groundstation import backup
from groundstation.fleet import Fleet
from onboard.config import DEFAULTS
from sitl.testbed.machine import search_path
from tests.timings import inputs

TIME = ["time", "--format", "%e %U %S %M"]  # Python's own figure for a child's memory starts from the parent's


class Job(NamedTuple):
    command: str  # N stands for the size
    unit: str = ""
    sizes: tuple = (None,)
    prepare: object = lambda folder, size: None  # makes the inputs; may give paths, which stand for FILES


def fleet(folder, drones):
    Fleet(folder / "fleet").init(drones, DEFAULTS.prefix)


def backed_up(folder, drones):
    fleet(folder, drones)
    backup.save(Fleet(folder / "fleet"), folder / "backup")


def with_fleet(make):
    return lambda folder, size: fleet(folder, 1) or [make(folder, size)]


FORECAST = f"forecast FILES --station={inputs.STATION_FLAG} --picture out.svg"
JOBS = [
    Job("--help"),
    Job("fleet init fleet --nodes N", "drones", (50, 500)),
    *(Job(f"fleet {action} fleet", "drones", (50, 500), fleet) for action in ("list", "add", "rekey", "repair")),
    Job("fleet revoke fleet 7", "drones", (50, 500), fleet),
    Job("fleet backup fleet backup", "drones", (50, 500), fleet),
    Job("fleet restore new backup", "drones", (50, 500), backed_up),
    Job("send fleet/nodes/1 FILES", "MB", (10, 100), with_fleet(lambda at, mb: inputs.noise(at / "file", mb))),
    Job(FORECAST, "missions", (10, 100), inputs.missions),
    Job(FORECAST, "waypoints in each of 10", (30, 300), lambda at, n: inputs.missions(at, 10, n)),
    Job(
        "debrief FILES --csv a.csv --geojson a.json",
        "minutes of 10 drones",
        (30, 300),
        lambda at, minutes: [inputs.flights(at, 1, minutes)],
    ),
    Job("debrief FILES", "stored flights of 30 minutes", (5, 50), lambda at, n: [inputs.flights(at, n, 30)]),
    Job("flash fleet/nodes/1 --image FILES --to card --board pi4", "MB", (60, 600), with_fleet(inputs.image)),
    Job("install fleet/nodes/1 --python 3.11", prepare=lambda at, _: fleet(at, 1)),
    Job("sim --drones N --seconds 10", "drones", (5, 50)),
    Job("sim --drones 5 --seconds N --warmup 0", "s", (20, 200)),
    Job("sim --tracks FILES --seconds 5 --no-ground", "minutes of log", (20, 200), lambda at, n: [inputs.tlog(at, n)]),
    Job("sitl --drones N --seconds 5 --warmup 2 --ground-port 0", "drones", (1, 10)),
    Job("train qls --flights N", "flights", (1, 10)),
    Job("train htlr --drones 20 --flights N", "flights", (2, 20)),
    Job("train batman-lstm --flights N", "flights", (2, 20)),
    Job("train selector --updates N", "updates", (1, 10)),
    Job("train steering --rounds N", "rounds", (1, 10)),
    Job("bench faults --seeds N", "seeds", (2, 20)),
    Job("bench carry --only search --buffers 25 --seeds N", "seeds", (1, 10)),
    Job("bench htlr --only hedgehop --points sparse --seeds 1 --warmup 0 --seconds N", "s", (2, 20)),
    Job("bench warnings --simulate --seeds 1 --seconds N", "s", (10, 100)),
    Job("bench federated --seeds N", "seed", (1,)),
    Job("bench fedrdr --seeds N", "seed", (1,)),
]


def usage(output):
    """Seconds on the clock, CPU seconds and peak megabytes, from the last line that `TIME` wrote."""
    clock_s, user_s, system_s, kilobytes = map(float, output.splitlines()[-1].split())
    return clock_s, user_s + system_s, kilobytes * 1024 / 1e6


def measure(job, size, folder):
    stand_for = {"N": [size], "FILES": job.prepare(folder, size)}
    words = [str(each) for word in shlex.split(job.command) for each in stand_for.get(word, [word])]
    environment = os.environ | {"PATH": search_path()}
    done = subprocess.run([*TIME, "hedgehop", *words], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return usage(done.stderr)
