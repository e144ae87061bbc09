"""One computer of the testbed: its own network, processes and mounts, with a tap device for a radio.

The calling process never changes namespace, so a testbed can live inside a test or a threaded program.
"""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from onboard.errors import UserError
from sitl.testbed import keeper

INTERFACE = "wlan0"
LAST_OUTPUT_BYTES = 2000

Command = str | Sequence[str | Path]  # a string is split as a shell would split it, but no shell runs
T = TypeVar("T")


def search_path() -> str:
    """This installation's commands come first; an ordinary user's PATH lacks the folders of network tools."""
    return os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), "/usr/sbin", "/sbin"])


def require(program: str, package: str) -> None:
    if not shutil.which(program, path=search_path()):
        raise UserError(f"the testbed needs the program {program}: install it (Debian: apt install {package})")


def wait_for(condition: Callable[[], T | None], what: str, timeout_s: float = 60) -> T:
    """Call `condition` until it gives something true, and return that."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.1)
    return value


class Scratch(NamedTuple):
    """A temporary folder, removed once every holder of the descriptor `lease` is gone."""

    path: Path
    lease: int


@contextlib.contextmanager
def scratch_folder() -> Iterator[Scratch]:
    """The removal is another process's job, so that it also happens when this one is killed."""
    path = tempfile.mkdtemp(prefix="hedgehop-")
    sweep = ["sh", "-c", 'read -r _; rm -rf -- "$0"', path]
    with subprocess.Popen(sweep, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as sweeper:
        assert sweeper.stdin
        yield Scratch(Path(path), sweeper.stdin.fileno())


class Finished(NamedTuple):
    exit_code: int
    output: str


class Process:
    """A program inside a machine. Both of its output streams go to the file `log`."""

    def __init__(self, machine: "Machine", pid: int, log: Path) -> None:
        self._machine, self.pid, self.log = machine, pid, log

    def poll(self) -> int | None:
        """The exit code, minus the signal that ended it, or None while it runs."""
        code: int | None = self._machine.ask("poll", self.pid)[0]
        return code

    def wait(self, timeout_s: float = 60) -> int:
        wait_for(lambda: self.poll() is not None, f"a program on {self._machine.name} to end", timeout_s)
        return self.poll() or 0

    def send_signal(self, number: int) -> None:
        self._machine.ask("kill", self.pid, number)

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Signal the program and wait for it. Then kill whatever it left running, and return its exit code."""
        self.send_signal(number)
        code = self.wait()
        self._machine.ask("kill", -self.pid, signal.SIGKILL)
        return code

    def usage(self) -> tuple[float, int]:
        """CPU seconds and resident bytes, its children included."""
        cpu_s, resident = self._machine.ask("usage", self.pid)[0]
        return cpu_s, resident

    def last_output(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - LAST_OUTPUT_BYTES))
            return log.read().decode(errors="replace").strip()


class Machine:
    """Closing it, or the death of this process, ends every program inside it."""

    def __init__(self, name: str, mac: bytes, address: str, scratch: Scratch) -> None:
        if sys.platform != "linux":
            raise UserError("the testbed needs Linux: use `hedgehop sim` on this system")
        require("unshare", "util-linux")
        require("ip", "iproute2")
        self.name, self.mac, self.address = name, mac, address
        self._scratch = scratch.path
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        as_root = ["--user", "--map-root-user"] if os.geteuid() else []
        isolate = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--kill-child"]
        errors = scratch.path / f"{name}.keeper"
        with theirs, errors.open("wb") as output:
            self._keeper = subprocess.Popen(
                [*isolate, sys.executable, "-I", "-S", keeper.__file__, str(theirs.fileno()), str(scratch.lease)],
                pass_fds=[theirs.fileno(), scratch.lease],
                env=os.environ | {"PATH": search_path()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            self.tap = self.ask("tap", INTERFACE)[1][0]
        except OSError as error:
            self._end()
            cause = " ".join(errors.read_text().split()) or f"{error.filename or 'tap device'}: {error.strerror}"
            remedy = "run it with sudo" if os.geteuid() else "give this container --privileged and /dev/net/tun"
            raise UserError(f"the testbed cannot make its network here ({cause}): {remedy}") from None

    def bring_up(self) -> None:
        """A fresh /sys is needed for it to list this machine's interfaces and not the host's."""
        radio = f"ip link set {INTERFACE} address {self.mac.hex(':')} up"
        self.shell("mount -t sysfs sysfs /sys", "ip link set lo up", radio)

    def close(self) -> None:
        self._end()
        os.close(self.tap)

    def seen_inside(self, path: Path) -> Path:
        """Where this process finds what the machine has at `path`, under mounts of its own too."""
        return Path(f"/proc/{self._keeper.pid}/root{path}")

    def open_socket(
        self, kind: int = socket.SOCK_DGRAM, family: int = socket.AF_INET, protocol: int = 0
    ) -> socket.socket:
        """A socket on this machine's network, for use in this process. The caller closes it."""
        return socket.socket(fileno=self.ask("open_socket", family, kind, protocol)[1][0])

    def spawn(self, command: Command, log: Path | None = None, folder: Path | None = None) -> Process:
        """Start a program in `folder`, appending its output to `log`. Both default to temporary ones."""
        argv = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        with log.open("ab") if log else tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as output:
            pid, _ = self.ask("spawn", argv, str((folder or self._scratch).absolute()), send=[output.fileno()])
        return Process(self, pid, Path(output.name))

    def run(self, command: Command, timeout_s: float = 60) -> Finished:
        process = self.spawn(command)
        try:
            return Finished(process.wait(timeout_s), process.log.read_text(errors="replace"))
        except TimeoutError:
            process.stop(signal.SIGKILL)
            raise
        finally:
            process.log.unlink()

    def shell(self, *lines: str) -> str:
        """Run shell lines that must all succeed, and return their output."""
        code, output = self.run(["sh", "-ec", "\n".join(lines)])
        if code:
            raise UserError(f"a command failed on {self.name}: {' '.join(output.split())}")
        return output

    def ask(self, *request: object, send: Sequence[int] = ()) -> tuple[Any, list[int]]:
        """Call a method of the keeper; returns its result and the descriptors that came with it."""
        with self._lock:
            socket.send_fds(self._control, [json.dumps(request).encode()], send)
            message, descriptors, _, _ = socket.recv_fds(self._control, keeper.MAX_MESSAGE_BYTES, 1)
        if not message:
            raise ConnectionError(f"{self.name} is gone")
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        reply = json.loads(message)
        if "error" in reply:
            for descriptor in descriptors:
                os.close(descriptor)
            raise OSError(*reply["error"])
        return reply["result"], descriptors

    def _end(self) -> None:
        self._control.close()
        self._keeper.wait()
