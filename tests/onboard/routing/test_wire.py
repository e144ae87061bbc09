import contextlib

from hypothesis import given
from hypothesis import strategies as st

from onboard.errors import Rejected
from onboard.motion import Place
from onboard.routing import wire

u8, u16 = st.integers(0, 255), st.integers(0, 65535)


def test_golden_bytes():
    motion = wire.Motion(Place(1.0, -2.0, 300), (1.0, -1.0, 0.5), (2.0, 0.0, 0.0))
    beacon = wire.Beacon(wire.Hello(7, b"\x02\0\0\0\0\x09", 1.0, 0.5, motion), [(1, 2, 3)], [(4, 255, -80)], [])
    data = bytes.fromhex("03010100 07020000000009ff32 00989680feced300012c02fe01040000 000100020003 0004ffb0")
    assert wire.encode(beacon) == data
    assert wire.decode(data) == beacon


@given(
    st.lists(st.tuples(u16, u16, u16)),
    st.lists(st.tuples(u16, u8, st.integers(-128, 127))),
    st.lists(st.tuples(u16, u16, u16, u8)),
    st.booleans(),
)
def test_round_trip(adverts, reports, requests, goodbye):
    beacon = wire.Beacon(None, adverts, reports, requests, goodbye)
    assert wire.decode(wire.encode(beacon)) == beacon


@given(st.binary(max_size=60))
def test_any_bytes_decode_or_are_rejected(data):
    with contextlib.suppress(Rejected):
        assert isinstance(wire.decode(data), wire.Beacon | wire.Probe)
