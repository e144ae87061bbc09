"""The driver over real sockets and a pseudo-terminal."""

import contextlib
import os
import socket
import time
import tty

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from onboard.drivers import autopilot as driver
from onboard.drivers.loop import Loop
from onboard.drivers.port import opener
from onboard.errors import UserError

CODEC = mavlink.MAVLink(None, 5, 1)
HEARTBEAT = bytes(CODEC.heartbeat_encode(2, 3, 0, 0, 4).pack(CODEC))


class Rig:
    def __init__(self, url):
        self.loop, self.frames = Loop(lambda now: None), []
        self.autopilot = driver.Autopilot(url, 5, self.loop, time.monotonic())
        self.autopilot.listeners.append(lambda frame, now: self.frames.append(frame.raw))

    def until(self, condition):
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            self.loop.turn(time.monotonic() + 0.01)
            with contextlib.suppress(BlockingIOError):
                if result := condition():
                    return result
        raise TimeoutError

    def exchange(self, send, receive):
        self.frames.clear()
        send(HEARTBEAT)
        assert self.until(lambda: self.frames) == [HEARTBEAT]
        self.autopilot.write(b"unchanged")
        self.until(lambda: b"unchanged" in receive(4096))

    def close(self):
        self.autopilot.close()
        self.loop.close()
        assert self.loop.faults == 0


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(driver, "HEARTBEAT_S", 0.02)


def test_udpin_answers_the_sender(port):
    with contextlib.closing(Rig(f"udpin:127.0.0.1:{port}")) as rig, socket.socket(type=socket.SOCK_DGRAM) as copter:
        copter.connect(("127.0.0.1", port))
        copter.setblocking(False)
        rig.exchange(copter.send, copter.recv)
        assert rig.autopilot.vehicle.heard(time.monotonic())
        with pytest.raises(UserError, match="another program"):
            driver.Autopilot(f"udpin:127.0.0.1:{port}", 5, rig.loop, 0)


def test_udpout_speaks_first():
    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as copter:
        copter.bind(("127.0.0.1", 0))
        with contextlib.closing(Rig(f"udpout:127.0.0.1:{copter.getsockname()[1]}")) as rig:
            copter.connect(rig.until(lambda: copter.recvfrom(4096))[1])
            rig.exchange(copter.send, copter.recv)


def test_tcp_waits_for_the_autopilot_and_reconnects_after_a_close_or_a_silence(port, monkeypatch):
    with contextlib.closing(Rig(f"tcp:127.0.0.1:{port}")) as rig:
        rig.until(lambda: "refused" in str(rig.autopilot.status(0)["error"]))
        with socket.create_server(("127.0.0.1", port)) as server:
            server.setblocking(False)
            with rig.until(server.accept)[0] as first:
                first.setblocking(False)
                rig.exchange(first.send, first.recv)
            with rig.until(server.accept)[0] as second:
                second.setblocking(False)
                rig.exchange(second.send, second.recv)
                monkeypatch.setattr("onboard.drivers.port.SILENCE_S", 0.05)
                rig.until(server.accept)[0].close()


def test_a_serial_device_may_appear_late_and_be_unplugged(tmp_path):
    device = tmp_path / "ttyACM0"
    with contextlib.closing(Rig(f"{device}:57600")) as rig:
        for _ in range(2):
            rig.until(lambda: rig.autopilot.status(0)["error"])
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            os.set_blocking(ours, False)
            device.symlink_to(os.ttyname(theirs))
            rig.until(lambda: not rig.autopilot.status(0)["error"])
            rig.exchange(lambda data, fd=ours: os.write(fd, data), lambda size, fd=ours: os.read(fd, size))
            device.unlink()
            os.close(ours), os.close(theirs)


def test_a_late_device_that_refuses_the_baud_rate_does_not_end_the_loop(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ValueError("Failed to set custom baud rate")

    with contextlib.closing(Rig(f"{tmp_path}/ttyUSB0:57601")) as rig:
        monkeypatch.setattr("serial.Serial", refuse)
        rig.until(lambda: "cannot run at 57601 baud" in rig.autopilot.status(0)["error"])


@pytest.mark.parametrize(
    "url", ["udp:127.0.0.1:14550", "tcp:127.0.0.1", "udpin:127.0.0.1:70000", "/dev/ttyS0", "/dev/ttyS0:0", "copter.elf"]
)
def test_a_wrong_url_is_refused(url):
    with pytest.raises(UserError, match="not the URL of a port"):
        opener(url)


def test_a_file_is_not_a_serial_device():
    with pytest.raises(UserError, match="not a serial device"):
        opener(f"{__file__},57600")
