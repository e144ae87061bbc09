import contextlib
import sqlite3

import numpy as np
import pytest

from groundstation.store import DATABASE, MAX_SET_ASIDE, Store, read_samples
from onboard.errors import UserError


@pytest.fixture
def station(tmp_path):
    folder = tmp_path / "field #2?"
    (folder / "state").mkdir(parents=True)
    return folder


def batch(value, columns=10):
    return np.full((100, columns), value, np.uint8)


def fill(station, values, max_bytes=1 << 20, radio=None):
    store = Store(station, max_bytes, radio)
    for value in values:
        store.add_samples(1, "qls", batch(value))
        store.add_status(1, bytes([value]) * 500)
        store.flush()
    store.close()
    return store.status()


def test_samples_are_read_back_by_model_while_the_store_is_open(station):
    store = Store(station, 1 << 20)
    for model, rows in [("qls", batch(1)), ("other", batch(2)), ("qls", batch(3, columns=7)), ("qls", batch(4))]:
        store.add_samples(1, model, rows)
    store.flush()
    assert np.array_equal(read_samples(station, "qls"), np.vstack([batch(1), batch(4)]))
    with pytest.raises(UserError, match="no samples for lstm"):
        read_samples(station, "lstm")
    store.close()


def test_samples_can_be_traced_to_the_radios_settings(station):
    for values, radio in [([1], None), ([2, 3], "channel = 1"), ([4], "channel = 1"), ([5], "multicast_mbps = 6")]:
        fill(station, values, radio=radio)
    with contextlib.closing(sqlite3.connect(station / DATABASE)) as db:
        assert db.execute("SELECT * FROM radio").fetchall() == [
            (1, None),
            (2, "channel = 1"),
            (5, "multicast_mbps = 6"),
        ]


def test_the_oldest_rows_go_and_the_file_stops_growing_across_restarts(station):
    for start in range(0, 250, 50):
        assert fill(station, range(start, start + 50), max_bytes=40_000)["bytes"] <= 40_000
    assert list(np.unique(read_samples(station, "qls"))) == list(range(222, 250))
    assert (station / DATABASE).stat().st_size < 80_000


@pytest.mark.parametrize("damage", ["header", "pages", "newer"])
def test_an_unreadable_database_is_kept_and_a_new_one_started(station, damage):
    fill(station, range(30))
    path = station / DATABASE
    if damage == "newer":
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 2")
    else:
        intact = path.read_bytes()[: 4096 if damage == "pages" else 0]
        path.write_bytes(intact.ljust(path.stat().st_size, b"\xaa"))
    damaged = path.read_bytes()
    with pytest.raises(UserError, match="cannot read"):
        read_samples(station, "qls")
    assert fill(station, [99])["set_aside"] == 1
    assert np.array_equal(read_samples(station, "qls"), batch(99))
    assert (station / "state/unreadable-000001.sqlite").read_bytes() == damaged


def test_only_the_newest_unreadable_databases_are_kept(station):
    for number in range(MAX_SET_ASIDE + 2):
        (station / DATABASE).write_bytes(bytes([number + 1]) * 4096)
        fill(station, [1])
    assert sorted(path.read_bytes()[0] for path in station.glob("state/unreadable-*.sqlite")) == list(range(3, 11))


def test_a_locked_database_loses_a_batch_and_nothing_else(station):
    fill(station, [1])
    store = Store(station, 1 << 20)
    with contextlib.closing(sqlite3.connect(station / DATABASE)) as other:
        other.execute("BEGIN IMMEDIATE")
        store.add_samples(1, "qls", batch(2))
        store.flush()
    assert (store.status()["lost"], store.status()["error"]) == (1, "database is locked")
    store.add_samples(1, "qls", batch(3))
    store.flush()
    store.close()
    assert list(np.unique(read_samples(station, "qls"))) == [1, 3]
