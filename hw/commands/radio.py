"""`hedgehop radio`: brings the radio up, and ends when it is lost so as to be restarted."""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hw import iw, programs, radio
from onboard import config
from onboard.drivers.systemd import notify
from onboard.errors import UserError

JOIN_S = 30
LOOK_S = 0.5
RELEASE_S = 1.0  # NetworkManager resets a radio's address and mode as it lets go


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="this machine's folder, from `hedgehop fleet init`")


def run(args: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the radio is given back
    folder = args.folder
    settings, wanted = config.load(folder), radio.load(folder)
    wanted.check_against(settings)
    name = settings.interface or radio.INTERFACE
    with contextlib.ExitStack() as held:
        supplicant = None
        if wanted.mode == "ethernet":
            _link(name, "up")
        else:
            held.enter_context(_claimed(name, wanted.mode))
            supplicant = held.enter_context(_joined(name, wanted, *radio.read_keys(folder)))
        print(f"{name} is up: {wanted.summary()}", flush=True)
        notify("READY=1")
        present = socket.if_nametoindex(name), name
        while present in socket.if_nameindex() and not (supplicant and supplicant.poll() is not None):
            time.sleep(LOOK_S)
    raise UserError(f"{name} was lost: check the radio's cable and power")


@contextlib.contextmanager
def _claimed(name: str, mode: str) -> Iterator[None]:
    """Gives our name, which other network managers leave alone, to an idle radio that has the mode."""
    usable = [device for device in iw.able(mode) if device.name == name or (not device.mhz and not iw.find(name))]
    if not usable:
        raise UserError(
            f"no idle radio here has {iw.MODES[mode]} mode (a Pi's own has no 802.11s): plug in one that"
            " docs/hardware.md lists"
        )
    before = usable[0].name
    _link(before, "down")
    _link(before, "name", name)
    time.sleep(RELEASE_S)
    try:
        yield
    finally:
        with contextlib.suppress(UserError):  # unplugged
            _link(name, "down")
            _link(name, "name", before)


@contextlib.contextmanager
def _joined(name: str, wanted: radio.Radio, mesh_id: str, key: str) -> Iterator["subprocess.Popen[bytes]"]:
    iw.iw("reg", "set", wanted.country)
    iw.iw("dev", name, "set", "type", "managed")  # the only mode in which the next setting can be changed
    with contextlib.suppress(UserError):  # a radio that cannot save power refuses; doctor checks the result
        iw.iw("dev", name, "set", "power_save", "off")
    with tempfile.NamedTemporaryFile("w", dir=os.environ.get("RUNTIME_DIRECTORY")) as file:
        file.write(wanted.supplicant_config(mesh_id, key))
        file.flush()
        with subprocess.Popen(
            [programs.find("wpa_supplicant"), "-Dnl80211", "-i", name, "-c", file.name]
        ) as supplicant:
            try:
                _tune(_wait_to_join(name, wanted, supplicant), wanted)
                yield supplicant
            finally:
                supplicant.terminate()


def _wait_to_join(name: str, wanted: radio.Radio, supplicant: "subprocess.Popen[bytes]") -> iw.Device:
    deadline = time.monotonic() + JOIN_S
    while not ((device := iw.find(name)) and (device.mode, device.mhz) == (iw.MODES[wanted.mode], wanted.mhz)):
        if supplicant.poll() is not None or time.monotonic() > deadline:
            raise UserError(f"{name} did not start on channel {wanted.channel}: see `hedgehop doctor`")
        time.sleep(LOOK_S)
    return device


def _tune(device: iw.Device, wanted: radio.Radio) -> None:
    """Joining resets these, so they come after it."""
    change = ("dev", device.name, "set")
    extras: list[tuple[object, ...]] = [(*change, "mcast_rate", wanted.multicast_mbps)]
    if wanted.mode == "mesh":
        iw.iw(*change, "mesh_param", "mesh_fwding=0", "mesh_power_mode=active")
        extras.append((*change, "mesh_param", "mesh_nolearn=1"))  # send without asking for a path; Linux 5.9
    if wanted.distance_m:
        extras.append((device.phy, "set", "distance", wanted.distance_m))
    for words in extras:
        try:
            iw.iw(*words)
        except UserError as error:
            print(f"going on without `iw {' '.join(map(str, words))}`: {error}", flush=True)


def _link(name: str, *change: str) -> None:
    programs.run("ip", "link", "set", "dev", name, *change, remedy="check `interface` in config.toml, and run as root")
