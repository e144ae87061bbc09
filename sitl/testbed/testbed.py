"""A swarm of real machines, for scored flights and for end-to-end tests. docs/testbed.md has an example."""

import contextlib
import json
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from onboard import config
from onboard.errors import UserError
from onboard.files import read_toml, write_atomic
from onboard.host import STATION
from sitl.scenario import Scenario
from sitl.score import Scorer
from sitl.testbed import routers
from sitl.testbed.autopilot import Autopilot, AutopilotFactory, BuiltinAutopilot
from sitl.testbed.loop import Loop
from sitl.testbed.machine import Machine, Process, scratch_folder, wait_for
from sitl.testbed.medium import CuttableWorld, Medium
from sitl.testbed.options import Options
from sitl.testbed.streams import Streams
from sitl.testbed.tables import confirmed_loops
from sitl.world.flight import STEP_S

MAX_DRONES = 100  # each costs two processes and a few descriptors, of which 1,024 is the usual limit
MAX_LAG_S = 0.2  # a radio model further behind the clock than this has itself caused loss
BOOT_TIMEOUT_S = 300.0
SNAPSHOT_PERIOD_S = 0.2
SNAPSHOT_SHARE = 0.03  # of a core; in a large swarm, tables are read less often

T = TypeVar("T")
Bed = TypeVar("Bed", bound="Testbed")


class Testbed:
    """Machine 0 is the station and machine n is drone n.

    Entering the context makes the machines and the fleet's folders. `start` then starts the routers and the
    clock, and `fly` does that and scores the scenario. Leaving the context removes everything but `logs`.
    """

    __test__ = False  # for pytest, which goes by the name

    def __init__(
        self,
        scenario: Scenario,
        options: Options | None = None,
        logs: Path | None = None,
        autopilot: AutopilotFactory = BuiltinAutopilot,
    ) -> None:
        if scenario.drones > MAX_DRONES:
            raise UserError(f"the testbed holds at most {MAX_DRONES} drones: use `hedgehop sim` for more")
        if scenario.bundles:
            raise UserError("--bundles is for the simulator: on the testbed, use `hedgehop send`")
        self.scenario, self.options = scenario, options or Options()
        self._router_class = routers.choose(scenario.router, self.options)
        if (scenario.steering or scenario.learners) and scenario.router in routers.PEER_SETTINGS:
            raise UserError(f"router {scenario.router} has no --steering or --learners: leave them out")
        self.world = CuttableWorld(scenario)
        self.machines: list[Machine] = []
        self.autopilots: dict[int, Autopilot] = {}
        self.processes: dict[int, Process] = {}  # the routers that should be running
        self.wrappers: dict[int, list[str]] = {}  # words to put before a router's command, from its next start
        self._keep_logs, self._make_autopilot = logs, autopilot
        self._scorer = Scorer(self.world)

    def __enter__(self: Bed) -> Bed:
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            self.logs = _log_folder(self._keep_logs or scratch.path / "logs")
            for node, mac in zip(self.world.ids, self.world.macs, strict=True):
                name = "station" if node == STATION else f"drone-{node}"
                self.machines.append(Machine(name, mac, config.DEFAULTS.address(node), scratch))
                stack.callback(self.machines[-1].close)
                self.machines[-1].bring_up()
            self.router = self._router_class(self.world, self.options, self.machines, scratch.path / "fleet", stack)
            if changes := self.scenario.station_settings:
                self.configure(0, **changes)
            for radio, machine in enumerate(self.machines[1:], 1):
                if radio <= self.scenario.learners:
                    self.configure(radio, learner={"enabled": True})
                self.autopilots[radio] = self._make_autopilot(machine, radio, self.world)
                stack.callback(self.autopilots[radio].close)
            self._medium = Medium(self.options.radio, self.world, self.machines, self._scorer, stack)
            self._streams = Streams(self.scenario, self.machines, self._scorer, stack)
            self._loop = Loop()
            stack.callback(self._loop.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def now(self) -> float:
        """Seconds flown."""
        return self._loop.now

    def folder(self, radio: int) -> Path:
        """Where a machine's config, keys and state are."""
        return self.router.folder(radio)

    def configure(self, radio: int, **settings: object) -> None:
        """Change settings, within tables too, in a machine's config.toml, for its next start."""
        path = self.folder(radio) / "config.toml"
        write_atomic(path, _toml(config.merged(read_toml(path, dict[str, object]), settings)).encode())

    def start(self) -> None:
        """Start every router. The flight begins once all are up, so that a slow computer does not change it."""
        radios = range(len(self.machines))
        for radio in radios:
            self.start_router(radio, wait=False)
        for radio in tqdm(radios, desc="starting", unit="machine", leave=False, disable=None):
            self._wait_until_up(radio)
        self._loop.every(STEP_S, self._step_autopilots)
        self._streams.join(self._loop)
        self._medium.join(self._loop)
        self._loop.start()

    def start_router(self, radio: int, wait: bool = True) -> None:
        machine, autopilot = self.machines[radio], self.autopilots.get(radio)
        if command := self.router.command(radio, autopilot.url if autopilot else None):
            log = self.logs / f"{machine.name}.log"
            self.processes[radio] = machine.spawn([*self.wrappers.get(radio, ()), *command], log)
        if wait:
            self._wait_until_up(radio)

    def stop_router(self, radio: int, number: int = signal.SIGTERM) -> int:
        """End a machine's router and its children, and return its exit code. The machine's kernel goes on."""
        return self.processes.pop(radio).stop(number)

    def cut(self, a: int, b: int, one_way: bool = False) -> None:
        """From the world's next step, `b` does not hear `a`, nor `a` hear `b` unless `one_way`."""
        self.world.cuts |= {(a, b)} if one_way else {(a, b), (b, a)}

    def mend(self, a: int, b: int) -> None:
        self.world.cuts -= {(a, b), (b, a)}

    def status(self, radio: int) -> dict[str, Any]:
        """What `hedgehop status --json` prints for that machine. A peer gives an empty one."""
        return self._wait_until_up(radio)

    def path(self, source: int, sink: int) -> list[int] | None:
        """The machines that a packet would pass now, both ends included, or None if it would not arrive."""
        tables, ids, path = self.router.tables(), self.world.ids, [source]
        while path[-1] != sink:
            via = tables[ids[path[-1]]].get(ids[sink])
            if via is None or ids.index(via) in path:
                return None
            path.append(ids.index(via))
        return path

    def wait_for(self, condition: Callable[[], T | None], what: str, timeout_s: float = 60) -> T:
        """Wait until `condition` gives something true, and return that. Fails at once if a router dies."""

        def checked() -> T | None:
            self.check()
            return condition()

        return wait_for(checked, what, timeout_s)

    def check(self) -> None:
        """Raise if the radio model has failed, or a router has ended by itself."""
        self._loop.check()
        for radio, process in self.processes.items():
            if (code := process.poll()) is not None:
                ending = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
                where = f"see {process.log}" if self._keep_logs else "--logs DIR keeps all of it"
                raise UserError(
                    f"the router of {self.machines[radio].name} {ending} after {self.now:.0f} s of flight;"
                    f" its last output follows ({where}):\n{process.last_output()}"
                )

    def fly(self) -> dict[str, Any]:
        """Start, fly the whole scenario, and return its figures."""
        self.start()
        shape = "{desc} {bar} {n:.0f}/{total:.0f} s"
        with tqdm(desc="flying", total=self.scenario.duration_s, bar_format=shape, leave=False, disable=None) as bar:
            self._watch(self.scenario.warmup, bar)
            self._loop.worst_lag_s = 0.0
            began, before = self.now, {radio: process.usage() for radio, process in self.processes.items()}
            self._watch(self.scenario.duration_s, bar)
        after = {radio: process.usage() for radio, process in self.processes.items()}
        cpu_pct = {radio: 100 * (after[radio][0] - before[radio][0]) / (self.now - began) for radio in after}
        self._loop.stop()
        self.check()
        updates = [self._save_status(radio).get("model_updates", 0) for radio in range(len(self.machines))]
        return self._scorer.result(self._medium.air.airtime_s, statistics.fmean(updates[1:])) | {
            "cpu_pct_per_drone": _mean([cpu_pct[radio] for radio in after if radio]),
            "rss_mb_per_drone": _mean([after[radio][1] / 1e6 for radio in after if radio]),
            "cpu_pct_station": _mean([cpu_pct[0]] if after else []),
            "radio_lag_s": round(self._loop.worst_lag_s, 3),
        }

    def _watch(self, until: float, bar: "tqdm[Any]") -> None:
        while self.now < until:
            self.check()
            began = time.thread_time()
            self._scorer.loops += confirmed_loops(self.router.tables)
            pause_s = max(SNAPSHOT_PERIOD_S, (time.thread_time() - began) / SNAPSHOT_SHARE)
            time.sleep(max(min(pause_s, until - self.now), 0))
            bar.update(min(self.now, until) - bar.n)

    def _wait_until_up(self, radio: int) -> dict[str, Any]:
        def answer() -> list[dict[str, Any]]:
            return [] if (status := self.router.status(radio)) is None else [status]

        name = self.machines[radio].name
        try:
            return self.wait_for(answer, f"the router of {name} to answer", BOOT_TIMEOUT_S)[0]
        except TimeoutError as error:
            raise UserError(f"{error}: read its output with --logs DIR, or try fewer drones") from error

    def _save_status(self, radio: int) -> dict[str, Any]:
        if status := self.status(radio):
            write_atomic(self.logs / f"{self.machines[radio].name}.json", json.dumps(status).encode(), mode=0o644)
        return status

    def _step_autopilots(self, now: float) -> None:
        for autopilot in self.autopilots.values():
            autopilot.step(now)


def _log_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise UserError(f"{path} is not empty: give --logs a new folder")
    except OSError as error:
        raise UserError(f"cannot use {path} ({error.strerror}): give --logs another folder") from error
    return path.absolute()


def _toml(settings: dict[str, object], prefix: str = "") -> str:
    """Dotted keys and JSON values, which for a config's plain values are TOML too."""
    return "".join(
        _toml(value, f"{prefix}{name}.") if isinstance(value, dict) else f"{prefix}{name} = {json.dumps(value)}\n"
        for name, value in settings.items()
    )


def _mean(values: list[float]) -> float | None:
    return round(statistics.fmean(values), 2) if values else None
