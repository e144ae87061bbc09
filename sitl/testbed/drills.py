"""Each drill harms a small testbed swarm in one way, and gives a row of figures for each blow.

A drill raises `TimeoutError` if the swarm does not recover, and `UserError` if a router dies by itself.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from sitl.scenario import Pattern, Scenario
from sitl.testbed import harm
from sitl.testbed.testbed import Testbed
from sitl.testbed.witness import AGENT, Parcels, Probe, models, processes, wait_for_year, wait_until_well

FAR = 3  # the end of the chain, and the source of the probes
REPEATS = 5  # of each timed blow
ENDURE_S = 30.0  # of a fault that lasts
FILES_S = 90.0  # the longest wait for the last files
LOOK_S = 0.01

Row = dict[str, Any]


def _swarm(flight: Pattern, seed: int, drones: int = FAR, **settings: Any) -> Testbed:
    return Testbed(Scenario(flight=flight, drones=drones, videos=0, seconds=3600, seed=seed, **settings))


@contextlib.contextmanager
def _chain_with_learner(seed: int) -> Iterator[Testbed]:
    with _swarm("chain", seed, learners=1) as bed:
        bed.configure(1, learner={"niceness": 10})  # so that it also starts on a busy computer
        yield bed


def _kill(bed: Testbed, radio: int) -> float:
    """SIGKILL for a machine's agent. Returns the time just before."""
    began = time.monotonic()
    bed.stop_router(radio, signal.SIGKILL)
    return began


def _restart(bed: Testbed, *radios: int) -> float:
    """Kills those that still run. Returns the time at which they start again."""
    for radio in bed.processes.keys() & radios:
        _kill(bed, radio)
    began = time.monotonic()
    for radio in radios:
        bed.start_router(radio, wait=False)
    return began


def detour(seed: int) -> Iterator[Row]:
    """Drone 3 reaches the station through 1 or 2. The one in use dies, alone or with its machine."""
    rng = Random(seed)
    with _swarm("pad", seed) as bed:
        bed.cut(FAR, 0)
        bed.start()
        for power_cut in [False, True] * REPEATS:
            with Probe(bed, FAR, 0) as up, Probe(bed, 0, FAR) as down:
                time.sleep(rng.uniform(4, 5))  # for both relays to be known, and to vary the phase of the hellos
                relay = bed.wait_for(lambda: bed.path(FAR, 0), "a route")[1]
                others = [radio for radio in range(FAR + 1) if radio != relay]
                for other in others if power_cut else ():
                    bed.cut(relay, other)
                began = _kill(bed, relay)
                while any(relay in (bed.path(*ends) or [relay]) for ends in ((FAR, 0), (0, FAR))):
                    if time.monotonic() > began + ENDURE_S:
                        raise TimeoutError("traffic never left the dead relay")
                    time.sleep(LOOK_S)
                back_s = time.monotonic() - began
                gap_s = max(up.longest_gap_s(began), down.longest_gap_s(began))
            yield {"fault": f"relay's {'power cut' if power_cut else 'agent killed'}", "back_s": back_s, "gap_s": gap_s}
            for other in others:
                bed.mend(relay, other)
            bed.start_router(relay)


def relay(seed: int) -> Iterator[Row]:
    """The middle of the chain is killed. Timed from the start of its process, until packets pass both ways."""
    rng = Random(seed)
    with _swarm("chain", seed) as bed:
        bed.start()
        for pause_s in (0, 1, 6) * REPEATS:  # at once; as systemd does it; once it has been forgotten
            with Probe(bed, FAR, 0) as up, Probe(bed, 0, FAR) as down:
                up.first_after(time.monotonic())
                time.sleep(rng.uniform(2, 3))
                _kill(bed, 2)
                time.sleep(pause_s)
                began = time.monotonic()
                bed.start_router(2)
                swept = time.monotonic()  # until now, the last run's routes may have carried packets
                back_s = swept - began + max(up.first_after(swept), down.first_after(swept))
            yield {"fault": f"sole relay restarted after {pause_s} s", "back_s": back_s}


def kill(seed: int) -> Iterator[Row]:
    """Each process in turn, just after the station has acknowledged an order and a drone a file."""
    with _chain_with_learner(seed) as bed:
        parcels, frozen = Parcels(bed), False
        bed.start()
        wait_until_well(bed)
        for radio, name in [(each, child) for each in (0, 1) for child in processes(bed, each)]:
            with Probe(bed, FAR, 0) as probe:
                probe.first_after(time.monotonic())
                parcels.send(1, 1_000_000)
                frozen = models(bed, "freeze", off=frozen)["frozen"]
                began = time.monotonic()
                _kill_and_await(bed, radio, name)
                wait_until_well(bed)
                row = {"back_s": time.monotonic() - began, "gap_s": probe.longest_gap_s(began)}
            row["orders_lost"] = int(models(bed, "list")["frozen"] != frozen)
            yield {"fault": f"{bed.machines[radio].name} {name} killed", **row, **parcels.tally(FILES_S)}


def _kill_and_await(bed: Testbed, radio: int, name: str) -> None:
    """An agent is started again by us, in place of systemd. Its children are its own business."""
    pid = processes(bed, radio)[name]
    if name == AGENT:
        _restart(bed, radio)
    else:
        bed.machines[radio].shell(f"kill -KILL {pid}")
    bed.wait_for(lambda: processes(bed, radio)[name] not in (None, pid), f"a new {name}")


def disk(seed: int) -> Iterator[Row]:
    """The disks under the state of the station and of a relay fill up. Both then restart with the disk still full."""
    with _chain_with_learner(seed) as bed:
        parcels = Parcels(bed)
        for radio in (0, 1):
            harm.small_disk(bed, radio)
        bed.start()
        wait_until_well(bed)
        with harm.disk_full(bed, 0), harm.disk_full(bed, 1):
            with Probe(bed, FAR, 0) as probe:
                probe.first_after(began := time.monotonic())
                parcels.send(1)
                parcels.send(FAR)
                acknowledged = models(bed, "freeze").get("frozen", False)
                time.sleep(ENDURE_S)
                wait_until_well(bed, storing=False)
                yield {"fault": "disks full", "gap_s": probe.longest_gap_s(began)}
            began = _restart(bed, 0, 1)
            wait_until_well(bed, storing=False)
            row = {"back_s": time.monotonic() - began}
            row["orders_lost"] = int(acknowledged and not models(bed, "list")["frozen"])
            yield {"fault": "restart on full disks", **row}
        began = time.monotonic()
        wait_until_well(bed)
        yield {"fault": "disks freed", "back_s": time.monotonic() - began, **parcels.tally(FILES_S)}


def corrupt(seed: int) -> Iterator[Row]:
    """Every state file of every machine is damaged in each way, while files wait behind a broken link.

    Files that belong together are neighbours by name, so every other one is damaged first and the rest next,
    lest one hide another.
    """
    rng, radios = Random(seed), range(FAR + 1)
    with _chain_with_learner(seed) as bed:
        parcels, damaged = Parcels(bed), list[Path]()
        bed.configure(0, station={"training": {"period_s": 2, "min_samples": 20}})
        bed.start()
        bed.wait_for(lambda: bed.status(FAR)["model_updates"], "a model to be stored", 180)
        time.sleep(ENDURE_S)  # for the files that are written rarely
        for how, half in [(how, half) for how in harm.DAMAGE for half in (0, 1)]:
            wait_until_well(bed)
            models(bed, "freeze")
            for radio in radios[1:]:
                bed.cut(0, radio)
            parcels.send(1)
            parcels.send(FAR)
            bed.wait_for(lambda: all(bed.status(radio)["carry"].get("held") for radio in (1, FAR)), "the sealing")
            for radio in radios:
                _kill(bed, radio)
            files = [path for radio in radios for path in harm.state_files(bed, radio)]
            damaged = [path for path in files if path not in damaged] if half else files[::2]
            for path in damaged:
                harm.damage(path, how, rng)
            began = _restart(bed, *radios)
            for radio in radios[1:]:
                bed.mend(0, radio)
            wait_until_well(bed)
            row = {"back_s": time.monotonic() - began, "orders_lost": int(not models(bed, "list")["frozen"])}
            yield {"fault": f"state files: {how}", "damaged": len(damaged), **row, **parcels.tally(FILES_S)}


def date(seed: int) -> Iterator[Row]:
    """Drones boot in 1970, then the station too. Then the date leaps ahead and back under the running programs."""
    with _swarm("chain", seed) as bed:
        parcels, radios = Parcels(bed), range(FAR + 1)
        bed.configure(0, station={"training": {"period_s": 2, "min_samples": 20}})
        for radio in radios[1:]:
            harm.fake_date(bed, radio, "1970-01-01 00:01")
        bed.start()
        bed.wait_for(lambda: bed.status(FAR)["model_updates"], "a model from the station", 180)
        parcels.send(FAR)
        yield {"fault": "drones in 1970", **parcels.tally(FILES_S)}
        harm.fake_date(bed, 0, "1970-01-01 00:01")
        parcels.send(FAR)
        began = _restart(bed, 0)
        wait_until_well(bed)
        wait_for_year(bed, 1970)
        yield {"fault": "station in 1970 too", "back_s": time.monotonic() - began, **parcels.tally(FILES_S)}
        for year in (2060, 1970):
            with Probe(bed, FAR, 0) as probe:
                probe.first_after(began := time.monotonic())
                parcels.send(FAR, 1_000_000)
                for radio in radios:
                    harm.fake_date(bed, radio, f"{year}-01-01 00:01")
                time.sleep(ENDURE_S / 3)
                wait_until_well(bed)
                wait_for_year(bed, year)
                yield {"fault": f"date leaps to {year}", "gap_s": probe.longest_gap_s(began), **parcels.tally(FILES_S)}


def broker(seed: int) -> Iterator[Row]:
    """`back_s` counts from the end of the black hole. Files do not need the broker, so they must arrive before."""
    with _swarm("chain", seed) as bed:
        parcels = Parcels(bed)
        bed.start()
        for lasts_s in (10, 100):
            wait_until_well(bed)
            with Probe(bed, FAR, 0) as probe:
                probe.first_after(began := time.monotonic())
                with harm.broker_black_holed(bed):
                    parcels.send(FAR)
                    files = parcels.tally(FILES_S)
                    time.sleep(max(began + lasts_s - time.monotonic(), 0))
                    noticed = not bed.status(FAR)["mqtt"]["connected"]
                ended = time.monotonic()
                wait_until_well(bed)
                row = {"back_s": time.monotonic() - ended, "gap_s": probe.longest_gap_s(began), "noticed": noticed}
            yield {"fault": f"broker black-holed for {lasts_s} s", **row, **files}


def fleets(seed: int) -> Iterator[Row]:
    """Machines 2 and 3 become the station and drone 1 of another fleet: the same ids, addresses and channel."""
    with _swarm("pad", seed, telemetry_hz=0, command_hz=0, pairs=0) as bed:
        bed.start()
        stranger = bed.logs / "other fleet"
        bed.machines[2].shell(f"hedgehop fleet init '{stranger}' --nodes 1")
        for radio, twin, folder in (2, 0, "station"), (3, 1, "nodes/1"):
            bed.stop_router(radio)
            bed.folder(radio).rename(stranger / f"unused {radio}")
            (stranger / folder).rename(bed.folder(radio))
            machine, role = bed.machines[radio], "node" if twin else "station"
            machine.address = bed.machines[twin].address
            bed.processes[radio] = machine.spawn(["hedgehop", role, bed.folder(radio), "--interface", "wlan0"])
        bed.wait_for(lambda: all(bed.status(radio)["mqtt"]["connected"] for radio in (1, 3)), "both brokers")
        parcels = Parcels(bed)
        with Probe(bed, 1, 0) as ours, Probe(bed, 3, 2) as theirs:
            ours.first_after(began := time.monotonic())
            parcels.send(1)
            time.sleep(ENDURE_S)
            gap_s = max(ours.longest_gap_s(began), theirs.longest_gap_s(began))
        statuses = [bed.status(radio) for radio in range(4)]
        heard = [[link["mac"] for link in status["neighbours"]] for status in statuses]
        mixed = sum(macs != [bed.machines[mate].mac.hex(":")] for macs, mate in zip(heard, (1, 0, 3, 2), strict=True))
        refused = sum(status["counters"].get("dropped_forged", 0) for status in statuses)
        row = {"gap_s": gap_s, "mixed_up": mixed, "refused": refused}
        yield {"fault": "two fleets", **row, **parcels.tally(FILES_S)}


DRILLS: dict[str, Callable[[int], Iterator[Row]]] = {
    drill.__name__: drill for drill in (detour, relay, kill, disk, corrupt, date, broker, fleets)
}
