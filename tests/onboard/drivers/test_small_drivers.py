import contextlib
import socket
import subprocess
import sys
import threading

import pytest

from onboard.drivers import store
from onboard.drivers.loop import Loop
from onboard.drivers.signals import SignalPort
from onboard.errors import UserError
from sitl.testbed.machine import wait_for


def test_signal_reports_are_averaged_and_bad_ones_counted(port):
    good = [b'{"00:00:00:00:00:0A": -80, "00-00-00-00-00-02": -60.5}', b'{"00:00:00:00:00:0a": -70}']
    bad = [b"", b'{"\xff": 1}', b"[1]", b'{"x": -1}', b'{"00:00:00:00:00:03": 200}', b'{"00:00:00:00:00:03": NaN}']
    with contextlib.closing(SignalPort(port)) as signals, socket.socket(type=socket.SOCK_DGRAM) as radio:
        for report in bad + good:
            radio.sendto(report, ("127.0.0.1", port))
        assert signals.read() == {bytes(5) + b"\x0a": -75, bytes(5) + b"\x02": -60.5}
        assert (signals.read(), signals.rejected) == ({}, len(bad))
        with pytest.raises(UserError, match="--signal-port"):
            SignalPort(port)


def test_a_slow_disk_blocks_nobody_and_gets_the_latest_state(tmp_path, monkeypatch):
    disk_ready, write = threading.Event(), store.write_atomic
    monkeypatch.setattr(store, "write_atomic", lambda *args: disk_ready.wait() and write(*args))
    (tmp_path / ".model.x.draft").touch()
    with contextlib.closing(store.Store(tmp_path)) as state:
        for number in range(100):
            state.save("model", bytes([number]))
        assert (state.load("model"), state.load("other")) == (bytes([99]), None)
        disk_ready.set()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model": bytes([99])}


def test_a_write_that_fails_is_counted_and_the_next_goes_ahead(tmp_path):
    (tmp_path / "blocked").mkdir()
    with contextlib.closing(store.Store(tmp_path)) as state:
        state.save("blocked", b"1")
        state.save("fine", b"2")
    assert (state.errors, (tmp_path / "fine").read_bytes()) == (1, b"2")


def test_what_the_disk_refused_is_not_acknowledged_and_is_written_later(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "RETRY_S", 0.01)
    (tmp_path / "order").mkdir()
    with contextlib.closing(store.Store(tmp_path)) as state:
        with pytest.raises(UserError, match="would not outlast a restart"), state.durably():
            state.save("order", b"1")
        with state.durably():  # a question needs no disk
            assert state.load("order") == b"1"
        (tmp_path / "order").rmdir()
        wait_for((tmp_path / "order").is_file, "the write to be tried again")
        with state.durably():
            state.save("order", b"2")
        assert ((tmp_path / "order").read_bytes(), state.errors) == (b"2", 1)


def test_a_bug_in_a_guarded_job_does_not_stop_the_loop():
    with contextlib.closing(Loop(lambda now: None)) as loop:
        loop.every(0.001, loop.guarded(lambda now: 1 / 0))
        while loop.faults < 3:
            loop.turn(float("inf"))
    assert loop.faults == 3


@pytest.mark.parametrize(
    ("source", "works"), [("", True), ("import os; os.kill(os.getpid(), 4)", False), ("import absent", False)]
)
def test_an_onnxruntime_that_crashes_on_import_is_survived(tmp_path, source, works):
    (tmp_path / "onnxruntime.py").write_text(source)
    trial = "from onboard.drivers.runtime import RuntimeTrial; print(RuntimeTrial().passed())"
    assert subprocess.check_output([sys.executable, "-c", trial], cwd=tmp_path, text=True) == f"{works}\n"


def test_drafts_that_a_power_cut_left_in_the_carry_store_are_removed(tmp_path):
    (tmp_path / "carry").mkdir()
    for name in ".clock.x.draft", "clock":
        (tmp_path / "carry" / name).touch()
    store.Store(tmp_path).close()
    assert [path.name for path in (tmp_path / "carry").iterdir()] == ["clock"]
