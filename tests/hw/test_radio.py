import pytest

from hw import iw, radio
from hw.commands.radio import _tune
from hw.machine import Machine
from onboard.errors import UserError

DEVICES = """\
phy#1
\tInterface mesh0
\t\tifindex 4
\t\ttype mesh point
\t\tchannel 11 (2462 MHz), width: 20 MHz, center1: 2462 MHz
phy#0
\tUnnamed/non-netdev interface
\t\ttype P2P-device
\tInterface wlan0
\t\tifindex 3
\t\ttype managed
"""
INFO = """\
Wiphy phy0
\tSupported interface modes:
\t\t * IBSS
\t\t * managed
\tBand 1:
\t\tFrequencies:
\t\t\t* 2412 MHz [1] (20.0 dBm)
\t\t\t* 2437.0 MHz [6] (20.0 dBm)
\t\t\t* 2467 MHz [12] (20.0 dBm) (no IR)
\t\t\t* 2484 MHz [14] (disabled)
\tSupported TX frame types:
\t\t * mesh point: 0x00 0x10
"""


def test_reading_iw():
    assert iw.devices(DEVICES) == [("mesh0", "phy#1", "mesh point", 2462), ("wlan0", "phy#0", "managed", None)]
    assert iw.abilities(INFO) == ({"IBSS", "managed"}, {2412, 2437})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('mode = "adhoc"', "no encryption"),
        ('mode = "ethernet"', "port named"),
        ("channel = 36", "needs a `country`"),
        ('country = "DE"\nchannel = 52', "`channel` must be"),
        ('country = "Germany"', "two capital letters"),
        ('country = "de"', "two capital letters"),
        ("chanel = 1", "chanel"),
    ],
)
def test_bad_settings_stop_a_card_from_being_made(fleet, text, complaint):
    (fleet.folder / "radio.toml").write_text(text)
    with pytest.raises(UserError, match=complaint):
        Machine(fleet.drone(1))


def test_a_machines_own_settings_come_before_the_fleets(fleet):
    (fleet.folder / "radio.toml").write_text("channel = 1")
    (fleet.drone(2) / "radio.toml").write_text("channel = 11")
    assert [Machine(f).radio.mhz for f in (fleet.station, fleet.drone(1), fleet.drone(2))] == [2412, 2412, 2462]


def test_tuning_goes_on_past_a_setting_that_the_driver_lacks(monkeypatch, capsys):
    asked = []

    def driver(*words):
        asked.append(" ".join(map(str, words)))
        if "mcast_rate" in words:
            raise UserError("not supported")

    monkeypatch.setattr(iw, "iw", driver)
    _tune(iw.Device("mesh0", "phy#1", "mesh point", 2437), radio.Radio(distance_m=1500))
    assert asked[-1] == "phy#1 set distance 1500"
    assert "without `iw dev mesh0 set mcast_rate 12`" in capsys.readouterr().out
