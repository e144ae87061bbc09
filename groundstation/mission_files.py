"""The items of a QGroundControl `.plan` or a Mission Planner `.waypoints` file, as the file gives them."""

import math
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from onboard.decoding import UNDECODABLE
from onboard.errors import UserError
from onboard.files import explain
from onboard.motion import Place

MAX_ITEMS = 10_000  # a flight controller holds about 700
DO_JUMP = 177
FIXED_WING = 1  # MAV_TYPE
COLUMNS = "index current frame command param1 param2 param3 param4 latitude longitude altitude autocontinue".split()  # noqa: SIM905


class Item(NamedTuple):
    number: int  # as the planning program shows it, and as jumps name it
    command: int  # MAV_CMD
    frame: int  # MAV_FRAME
    params: tuple[float, ...]  # four; one that is unset is 0
    lat: float = 0.0
    lon: float = 0.0
    alt: float = 0.0


class Written(NamedTuple):
    home: Place | None
    items: list[Item]  # without home
    speed: float | None = None  # m/s that the planning program took the vehicle to fly at


class _PlanItem(msgspec.Struct, rename="camel"):
    type: Literal["SimpleItem", "ComplexItem"]
    command: int | None = None
    frame: int = 0
    params: list[float | None] = []
    do_jump_id: int | None = None
    coordinate: list[float | None] = []  # old plans keep the last three parameters here
    complex_item_type: str = "complex item"
    transects: dict[str, Any] = msgspec.field(name="TransectStyleComplexItem", default_factory=dict)


class _PlanMission(msgspec.Struct, rename="camel"):
    items: list[Any]
    planned_home_position: tuple[float | None, float | None, float | None] = (None, None, None)
    vehicle_type: int = 0
    hover_speed: float | None = None
    cruise_speed: float | None = None


class _Plan(msgspec.Struct, rename="camel"):
    file_type: Literal["Plan"]
    version: Literal[1]
    mission: _PlanMission


def parse(text: str) -> Written:
    """Goes by the content, since both kinds are often saved as `.txt`. Errors do not name the file."""
    start = text.lstrip("\ufeff \t\r\n")
    if start.startswith("{"):
        return _plan(start)
    if re.match(r'"?QGC\s+WPL\s+1[12]0\b', start):
        return _waypoints(text)
    raise UserError("not a mission: give a QGroundControl .plan, or a .waypoints file that starts with `QGC WPL 110`")


def _item(number: int, command: int, frame: int, values: list[float | None]) -> Item:
    numbers = [0.0 if value is None or math.isnan(value) else value for value in values]
    if len(numbers) != 7 or any(abs(value) > 1e30 for value in numbers):
        raise UserError(f"item {number} does not have seven finite parameters: save the mission again")
    return Item(number, command, frame, tuple(numbers[:4]), *numbers[4:])


def _add(items: list[Item], item: Item) -> None:
    if len(items) == MAX_ITEMS:
        raise UserError(f"it has more than {MAX_ITEMS} items: split it")
    items.append(item)


def _home(lat: float | None, lon: float | None, alt: float | None) -> Place | None:
    return Place(lat or 0.0, lon or 0.0, alt or 0.0) if lat or lon else None


def _plan(text: str) -> Written:
    try:
        mission = msgspec.json.decode(text, type=_Plan).mission
    except msgspec.ValidationError as error:
        raise UserError(f"not a QGroundControl plan ({explain(error)}): save it again as a .plan") from error
    except UNDECODABLE as error:
        raise UserError(f"the plan is damaged or cut short ({error}): save it again") from error
    items: list[Item] = []
    number_of: dict[float | None, int] = {}
    try:
        for entry in _simple_items(mission.items):
            if entry.type == "ComplexItem":
                raise UserError(
                    f"item {len(items) + 1}: the plan holds no waypoints for this {entry.complex_item_type}:"
                    " upload the plan to a vehicle and save what you download, or draw a survey in its place"
                )
            if entry.command is None:
                raise UserError(f"item {len(items) + 1} has no `command`: save the plan again")
            _add(items, _item(len(items) + 1, entry.command, entry.frame, entry.params + entry.coordinate))
            number_of[entry.do_jump_id] = len(items)
    except msgspec.ValidationError as error:
        raise UserError(f"item {len(items) + 1}: {explain(error)}: save the plan again") from error
    for index, item in enumerate(items):
        if item.command == DO_JUMP:  # a plan names the target by its `doJumpId`
            items[index] = item._replace(params=(number_of.get(item.params[0], -1), *item.params[1:]))
    speed = mission.cruise_speed if mission.vehicle_type == FIXED_WING else mission.hover_speed
    return Written(_home(*mission.planned_home_position), items, speed)


def _simple_items(entries: list[Any]) -> Iterator[_PlanItem]:
    """Surveys and corridor scans hold the waypoints that QGroundControl worked out for them."""
    for raw in entries:
        entry = msgspec.convert(raw, _PlanItem)
        nested = msgspec.convert(entry.transects.get("Items", []), list[Any])
        yield from (msgspec.convert(each, _PlanItem) for each in nested) if nested else [entry]


def _waypoints(text: str) -> Written:
    rows = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip('\ufeff \t,;"')]
    items: list[Item] = []
    for number, line in rows[1:]:
        if not line.lstrip().startswith("#"):
            index, _, frame, command, *values, _ = _numbers(number, line.partition("#")[0])
            if items and index != items[-1].number + 1:
                raise UserError(f"line {number}: item {index:g} follows item {items[-1].number}: number them in order")
            _add(items, _item(int(index), int(command), int(frame), list(values)))
    if items and items[0].number == 0:
        return Written(_home(items[0].lat, items[0].lon, items[0].alt), items[1:])
    return Written(None, items)


def _numbers(number: int, line: str) -> list[float]:
    """Tabs are the rule. Between tabs, spaces or semicolons, a comma can only be a decimal mark."""
    cells = line.replace(";", " ").replace('"', "").split()
    if len(cells) != len(COLUMNS) or any(cell.endswith(",") for cell in cells):
        cells = line.replace('"', "").strip(" \t,").split(",") if "," in line else cells
    if len(cells) != len(COLUMNS):
        raise UserError(f"line {number} does not have {len(COLUMNS)} columns: save the mission again")
    values = []
    for place, (name, cell) in enumerate(zip(COLUMNS, cells, strict=True)):
        try:
            values.append(float(cell.replace(",", ".")))
            if place < 4 and not values[-1].is_integer():
                raise ValueError
        except ValueError:
            kind = "a whole number" if place < 4 else "a number"
            raise UserError(f"line {number}: {name} {cell.strip()[:20]!r} is not {kind}: correct it") from None
    return values
