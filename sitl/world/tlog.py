"""Vehicles' tracks from .tlog files: MAVLink frames, each after a big-endian count of microseconds since 1970."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pymavlink.dialects.v20 import ardupilotmega as mavlink
from tqdm import trange

from onboard.autopilot.frames import Frame, Framer
from onboard.autopilot.vehicle import Vehicle
from onboard.errors import UserError
from onboard.motion import Fix

MAX_BYTES = 1 << 27  # over half a day of one vehicle's telemetry
MAX_SPAN_S = 86_400  # a stamp this far from the log's middle is corrupt: stamps have no checksum
STAMP_BYTES = 8
LONGEST_FRAME = 280
CHUNK_BYTES = 1 << 20  # a whole log's frames at once would take ten times its size
TRACKED = {
    mavlink.MAVLINK_MSG_ID_HEARTBEAT,
    mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT,
    mavlink.MAVLINK_MSG_ID_EKF_STATUS_REPORT,
    mavlink.MAVLINK_MSG_ID_POSITION_TARGET_GLOBAL_INT,
}


@functools.lru_cache(maxsize=1)
def read_tracks(paths: tuple[str, ...]) -> list[list[Fix]]:
    """The positions that an agent on each vehicle would have trusted, in the order of the files, then of system ids.

    Time counts from the first of them. Logs that overlap in time keep their timing; otherwise all start together.
    """
    tracks = [track for path in paths for track in _read(Path(path))]
    starts = [track[0].at for track in tracks]
    if max(starts) < min(track[-1].at for track in tracks):
        starts = [min(starts)] * len(tracks)
    return [[fix._replace(at=fix.at - start) for fix in track] for track, start in zip(tracks, starts, strict=True)]


def _read(path: Path) -> list[list[Fix]]:
    records = [(at, frame) for at, frame in _records(_contents(path), path.name) if frame.message_id in TRACKED]
    middle = statistics.median(at for at, _ in records) if records else 0
    vehicles = {system: Vehicle(system) for system in {frame.system for _, frame in records}}
    tracks: dict[int, dict[float, Fix]] = defaultdict(dict)
    for at, frame in records:
        if abs(at - middle) < MAX_SPAN_S:
            vehicles[frame.system].receive(frame, at)
            if fix := vehicles[frame.system].fix(at):
                tracks[frame.system][fix.at] = fix
    if not tracks:
        raise UserError(
            f"{path} holds no trusted position: give a .tlog with GLOBAL_POSITION_INT and a healthy EKF_STATUS_REPORT"
        )
    return [[fix for _, fix in sorted(tracks[system].items())] for system in sorted(tracks)]


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}): check the path and its permissions") from error
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MiB: cut out the flight that you want")
    return data


def _records(data: bytes, name: str) -> Iterator[tuple[float, Frame]]:
    """To the framer the stamps are junk between frames, so it finds the next frame after a corrupt chunk too."""
    end, framer = 0, Framer()
    starts = trange(0, len(data), CHUNK_BYTES, desc=name, unit="MiB", leave=False, disable=None)
    chunks = (data[start : start + CHUNK_BYTES] for start in starts)
    padding = bytes(LONGEST_FRAME)  # ends its wait for the rest of a false start
    for frame in chain.from_iterable(map(framer.feed, chain(chunks, [padding]))):
        start = data.find(frame.raw, end)
        if start - end >= STAMP_BYTES:
            yield int.from_bytes(data[start - STAMP_BYTES : start], "big") / 1e6, frame
        end = max(end, start + len(frame.raw))
