"""What a user of a testbed swarm can see of a fault: packets that stop, files that arrive, processes and pages."""

import contextlib
import hashlib
import http.client
import itertools
import json
import os
import socket
import sqlite3
import struct
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from groundstation.console.settings import ADDRESS_FILE
from groundstation.requests import GROUND_FOLDER
from groundstation.store import DATABASE
from onboard.carry.boxes import INBOX
from onboard.drivers.status import ask
from onboard.errors import UserError
from sitl.testbed.testbed import Testbed

AGENT = "agent"
PROBE_GAP_S = 0.02
PAGE_TIMEOUT_S = 10.0
RECOVERY_S = 120.0
_SENT_AT = struct.Struct("d")


class Probe:
    """Small packets from one machine to another, for as long as the context lasts. Times are `time.monotonic`."""

    def __init__(self, bed: Testbed, source: int, sink: int) -> None:
        self.arrivals: list[tuple[float, float]] = []  # when each was sent, and when it came
        self._out, self._in = bed.machines[source].open_socket(), bed.machines[sink].open_socket()
        self._in.bind(("", 0))
        self._out.setblocking(False)
        self._address = bed.machines[sink].address, self._in.getsockname()[1]
        self._bed, self._closing = bed, False
        self._thread = threading.Thread(target=self._run, name="probe", daemon=True)

    def __enter__(self) -> "Probe":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._thread.join()
        self._out.close()
        self._in.close()

    def first_after(self, moment: float) -> float:
        """Waits for a packet that was sent after `moment`, and tells how long after `moment` it came."""

        def came() -> float | None:
            return next((at for sent, at in self.arrivals if sent > moment), None)

        return self._bed.wait_for(came, "packets to arrive") - moment

    def longest_gap_s(self, since: float) -> float:
        """The longest time without an arrival, from `since` until packets sent from now on arrive."""
        self.first_after(time.monotonic())
        times = [since, *(at for _, at in self.arrivals if at > since)]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def _run(self) -> None:
        while not self._closing:
            due = time.monotonic() + PROBE_GAP_S
            with contextlib.suppress(OSError):  # no route
                self._out.sendto(_SENT_AT.pack(time.monotonic()), self._address)
            while (left_s := due - time.monotonic()) > 0:
                self._in.settimeout(left_s)
                with contextlib.suppress(TimeoutError):
                    self.arrivals.append((_SENT_AT.unpack(self._in.recv(_SENT_AT.size))[0], time.monotonic()))


class Parcels:
    """The files that `hedgehop send` has acknowledged. Each must reach the station's inbox once, unchanged."""

    def __init__(self, bed: Testbed) -> None:
        self.acknowledged: dict[str, bytes] = {}  # the hash of each, by name
        self._bed, self._numbers = bed, itertools.count(1)

    def send(self, radio: int, size: int = 50_000) -> bool:
        """False if the command refused the file."""
        path = self._bed.logs / f"parcel-{next(self._numbers)}"
        path.write_bytes(os.urandom(size))
        refused = self._bed.machines[radio].run(["hedgehop", "send", self._bed.folder(radio), path]).exit_code
        if not refused:
            self.acknowledged[path.name] = _digest(path)
        path.unlink()
        return not refused

    def missing(self) -> int:
        arrived = self._arrived()
        return sum(arrived.get(name) != digest for name, digest in self.acknowledged.items())

    def tally(self, patience_s: float) -> dict[str, int]:
        """Waits for those that are still under way, and then begins a new count."""
        with contextlib.suppress(TimeoutError):
            self._bed.wait_for(lambda: not self.missing(), "the files", patience_s)
        repeated = sum(name.partition(" ")[0] in self.acknowledged.keys() - {name} for name in self._arrived())
        figures = {"files": len(self.acknowledged), "files_lost": self.missing(), "files_repeated": repeated}
        self.acknowledged.clear()
        return figures

    def _arrived(self) -> dict[str, bytes]:
        return {path.name: _digest(path) for path in (self._bed.folder(0) / INBOX).glob("*/parcel-*")}


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def processes(bed: Testbed, radio: int) -> dict[str, int | None]:
    """A machine's agent and its children by name, with their ids in that machine. None for one that is down."""
    status = bed.status(radio)
    children = [*status.get("services", ()), *filter(None, [status.get("learner")])]
    return {AGENT: bed.processes[radio].pid} | {child["name"]: child["pid"] for child in children}


def models(bed: Testbed, action: str, **arguments: object) -> dict[str, Any]:
    """An operator's order, as `hedgehop models` gives it. The answer is empty if the station refuses."""
    with contextlib.suppress(UserError):
        return _ask_ground(bed, "models", action=action, **arguments)
    return {}


def _ask_ground(bed: Testbed, name: str, **arguments: object) -> dict[str, Any]:
    return ask(bed.machines[0].seen_inside(bed.folder(0) / GROUND_FOLDER), name, **arguments)


def wait_until_well(bed: Testbed, storing: bool = True) -> None:
    """Until every process is up without a bug, and the ground services and the console get new reports."""
    began, complaint = time.monotonic(), None

    def well() -> bool:
        nonlocal complaint
        complaint = _complaint(bed, time.monotonic() - began, storing)
        return complaint is None

    try:
        bed.wait_for(well, "recovery", RECOVERY_S)
    except TimeoutError as error:
        raise TimeoutError(f"{error}, but {complaint}") from None


def _complaint(bed: Testbed, waited_s: float, storing: bool) -> str | None:
    for radio, machine in enumerate(bed.machines):
        status = bed.status(radio)
        if status["machine"]["internal_errors"] or "off" in status["carry"] or not status["mqtt"]["connected"]:
            return f"{machine.name} says {status['machine']}, {status['carry']}, {status['mqtt']}"
        if not all(processes(bed, radio).values()) or not (bed.path(radio, 0) and bed.path(0, radio)):
            return f"{machine.name} lacks a process or a route"
    members = json.loads(console_page(bed, "/picture") or "{}").get("members", [])
    if sum(each["age"] is not None and each["age"] + 0.5 < waited_s for each in members) < len(bed.machines):  # rounded
        return f"the console shows {members}"
    try:
        ground = _ask_ground(bed, "status")
    except UserError as error:
        return str(error)
    stored = ground["store"]["written"] and not ground["store"]["error"]
    if ground["internal_errors"] or not ground["mqtt"]["connected"] or (storing and not stored):
        return f"the ground services say {ground}"
    return None


def wait_for_year(bed: Testbed, year: int) -> None:
    """Until the station stores its reports under that year, which shows that a false date has taken hold."""
    with contextlib.closing(sqlite3.connect(bed.folder(0) / DATABASE)) as db:
        latest = "SELECT received FROM status ORDER BY id DESC LIMIT 1"
        bed.wait_for(lambda: time.gmtime(db.execute(latest).fetchall()[0][0]).tm_year == year, f"reports of {year}")


def console_page(bed: Testbed, path: str) -> bytes | None:
    """None unless the station's console answers with that page."""
    with contextlib.suppress(OSError, ValueError, KeyError, http.client.HTTPException):
        address = urlsplit(bed.machines[0].seen_inside(bed.folder(0) / ADDRESS_FILE).read_text().strip())
        with contextlib.closing(http.client.HTTPConnection(address.netloc)) as browser:
            browser.sock = bed.machines[0].open_socket(socket.SOCK_STREAM)
            browser.sock.settimeout(PAGE_TIMEOUT_S)
            browser.sock.connect((browser.host, browser.port))
            browser.request("GET", path, headers={"Authorization": f"Bearer {parse_qs(address.query)['token'][0]}"})
            answer = browser.getresponse()
            return answer.read() if answer.status == http.client.OK else None
    return None
