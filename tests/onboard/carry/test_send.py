import json

import pytest

from groundstation.fleet import Fleet
from onboard.carry import boxes
from onboard.cli import main
from onboard.drivers.shelf import DiskShelf


@pytest.fixture
def drone(tmp_path):
    Fleet(tmp_path).init(2, "10.77.0.0/16")
    with (tmp_path / "nodes/1/config.toml").open("a") as config:
        config.write("[carry]\nstore_mb = 0.1\n")
    (tmp_path / "photo.jpg").write_bytes(bytes(60_000))
    return tmp_path / "nodes/1"


def send(drone, *flags, name="photo.jpg"):
    try:
        return main(["send", str(drone), str(drone.parent.parent / name), *flags])
    except SystemExit as stop:
        return stop.code


def test_send_queues_a_copy_until_the_store_is_full(drone, capsys):
    assert send(drone, "--to", "2", "--priority", "7", "--expires", "1.5h", "--json") == 0
    assert json.loads(capsys.readouterr().out)["bytes"] == 60_000
    assert send(drone) == 1 and "store is full" in capsys.readouterr().err
    outbox = boxes.Outbox(DiskShelf(drone), 0)
    [token] = outbox.tokens()
    assert outbox.order(token) == boxes.Order(1, "photo.jpg", 2, 7, 5400)
    assert (drone / outbox.path(token)).read_bytes() == (drone.parent.parent / "photo.jpg").read_bytes()


@pytest.mark.parametrize(("room", "code"), [(100_000, 1), (121_000, 0)])
def test_send_needs_disk_space_for_the_original_and_for_its_sealed_copy(drone, monkeypatch, room, code):
    monkeypatch.setattr(DiskShelf, "room", lambda _: room)
    assert send(drone) == code


@pytest.mark.parametrize(
    ("flags", "name", "cause"),
    [
        (["--to", "3"], "photo.jpg", "node 3 is not in"),
        (["--to", "1"], "photo.jpg", "own folder"),
        (["--expires", "0"], "photo.jpg", "not a time"),
        (["--priority", "10"], "photo.jpg", "invalid choice"),
        ([], "missing.jpg", "not a file"),
        ([], "nodes", "not a file"),
    ],
)
def test_a_bad_send_names_its_cause(drone, capsys, flags, name, cause):
    assert send(drone, *flags, name=name) and cause in capsys.readouterr().err
    assert not (drone / "outbox").exists()


def test_a_dropped_file_is_finished_once_it_is_closed_and_quiet(tmp_path):
    shelf = DiskShelf(tmp_path)
    for name in "a.jpg", "b.jpg.part", ".c.jpg":
        shelf.put(f"outbox/{name}", b"x")
    (tmp_path / "outbox/link").symlink_to(tmp_path / "outbox/a.jpg")
    assert boxes.Outbox(shelf, 0).dropped() == ["a.jpg"]
    with (tmp_path / "outbox/a.jpg").open("ab") as camera:
        assert not shelf.finished("outbox/a.jpg", 0) and not shelf.finished("outbox/a.jpg", 60)
        camera.write(b"more")
    assert not shelf.finished("outbox/a.jpg", 61) and shelf.finished("outbox/a.jpg", 70)
