"""What `iw` says about this machine's Wi-Fi radios."""

import re
from typing import NamedTuple

from hw import programs

MODES = {"mesh": "mesh point", "adhoc": "IBSS"}  # ours, in iw's words


class Device(NamedTuple):
    name: str
    phy: str
    mode: str
    mhz: int | None  # None until it has joined a network


class Abilities(NamedTuple):
    modes: set[str]
    free_mhz: set[int]  # where it may start a network, under the present country's rules


def iw(*arguments: object) -> str:
    remedy = "check that the radio is plugged in and is one that docs/hardware.md lists"
    return programs.run("iw", *arguments, remedy=remedy).decode(errors="replace")


def devices(listing: str) -> list[Device]:
    """From `iw dev`."""
    found = []
    for phy, interfaces in re.findall(r"^phy#(\d+)\n((?:\t.*\n)*)", listing, re.MULTILINE):
        for name, facts in re.findall(r"^\tInterface (\S+)\n((?:\t\t.*\n)*)", interfaces, re.MULTILINE):
            mode, mhz = re.search(r"\ttype (.*)", facts), re.search(r"\tchannel \d+ \((\d{1,6})", facts)
            found.append(Device(name, f"phy#{phy}", mode[1] if mode else "", int(mhz[1]) if mhz else None))
    return sorted(found, key=lambda device: device.name)


def abilities(info: str) -> Abilities:
    """From `iw phy#N info`."""
    modes = re.search(r"Supported interface modes:\n((?:\s+\* .*\n)*)", info)
    channels = re.findall(r"\* (\d{1,6})(?:\.0)? MHz \[\d+\](.*)", info)
    free = {int(mhz) for mhz, notes in channels if not re.search("disabled|no IR|radar|passive", notes)}
    return Abilities(set(re.findall(r"\* (.*\S)", modes[1])) if modes else set(), free)


def able(mode: str) -> list[Device]:
    return [device for device in devices(iw("dev")) if MODES[mode] in abilities(iw(device.phy, "info")).modes]


def find(name: str) -> Device | None:
    return next((device for device in devices(iw("dev")) if device.name == name), None)
