"""Go or no-go."""

from nicegui import events, ui

from groundstation.console.console import Console
from groundstation.console.pages.parts import Live
from groundstation.watch.checks import run_checks
from groundstation.watch.picture import names
from onboard.findings import Checkup

REFRESH_S = 1.0
BADGES = {"ok": ("✓ Pass", "ok"), "warning": ("! Note", "warned"), "no-go": ("✕ Fail", "lost")}


def show(console: Console) -> None:
    def fetch() -> Checkup:
        with console.desk() as (desk, now):
            return Checkup(1, run_checks(desk, now))

    def stay_at_home(change: events.ValueChangeEventArguments[list[int]]) -> None:
        with console.desk() as (desk, now):
            desk.at_home = set(change.value)
            desk.log(f"Not flying today: {names(change.value) or 'none'}", now)

    with console.desk() as (desk, _):
        drones = [drone.node for drone in desk.picture.drones]
        at_home = sorted(desk.at_home)
    Live(fetch, _draw, REFRESH_S)
    choice = ui.select(drones, label="Not flying today", multiple=True, value=at_home, on_change=stay_at_home)
    choice.props("outlined use-chips")


def _draw(checkup: Checkup) -> None:
    verdict, style = ("✓ GO", "ok") if checkup.go else ("✕ NO-GO", "lost")
    ui.label(verdict).classes(f"verdict {style}").props("role=status")
    for check in checkup.findings:
        word, style = BADGES[check.level]
        with ui.element("div").classes("check"):
            ui.label(word).classes(f"badge {style}")
            with ui.element("div"):
                ui.label(check.check).classes("strong")
                ui.label(check.found)
                if check.remedy:
                    ui.label(check.remedy).classes("remedy")
    ui.label("These checks cover the network only. They do not replace the autopilot's own.").classes("small")
