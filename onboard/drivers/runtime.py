"""Finds out whether onnxruntime works here. On some boards its import dies of an illegal instruction."""

import importlib
import os
import resource
import signal
import warnings

from onboard.errors import UserError

TRIAL_S = 20  # a cold SD card is slow


class RuntimeTrial:
    """Imports it in a forked child while we route. Turns readable when the child has ended.

    Make it before opening anything, since the child holds on to whatever is open.
    """

    def __init__(self) -> None:
        self._works: bool | None = None
        self._ended, held_by_child = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads; the alarm ends a child that deadlocks
            self._child = os.fork()
        if self._child == 0:
            try:
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(TRIAL_S)
                importlib.import_module("onnxruntime")
                os._exit(0)
            finally:
                os._exit(1)
        os.close(held_by_child)

    def fileno(self) -> int:
        return self._ended

    def passed(self) -> bool:
        """Waits for the child, if it is still running."""
        if self._works is None:
            self._works = os.waitpid(self._child, 0)[1] == 0
        return self._works

    def require(self) -> None:
        if not self.passed():
            raise UserError("onnxruntime does not work on this machine: install another version of it")

    def close(self) -> None:
        if self._works is None:
            os.kill(self._child, signal.SIGKILL)
            self.passed()
        os.close(self._ended)
