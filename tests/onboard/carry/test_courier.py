import errno
import itertools
import random
import tempfile
from pathlib import Path

import pytest

from onboard.carry import boxes, wire
from onboard.carry.bundle import NAME_BYTES, SEALED_BLOCK, Seal
from onboard.carry.keys import Keys, public
from onboard.carry.shelf import BLOCK
from onboard.carry.store import FOLDER
from onboard.drivers.shelf import DiskShelf
from onboard.errors import Rejected
from onboard.host import STATION
from sitl.sim.cargo import MemoryShelf
from sitl.testbed.harm import DAMAGE

PICK_UP, HAND_IN, DIRECT = (1, 2), (2, STATION), (1, STATION)


def test_nothing_is_sent_before_a_bundle_or_after_its_receipt(swarm):
    swarm.run(20, PICK_UP, HAND_IN)
    assert not swarm.sent
    swarm.send(1, 5000)
    swarm.run(60, PICK_UP, HAND_IN)
    assert swarm.sent and not swarm.held(1) and not swarm.held(2)
    swarm.sent.clear()
    swarm.run(60, PICK_UP, HAND_IN, (2, 3), DIRECT)
    assert not swarm.sent


@pytest.mark.parametrize("size", [0, 1, BLOCK - NAME_BYTES, BLOCK - NAME_BYTES + 1, 2 * BLOCK])
def test_a_routed_file_goes_straight_to_its_destination(swarm, size):
    content = swarm.send(1, size, destination=3)
    swarm.run(1.5, (1, 3), PICK_UP)
    assert swarm.files(3, "inbox/1") == {"photo.jpg": content}
    assert not swarm.files(1, boxes.SENDING)
    assert all(to != 2 for _, to, _ in swarm.sent)


def test_a_carrier_ferries_a_file_that_it_cannot_read_and_brings_back_the_receipt(make_swarm, tmp_path):
    swarm = make_swarm(shelf=lambda node: DiskShelf(Path(tempfile.mkdtemp(dir=tmp_path))))
    content = swarm.send(1, 100_000)
    swarm.run(2, PICK_UP)
    [held] = swarm.held(2)
    stored = b"".join(swarm.files(2, "state/carry").values())
    assert held.whole and content[:32] not in stored and b"photo" not in stored
    its_keys = Keys(swarm.node_keys[2], {node: public(key) for node, key in swarm.node_keys.items()})
    first_block = swarm.shelves[2].read(held.path, 0, SEALED_BLOCK)
    for end in 1, STATION:
        with pytest.raises(Rejected):
            Seal(its_keys.shared_with(end), 1, STATION, held.header.salt).open([first_block], held.header.size)
    swarm.restart(2)
    swarm.run(2, HAND_IN)
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}
    assert not swarm.held(2) and content in swarm.files(1, boxes.SENDING).values()
    swarm.restart(2)
    swarm.run(2, PICK_UP)
    assert not swarm.held(1) and not swarm.files(1, boxes.SENDING) and not swarm.files(1, boxes.UNDELIVERED)


def test_a_transfer_resumes_from_another_holder_without_repeats(swarm):
    content = swarm.send(1, 300_000)
    swarm.run(2, PICK_UP)
    count = itertools.count()
    swarm.passes = lambda *_: next(count) < 120
    swarm.run(5, DIRECT)
    assert 100_000 < (have := swarm.held(STATION)[0].have) < 200_000
    swarm.restart(STATION)
    swarm.passes = lambda *_: True
    swarm.run(2, HAND_IN)
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}
    assert swarm.couriers[2].counters["sent_bytes"] < 301_000 - have


def test_files_arrive_once_through_loss_and_do_not_overwrite(swarm):
    rng = random.Random(2)
    swarm.passes = lambda *_: rng.random() > 0.25
    contents = {swarm.send(1, 30_000, "../../a.jpg") for _ in range(3)}
    swarm.run(30, PICK_UP, (1, 3))
    for link in HAND_IN, (3, STATION), DIRECT:
        swarm.run(40, link)
        swarm.restart(STATION)
    inbox = swarm.files(STATION, "inbox/1")
    assert sorted(inbox) == ["_._.._a (2).jpg", "_._.._a (3).jpg", "_._.._a.jpg"] and set(inbox.values()) == contents
    assert not any(map(swarm.held, swarm.couriers))


def test_a_hostile_name_stays_in_the_inbox(swarm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(boxes, "safe_name", str)
        swarm.send(1, 10, "../../keys/node.key")
        swarm.run(1)
    swarm.run(1, DIRECT)
    assert list(swarm.shelves[STATION].boxes) == ["inbox/1/_._.._keys_node.key"]


def test_the_more_urgent_file_overtakes(swarm):
    swarm.send(1, 500_000, "dull", priority=1)
    count = itertools.count()
    swarm.passes = lambda *_: next(count) < 50
    swarm.run(1, DIRECT)
    swarm.send(1, 400_000, "urgent", priority=8)
    swarm.passes = lambda source, to, payload: payload[2] != 3 or swarm.held(1)[0].copy.id not in payload  # no pulls
    swarm.run(1.5, DIRECT)
    assert list(swarm.files(STATION, "inbox/1")) == ["urgent"]


def test_expiry_counts_running_time_and_keeps_the_original(swarm):
    content = swarm.send(1, 1000, life_s=100)
    swarm.run(65, PICK_UP)
    swarm.now = 5.0  # a reboot starts the monotonic clock again
    for node in swarm.couriers:
        swarm.restart(node)
    swarm.run(30)
    assert swarm.held(1) and swarm.held(2)
    swarm.run(15)
    assert not swarm.held(1) and not swarm.held(2)
    assert swarm.files(1, boxes.UNDELIVERED) == {"photo.jpg": content} and not swarm.files(1, boxes.SENDING)


def test_a_leap_of_the_clock_expires_nothing(swarm):
    swarm.send(1, 1000, life_s=100)
    swarm.run(5, PICK_UP)
    swarm.now += 86_400
    swarm.run(90)
    assert swarm.held(1) and swarm.held(2)
    swarm.run(10)
    assert not swarm.held(1) and not swarm.held(2)


def test_own_files_push_out_carried_ones_but_not_each_other(make_swarm, caplog):
    swarm = make_swarm(capacity=25_000)
    swarm.send(2, 20_000)
    swarm.run(2, PICK_UP)
    assert [held.header.source for held in swarm.held(1)] == [2]
    for name in "abc":
        swarm.shelves[1].put(f"outbox/{name}", bytes(10_000))
    swarm.run(40, PICK_UP)
    assert [held.header.source for held in swarm.held(1)] == [1, 1]
    assert list(swarm.files(1, "outbox")) == ["c"] and caplog.text.count("store is full") == 1
    assert swarm.couriers[1].status(swarm.now)["refused_for_room"] == 1
    swarm.run(4, DIRECT)
    assert list(swarm.files(STATION, "inbox/1")) == ["a", "b", "c"]


def test_a_forged_receipt_clears_nothing(swarm):
    swarm.send(1, 1000)
    swarm.run(1)
    [held] = swarm.held(1)
    guesses = [held.copy.id * 2, held.copy.id + held.header.lock, held.header.digest]
    swarm.couriers[1].receive(2, wire.encode(wire.Receipts(guesses)), swarm.now)
    swarm.run(2)
    assert swarm.held(1) == [held]


@pytest.mark.parametrize("node", [1, 2])
def test_a_copy_that_rots_on_the_card_is_replaced(swarm, node):
    content = swarm.send(1, 10_000)
    swarm.run(2, PICK_UP)
    [held] = swarm.held(node)
    swarm.shelves[node].put(held.path, bytes(held.have))
    swarm.run(5, (node, STATION))
    assert swarm.couriers[node].counters["damaged"] == 1
    swarm.run(5, DIRECT)
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}


def test_an_original_outlives_a_rekey(swarm):
    content = swarm.send(1, 1000)
    swarm.run(2, PICK_UP)
    swarm.node_keys = {node: key[::-1] for node, key in swarm.node_keys.items()}
    for node in swarm.couriers:
        swarm.restart(node)
    swarm.run(3, HAND_IN, DIRECT)
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}
    assert swarm.couriers[STATION].counters["unreadable"] == 1


class PowerCut(BaseException):
    pass


class FailingShelf(MemoryShelf):
    """Fails at the write for which `fuse` gives 0. After a power cut, no write works."""

    def __init__(self, fuse, failure):
        super().__init__({})
        self.fuse, self.failure, self.dead = fuse, failure, False

    def __getattribute__(self, name):
        if name in ("append", "sync", "put", "move", "remove") and (self.dead or next(self.fuse) == 0):
            self.dead = isinstance(self.failure, PowerCut)
            raise self.failure
        return super().__getattribute__(name)


@pytest.mark.parametrize("failure", [PowerCut(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_at_any_write_neither_loses_nor_repeats_a_file(make_swarm, failure):
    for step in itertools.count():
        fuse, content = itertools.count(-step), random.Random(step).randbytes(20_000)
        swarm = make_swarm(shelf=lambda node: FailingShelf(fuse, failure))  # noqa: B023
        swarm.shelves[1].boxes["outbox/a"] = content
        for seconds, link in (2, PICK_UP), (2, HAND_IN), (2, PICK_UP), (40, DIRECT):
            try:
                swarm.run(seconds, link)
            except PowerCut:
                [(node, shelf)] = [(node, shelf) for node, shelf in swarm.shelves.items() if shelf.dead]
                shelf.dead = False
                shelf.cut_power(swarm.rng)
                swarm.restart(node)
        assert swarm.shelves[STATION].boxes == {"inbox/1/a": content}, step
        assert not swarm.held(1) and not swarm.shelves[1].boxes, step
        if next(fuse) <= 0:
            break
    assert step > 30


def test_garbled_messages_are_counted_and_harm_nothing(swarm):
    content = swarm.send(1, 4000)
    swarm.run(2, PICK_UP)
    rng, recorded = random.Random(3), list(swarm.sent)
    for _ in range(3000):
        source, to, payload = rng.choice(recorded)
        at = rng.randrange(min(len(payload), 140))
        swarm.couriers[to].receive(source, payload[:at] + rng.randbytes(1) + payload[at + 1 :], swarm.now)
    assert swarm.couriers[2].counters["dropped_malformed"] > 50
    swarm.run(5, DIRECT)
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}


def test_a_file_that_the_agent_may_not_read_holds_up_no_other(swarm, caplog):
    def finished(path, now):
        if path == "outbox/a":
            raise PermissionError
        return True

    swarm.shelves[1].finished = finished
    for name in "ab":
        swarm.shelves[1].put(f"outbox/{name}", b"photo")
    swarm.run(6, DIRECT)
    assert list(swarm.files(STATION, "inbox/1")) == ["b"] and list(swarm.files(1, "outbox")) == ["a"]
    assert caplog.text.count("cannot be sent") == 1


def test_a_file_that_the_inbox_cannot_take_is_kept_and_holds_up_no_expiry(make_swarm):
    swarm = make_swarm(capacity=3000)
    shelf = swarm.shelves[2]

    def move(path, target):
        if target.startswith("inbox/"):
            raise PermissionError
        return MemoryShelf.move(shelf, path, target)

    shelf.move = move
    stuck = swarm.send(1, 1000, destination=2)
    swarm.run(2, PICK_UP)
    own = swarm.send(2, 1000, life_s=5)
    swarm.run(10)
    assert swarm.files(2, boxes.UNDELIVERED) == {"photo.jpg": own}
    swarm.run(2, PICK_UP)
    assert not swarm.shelves[1].boxes, "its source has the receipt, and has let the original go"
    swarm.send(2, 2500)  # would push out any copy that may be dropped
    swarm.run(2)
    del shelf.move
    swarm.run(2)
    assert swarm.files(2, "inbox/1") == {"photo.jpg": stuck}


def test_a_destination_takes_a_file_only_with_the_disk_space_to_open_it(swarm):
    content = swarm.send(1, 10_000)
    swarm.shelves[STATION].room = swarm.shelves[2].room = lambda: 15_000
    swarm.run(2, PICK_UP)
    swarm.run(2, DIRECT)
    assert swarm.held(2)[0].whole, "a carrier needs room for the sealed copy alone"
    assert not swarm.shelves[STATION].boxes and swarm.couriers[STATION].counters["no_room"] == 1
    swarm.shelves[STATION].room = lambda: 21_000
    swarm.run(12, DIRECT)
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("victim", ["clock-1", ".record", ".body"])
def test_a_file_arrives_whichever_state_file_of_its_source_is_damaged(swarm, victim, how):
    content, shelf = swarm.send(1, 5000), swarm.shelves[1]
    swarm.run(35)
    (path,) = (f"{FOLDER}/{name}" for name in shelf.names(FOLDER) if name.endswith(victim))
    shelf.put(path, DAMAGE[how](shelf.read(path, 0, 10**6), swarm.rng))
    swarm.restart(1)
    swarm.run(10, (1, STATION))
    assert swarm.files(STATION, "inbox/1") == {"photo.jpg": content}
