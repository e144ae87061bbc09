"""The station's main process: a mesh agent that also keeps the broker and the ground services running."""

import contextlib
import functools
import logging
import threading
import time
from pathlib import Path
from typing import Any

from groundstation.bridge import Switchboard
from groundstation.broker import BrokerFiles, mosquitto
from groundstation.children import child
from groundstation.fleet import keys_in_use, stale_keys
from groundstation.folders import disk_errors
from groundstation.gps import Gps
from groundstation.operators import GroundPort, VideoRelay
from groundstation.position import Position
from groundstation.requests import request
from groundstation.roster import THE_STATION, Roster, RosterWatch
from groundstation.settings import BridgeSettings, Settings
from onboard.agent import Agent
from onboard.config import Config
from onboard.drivers.child import Child
from onboard.errors import UserError
from onboard.motion import Place

TEND_S = 0.5
ASK_S = 1.0

log = logging.getLogger(__name__)


class GroundStatus:
    """The ground services' latest status, fetched by a thread because they may be busy training."""

    def __init__(self, station: Path) -> None:
        self._latest: tuple[float, dict[str, Any]] | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._follow, args=[station], name="ground status", daemon=True).start()

    def __call__(self) -> dict[str, Any] | None:
        if self._latest is None:
            return None
        at, status = self._latest
        return {"age_s": round(time.monotonic() - at, 1), **status}

    def close(self) -> None:
        self._closed.set()

    def _follow(self, station: Path) -> None:
        while not self._closed.wait(ASK_S):
            with contextlib.suppress(UserError):  # starting or restarting, which the age shows
                status = request(station, "status")
                self._latest = time.monotonic(), status


def serve(folder: Path, config: Config, position: Place | None, gps: str | None = None) -> None:
    """Run until SIGTERM or SIGINT."""
    settings, roster = Settings.of(config), Roster.load(folder)
    with contextlib.ExitStack() as opened:
        with disk_errors():
            opened.enter_context(keys_in_use(folder))
            if stale := stale_keys(folder, roster, THE_STATION):
                raise UserError(f"{min(stale)} does not match the roster: run `hedgehop fleet repair` on the fleet")
            files = BrokerFiles(folder, config.broker_host, config.broker.port)
        agent = opened.enter_context(Agent(folder, config, position))
        switchboard = _open_bridge(agent, config, settings.bridge, opened)
        if position or gps:
            _follow_position(agent, gps, switchboard, opened)
        broker = None if config.broker.host else mosquitto(files)
        children = [broker] if broker else []
        children.append(child("ground services", "groundstation.services", folder, config))
        if settings.console.enabled:
            children.append(child("console", "groundstation.console.process", folder, config))
        for each in children:
            opened.callback(each.stop)
        watch = RosterWatch(folder, functools.partial(_admit, agent, files, broker))

        def tend() -> None:
            watch.poll()
            for each in children:
                each.tend(time.monotonic())

        tend()
        agent.every(TEND_S, tend)
        agent.status_extras["services"] = lambda: [each.status() for each in children]
        agent.status_extras["ground"] = opened.enter_context(contextlib.closing(GroundStatus(folder)))
        agent.run()


def _admit(agent: Agent, files: BrokerFiles, broker: Child | None, roster: Roster) -> None:
    """Lets in the roster's active drones and no others: at the agent first, since that needs no disk."""
    agent.drone_keys.clear()
    agent.drone_keys |= {node: roster.node_key(member) for node, member in roster.active.items()}
    if files.write(roster):
        log.info("the revoked drones changed: %s", "restarting the broker" if broker else "update your broker")
        if broker:
            broker.restart()


def _open_bridge(
    agent: Agent, config: Config, settings: BridgeSettings, opened: contextlib.ExitStack
) -> Switchboard | None:
    loop = agent.loop
    if settings.video_ports:
        VideoRelay(config, settings, loop, opened)
    if not config.bridge:
        return None
    port = opened.enter_context(contextlib.closing(GroundPort(config, settings)))
    switchboard = Switchboard(agent.node, port.send, lambda when, job: loop.at(when, loop.guarded(job)))
    agent.node.services.append(switchboard)
    loop.watch(port, loop.guarded(lambda now: port.read(switchboard.from_ground, now)))
    return switchboard


def _follow_position(agent: Agent, gps: str | None, bridge: Switchboard | None, opened: contextlib.ExitStack) -> None:
    source = agent.standing
    if gps:
        source = opened.enter_context(contextlib.closing(Gps(gps, agent.loop, time.monotonic()))).fix
    position = Position(gps or "typed", source, bridge.armed if bridge else lambda _: None)
    agent.standing = position.fix
    agent.every(TEND_S, lambda: position.review(agent.node.router.links.values(), time.monotonic()))
    agent.status_extras["station_position"] = lambda: position.status(time.monotonic())
