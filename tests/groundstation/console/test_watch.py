import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groundstation.forecast import weakest_links
from groundstation.watch import checks, view
from groundstation.watch.outlook import pooled
from groundstation.watch.radio import Radio, gain_db
from onboard import findings, reports, topics
from onboard.host import STATION


def states(field):
    return {row["node"]: row["state"] for row in view.frame(field.desk, field.now)["members"]}


def alerts(field):
    return [alert["text"] for alert in view.alerts(field.desk, field.now)]


def failures(field):
    return {each.check: each for each in checks.run_checks(field.desk, field.now) if each.level == "no-go"}


def test_a_loss_is_announced_and_then_explained(field):
    field.fly_out(5)
    assert alerts(field) == []
    field.fly_out(9)
    (warning,) = alerts(field)
    assert warning.startswith("Drone 1 loses the station in about")
    assert 5 <= int(warning.split()[-2]) <= 10
    field.fly_out(16)
    assert alerts(field) == ["Drone 1 lost 10 s ago"]
    facts = dict(view.drone_details(field.desk, 1, field.now)["facts"])
    assert facts["Likely cause"] == "out of range, 380 m from the station"
    assert facts["Heading"] == "0° at 20 m/s"
    assert facts["Last heard by"] == "the station, 11 s ago"


def test_no_warning_for_a_drone_whose_leg_ends_in_reach(field):
    field.fly_out(15, target=(20, 0, 0))
    assert alerts(field) == []


def test_no_warning_while_a_relay_lies_ahead(field):
    for _ in range(18):
        field.status(2, 300, links=[(STATION, 99, None), (1, 99, None)])
        field.status(1, 20 * field.now, 20, [(STATION, 99, None), (2, 99, None)])
        field.second(1, 2, links=[(1, 99, None), (2, 99, None)])
        assert alerts(field) == []
    for _ in range(5):
        field.second()
    assert states(field)[1] == states(field)[2] == "lost"


def test_silence_never_looks_healthy(field):
    field.desk.expect([1, 2])
    field.status(1, 10, links=[(STATION, 99, -50)])
    field.second(1)
    assert states(field) == {STATION: "ok", 1: "ok", 2: "unheard"}
    for _ in range(14):
        field.second(1)
    assert states(field)[1] == "silent"
    field.now += 5
    assert set(states(field).values()) == {"unknown"}
    assert list(failures(field)) == ["Station running"]


def test_drones_are_asked_for_more_only_while_someone_watches(field):
    field.fly_out(3)
    assert field.published == []
    field.desk.viewed(field.now, (1, STATION))
    field.desk.viewed(field.now, (1, 2**70))  # no such link
    field.fly_out(1)
    watch = reports.decode(dict(field.published)[topics.to(1, "watch")], reports.Watch)
    assert watch == reports.Watch(1, 1000, [STATION], about=True)
    field.fly_out(5)
    field.published.clear()
    field.fly_out(10)
    assert field.published == []


@pytest.mark.parametrize(
    ("fault", "title"),
    [
        ({}, None),
        ({"north": None}, "Positions trusted"),
        ({"about": reports.About("0.0.9", "hedgehop", b"2")}, "Software versions alike"),
        ({"about": reports.About("1", "hedgehop", b"clone")}, "Ids unique"),
        ({"models": {"qls": 2}}, "Model versions alike"),
    ],
)
def test_each_fault_makes_a_no_go_with_a_remedy(field, fault, title):
    field.desk.on_station({"ground": {"released": {"qls": 3}}}, 0)
    for node in (1, 2):
        field.status(node, models={"qls": 3}, about=reports.About("1", "hedgehop", b"%d" % node))
    field.status(2, **{"models": {"qls": 3}} | fault)
    field.second(1, 2, about=reports.About("1", "hedgehop", b"0"))
    assert list(failures(field)) == [title] * bool(title)
    assert all("drone 2" in each.found and each.remedy for each in failures(field).values())
    field.desk.at_home = {2}
    assert not failures(field)


def test_doctor_and_the_bridge_reach_the_checks(field):
    field.fly_out(1)
    found = findings.encode([findings.Finding("disk", "no-go", "full", "free it")])
    field.desk.on_message(topics.up(1, findings.KIND), found, field.now)
    field.desk.on_station({"bridge": {"alarms": ["drones 1 and 2 share system id 1"]}}, field.now)
    assert failures(field)["Drone 1: disk"].remedy == "free it"
    assert "share system id" in failures(field)["Ids unique"].found


def test_only_the_station_says_who_is_in_reach(field):
    field.second()
    field.desk.on_message(topics.up(1, "reach"), reports.encode(reports.Reach(1, {1: 100})), field.now)
    assert 1 not in states(field)


def test_the_range_is_learned_and_kept():
    rng, radio = np.random.default_rng(1), Radio()
    metres = rng.uniform(10, 3000, 3000)
    delivered = 25 * np.log10(1500 / metres) + rng.normal(0, 2.5, len(metres)) > 0
    assert not radio.learned
    radio.geometry.add(gain_db(metres[:, None] * [1, 0, 0]), delivered * 1.0)
    radio = Radio.decode(radio.encode())
    assert radio.learned
    assert radio.range_m == pytest.approx(1500, rel=0.05)


def test_the_best_path_is_the_one_with_the_strongest_weakest_link():
    margins = np.array([[0, 5, -9, -9], [5, 0, 2, -1], [-9, 2, 0, 8], [-9, -1, 8, 0]], float)
    assert weakest_links(margins)[1:].tolist() == [5, 2, 2]
    assert pooled(margins[None])[0, 1:] == pytest.approx([5, 2, 2], abs=0.2)
    margins[1, 3] = margins[3, 1] = 2  # a second way as good as the first
    assert pooled(margins[None])[0, 3] > 2.5


small = st.integers(-32768, 32767)
nodes = st.sampled_from([0, 1, 2, STATION])
triple = st.tuples(small, small, small)
statuses = st.builds(
    reports.Status,
    st.just(1),
    st.none() | st.tuples(st.sampled_from([-9 * 10**8, 0, 9 * 10**8]), st.integers(-18 * 10**8, 18 * 10**8), small),
    st.none() | triple,
    st.none(),
    st.none() | nodes,
    st.just(100),
    st.lists(st.tuples(nodes, st.integers(0, 100), st.none() | small), max_size=3),
    st.just({}),
    st.none() | st.builds(reports.Detail, st.none() | triple, st.text(max_size=3), small),
)


def test_no_report_breaks_the_picture(field):
    @settings(max_examples=60, deadline=None, derandomize=True, database=None)
    @given(nodes, statuses.map(reports.encode) | st.binary(max_size=9), st.sets(nodes))
    def check(node, payload, reached):
        field.desk.on_message(topics.up(node, "status"), payload, field.now)
        field.second(*reached)
        assert states(field)[STATION] == "ok"
        view.drone_details(field.desk, node, field.now)
        view.link_details(field.desk, (node, 1), field.now)
        checks.run_checks(field.desk, field.now)

    check()


@pytest.mark.parametrize(("sound", "dead"), [(150, 8), (20, 12)])  # the second, in a flight's first seconds
def test_a_few_dead_links_at_a_strong_level_do_not_move_the_edge(sound, dead):
    radio = Radio()
    radio.level.add([-77] * (sound + dead), [0.98] * sound + [0.2] * dead)
    radio.fit()
    assert radio.level.db == pytest.approx(-90, abs=1)
