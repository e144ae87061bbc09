"""Signs of life on a terminal, during work that has no steps to count. A log gets none."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

TICK_S = 1.0  # so quick work shows nothing
CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def ticking(tick: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(TICK_S) and sys.stderr.isatty():
            tick()

    thread = threading.Thread(target=repeat, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def working(label: str) -> Iterator[None]:
    """Shows the label and the seconds so far. The cursor stays in front, so that a log line replaces them."""
    began, shown = time.monotonic(), False

    def show() -> None:
        nonlocal shown
        shown = True
        print(f"{CLEAR_LINE}{label}: {time.monotonic() - began:.0f} s", end="\r", file=sys.stderr, flush=True)

    try:
        with ticking(show):
            yield
    finally:
        if shown:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)
