"""The station's database of status reports and link samples. When it is full, the oldest rows go."""

import contextlib
import logging
import sqlite3
import time
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from onboard.errors import UserError

DATABASE = Path("state/station.sqlite")
VERSION = 1
ROW_BYTES = 48  # about what a row costs beside its data
MAX_SET_ASIDE = 8  # unreadable databases kept; a failing card could otherwise fill itself with them
CACHE_KIB = 128  # rows are appended and not read again, so a larger cache only swells the process
BUSY_S = 0.1  # how long to wait for another writer, such as an operator's sqlite3 shell

# `received` is the station's date, which may be wrong; `id` gives the order.
# `radio` has a row for each change of radio.toml, since the rate of beacons shapes the samples. NULL is no such file.
SCHEMA = f"""
BEGIN;
CREATE TABLE status (id INTEGER PRIMARY KEY, received REAL, node INTEGER, data BLOB);
CREATE TABLE samples (id INTEGER PRIMARY KEY, received REAL, node INTEGER, model TEXT, columns INTEGER, data BLOB);
CREATE TABLE radio (first_sample INTEGER PRIMARY KEY, settings TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""

log = logging.getLogger(__name__)


class Store:
    """Rows are gathered in memory and written by `flush`, which never raises for a bad or full disk."""

    def __init__(self, station: Path, max_bytes: int, radio: str | None = None) -> None:
        self._path, self._radio = station / DATABASE, radio
        self._limits = {"status": max_bytes // 4, "samples": max_bytes - max_bytes // 4}
        self._pending: dict[str, list[tuple[object, ...]]] = {table: [] for table in self._limits}
        self._sizes: dict[str, int] = {}
        self._db: sqlite3.Connection | None = None
        self._counters: Counter[str] = Counter(written=0, lost=0, set_aside=0)
        self._error: str | None = None

    def add_status(self, node: int, payload: bytes) -> None:
        self._pending["status"].append((time.time(), node, payload))

    def add_samples(self, node: int, model: str, rows: NDArray[np.uint8]) -> None:
        self._pending["samples"].append((time.time(), node, model, rows.shape[1], rows.tobytes()))

    def flush(self) -> None:
        try:
            try:
                self._write()
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError):  # the disk's fault, not the file's
                    raise
                self._set_aside(error)
                self._write()
        except (sqlite3.DatabaseError, OSError) as error:
            if self._error is None:
                log.warning("reports are not being stored: %s: %s", self._path, error)
            self._error = str(error)
            self.close()  # reopening counts the sizes afresh
        else:
            self._error = None
        for rows in self._pending.values():
            self._counters["lost" if self._error else "written"] += len(rows)
            rows.clear()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def status(self) -> dict[str, object]:
        return {"bytes": sum(self._sizes.values()), **self._counters, "error": self._error}

    def _write(self) -> None:
        with self._db or self._open() as db:
            for table, rows in self._pending.items():
                if rows:
                    last = db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]
                    db.executemany(f"INSERT INTO {table} VALUES (NULL{', ?' * len(rows[0])})", rows)
                    self._sizes[table] += _size(db, table, after=last)
                    self._trim(db, table)

    def _trim(self, db: sqlite3.Connection, table: str) -> None:
        last = 0
        with contextlib.closing(db.execute(f"SELECT id, length(data) FROM {table} ORDER BY id")) as oldest:
            while self._sizes[table] > self._limits[table] and (row := oldest.fetchone()):
                last, length = row
                self._sizes[table] -= length + ROW_BYTES
        db.execute(f"DELETE FROM {table} WHERE id <= ?", (last,))

    def _open(self) -> sqlite3.Connection:
        self._db = db = sqlite3.connect(self._path, timeout=BUSY_S)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")  # a power cut loses the last rows, never the file
        db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
        if db.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,):
            db.executescript(SCHEMA)
        _check_version(db)
        if db.execute("SELECT settings FROM radio ORDER BY first_sample DESC").fetchone() != (self._radio,):
            db.execute("REPLACE INTO radio SELECT coalesce(max(id), 0) + 1, ? FROM samples", (self._radio,))
        self._sizes = {table: _size(db, table, after=0) for table in self._limits}
        return db

    def _set_aside(self, error: Exception) -> None:
        self.close()
        kept = sorted(self._path.parent.glob("unreadable-[0-9][0-9][0-9][0-9][0-9][0-9].sqlite"))
        number = int(kept[-1].stem.partition("-")[2]) + 1 if kept else 1
        aside = self._path.with_name(f"unreadable-{number:06}.sqlite")
        for suffix in ("-wal", "-shm", ""):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self._path}{suffix}").rename(f"{aside}{suffix}")
            for old in kept[: 1 - MAX_SET_ASIDE]:
                Path(f"{old}{suffix}").unlink(missing_ok=True)
        self._counters["set_aside"] += 1
        log.warning("%s is unreadable (%s); it is now %s, and a new one is started", self._path, error, aside.name)


def read_samples(folder: Path, model: str) -> NDArray[np.uint8]:
    """Every stored sample for a model, oldest first, from a station's folder. The station may be running."""
    path = folder / DATABASE
    if not path.exists():
        raise UserError(f"{path} does not exist; name the folder of a station that has flown")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            _check_version(db)
            batches = db.execute("SELECT columns, data FROM samples WHERE model = ? ORDER BY id", (model,)).fetchall()
    except sqlite3.DatabaseError as error:
        raise UserError(f"cannot read {path} ({error}); check its owner, or use a copy from a backup") from error
    if not batches:
        raise UserError(f"{path} holds no samples for {model}; fly the fleet with the station running first")
    columns = Counter(width for width, _ in batches).most_common(1)[0][0]  # a drone on another release may differ
    data = bytearray().join(data for width, data in batches if width == columns)
    return np.frombuffer(data, np.uint8).reshape(-1, columns)


def _size(db: sqlite3.Connection, table: str, after: int) -> int:
    query = f"SELECT total(length(data) + {ROW_BYTES}) FROM {table} WHERE id > ?"
    return int(db.execute(query, (after,)).fetchone()[0])


def _check_version(db: sqlite3.Connection) -> None:
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
        raise sqlite3.DatabaseError(f"its version is {version}, and this release reads {VERSION}")
