"""Faults for a testbed machine. Each stays within that machine's namespaces and folder."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from onboard.config import DEFAULTS
from sitl.testbed.machine import require
from sitl.testbed.testbed import Testbed

SMALL_DISK = "8m"
DATE_FILE = "/dev/shm/date"


def _flip_a_bit(data: bytes, rng: Random) -> bytes:
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


DAMAGE: dict[str, Callable[[bytes, Random], bytes]] = {
    "noise": lambda data, rng: rng.randbytes(len(data)),
    "cut short": lambda data, rng: data[: rng.randrange(len(data))],
    "zeros": lambda data, rng: bytes(len(data)),
    "a flipped bit": _flip_a_bit,
}


def state_files(bed: Testbed, radio: int) -> list[Path]:
    paths = bed.machines[radio].seen_inside(bed.folder(radio) / "state").rglob("*")
    return sorted(path for path in paths if path.is_file() and path.stat().st_size)


def damage(path: Path, how: str, rng: Random) -> None:
    path.write_bytes(DAMAGE[how](path.read_bytes(), rng))


def small_disk(bed: Testbed, radio: int) -> None:
    """Put a machine's state on a tmpfs, before its router first starts."""
    bed.machines[radio].shell(f"mount -t tmpfs -o size={SMALL_DISK},mode=700 tmpfs '{bed.folder(radio)}/state'")


@contextlib.contextmanager
def disk_full(bed: Testbed, radio: int) -> Iterator[None]:
    """A runaway program fills the `small_disk`, and takes whatever room is freed."""
    machine, state = bed.machines[radio], bed.folder(radio) / "state"
    filler = f"while [ -d '{state}' ]; do cat /dev/zero >> '{state}/filler'; sleep 0.05; done 2>/dev/null"
    process = machine.spawn(["sh", "-c", filler])
    bed.wait_for(lambda: machine.shell(f"stat -f -c %a '{state}'").strip() == "0", "the disk to fill")
    yield
    process.stop()
    machine.shell(f"rm '{state}/filler'")


def fake_date(bed: Testbed, radio: int, date: str) -> None:
    """From its next start a router and its children see this date. Once they do, they follow changes at once."""
    machine = bed.machines[radio]
    if radio not in bed.wrappers:
        require("faketime", "faketime")
        machine.shell("mount -t tmpfs tmpfs /dev/shm")  # the library names files there by process id
        library = machine.shell("faketime -m -f +0 printenv LD_PRELOAD").strip()
        settings = f"FAKETIME_TIMESTAMP_FILE={DATE_FILE}", "FAKETIME_CACHE_DURATION=1", "DONT_FAKE_MONOTONIC=1"
        bed.wrappers[radio] = ["env", f"LD_PRELOAD={library}", *settings]
    offset = f"$(($(date -u -d '{date}' +%s) - $(date +%s)))"
    machine.shell(f"printf '%+d' {offset} > {DATE_FILE}.new", f"mv {DATE_FILE}.new {DATE_FILE}")


@contextlib.contextmanager
def broker_black_holed(bed: Testbed) -> Iterator[None]:
    """Packets for the broker vanish as they reach the station, its own included. Nobody is sent a reset."""
    require("nft", "nftables")
    chain = f"chain hole {{ type filter hook input priority 0; tcp dport {DEFAULTS.broker.port} drop; }}"
    bed.machines[0].shell(f"nft 'table ip hole {{ {chain}; }}'")
    yield
    bed.machines[0].shell("nft delete table ip hole")
