"""The computer itself."""

import contextlib
import os
import platform
import re
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from hw.keys import check_keys
from hw.settings import check_settings
from onboard.config import Config
from onboard.drivers import firewall, netlink
from onboard.drivers.rtnetlink import Rtnetlink
from onboard.drivers.runtime import RuntimeTrial
from onboard.findings import Finding

LEAST_FREE_BYTES = 20_000_000  # for models and state
EARLIEST_YEAR = 2026
COUNTING_KERNEL = (5, 12)
_GET_RULES = 34


def architecture() -> Iterator[Finding]:
    found = f"{platform.machine()}, Python {platform.python_version()}"
    if sys.maxsize < 2**32:
        yield Finding("architecture", "no-go", f"{found}, 32-bit", "install a 64-bit system")
    else:
        yield Finding("architecture", "ok", found)


def runtime() -> Iterator[Finding]:
    with contextlib.closing(RuntimeTrial()) as trial:
        if trial.passed():
            yield Finding("onnxruntime", "ok", "loads")
        else:
            found = "does not load, so routing will use measurements alone"
            yield Finding("onnxruntime", "warning", found, "install another version of it")


def kernel() -> Iterator[Finding]:
    release = platform.release()
    if not Path("/dev/net/tun").exists():
        yield Finding("kernel", "no-go", "no TUN device", "modprobe tun, or use a kernel with CONFIG_TUN")
    elif not _has_routing_rules():
        yield Finding("kernel", "no-go", "no routing rules", "use a kernel with CONFIG_IP_MULTIPLE_TABLES")
    elif tuple(map(int, re.findall(r"\d+", release)[:2])) < COUNTING_KERNEL:
        found = f"{release} cannot count flows, so routing is blind to load"
        yield Finding("kernel", "warning", found, "use Linux 5.12 or later, with nftables")
    else:
        yield Finding("kernel", "ok", release)


def _has_routing_rules() -> bool:
    with contextlib.closing(netlink.Netlink(netlink.ROUTE)) as channel, contextlib.suppress(OSError):
        return bool(channel.request(_GET_RULES, netlink.DUMP, bytes([socket.AF_INET]).ljust(12, b"\0")))
    return False


def forwarding(config: Config, interface: str) -> Iterator[Finding]:
    if not config.relay:
        yield Finding("firewall", "ok", "this machine is set not to relay")
    elif table := firewall.dropped_by(interface):
        found = f"table {table} (a firewall's, or Docker's) drops forwarded packets, so this machine will not relay"
        yield Finding("firewall", "no-go", found, firewall.remedy(table, interface))
    else:
        yield Finding("firewall", "ok", "lets the mesh's packets through")


def settings(config: Config) -> Iterator[Finding]:
    check_settings(config)
    yield Finding("settings", "ok", f"router {config.router}")


def keys(folder: Path, config: Config) -> Iterator[Finding]:
    check_keys(folder, config.node)
    yield Finding("keys", "ok", "whole")


def address(config: Config, interface: str, status: dict[str, Any] | None) -> Iterator[Finding]:
    own, prefix = config.address(config.node), IPv4Network(config.prefix)
    with contextlib.closing(Rtnetlink()) as kernel_tables:
        link = kernel_tables.link(interface)
        mesh = (None, link.ifindex if link else None)
        rivals = [
            r
            for r in kernel_tables.routes()
            if not r.ours and r.ifindex not in mesh and r.destination.subnet_of(prefix)
        ]
    if rivals:
        found = f"{rivals[0].destination} on {socket.if_indextoname(rivals[0].ifindex or 0)} lies inside {prefix}"
        yield Finding("address", "no-go", found, "move that network, or give the fleet another `prefix`")
    elif status and status["counters"].get("dropped_own_id"):
        found = f"another machine was heard using {own}: a cloned card"
        yield Finding("address", "no-go", found, "flash each machine from its own folder")
    elif status and status["counters"].get("dropped_forged") and not status["neighbours"]:
        found = "it hears only machines with other keys"
        yield Finding("address", "warning", found, "after a rekey, copy its `keys` from the fleet's folder again")
    else:
        yield Finding("address", "ok", own if status else f"{own}; a clone shows only while the agent runs")


def clock() -> Iterator[Finding]:
    date = time.strftime("%Y-%m-%d")
    if time.gmtime().tm_year < EARLIEST_YEAR:
        yield Finding("clock", "warning", f"says {date}; only the dates in logs suffer", "fit a clock with a battery")
    else:
        yield Finding("clock", "ok", date)


def disk(folder: Path, config: Config) -> Iterator[Finding]:
    free = shutil.disk_usage(folder).free
    found = f"{free // 10**6} MB free"
    if not os.access(folder, os.W_OK):
        yield Finding(
            "disk", "no-go", f"cannot write to {folder}", "run as its owner; if it is read-only, use a new card"
        )
    elif free < LEAST_FREE_BYTES:
        yield Finding("disk", "no-go", found, "delete files, starting with the inbox")
    elif free < config.carry.store_bytes:
        yield Finding("disk", "warning", f"{found}, less than the carry store", "delete files, or lower `store_mb`")
    else:
        yield Finding("disk", "ok", found)
