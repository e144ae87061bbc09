"""Each decoder takes its samples, and meets damaged ones with nothing but its own refusal."""

import struct
from random import Random

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from tests.fuzz.decoders import DECODERS, start
from tests.fuzz.messages import recorded_frames
from tests.fuzz.mutation import DEEP, mutate


def position(lat, alt):
    """Of a vehicle that flies north, and whose clock agrees with the samples'."""
    last = recorded_frames()[mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT]
    codec = mavlink.MAVLink(None, last.system, last.component)
    boot_ms = codec.decode(bytearray(last.raw)).time_boot_ms
    return codec.global_position_int_encode(boot_ms, lat, 1, alt, 0, 1000, 0, 0, 0).pack(codec)


INPUTS = 40
ALWAYS = [b"", bytes(200), b"\xff" * 200, b"\x91" * DEEP, b'{"a":' + b"[" * DEEP, b"a = " + b"9" * 5000]
# What `./dev fuzz` has found, beyond those.
FOUND = {
    "mavlink-autopilot": [position(47 * 10**7, 40_000_000), position(90 * 10**7, 0)],
    "mqtt-fallback": [b"\x94\x01\xc3\xcb" + struct.pack("!d", float("nan")) + b"\0"],
    "console-request": [b"/\nhost: localhost\ncontent-length: x\nauthorization: Bearer " + b"t" * 32],
    "config": [b"version = 1\nnode = 1\n" + line for line in (b'broker.host = "a..b"', b'models = "absent"')],
    "scenario": [rb'tracks = ["\u0000"]'],
    "iw-listing": [b"phy#0\n\tInterface a\n\t\tchannel 6 (2437\n\tInterface a\n"],
    "image": [bytes(446) + struct.pack("<4xB3xII4xB3xII32x2s", 0x0C, 0, 9, 0x83, 0, 1, b"\x55\xaa")],
}


@pytest.mark.parametrize("name", DECODERS)
def test_damaged_input_is_taken_or_refused(name, tmp_path):
    (feed, samples), rng = start(name, tmp_path), Random(name)
    assert feed(samples[0])
    for data in [
        *samples[1:],
        *ALWAYS,
        *FOUND.get(name, ()),
        *(mutate(rng.choice(samples), rng) for _ in range(INPUTS)),
    ]:
        feed(data)
