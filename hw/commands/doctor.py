"""`hedgehop doctor`: is this machine fit to fly?"""

import argparse
import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from groundstation.folders import disk_errors
from hw import radio
from hw.checks import autopilot, link, system
from onboard import config, findings
from onboard.drivers.status import ask
from onboard.errors import UserError
from onboard.files import write_atomic
from onboard.findings import Finding
from onboard.host import STATION
from onboard.output import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="this machine's folder; /var/lib/hedgehop once installed")
    add("--interface", metavar="IF", help="the radio's network interface, if config.toml does not name it")
    add("--mavlink", metavar="URL", help="the autopilot, if config.toml does not name it")
    add("--json", action="store_true", help="print one JSON object")
    add("--tell-station", action="store_true", help="also leave the findings in DIR/state for the agent to send")


@disk_errors()
def run(args: argparse.Namespace) -> int:
    found = list(examine(args.folder, config.load(args.folder, args)))
    go = findings.Checkup(1, found).go
    if args.tell_station:
        write_atomic(args.folder / "state" / findings.FILE, findings.encode(found), 0o644)
    report({"verdict": "go" if go else "no-go", "findings": msgspec.to_builtins(found)}, args.json)
    return 0 if go else 1


def examine(folder: Path, settings: config.Config) -> Iterator[Finding]:
    """A check that cannot run is a finding too, and the others go on."""
    status: dict[str, Any] | None = None
    with contextlib.suppress(UserError):
        status = ask(folder)
    interface = settings.interface or radio.INTERFACE
    url = status["autopilot"]["url"] if status and status["autopilot"] else settings.mavlink
    checks = {
        "architecture": system.architecture(),
        "onnxruntime": system.runtime(),
        "kernel": system.kernel(),
        "radio": link.check(folder, settings, interface, len(status["routes"]) if status else None),
        "settings": system.settings(settings),
        "keys": system.keys(folder, settings),
        "address": system.address(settings, interface, status),
        "clock": system.clock(),
        "disk": system.disk(folder, settings),
    }
    if any(name == interface for _, name in socket.if_nameindex()):
        checks["firewall"] = system.forwarding(settings, interface)
    if url:
        checks["serial port"] = autopilot.serial_port(url)
        checks["heartbeat"] = autopilot.vehicle(settings, url, status if status and status["autopilot"] else None)
    elif settings.node != STATION:
        yield Finding("heartbeat", "warning", "no autopilot is named, so no positions", "set `mavlink` in config.toml")
    for name, check in checks.items():
        try:
            yield from check
        except UserError as error:
            yield Finding(name, "no-go", *_cause_and_remedy(str(error)))
        except PermissionError:
            yield Finding(name, "no-go", "not allowed to check", "run with sudo")
        except (OSError, ValueError) as error:
            yield Finding(name, "no-go", f"cannot be checked ({error})", "check config.toml, the keys and the cables")


def _cause_and_remedy(message: str) -> tuple[str, str]:
    """The remedy follows the last colon or semicolon."""
    at = max(message.rfind(": "), message.rfind("; "))
    return (message[:at], message[at + 2 :]) if at > 0 else (message, "")
