"""What a machine knows of itself and its links: the autopilot, the Wi-Fi driver and the signal port."""

import contextlib
import time
from contextlib import closing
from typing import TYPE_CHECKING

from onboard.config import Config
from onboard.drivers.loop import Loop
from onboard.drivers.signals import SignalPort
from onboard.drivers.wifi import Wifi
from onboard.errors import UserError
from onboard.host import STATION
from onboard.motion import Fix
from onboard.node import Node

if TYPE_CHECKING:
    from onboard.drivers.autopilot import Autopilot

MAX_SYSTEM_ID = 254  # 255 is the ground station's
KEY_CHECK_S = 1.0
KEYLESS_CHECKS = 5  # in a row; a link that is joined afresh has no key until its handshake ends


class Sensors:
    """`opened` closes them."""

    def __init__(self, config: Config, interface: str, loop: Loop, opened: contextlib.ExitStack) -> None:
        keep = opened.enter_context
        self._wifi = Wifi.open(interface)
        if self._wifi:
            keep(closing(self._wifi))
            if not config.link_protected:
                _require_encryption(self._wifi, interface, loop)
        self.signals = keep(closing(SignalPort(config.signal_port))) if config.signal_port else None
        self.autopilot = keep(closing(_open_autopilot(config.mavlink, config, loop))) if config.mavlink else None

    def read(self, node: Node, standing: Fix | None, now: float) -> None:
        """`standing` is the position to use while the autopilot gives none."""
        node.fix = standing
        if self.autopilot:
            node.fix, node.battery = self.autopilot.vehicle.fix(now) or standing, self.autopilot.vehicle.battery(now)
        if self.signals:
            for mac, dbm in self.signals.read().items():
                node.on_signal(mac, dbm, now)
        for peer in self._wifi.read(now) if self._wifi else ():
            if peer.dbm is not None and not self.signals:
                node.on_signal(peer.mac, peer.dbm, now)
            if peer.unicast:
                node.on_unicast(peer.mac, *peer.unicast, now)


def _require_encryption(wifi: Wifi, interface: str, loop: Loop) -> None:
    """Refuses an open link now, and ends the loop if it turns open. A radio that is merely away is waited for."""
    refusal = UserError(
        f"{interface} shows no Wi-Fi encryption, so anyone nearby could use the mesh: run as root on a"
        " link with SAE or WPA2, or set `link_protected = true` if it is protected another way"
    )
    if not wifi.encrypted():
        raise refusal
    keyless = 0

    def check(_: float) -> None:
        nonlocal keyless
        keyless = keyless + 1 if not wifi.encrypted() and wifi.joined() else 0
        if keyless >= KEYLESS_CHECKS:
            raise refusal

    loop.every(KEY_CHECK_S, loop.guarded(check))


def _open_autopilot(url: str, config: Config, loop: Loop) -> "Autopilot":
    from onboard.drivers.autopilot import Autopilot  # pymavlink takes 14 MB, which a relay can do without

    system = config.system_id or (1 if config.node == STATION else config.node)
    if system > MAX_SYSTEM_ID:
        raise UserError(f"node id {system} cannot be a MAVLink system id: set `system_id` in config.toml")
    return Autopilot(url, system, loop, time.monotonic())
