"""What has been measured of the link to one neighbour."""

import math
from dataclasses import dataclass

from onboard.routing import timers
from onboard.routing.wire import NO_LEVEL, Hello, Report

HORIZON_HELLOS = 8
HORIZON_S = HORIZON_HELLOS * timers.HELLO_S  # every expert forecasts unicast delivery over this time
TRIES = 7  # 802.11's default
UNICAST_GAIN = 0.3  # weight of one probe's result
DOUBT, MAX_DOUBT = 2, 6  # hellos that must be heard to make up for one unanswered probe, and for many
LEVEL_TIMEOUT_S = 3.0


def unicast_delivery(out: float, back: float) -> float:
    """The chance that a frame gets through with retries, from the shares of hellos heard each way.

    The way out counts most, since a frame arrives even if its short acknowledgement is lost.
    """
    return 1 - math.pow(1 - out**0.75 * back**0.25, TRIES)


@dataclass(slots=True)
class Link:
    node: int
    session: bytes
    mac: bytes
    hello: Hello
    hello_at: float
    heard_at: float
    gone: bool = False  # it timed out or said goodbye, and its routes are dropped

    hellos: int = 1  # a bit for each of its last 16 hellos, the latest that we heard lowest
    heard: int = 1  # the same, shifted by those overdue at the last tick
    heard_there: int = 0  # a bit for each of our last 8 hellos, by its report
    heard_there_slow: float = 0.0  # the share of them, smoothed over many reports
    reported_at: float = -math.inf
    level_there: float | None = None  # dBm at which it hears us

    level_sum: float = 0.0  # of the radio's reports since the last tick
    level_count: int = 0
    level_at: float = -math.inf
    reading: float | None = None  # their mean at the last tick
    level: float | None = None  # dBm at which we hear it, as the policy smooths it

    unicast: float = 1.0  # smoothed share of our unicasts that arrive
    retries: float = 0.0  # smoothed share of tries that are repeats, where the radio counts them
    unicast_at: float = -math.inf  # when a probe went out, or the radio last gave a result
    asked_at: float = -math.inf
    asked: bool = False  # our last probe awaits its answer
    doubt: int = 0  # above 0 after a probe that got none

    forecast: float = 0.0
    airtime: float = 1.0  # what a packet over it takes from everyone near, in hop costs

    def on_heard(self, sent_at: float) -> None:
        self.heard_at, self.gone = max(self.heard_at, sent_at), False

    def on_hello(self, hello: Hello, sent_at: float) -> None:
        self.hellos = (self.hellos << ((hello.number - self.hello.number) & 0xFF) | 1) & 0xFFFF
        self.hello, self.hello_at = hello, sent_at
        if self.doubt:
            self.doubt -= 1

    def on_report(self, report: Report, sent_at: float) -> None:
        _, self.heard_there, level = report
        self.heard_there_slow += 0.15 * ((self.heard_there & 3).bit_count() / 2 - self.heard_there_slow)
        self.reported_at, self.level_there = sent_at, None if level == NO_LEVEL else level

    def on_answer(self) -> None:
        self.asked, self.doubt = False, 0
        self.unicast += UNICAST_GAIN * (1 - self.unicast)

    def on_no_answer(self) -> None:
        self.asked, self.doubt = False, min(self.doubt + DOUBT, MAX_DOUBT)
        self.unicast -= UNICAST_GAIN * self.unicast

    def on_unicast(self, sent: int, retries: int, failed: int, now: float) -> None:
        if sent > 0:
            gain = min(UNICAST_GAIN * sent, 0.6)
            self.unicast += gain * (max(0.0, 1 - failed / sent) - self.unicast)
            self.retries += gain * (retries / (sent + retries) - self.retries)
            self.unicast_at = now

    def tick(self, now: float) -> None:
        """Count overdue hellos as missed, and take the radio's reports since the last tick."""
        overdue = int((now - self.hello_at - timers.HELLO_JITTER_S - 0.01) / timers.HELLO_S)
        self.heard = self.hellos << overdue & 0xFFFF if overdue > 0 else self.hellos
        if now - self.unicast_at > 2 * HORIZON_S:  # old results say little
            self.unicast += 0.05 * (1 - self.unicast)
            self.retries *= 0.95
        if self.level_count:
            self.reading, self.level_at = self.level_sum / self.level_count, now
            self.level_sum, self.level_count = 0.0, 0
        else:
            self.reading = None
            if now - self.level_at > LEVEL_TIMEOUT_S:
                self.level = None

    def up(self, now: float) -> bool:
        """Whether each end hears the other, if only by unicast: a hidden sender's flood can drown every hello."""
        return not self.gone and now - self.reported_at < timers.REPORT_TIMEOUT_S

    def report(self) -> Report:
        level = NO_LEVEL if self.level is None else max(-128, min(round(self.level), 0))
        return self.node, self.heard & 0xFF, level

    def delivery(self) -> float:
        """Unicast delivery over the last horizon, as measured. It is the label of the forecast made before."""
        out, back = self.heard_there.bit_count(), (self.heard & 0xFF).bit_count()
        return unicast_delivery(out / HORIZON_HELLOS, back / HORIZON_HELLOS) * self.unicast
