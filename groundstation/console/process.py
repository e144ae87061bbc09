"""The console's own process, so that neither training nor a browser can hold up the other, or routing."""

import contextlib
import logging
import math
import sys
import threading
import time
from contextlib import closing
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from groundstation import children
from groundstation.console.console import Console
from groundstation.console.server import Server
from groundstation.console.settings import ADDRESS_FILE, CONSOLE_FOLDER, ConsoleSettings
from groundstation.fleet import Fleet
from groundstation.folders import disk_errors
from groundstation.requests import prepare, request
from groundstation.roster import CONSOLE, Roster, RosterWatch
from groundstation.settings import Settings
from groundstation.watch.desk import POLL_S, SUBSCRIPTIONS, Desk
from onboard.config import Config
from onboard.drivers.loop import Loop
from onboard.drivers.mqtt import MqttClient
from onboard.drivers.status import ask
from onboard.drivers.store import Store
from onboard.errors import UserError

ASK_S = 2.0
INBOX_MESSAGES = 4096

log = logging.getLogger(__name__)


@disk_errors()
def revoke(station: Path, node: int) -> None:
    """A copy of the station's folder, as on a card, is left alone: the next copy would let the drone back in."""
    fleet = Fleet(station.parent)
    if fleet.station != station or not fleet.drone(node).parent.is_dir():
        raise UserError(
            f"this station runs from a copy of its folder: run `hedgehop fleet revoke DIR {node}` where the fleet's"
            f" folder is, and copy DIR/station/keys to {station}"
        )
    fleet.revoke(node)


class Feed:
    """Joins the desk to the broker and the disk. It is the desk's `Backend`."""

    def __init__(self, station: Path, config: Config, opened: contextlib.ExitStack) -> None:
        keep, settings = opened.enter_context, Settings.of(config).console
        folder = prepare(station, CONSOLE_FOLDER, CONSOLE)
        self._loop = keep(closing(Loop(self._on_wake)))
        store = keep(closing(Store(folder)))
        self.save, self.load = store.save, store.load
        where = config.broker_host, config.broker.port
        self._mqtt = MqttClient(folder, *where, CONSOLE, SUBSCRIPTIONS, self._loop.wake, capacity=INBOX_MESSAGES)
        opened.callback(self._mqtt.stop)
        self._console = Console(
            station,
            time.monotonic,
            lambda name, arguments: request(station, name, **arguments),
            lambda node: revoke(station, node),
            Desk(self, settings.flights_mb, time.monotonic()),
            station / settings.tiles if settings.tiles else None,
        )
        try:
            self._serve(settings, config)
        except UserError as error:
            (station / ADDRESS_FILE).unlink(missing_ok=True)
            log.error("%s; flights are still recorded", error)

    def run(self) -> None:
        self._mqtt.start()
        threading.Thread(target=self._follow_station, name="station status", daemon=True).start()
        self._loop.every(POLL_S, self._loop.guarded(self._poll))
        with self._loop.stopping_on_signals():
            while not self._loop.stopping:
                self._loop.turn(math.inf)
        with self._console.desk() as (desk, _):
            desk.save()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        self._mqtt.publish(topic, payload, retain=retain)

    def _serve(self, settings: ConsoleSettings, config: Config) -> None:
        """A terminal is shown the token, and a log file is not."""
        address_file = self._console.folder / ADDRESS_FILE
        if IPv4Address(settings.host) in IPv4Network(config.prefix):
            raise UserError("the console does not listen on the mesh: give [station.console] another host")
        server = Server(self._console, settings)
        if sys.stderr.isatty():
            log.info("open %s", server.address)
        else:
            log.info("serving %s; the address with its token is in %s", server.origin, address_file)

    def _on_wake(self, _: float) -> None:
        for topic, payload in self._mqtt.drain():
            with self._console.desk() as (desk, now):
                desk.on_message(topic, payload, now)

    def _poll(self, _: float) -> None:
        with self._console.desk() as (desk, now):
            desk.poll(now)

    def _expect(self, roster: Roster) -> None:
        with self._console.desk() as (desk, _):
            desk.expect(roster.active, (member.node for member in roster.members if member.revoked))

    def _follow_station(self) -> None:
        roster = RosterWatch(self._console.folder, self._expect)
        while True:
            roster.poll()
            with contextlib.suppress(UserError):
                status = ask(self._console.folder)
                with self._console.desk() as (desk, now):
                    desk.on_station(status, now)
            time.sleep(ASK_S)


if __name__ == "__main__":
    children.main("console", Feed)
