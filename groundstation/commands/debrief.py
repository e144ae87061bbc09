"""`hedgehop debrief`: the report of a recorded flight."""

import argparse
import logging
from pathlib import Path

from groundstation.commands.saving import save
from groundstation.debrief import formats
from groundstation.debrief.recordings import find, flown, recordings
from groundstation.debrief.story import Story
from groundstation.folders import disk_errors, station_in
from onboard.output import report
from onboard.progress import working

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the folder of a station, or of one drone")
    add("drones", type=Path, nargs="*", metavar="DRONE_DIR", help="drones' folders, whose recorders fill the gaps")
    add("--list", action="store_true", help="only list the recorded flights")
    add("--flight", type=int, metavar="N", help="which flight (default: the latest)")
    add("--out", type=Path, metavar="FILE", help="the HTML report (default: flight-N.html)")
    add("--csv", type=Path, metavar="FILE", help="also write every status report as CSV")
    add("--outages", type=Path, metavar="FILE", help="also write the outages as CSV")
    add("--geojson", type=Path, metavar="FILE", help="also write tracks and outages as GeoJSON")
    add("--json", action="store_true", help="print one JSON object")


@disk_errors()
def run(args: argparse.Namespace) -> None:
    report(_debrief(args), args.json)


@working("reading")
def _debrief(args: argparse.Namespace) -> dict[str, object]:
    folder = station_in(args.folder)
    if args.list:
        return {"flights": [each.row() for each in flown(folder)]}
    recording = find(folder, args.flight)
    story = Story(recording.entries())
    for drone in args.drones:
        if not story.add_drone(each.entries() for each in recordings(drone)):
            log.warning("%s holds nothing of flight %d", drone, recording.flight)
    out = args.out or Path(f"flight-{recording.flight}.html")
    wanted = [
        (out, formats.html),
        (args.csv, formats.reports_csv),
        (args.outages, formats.outages_csv),
        (args.geojson, formats.geojson),
    ]
    for path, make in wanted:
        if path:
            save(path, make(story, recording.flight))
    return {"flight": recording.flight, **story.summary(), "report": str(out)}
