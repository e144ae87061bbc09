"""The way to the flight controller."""

import contextlib
import os
import re
import select
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onboard.config import Config
from onboard.drivers.port import opener, parse_url
from onboard.errors import UserError
from onboard.findings import Finding

LISTEN_S = 3.0  # three heartbeats
LEAST_POSITION_HZ = 1.0
CONSOLES = Path("/sys/class/tty/console/active")
PI5_DEBUG_PORT = "ttyAMA10"


def serial_port(url: str) -> Iterator[Finding]:
    scheme, device, _ = parse_url(url)
    if scheme != "serial":
        return
    name = Path(device).resolve().name
    if not os.path.exists(device):
        yield Finding("serial port", "no-go", f"{device} does not exist", "flash with the right --board, or plug it in")
    elif CONSOLES.exists() and name in CONSOLES.read_text().split():
        yield Finding(
            "serial port", "no-go", f"{name} is the kernel's console", "remove its console= from the boot line"
        )
    elif remedy := _how_to_free(os.stat(device).st_rdev):
        yield Finding("serial port", "no-go", f"{name} has a login prompt or a shell", remedy)
    elif name == PI5_DEBUG_PORT:
        yield Finding("serial port", "warning", f"{device} is the debug connector", "for the header use /dev/ttyAMA0")
    else:
        yield Finding("serial port", "ok", f"{name} has no console")


def _how_to_free(terminal: int) -> str | None:
    """None if it is no process's controlling terminal. Names do not tell: a Jetson's prompt comes from nvgetty."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended
            if terminal and int((process / "stat").read_bytes().rpartition(b")")[2].split()[4]) == terminal:
                unit = re.search(r"[^/]*getty[^/]*\.service", (process / "cgroup").read_text())
                return f"systemctl mask --now {unit[0]}" if unit else f"end process {process.name}, which uses it"
    return None


def vehicle(config: Config, url: str, status: dict[str, Any] | None) -> Iterator[Finding]:
    """A running agent holds the port, so it is asked."""
    state = status["autopilot"] if status else _listen(url, config.system_id or config.node)
    ours, other, hz = state["system_id"], state["other_system_id"], state["position_hz"]
    if not state["heard"] and other:
        remedy = f"set SYSID_THISMAV (MAV_SYSID in newer firmware) to {ours}, or `system_id = {other}` in config.toml"
        yield Finding("system id", "no-go", f"the autopilot is system {other}, not {ours}", remedy)
    elif not state["heard"]:
        remedy = "check that TX goes to RX, that SERIALn_PROTOCOL is 2, and the baud rate"
        yield Finding("heartbeat", "no-go", f"none on {url}", remedy)
    else:
        yield Finding("heartbeat", "ok", f"heard on {url}")
        yield Finding("system id", "ok", str(ours))
        if hz >= LEAST_POSITION_HZ:
            yield Finding("position rate", "ok", f"{hz:g} Hz")
        else:
            remedy = "raise the baud rate, or SRn_POSITION" if status else "start the agent, which asks for positions"
            yield Finding("position rate", "warning", f"{hz:g} Hz, too slow for forecasts", remedy)


def _listen(url: str, system: int) -> dict[str, Any]:
    """Asks for nothing. One heartbeat goes out, so that a UDP peer learns where we are."""
    from pymavlink.dialects.v20 import ardupilotmega as mavlink  # slow to import, and not needed beside an agent

    from onboard.autopilot.frames import Framer
    from onboard.autopilot.vehicle import Vehicle

    listener, framer, positions = Vehicle(system), Framer(), 0
    try:
        port = opener(url)()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UserError(f"cannot open {url} ({cause}): check the cable, and that no other program has it") from error
    with contextlib.closing(port):
        end = time.monotonic() + LISTEN_S
        with contextlib.suppress(BlockingIOError):
            port.write(listener.poll(time.monotonic())[0])
        while (left := end - time.monotonic()) > 0 and select.select([port], [], [], left)[0]:
            for frame in framer.feed(port.read()):
                listener.receive(frame, end)
                positions += (frame.system, frame.message_id) == (system, mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT)
    return listener.status(end) | {"position_hz": round(positions / LISTEN_S, 1)}
