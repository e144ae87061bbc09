"""The pre-flight checks. What is not known does not pass."""

from collections import Counter
from collections.abc import Iterator

from groundstation.watch.desk import Desk
from groundstation.watch.picture import Member, name, names
from groundstation.watch.view import id_alarms, span
from onboard.findings import Finding, Level

CLONE_S = 120.0  # two radios under one id within this time are two machines, not a replaced radio
DOCTOR_S = 180.0


def run_checks(desk: Desk, now: float) -> list[Finding]:
    if desk.picture.blind(now):
        remedy = "Wait for the station to start, or read its log and `hedgehop status`."
        return [Finding("Station running", "no-go", "Its agent or its broker is not answering.", remedy)]
    drones = [drone for drone in desk.picture.drones if drone.node not in desk.revoked | desk.at_home]
    heard = [drone for drone in drones if drone.in_reach and not drone.silent(now)]
    unheard = [drone for drone in drones if not drone.in_reach or drone.silent(now)]
    remedy = "Power it and check its radio with `hedgehop doctor`, or mark it as not flying today."
    checks = [_none_of(unheard, "Every drone heard", "Not heard", remedy)]
    if not heard:
        return checks if unheard else [Finding(checks[0].check, "no-go", "No drone flies.", "Add one to the fleet.")]
    remedy = "Wait for a GPS fix under open sky, and check the autopilot's cable and the `mavlink` setting."
    checks += [
        _none_of([drone for drone in heard if not drone.located(now)], "Positions trusted", "No position", remedy),
        _station_position(desk, now),
        _ids(desk, heard, now),
        _software([desk.picture.station, *heard]),
        _models(desk, heard),
        *_doctor([desk.picture.station, *heard], now),
    ]
    return sorted(checks, key=lambda check: ("no-go", "warning", "ok").index(check.level))


def _none_of(failing: list[Member], title: str, fault: str, remedy: str, level: Level = "no-go") -> Finding:
    if failing:
        return Finding(title, level, f"{fault}: {names([each.node for each in failing])}.", remedy)
    return Finding(title, "ok", "")


def _station_position(desk: Desk, now: float) -> Finding:
    title = "Station's position known"
    if desk.picture.station.located(now):
        return Finding(title, "ok", "")
    problem = (desk.station.get("station_position") or {}).get("problem") or "The station has none."
    return Finding(title, "warning", problem, "Give it with --position: warnings of lost reach need it.")


def _ids(desk: Desk, heard: list[Member], now: float) -> Finding:
    title = "Ids unique"
    if alarms := id_alarms(desk):
        return Finding(title, "no-go", " ".join(alarms), "Give each autopilot its own system id, and reboot it.")
    cloned = [drone for drone in heard if sum(now - at < CLONE_S for at in drone.macs.values()) > 1]
    return _none_of(cloned, title, "Two radios answer as", "A card was copied: flash each drone from its own folder.")


def _software(members: list[Member]) -> Finding:
    title = "Software versions alike"
    versions = {member.node: f"{member.about.release} ({member.about.router})" for member in members if member.about}
    if untold := [member for member in members if not member.about]:
        return _none_of(untold, title, "No answer yet", "Wait a few seconds. If this stays, upgrade it.")
    [(usual, _)] = Counter(versions.values()).most_common(1)
    odd = [f"{name(node)} runs {version}" for node, version in versions.items() if version != usual]
    if odd:
        found = f"Most run {usual}, but {', '.join(odd)}."
        return Finding(title, "no-go", found, "Install one release everywhere, and set the same `router`.")
    return Finding(title, "ok", usual)


def _models(desk: Desk, heard: list[Member]) -> Finding:
    held = {drone.node: drone.status.models for drone in heard if drone.status}
    due = {
        slot: version for slot, version in desk.versions_due().items() if any(slot in each for each in held.values())
    }
    behind = [d for d in heard if any(held[d.node].get(slot, 0) < version for slot, version in due.items())]
    remedy = "Wait for the roll-out. If this stays, `hedgehop status` on that drone counts what it refused."
    return _none_of(behind, "Model versions alike", "Behind", remedy)


def _doctor(members: list[Member], now: float) -> Iterator[Finding]:
    unchecked = []
    for member in members:
        if member.checkup is None or now - member.checkup[1] > DOCTOR_S:
            unchecked.append(member)
            continue
        checkup, at = member.checkup
        for finding in checkup.findings:
            title = f"{name(member.node).capitalize()}: {finding.check}"
            yield Finding(title, finding.level, f"{finding.found} ({span(now - at)} ago)", finding.remedy)
    remedy = "Flashed and installed machines report once a minute. On others, run `hedgehop doctor` by hand."
    yield _none_of(unchecked, "Checked by hedgehop doctor", "Not checked", remedy, "warning")
