"""A flight's story as an HTML report, CSV tables and GeoJSON."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from groundstation import drawing
from groundstation.debrief.story import AHEAD_S, Story
from groundstation.watch.picture import name
from onboard.host import STATION
from onboard.motion import Place


def html(story: Story, flight: int) -> str:
    spans: dict[int, list[drawing.Span]] = {node: [] for node in story.tracks if node != STATION}
    for each in story.forecasts:
        spans.setdefault(each.node, []).append(drawing.Span("warned", each.raised, each.withdrawn or story.ended))
    for outage in story.outages:
        spans.setdefault(outage.node, []).append(drawing.Span("out", outage.began, outage.began + story.length(outage)))
    rows = [drawing.Row(name(node), story.began, story.ended, spans[node]) for node in sorted(spans)]
    figures = {"timeline": drawing.Timeline(rows), "map": _map(story, spans)}
    return drawing.render(
        "debrief.html", story=story, flight=flight, summary=story.summary(), ahead_s=AHEAD_S, **figures
    )


def _map(story: Story, spans: dict[int, list[drawing.Span]]) -> drawing.Map | None:
    located = {node: [(p.at, p.place) for p in track if p.place] for node, track in sorted(story.tracks.items())}
    located = {node: track for node, track in located.items() if track}
    if not located:
        return None
    origin = located[STATION][-1][1] if STATION in located else next(iter(located.values()))[0][1]
    lines = []
    for node, track in located.items():
        if node != STATION:
            times = np.array([at for at, _ in track])
            following = np.append(times[1:], times[-1])
            out = np.zeros(len(track), bool)
            for span in spans[node]:
                if span.kind == "out":
                    out[following.searchsorted(span.start, "right") : times.searchsorted(span.end)] = True
            lines.append(drawing.Line(str(node), np.array([origin.offset_to(place) for _, place in track]), out))
    return drawing.Map(lines, [drawing.Mark("station", np.zeros(3))] if STATION in located else [])


def reports_csv(story: Story, flight: int) -> str:
    rows = (
        (flight, round(p.at, 1), node, *(p.place or (None,) * 3), p.battery, p.via, p.quality, p.source)
        for node, track in sorted(story.tracks.items())
        for p in track
    )
    return _csv("flight time_s node lat lon alt_m battery_pct via path_quality_pct source", rows)


def outages_csv(story: Story, flight: int) -> str:
    rows = ((flight, *map(_inert, _outage(story, index).values())) for index in range(len(story.outages)))
    return _csv("flight drone began_s duration_s over warned_s cause aboard", rows)


def geojson(story: Story, flight: int) -> str:
    """A line for each machine, and a point where each outage began. Heights are above sea level."""
    features = []
    for node, track in sorted(story.tracks.items()):
        if places := [point.place for point in track if point.place]:
            times = [round(point.at, 1) for point in track if point.place]
            features.append(_feature(places, {"kind": "track", "flight": flight, "node": node, "times_s": times}))
    for index, outage in enumerate(story.outages):
        if place := story.last_place(outage.node, outage.began):
            features.append(_feature([place], {"kind": "outage", "flight": flight, **_outage(story, index)}))
    return json.dumps({"type": "FeatureCollection", "features": features})


FILES: dict[str, Callable[[Story, int], str]] = {
    "debrief.html": html,
    "reports.csv": reports_csv,
    "outages.csv": outages_csv,
    "tracks.geojson": geojson,
}


def _outage(story: Story, index: int) -> dict[str, object]:
    outage = story.outages[index]
    return {
        "drone": outage.node,
        "began_s": round(outage.began, 1),
        "duration_s": round(story.length(outage), 1),
        "over": outage.ended is not None,
        "warned_s": None if outage.warned_s is None else round(outage.warned_s, 1),
        "cause": outage.cause,
        "aboard": outage.aboard,
    }


def _feature(places: list[Place], properties: dict[str, Any]) -> dict[str, Any]:
    points = [[lon, lat, alt] for lat, lon, alt in places]
    kind, coordinates = ("LineString", points) if len(points) > 1 else ("Point", points[0])
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def _csv(header: str, rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(itertools.chain([header.split()], rows))
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
