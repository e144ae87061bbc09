"""A process that the agent or the station keeps running, and that dies with it."""

import logging
import subprocess
from pathlib import Path
from typing import NamedTuple

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 30.0  # a child that cannot start must not take the CPU from routing
STEADY_S = 60.0  # after this long a child's earlier failures are forgotten
STOP_S = 3.0

log = logging.getLogger(__name__)


class Account(NamedTuple):
    uid: int
    gid: int


class Child:
    """Call only from the main thread: the kernel ends a child when the thread that started it ends."""

    def __init__(
        self,
        name: str,
        command: list[str],
        folder: Path,
        account: Account | None = None,
        stdin: int = subprocess.DEVNULL,
    ) -> None:
        self._name = name
        self._folder, self._stdin = folder, stdin
        # A change of user clears the parent-death signal, so setpriv does both, in the right order.
        switch = [f"--reuid={account.uid}", f"--regid={account.gid}", "--clear-groups"] if account else []
        self._command = ["setpriv", *switch, "--no-new-privs", "--pdeathsig=KILL", "--", *command]
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._pause = FIRST_PAUSE_S
        self._restart_wanted = False
        self._failures = 0

    def tend(self, now: float) -> None:
        """Start the child if it is not running and its pause is over. Never waits."""
        if self._process and (code := self._process.poll()) is not None:
            self._process = None
            if not self._restart_wanted:
                self._failed(f"ended with status {code}", now)
        if self._process is None and now >= self._start_at:
            self._start_at, self._restart_wanted = now, False
            try:
                self._process = subprocess.Popen(self._command, cwd=self._folder, stdin=self._stdin)
            except OSError as error:
                self._failed(f"could not start ({error})", now)

    def restart(self) -> None:
        if self._process:
            self._restart_wanted = True
            self._process.kill()

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(STOP_S)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None

    def status(self) -> dict[str, object]:
        return {"name": self._name, "pid": self._process.pid if self._process else None, "failures": self._failures}

    def _failed(self, how: str, now: float) -> None:
        if now - self._start_at > STEADY_S:
            self._pause = FIRST_PAUSE_S
        log.warning("%s %s; starting it again in %g s", self._name, how, self._pause)
        self._failures += 1
        self._start_at = now + self._pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE_S)
