import json
from xml.etree import ElementTree

import pytest

from onboard.cli import main
from onboard.motion import Place

HOME = Place(47.0, 8.0, 500.0)


@pytest.fixture
def forecast(tmp_path, capsys):
    def run(*legs, flags=(), station="47,8,550"):
        """Each mission flies so many metres north at 50 m and 10 m/s, hovers for so long, and comes home."""
        paths = [tmp_path / f"<{number}> & co.waypoints" for number in range(len(legs))]
        for path, (north, hover_s) in zip(paths, legs, strict=True):
            there = HOME.moved(north, 0, 0)
            rows = [(0, 16, 0, *HOME), (3, 22, 0, 0, 0, 50), (3, 16, hover_s, *there[:2], 50), (3, 20, 0, 0, 0, 0)]
            lines = ("{}\t0\t{}\t{}\t{}\t0\t0\t0\t{}\t{}\t{}\t1\n".format(i, *row) for i, row in enumerate(rows))
            path.write_text("QGC WPL 110\n" + "".join(lines))
        code = main(["forecast", *map(str, paths), f"--station={station}", "--json", *map(str, flags)])
        output = capsys.readouterr()
        return output.err if code else json.loads(output.out)

    return run


def test_a_far_drone_is_out_of_reach_and_a_relay_goes_half_way(forecast, tmp_path):
    report = forecast((700, 100), flags=["--picture", tmp_path / "plan.svg"])
    (drone,) = report["drones"]
    assert drone["max_range_m"] == pytest.approx(700, abs=2)
    assert drone["out_of_reach_s"] == pytest.approx(2 * 300 / 10 + 100, abs=8)
    assert [outage["for_s"] for outage in report["outages"]] == [drone["out_of_reach_s"]]
    north, east, _ = HOME.offset_to(Place(*map(float, report["relay"]["position"].split(","))))
    assert (north, east, report["relay"]["leaves_s"]) == pytest.approx((350, 0, 0), abs=40)
    assert "assumed" in report["radio_range_is"]
    assert "terrain" in report["notes"][0]["note"]
    assert "1 <0> & co.waypoints" in "".join(ElementTree.parse(tmp_path / "plan.svg").getroot().itertext())


def test_a_drone_relays_only_while_it_flies(forecast):
    assert forecast((700, 100), (350, 600))["relay"] is None
    assert forecast((700, 100), (350, 0))["drones"][0]["out_of_reach_s"] > 100


def test_the_fleets_own_range_is_used(forecast, field):
    for _ in range(300):
        field.status(1, 900, links=[(0xFF01, 70, None)])
        field.second(1, links=[(1, 70, None)])
    field.desk.save()
    report = forecast((700, 0), flags=["--fleet", field.folder])
    assert report["radio_range_is"] == "learned from this fleet"
    assert 900 < report["radio_range_m"] < 1100
    assert report["outages"] == []


def test_mistakes_name_their_cause(forecast, tmp_path):
    assert "km from the station" in forecast((100, 0), station="-47,8,500")
    assert "out of bounds" in forecast((100, 0), flags=["--range", "nan"])
    assert "a fleet that has flown" in forecast((100, 0), flags=["--fleet", tmp_path])
    (mission := tmp_path / "first.plan").write_text("precious")
    assert "ends in .svg" in forecast((100, 0), flags=["--picture", mission])
    assert mission.read_text() == "precious"
