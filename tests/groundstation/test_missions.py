import json

import numpy as np
import pytest

from groundstation.missions import ENDLESS_S, TAKEOFF, parse_mission, read_mission
from onboard.cli import main
from onboard.errors import UserError
from onboard.motion import Place

HOME = Place(46.5, 9.8, 1800.0)
NORTH, EAST = HOME.moved(1000, 0, 0)[:2], HOME.moved(1000, 500, 0)[:2]
CLIMB = 3, 22, 0, 0, 0, 0, 50
ROWS = [CLIMB, (3, 178, 1, 20, 0, 0, 0), (3, 16, 0, 0, *NORTH, 50), (0, 16, 7, 0, *EAST, 1850), (3, 20, 0, 0, 0, 0, 0)]


def waypoints(*rows, home=HOME):
    """Rows are frame, command, two parameters, latitude, longitude and altitude."""
    rows = enumerate([(0, 16, 0, 0, *home), *rows])
    return "QGC WPL 110\n" + "".join("{}\t0\t{}\t{}\t{}\t{}\t0\t0\t{}\t{}\t{}\t1\n".format(n, *row) for n, row in rows)


def simple(jump_id, command, *params):
    return {"type": "SimpleItem", "command": command, "frame": 3, "doJumpId": jump_id, "params": list(params)}


def scan(*items, kind="survey"):
    return {"type": "ComplexItem", "complexItemType": kind, "TransectStyleComplexItem": {"Items": items}}


def plan(*items):
    mission = {"items": items, "plannedHomePosition": HOME, "hoverSpeed": 5, "cruiseSpeed": 15, "vehicleType": 2}
    return json.dumps({"fileType": "Plan", "version": 1, "mission": mission})


def test_legs_are_timed_by_the_speeds_that_hold_on_them():
    mission = parse_mission(waypoints(*ROWS), "a")
    assert [round(leg.seconds) for leg in mission.legs] == [4, 22, 54, 31, 7, 114, 5, 28, 20]
    track = mission.track(np.array([0, 53.7, 115, 1e4]))
    assert track == pytest.approx(np.array([(0, 0, 0), (500, 0, 50), (1000, 500, 50), (0, 0, 0)]), abs=2)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", " "),
        lambda text: text.replace("\t", ","),
        lambda text: text.replace(".", ","),
        lambda text: text.replace(".", ",").replace("\t", ";"),
        lambda text: "\n" + text.replace("\n", "\t\n\n# a comment\n"),
    ],
)
def test_the_same_mission_as_other_tools_save_it(saved, tmp_path):
    (tmp_path / "a.txt").write_bytes(saved(waypoints(*ROWS)).encode())
    assert read_mission(tmp_path / "a.txt")[1:] == parse_mission(waypoints(*ROWS), "a")[1:]


@pytest.mark.parametrize("kind", ["survey", "CorridorScan"])
def test_a_scan_is_flown_without_its_camera_items_and_jumps_still_hit(kind):
    items = [simple(11, 16, 0, 0, 0, None, *NORTH, 40), simple(12, 206, *[1] * 7), simple(13, 16, *[0] * 4, *EAST, 40)]
    mission = parse_mission(
        plan(simple(10, 530, *[None] * 7), scan(*items, kind=kind), simple(14, 177, 11, 2, *[0] * 5)), "a"
    )
    assert [item.command for item in mission.items] == [16, TAKEOFF, 16, 16, 177]
    assert mission.items[-1].params[0] == 2
    assert [leg.item for leg in mission.legs] == [0, 0, 2, 4, 2, 4, 2, 4]
    assert mission.speed == 5 and "no take-off" in mission.notes[0]


@pytest.mark.parametrize("last", [(3, 177, 3, -1, 0, 0, 0), (3, 17, 0, 0, 0, 0, 0)])
def test_an_endless_mission_is_followed_for_an_hour(last):
    mission = parse_mission(waypoints(*ROWS[:-1], last), "a")
    assert mission.endless and mission.duration_s == pytest.approx(ENDLESS_S, abs=50)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not a mission"),
        (waypoints(), "no take-off and no waypoint"),
        (waypoints(CLIMB, (3, 16, 0, 0, 95, 9.8, 50)), "item 2: latitude 95"),
        (waypoints(CLIMB, (3, 16, 0, 0, 46.5, -9.8, 50)), "item 2: it is 1502 km from home"),
        (waypoints(CLIMB, (1, 16, 0, 0, 10, 10, 50)), "item 2: frame 1"),
        (waypoints(CLIMB, (0, 16, 0, 0, *NORTH, 50)), "item 2: it is -1750 m above home"),
        (waypoints(CLIMB, (3, 25, 0, 0, *NORTH, 50)), "item 2: command 25"),
        (waypoints(CLIMB, (3, 177, 9, 1, 0, 0, 0)), "item 2: it jumps to an item that does not exist"),
        (waypoints(CLIMB, (3, 177, 1, -1, 0, 0, 0)), "loops here without going anywhere"),
        (waypoints(CLIMB, (3, 19, 1e6, 0, 0, 0, 0)), "item 2: by now the flight has lasted over a day"),
        (waypoints((3, 22, 0, 0, 0, 0, 0)), "item 1: the flight starts 0 m above home"),
        (waypoints(CLIMB, (3, 16, 0, 0, "north", 9.8, 50)), "line 4: latitude 'north' is not a number"),
        (waypoints(*ROWS)[:-9], "line 7 does not have 12 columns"),
        (waypoints(*ROWS, home=(0, 0, 0)), "item 0: home is not set"),
        (plan({"type": "ComplexItem", "complexItemType": "StructureScan"}), "item 1: .* StructureScan"),
        (plan(scan(scan(simple(1, 22, *[9] * 7)))), "item 1: .* no waypoints"),
        (plan(simple(1, 22, 0, 0)), "item 1 does not have seven"),
        (plan(simple(1, "22")), "item 1: Expected `int"),
        (plan()[:-5], "cut short"),
    ],
)
def test_a_mission_that_cannot_be_flown_is_refused_with_file_item_and_reason(text, reason):
    with pytest.raises(UserError, match=f"^a.plan: .*{reason}"):
        parse_mission(text, "a.plan")


def test_the_testbed_refuses_it_before_anything_starts(tmp_path, capsys):
    (tmp_path / "a").write_text(waypoints(CLIMB, (3, 16, 0, 0, 95, 9.8, 50)))
    assert main(["sitl", "--missions", str(tmp_path / "a"), "--logs", str(tmp_path / "logs")]) == 1
    assert "a: item 2" in capsys.readouterr().err
    assert not (tmp_path / "logs").exists()
