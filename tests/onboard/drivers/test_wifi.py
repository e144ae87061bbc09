"""The replies were recorded from Linux 6.1 with mac80211_hwsim, on an 802.11s link with SAE, and cut short."""

import contextlib
import errno
from types import SimpleNamespace

import pytest

from onboard import config
from onboard.drivers.sensors import KEYLESS_CHECKS, Sensors
from onboard.drivers.wifi import Peer, Wifi
from onboard.errors import UserError

MAC = bytes.fromhex("020000000100")
KEY = "0b010000 08000300 02000000 05000800 01000000 08000900 04ac0f00"
ON_A_CHANNEL = "07010000 08000300 02000000 08002600 9e090000"
STATION = """
    13010000 08000300 02000000 0a000600 02000000 01000000 08002e00 03000000 48001500
    05000700 e2000000 05000d00 e2000000 14000e00 08000500 6e000000 06000100 6e000000
    08000900 {received:02x}000000 08000a00 {sent:02x}000000 08000b00 {retries:02x}000000 08000c00 {failed:02x}000000
"""


class Recorded:
    def __init__(self, reply=None):
        self.reply = reply

    def request(self, kind, flags, body):
        if self.reply is None:
            raise OSError(errno.ENOENT, "no such key")
        return [bytes.fromhex(self.reply)]

    def close(self):
        pass


@pytest.mark.parametrize(("reply", "encrypted"), [(KEY, True), (KEY.replace("04ac", "05ac"), False), (None, False)])
def test_only_a_sound_cipher_counts_as_encryption(reply, encrypted):
    assert Wifi(Recorded(reply), 0, "lo").encrypted() is encrypted


def test_a_peer_gives_a_level_only_when_heard_and_counts_only_as_they_grow():
    kernel = Recorded()
    wifi = Wifi(kernel, 0, "lo")

    def read(now, received, sent, retries, failed):
        kernel.reply = STATION.format(received=received, sent=sent, retries=retries, failed=failed)
        return wifi.read(now)

    assert read(1, 233, 14, 0, 0) == []
    assert read(2, 240, 19, 3, 1) == [Peer(MAC, -30, (5, 3, 1))]
    assert read(3, 240, 19, 3, 1) == [Peer(MAC, None, None)]
    assert read(4, 2, 1, 0, 0) == [Peer(MAC, -30, None)]  # it has joined again


def test_a_link_that_turns_open_stops_the_agent_and_one_that_is_away_or_joining_does_not(monkeypatch):
    kernel, jobs = Recorded(KEY), []
    monkeypatch.setattr(Wifi, "open", lambda _: Wifi(kernel, 0, "lo"))
    loop = SimpleNamespace(every=lambda _, job: jobs.append(job), guarded=lambda job: job)
    with contextlib.ExitStack() as opened:
        Sensors(config.DEFAULTS, "lo", loop, opened)
        (check,) = jobs
        nearly = [ON_A_CHANNEL] * (KEYLESS_CHECKS - 1)
        for kernel.reply in [*[None] * 2 * KEYLESS_CHECKS, *nearly, KEY, *nearly]:
            check(0)
        with pytest.raises(UserError, match="no Wi-Fi encryption"):
            check(0)


def test_other_interfaces_are_not_wifi():
    assert Wifi.open("lo") is None
