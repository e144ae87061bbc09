"""Small state files, written by a thread so that a slow card never delays a beacon."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from onboard.errors import UserError
from onboard.files import write_atomic

MAX_FILE_BYTES = 8 << 20  # the largest holds a model of some 50 kB
CLOSE_S = 5.0  # how long an exit waits for the last writes
DURABLE_S = 3.0  # how long an answer waits for them; whoever asked waits 5 s
RETRY_S = 5.0
MAX_FAILED_BYTES = 8 << 20  # kept until the disk works again; the largest files give way

log = logging.getLogger(__name__)


class Store:
    """Only the latest content of each name waits to be written, which bounds the queue."""

    def __init__(self, folder: Path) -> None:
        self.errors = 0
        self._folder = folder
        self._unwritten: dict[str, bytes] = {}
        self._failed: dict[str, bytes] = {}
        self._saves = 0
        self._changed = threading.Condition()
        self._closing = False
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            for draft in (*folder.glob(".*.draft"), *folder.glob("*/.*.draft")):  # left by a power cut
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"cannot write to {folder} ({error.strerror}): make it a writable folder") from error
        self._writer = threading.Thread(target=self._write, name="store", daemon=True)
        self._writer.start()

    def save(self, name: str, data: bytes) -> None:
        with self._changed:
            self._unwritten[name] = data
            self._saves += 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def durably(self) -> Iterator[None]:
        """Waits until what the block saved is on the disk, so that only then is it acknowledged."""
        before = self._saves
        yield
        with self._changed:
            if self._saves == before or (self._changed.wait_for(self._idle, DURABLE_S) and not self._failed):
                return
        raise UserError(
            f"cannot write to {self._folder}, so that change would not outlast a restart:"
            " free the disk or check the folder's owner, and give the order again"
        )

    def _idle(self) -> bool:
        return not self._unwritten

    def load(self, name: str) -> bytes | None:
        if (data := self._unwritten.get(name, self._failed.get(name))) is not None:
            return data
        try:
            with (self._folder / name).open("rb") as file:
                return file.read(MAX_FILE_BYTES)
        except OSError:
            return None

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._writer.join(CLOSE_S)

    def _write(self) -> None:
        last = False
        while not last:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten or self._closing, RETRY_S if self._failed else None)
                batch, last = self._failed | self._unwritten, self._closing
            for name, data in batch.items():
                self._write_one(name, data)

    def _write_one(self, name: str, data: bytes) -> None:
        failure = None
        try:
            write_atomic(self._folder / name, data)
        except OSError as error:
            failure = error
            if not self.errors:
                log.warning("cannot write %s (%s), and will keep trying", name, error.strerror)
        with self._changed:
            again = self._failed.pop(name, None) is data
            if failure:
                self.errors += not again
                self._failed[name] = data
            while sum(map(len, self._failed.values())) > MAX_FAILED_BYTES:
                del self._failed[max(self._failed, key=lambda name: len(self._failed[name]))]
            if self._unwritten.get(name) is data:
                del self._unwritten[name]
            self._changed.notify_all()
