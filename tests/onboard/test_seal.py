import pytest
from hypothesis import given
from hypothesis import strategies as st

from onboard.errors import Rejected
from onboard.seal import Channel

KEY = bytes(range(32))


def channel(node, session, born=0.0, key=KEY):
    return Channel(key, node, bytes([session]) * 8, born, max_age_s=0.5)


def reason(receiver, datagram, now):
    with pytest.raises(Rejected) as caught:
        receiver.open(datagram, now)
    return str(caught.value)


def introduce(a, b, now):
    assert reason(b, a.seal(b"", now), now) == "unproved"
    a.open(b.seal(b"", now + 0.01), now + 0.01)
    b.open(a.seal(b"", now + 0.02), now + 0.02)


@pytest.fixture
def pair():
    a, b = channel(1, 1), channel(2, 2, born=-5000.0)
    introduce(a, b, 1.0)
    return a, b


def test_a_datagram_is_hidden_and_tells_its_age(pair):
    a, b = pair
    datagram = a.seal(b"a secret position", 2.0)
    opened = b.open(datagram, 2.3)
    assert b"secret" not in datagram
    assert (opened.sender, opened.payload) == (1, b"a secret position")
    assert opened.sent_at == pytest.approx(2.0, abs=0.001)


def test_repeated_and_delayed_datagrams_are_refused(pair):
    a, b = pair
    first, delayed = a.seal(b"", 2.0), a.seal(b"", 2.1)
    b.open(first, 2.0)
    assert reason(b, first, 2.0) == "replayed"
    assert reason(b, delayed, 2.7) == "stale"


def test_lanes_may_overtake_each_other(pair):
    a, b = pair
    slow, quick = a.seal(b"slow", 2.0, lane=1), a.seal(b"quick", 2.01)
    assert [b.open(datagram, 2.02).payload for datagram in (quick, slow)] == [b"quick", b"slow"]


def test_a_recording_of_a_whole_handshake_does_not_convince_a_restarted_machine():
    a, b = channel(1, 1), channel(2, 2)
    reason(a, b.seal(b"", 1.0), 1.0)
    recording = [a.seal(b"", 1.0), a.seal(b"", 1.1)]
    assert b.open(recording[0], 1.0)
    restarted = channel(2, 3)
    assert [reason(restarted, datagram, 1.1) for datagram in recording] == ["unproved"] * 2


def test_the_run_before_a_restart_cannot_come_back(pair):
    old, b = pair
    recorded = old.seal(b"", 1.1)
    introduce(channel(1, 9, born=1.1), b, 1.2)
    assert reason(b, recorded, 1.25) == "unproved"


def test_a_peer_whose_clock_stood_still_is_proved_again(pair):
    a, b = pair  # a was suspended for a minute
    assert reason(b, a.seal(b"", 2.0), 62.0) == "stale"
    a.open(b.seal(b"", 62.01), 2.01)
    with_echo = a.seal(b"", 2.02)
    assert b.open(with_echo, 62.02).sent_at == pytest.approx(62.02)


def test_after_our_own_sleep_an_old_datagram_does_not_pass_for_new(pair):
    a, b = pair  # b was suspended for a minute, and this one was under way for 5 s
    assert reason(b, a.seal(b"", 57.0), 2.0) == "stale"
    assert reason(a, b.seal(b"", 2.01), 62.01) == "stale"
    assert b.open(a.seal(b"", 62.02), 2.02).sent_at == pytest.approx(2.02)


def test_strangers_clones_and_our_own_broadcasts(pair):
    a, _ = pair
    assert reason(a, channel(2, 2, key=bytes(32)).seal(b"", 2.0), 2.0) == "forged"
    assert reason(a, channel(1, 7).seal(b"", 2.0), 2.0) == "own_id"
    assert a.open(a.seal(b"", 2.0), 2.0) is None


@given(st.data())
def test_no_changed_bit_passes(data):
    a, b = channel(1, 1), channel(2, 2)
    introduce(a, b, 1.0)
    datagram = bytearray(a.seal(b"payload", 2.0))
    datagram[data.draw(st.integers(0, len(datagram) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert reason(b, bytes(datagram), 2.0) in ("forged", "other_version")
