"""The radio."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from groundstation.folders import RADIO_FILE, radio_file
from hw import iw, radio
from onboard.config import Config
from onboard.drivers.kernel import find_interface
from onboard.drivers.wifi import Wifi
from onboard.errors import UserError
from onboard.findings import Finding

FEW_PEERS = {"ath9k_htc": 7}  # drivers whose chips hold only this many
INTERFACES = Path("/sys/class/net")
_RESTART = "systemctl restart hedgehop-radio"


def check(folder: Path, config: Config, interface: str, others: int | None) -> Iterator[Finding]:
    """`others` is how many machines the agent reaches, or None if it does not run."""
    wanted = radio.load(folder)
    try:
        find_interface(interface)
    except UserError as error:
        found, _, remedy = str(error).partition(": ")
        with contextlib.suppress(UserError):  # no iw, or no Wi-Fi in the kernel
            if wanted.mode != "ethernet" and not iw.able(wanted.mode):
                found = f"no radio here has {iw.MODES[wanted.mode]} mode (a Pi's own has no 802.11s)"
                remedy = "plug in one that docs/hardware.md lists"
            elif wanted.mode != "ethernet":
                remedy = "start `hedgehop radio`, or read why it failed: journalctl -u hedgehop-radio"
        yield Finding("radio", "no-go", found, remedy)
        return
    wifi = Wifi.open(interface)
    if wifi is None:
        yield Finding("radio", "ok", f"{interface} is not Wi-Fi, so encryption is up to the radio behind it")
        return
    with contextlib.closing(wifi):
        if wifi.encrypted():
            yield Finding("encryption", "ok", "on")
        elif config.link_protected:
            yield Finding("encryption", "ok", "off, and config.toml says that the link is protected another way")
        else:
            yield Finding("encryption", "no-go", "none seen", "use 802.11s with SAE, and run this check as root")
    if device := iw.find(interface):
        yield from _settings(device, wanted if radio_file(folder) else None, others)


def _settings(device: iw.Device, wanted: radio.Radio | None, others: int | None) -> Iterator[Finding]:
    name, found = device.name, f"{device.mode} at {device.mhz} MHz" if device.mhz else "has joined no network"
    driver = (INTERFACES / name / "device/driver").resolve().name
    if wanted and wanted.mhz not in iw.abilities(iw.iw(device.phy, "info")).free_mhz:
        found = f"may not use channel {wanted.channel} in country {wanted.country}"
        yield Finding("radio", "no-go", found, f"change `channel` or `country` in {RADIO_FILE}")
    elif not device.mhz or (wanted and (device.mode, device.mhz) != (iw.MODES.get(wanted.mode), wanted.mhz)):
        yield Finding("radio", "no-go", f"{name} {found}, unlike {RADIO_FILE}" if device.mhz else found, _RESTART)
    elif device.mode == iw.MODES["mesh"] and iw.iw("dev", name, "get", "mesh_param", "mesh_fwding").split()[-1] != "0":
        remedy = f"iw dev {name} set mesh_param mesh_fwding=0"
        yield Finding("radio", "no-go", "802.11s forwards by itself, which hides the real hops", remedy)
    elif device.mode == iw.MODES["adhoc"]:
        cell = re.search(r"Joined IBSS (\S+)", iw.iw("dev", name, "link"))
        remedy = "check that every machine shows this cell; if not, start them one after another"
        yield Finding("radio", "warning", f"{found}, in cell {cell[1] if cell else 'unknown'}", remedy)
    elif driver in FEW_PEERS and (others is None or others >= FEW_PEERS[driver]):
        found = f"{driver} holds about {FEW_PEERS[driver]} neighbours" + (f", and {others} are up" if others else "")
        yield Finding("radio", "warning", found, "for a larger fleet use an MT7612U or MT7610U")
    else:
        yield Finding("radio", "ok", found)
    if wanted and wanted.country == radio.WORLD:
        yield Finding("country", "warning", "not set, which limits power", f"set `country` in the fleet's {RADIO_FILE}")
    yield _power_saving(device)


def _power_saving(device: iw.Device) -> Finding:
    saving, remedy = False, f"iw dev {device.name} set power_save off"
    if device.mode == iw.MODES["mesh"]:
        saving = "active" not in iw.iw("dev", device.name, "get", "mesh_param", "mesh_power_mode")
        remedy = f"iw dev {device.name} set mesh_param mesh_power_mode=active"
    else:
        with contextlib.suppress(UserError):  # a radio that cannot save power refuses the question
            saving = iw.iw("dev", device.name, "get", "power_save").split()[-1] == "on"
    if saving:
        return Finding("power saving", "no-go", "on, which can delay packets by 100 ms", remedy)
    return Finding("power saving", "ok", "off")
