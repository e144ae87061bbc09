"""A running station under a made-up fleet: the console's pages, and the commands that ask it."""

import queue
import time

from sitl.bench._crowded import Crowded
from sitl.testbed.browser import browser
from sitl.testbed.console import console_relay
from sitl.testbed.machine import INTERFACE
from tests.timings import commands, inputs

SIZES = (1, 10)
DRONES, MISSIONS, FILES, FLIGHTS = 15, 5, 100, 5  # times the size
STEADY_S = 10


def measure(size, folder):
    """Gives each row's name, unit and amount, with its seconds on the clock, CPU seconds and megabytes."""
    addresses, drones = queue.SimpleQueue(), DRONES * size
    with Crowded(drones) as bed, console_relay(bed.machines[0], bed.folder(0), 0, addresses.put), browser() as page:
        station = bed.folder(0)
        inputs.inbox(station, FILES * size)
        inputs.flights(station, FLIGHTS * size, 30)
        bed.start()
        address = addresses.get(timeout=60)
        page.goto(address)
        console = next(child["pid"] for child in bed.status(0)["services"] if child["name"] == "console")
        tab = page.context.new_cdp_session(page)
        tab.send("Performance.enable", {"timeDomain": "threadTicks"})

        def used():
            tab_s = {each["name"]: each["value"] for each in tab.send("Performance.getMetrics")["metrics"]}
            console_s, peak = bed.child_usage(console)
            return console_s + tab_s["ProcessTime"], peak / 1e6

        def visit(path, shown, then=lambda: None):
            page.goto(address.split("/?")[0] + "/assets/icon.svg")
            (before, _), began = used(), time.monotonic()
            page.goto(address.split("/?")[0] + path)
            then()
            page.wait_for_function(shown)
            clock_s, (after, megabytes) = time.monotonic() - began, used()
            return clock_s, after - before, megabytes

        def upload():
            page.wait_for_function("window.did_handshake")
            page.get_by_label("Station: latitude").fill(inputs.STATION_FLAG)
            page.locator("input[type=file]").set_input_files(inputs.missions(folder, MISSIONS * size))

        yield "Watch page", "drones", drones, visit("/", f"document.querySelectorAll('[data-node]').length > {drones}")
        yield "Go / no-go page", "drones", drones, visit("/preflight", "document.querySelector('.verdict')")
        yield "Plan page", "missions", MISSIONS * size, visit("/plan", "document.querySelector('.figure')", upload)
        yield "Learning page", "drones", drones, visit("/learning", "document.querySelector('td')")
        yield "Inbox page", "files", FILES * size, visit("/inbox", "document.querySelector('td')")
        framed = "document.querySelector('iframe')"
        report = page.frame_locator("iframe").locator("svg").first.wait_for
        yield "Debrief page", "stored flights", FLIGHTS * size, visit("/debrief", framed, report)

        page.goto(address)
        before, _ = bed.processes[0].usage()
        time.sleep(STEADY_S)
        after, resident = bed.processes[0].usage()
        yield f"`station`, watched for {STEADY_S} s", "drones", drones, (STEADY_S, after - before, resident / 1e6)
        for words in (["status"], ["models", "list"], ["doctor", "--interface", INTERFACE]):
            output = bed.machines[0].run([*commands.TIME, "hedgehop", *words, station]).output
            assert "hedgehop: " not in output and "Traceback" not in output, output
            yield f"`{words[0]}`", "drones", drones, commands.usage(output)
