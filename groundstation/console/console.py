"""What the pages may do, whether the station behind them is real or simulated."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from groundstation.watch.desk import Desk

log = logging.getLogger(__name__)


@dataclass
class Console:
    """`request` and `revoke` may block, and may raise UserError."""

    folder: Path  # the station's, with its recorded flights and its inbox
    clock: Callable[[], float]
    request: Callable[[str, dict[str, Any]], dict[str, Any]]  # to the ground services
    revoke: Callable[[int], None]
    _desk: Desk
    tiles: Path | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def desk(self) -> Iterator[tuple[Desk, float]]:
        """The pages run in other threads than the one that feeds the desk."""
        with self._lock:
            yield self._desk, self.clock()

    def act(self, what: str, action: Callable[[], object]) -> None:
        """Do what the operator confirmed, and log it whether or not it worked."""
        try:
            action()
        except Exception as error:
            what += f": failed ({error})"
            raise
        finally:
            log.info("operator: %s", what)
            with self.desk() as (desk, now):
                desk.log(what, now)
