"""The fleet's radio settings, `radio.toml`, and what they mean to wpa_supplicant."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from groundstation.folders import RADIO_FILE, radio_file
from onboard.config import Config
from onboard.errors import UserError
from onboard.files import read_text, read_toml

INTERFACE = "mesh0"  # the radio's name, unless config.toml gives another
WORLD = "00"  # the rules that hold everywhere: channels 1 to 11, at low power
CHANNELS = (*range(1, 14), *range(36, 49, 4), *range(149, 166, 4))  # those that need no radar detection
# wpa_supplicant shuts out a peer whose handshakes were lost, as at the edge of range, until it forgets that peer.
FORGET_PEER_S = 30  # its own default is 300


class Radio(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    mode: Literal["mesh", "adhoc", "ethernet"] = "mesh"
    country: str = WORLD
    channel: int = 6
    multicast_mbps: Literal[6, 9, 12, 18, 24, 36, 48, 54] = 12  # so that a beacon reaches no further than data
    # The longest link, which sets how long a sender waits for an acknowledgement. 0 leaves that to the driver.
    distance_m: Annotated[int, msgspec.Meta(ge=0, le=114_750)] = 0

    def __post_init__(self) -> None:
        if not re.fullmatch(f"[A-Z]{{2}}|{WORLD}", self.country):
            raise ValueError(f"`country` must be two capital letters, such as DE, not {self.country[:40]!r}")
        if self.channel not in CHANNELS:
            raise ValueError("`channel` must be 1 to 13, or every fourth of 36 to 48 or 149 to 165")
        if self.country == WORLD and self.channel > 11:
            raise ValueError(f"channel {self.channel} needs a `country`")

    @property
    def mhz(self) -> int:
        return 5 * self.channel + (2407 if self.channel < 14 else 5000)

    def check_against(self, config: Config) -> None:
        if self.mode == "adhoc" and not config.link_protected:
            raise UserError(
                "ad hoc mode has no encryption, so anyone nearby can read and send the mesh's traffic: use a radio"
                " with 802.11s, or protect it as docs/hardware.md says and set `link_protected = true`"
            )
        if self.mode == "ethernet" and config.interface in (None, INTERFACE):
            raise UserError('a radio on Ethernet needs its port named: set `interface = "eth0"` in config.toml')
        if not re.fullmatch(r"\w[\w.-]{0,14}", config.interface or INTERFACE, re.ASCII):
            raise UserError(f"{config.interface!r} cannot name an interface: correct `interface` in config.toml")

    def summary(self) -> str:
        if self.mode == "ethernet":
            return "on Ethernet, encrypted only if the radio does that itself"
        kind = "802.11s with SAE" if self.mode == "mesh" else "ad hoc, NOT ENCRYPTED"
        place = f"no country (set one in the fleet's {RADIO_FILE})" if self.country == WORLD else self.country
        return f"{kind}, channel {self.channel}, {place}"

    def supplicant_config(self, mesh_id: str, key: str) -> str:
        security = ["mode=5", "key_mgmt=SAE", "ieee80211w=2", f'sae_password="{key}"']
        network = [f'ssid="{mesh_id}"', f"frequency={self.mhz}", "fixed_freq=1", "disable_ht40=1", "disable_vht=1"]
        network += security if self.mode == "mesh" else ["mode=1", "key_mgmt=NONE"]
        # A P2P device would keep the Pi's own chip too busy to change mode.
        general = ["p2p_disabled=1", f"ap_scan={1 if self.mode == 'mesh' else 2}", f"freq_list={self.mhz}"]
        return "\n".join([*general, f"mesh_max_inactivity={FORGET_PEER_S}", "network={", *network, "}\n"])


def load(folder: Path) -> Radio:
    return read_toml(path, Radio) if (path := radio_file(folder)) else Radio()


def read_keys(folder: Path) -> tuple[str, str]:
    """The mesh id and its key."""
    mesh_id, key = (read_text(folder / "keys" / name).strip() for name in ("radio.id", "radio.key"))
    if not re.fullmatch(r"[\w-]{1,32} [\w-]{16,128}", f"{mesh_id} {key}", re.ASCII):
        raise UserError(f"radio.id or radio.key in {folder / 'keys'} is damaged: run `hedgehop fleet repair`")
    return mesh_id, key
