"""Seeded inputs of any size."""

import math
from random import Random

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from groundstation.console.settings import CONSOLE_FOLDER
from groundstation.watch.alarms import Event
from groundstation.watch.desk import SEGMENT_BYTES
from onboard import reports
from onboard.carry.boxes import INBOX
from onboard.host import STATION
from onboard.motion import Place
from onboard.recorder import Recorder
from sitl.bench._made_up import MadeUpFleet
from tests.hw import images
from tests.sitl.test_tlog import EPOCH, HEALTHY

HOME = Place(47.0, 8.0, 500.0)
STATION_FLAG = "47,8,500"


def missions(folder, count, waypoints=30):
    """Within 1 km of the station, so that some drones lose reach."""
    rng, paths = Random(count), [folder / f"{number}.waypoints" for number in range(count)]
    for path in paths:
        places = [HOME.moved(rng.uniform(-1000, 1000), rng.uniform(-1000, 1000), 0) for _ in range(waypoints)]
        rows = [(0, 16, *HOME), (3, 22, 0, 0, 50), *((3, 16, *at[:2], 50) for at in places), (3, 20, 0, 0, 0)]
        lines = ("{}\t0\t{}\t{}\t0\t0\t0\t0\t{}\t{}\t{}\t1\n".format(i, *row) for i, row in enumerate(rows))
        path.write_text("QGC WPL 110\n" + "".join(lines))
    return paths


class _Disk:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def save(self, name, data):
        (self.folder / name).write_bytes(data)

    def load(self, name):
        return (self.folder / name).read_bytes() if (self.folder / name).exists() else None


def flights(station, count, minutes, drones=10):
    """As a console records them while it is watched: a status a second, and now and then an outage."""
    fleet, rng = MadeUpFleet(drones), Random(minutes)
    minute = [[fleet.status(node, second) for node in range(1, drones + 1)] for second in range(60)]
    reach = reports.encode(reports.Reach(1, dict.fromkeys(range(1, drones + 1), 95)))
    for _ in range(count):
        recorder = Recorder(_Disk(station / CONSOLE_FOLDER), 1000, SEGMENT_BYTES, 0)
        for second in range(60 * minutes):
            recorder.add(STATION, "reach", reach, second)
            for node, status in enumerate(minute[second % 60], 1):
                recorder.add(node, "status", status, second)
            if second % 10 == 0:
                if second % 30 == 0:
                    troubled = rng.randint(1, drones)
                event = Event(1, ("warned", "lost", "back")[second % 30 // 10], 3, "out of range")
                recorder.add(troubled, "event", reports.encode(event), second)
        recorder.save()
    return station


def inbox(station, files):
    for number in range(files):
        path = station / INBOX / str(1 + number % 10) / f"photo-{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(1000))


def tlog(folder, minutes):
    """One vehicle flying circles, with ten messages at each of four instants a second."""
    link, path = mavlink.MAVLink(None, 1, 1), folder / "flight.tlog"
    others = [link.ekf_status_report_encode(HEALTHY, 0, 0, 0, 0, 0), *[link.attitude_encode(1, 1, 1, 1, 1, 1, 1)] * 8]
    packed = [message.pack(link) for message in others]
    with path.open("wb") as file:
        for step in range(240 * minutes):
            lat, lon, _ = HOME.moved(300 * math.sin(step / 100), 300 * math.cos(step / 100), 0)
            fix = link.global_position_int_encode(0, int(lat * 1e7), int(lon * 1e7), 550_000, 0, 0, 0, 0, 0)
            stamp = (EPOCH * 10**6 + step * 250_000).to_bytes(8, "big")
            file.write(b"".join(stamp + frame for frame in (*packed, fix.pack(link))))
    return path


def noise(path, megabytes):
    rng = Random(megabytes)
    with path.open("wb") as file:
        file.writelines(rng.randbytes(10**6) for _ in range(megabytes))
    return path


def image(folder, megabytes):
    """Half full."""
    root = images.skeleton(folder / "root")
    noise(root / "filling", megabytes // 2)
    return images.make_image(folder / "os.img", root, images.BOOKWORM, root_mib=megabytes)
