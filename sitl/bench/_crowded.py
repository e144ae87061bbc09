"""A real station on the testbed, with `_crowd` on the only other machine."""

import json
import os
import re
import sys
from typing import Any

from groundstation.fleet import Fleet
from sitl.scenario import DAY_S, Scenario
from sitl.testbed.machine import INTERFACE
from sitl.testbed.testbed import BOOT_TIMEOUT_S, Testbed


class Crowded(Testbed):
    def __init__(self, drones: int) -> None:
        super().__init__(
            Scenario(flight="pad", drones=1, telemetry_hz=0, command_hz=0, videos=0, pairs=0, seconds=DAY_S)
        )
        self._drones = drones

    def start(self) -> None:
        """Returns when every drone has logged in."""
        fleet, machine = Fleet(self.folder(0).parent), self.machines[1]
        fleet.add(list(range(2, self._drones + 1)))
        super().start()
        self.stop_router(1)
        self.wait_for(lambda: (self.ground() or {}).get("mqtt", {}).get("connected"), "ground services", BOOT_TIMEOUT_S)
        machine.shell(f"ip address add {machine.address}/16 dev {INTERFACE}")
        command = [sys.executable, "-m", "sitl.bench._crowd", str(fleet.folder), str(self._drones)]
        self.crowd = self.processes[1] = machine.spawn(command)
        self.wait_for(lambda: self.events("logged_in"), "the drones to log in", BOOT_TIMEOUT_S)

    def ground(self) -> dict[str, Any] | None:
        return self.status(0).get("ground")

    def child_usage(self, pid: int) -> tuple[float, int]:
        """The CPU seconds and the peak resident bytes of one of the station's processes."""
        stat, status = self.machines[0].shell(f"cat /proc/{pid}/stat /proc/{pid}/status").split("\n", 1)
        ticks = sum(map(int, stat.rpartition(")")[2].split()[11:13]))
        return ticks / os.sysconf("SC_CLK_TCK"), 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    def events(self, key: str) -> list[dict[str, Any]]:
        """What the crowd has printed, of the kind that has this key."""
        lines = self.crowd.log.read_text().splitlines()
        return [json.loads(line) for line in lines if f'"{key}"' in line and line.endswith("}")]
