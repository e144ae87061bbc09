"""What `hedgehop bench drills` once found, in one short flight."""

import signal
from random import Random

from sitl.scenario import Scenario
from sitl.testbed import harm
from sitl.testbed.testbed import Testbed
from sitl.testbed.witness import Parcels, models, wait_until_well


def test_in_1970_a_station_restarts_on_a_full_disk_and_a_drone_on_damaged_state():
    with Testbed(Scenario(flight="pad", drones=1, videos=0)) as bed:
        harm.small_disk(bed, 0)
        for radio in (0, 1):
            harm.fake_date(bed, radio, "1970-01-01 00:01")
        bed.start()
        wait_until_well(bed)
        assert models(bed, "freeze")["frozen"]
        bed.stop_router(0, signal.SIGKILL)

        parcels = Parcels(bed)
        assert parcels.send(1)
        bed.wait_for(lambda: bed.status(1)["carry"]["held"], "the file to be sealed")
        bed.stop_router(1, signal.SIGKILL)
        for path in harm.state_files(bed, 1):
            harm.damage(path, "noise", Random(1))

        with harm.disk_full(bed, 0):
            bed.start_router(0, wait=False)
            bed.start_router(1)
            wait_until_well(bed, storing=False)
            assert models(bed, "list")["frozen"]
            assert not models(bed, "freeze", off=True)
        assert parcels.tally(60) == {"files": 1, "files_lost": 0, "files_repeated": 0}
