"""A forecast of uploaded missions."""

import asyncio
import base64
from typing import Any

from nicegui import events, ui

from groundstation.console.console import Console
from groundstation.console.pages.parts import heading, problem, table
from groundstation.drawing import clock
from groundstation.forecast import MAX_MISSIONS, Forecast
from groundstation.missions import MAX_BYTES, parse_mission
from groundstation.position import parse_place
from groundstation.watch.radio import Radio
from onboard.errors import UserError
from onboard.files import decode_text

Files = list[tuple[str, bytes]]


def show(console: Console) -> None:
    files: Files = []
    with console.desk() as (desk, _):
        here = desk.picture.station.place

    async def take(upload: events.MultiUploadEventArguments) -> None:
        files[:] = [(file.name, await file.read()) for file in upload.files[: MAX_MISSIONS + 1]]
        picker.reset()
        await redraw()

    async def redraw() -> None:
        if not files:
            return
        try:
            report, picture = await asyncio.to_thread(_forecast, console, sorted(files), station.value or "")
        except UserError as error:
            with result.clear():
                problem(error)
        else:
            with result.clear():
                _draw(report, picture)

    with ui.element("div").classes("line"):
        position = f"{here.lat:.6f},{here.lon:.6f},{here.alt:.0f}" if here else ""
        station = ui.input("Station: latitude, longitude, metres above sea level", value=position)
        station.props("outlined stack-label").classes("wide").on("change", redraw)
        picker = ui.upload(multiple=True, auto_upload=True, on_multi_upload=take).classes("hidden")
        choose = ui.button("Choose missions").props("no-caps unelevated size=lg")
        choose.on("click", js_handler=f"() => getElement({picker.id}).$el.querySelector('input').click()")
    with ui.element("div").classes("stack") as result:
        ui.label("Choose one .plan or .waypoints file for each drone, all at once, to see who will be out of reach.")


def _forecast(console: Console, files: Files, position: str) -> tuple[dict[str, Any], str]:
    station = parse_place(position)
    with console.desk() as (desk, _):
        radio = Radio.decode(desk.picture.radio.encode())
    missions = [parse_mission(decode_text(data, name, MAX_BYTES), name, station) for name, data in files]
    forecast = Forecast(missions, station, radio)
    return forecast.report(), forecast.picture()


def _draw(report: dict[str, Any], picture: str) -> None:
    drones, relay = report["drones"], report["relay"]
    if cut_off := len({outage["file"] for outage in report["outages"]}):
        ui.label(f"! {cut_off} of {len(drones)} drones will be out of reach").classes("notice warned")
        ui.label(
            f"A relay hovering at {relay['position']} ({relay['above_station_m']} m above the station) would save"
            f" {relay['saves_s']} s out of reach, and leave {relay['leaves_s']} s."
            if relay
            else "No one relay would help."
        ).classes("strong")
    else:
        ui.label("✓ Every drone stays in reach").classes("notice ok")
    ui.label(f"The radio's range, {report['radio_range_m']} m, is {report['radio_range_is']}.")
    for note in report["notes"]:
        ui.label(note["note"]).classes("small")
    rows = []
    for number, drone in enumerate(drones, 1):
        spans = (each for each in report["outages"] if each["file"] == drone["file"])
        when = ", ".join(f"{clock(each['from_s'])} to {clock(each['to_s'])}" for each in spans)
        times = (f"{drone[key]} s" for key in ("marginal_s", "out_of_reach_s"))
        rows.append((number, drone["file"], clock(drone["duration_s"]), f"{drone['max_range_m']} m", *times, when))
    table(("#", "File", "Flies", "Farthest", "Marginal", "Out of reach", "When"), rows)
    heading("Map and timeline")
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.encode(errors="replace")).decode()
    ui.element("img").classes("figure").props.update({"src": source, "alt": "The missions, and where reach is lost"})
