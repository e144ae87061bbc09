import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

from onboard.cli import main
from onboard.errors import UserError
from sitl.parallel import Workers, parallel_map


def test_results_come_in_order_and_each_is_announced():
    seen = {}
    assert parallel_map(math.factorial, [5, 3, 4], jobs=2, on_result=seen.__setitem__) == [120, 6, 24]
    assert seen == {5: 120, 3: 6, 4: 24}


def test_an_error_does_not_wait_for_the_other_items():
    with pytest.raises(ValueError, match="non-negative"):
        parallel_map(time.sleep, [-1, 3600, 3600, 3600], jobs=2)


def test_a_killed_worker_is_reported():
    with pytest.raises(UserError, match="fewer --jobs"):
        parallel_map(os._exit, [1])


def test_workers_last_from_one_map_to_the_next():
    with Workers(jobs=1) as workers:
        first, second = (workers.map(os.readlink, ["/proc/self"]) for _ in range(2))
    assert first == second != [str(os.getpid())]


@pytest.fixture
def cluster():
    """A scheduler on loopback, and two worker processes that nothing restarts."""
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, processes=False, **local) as started:
        flags = ["--host=127.0.0.1", "--nthreads=2", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", started.scheduler_address, *flags]
        workers = [subprocess.Popen([*command, f"--name={name}"]) for name in "ab"]
        try:
            yield started, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_gives_the_same_bench_though_a_worker_is_killed(cluster, eventually, capsys):
    (started, workers), bench = cluster, ["bench", "faults", "--seeds", "3", "--json"]
    eventually(lambda: len(started.scheduler.workers) == 2)
    (doomed,) = (worker for worker in started.scheduler.workers.values() if worker.name == "a")
    with ThreadPoolExecutor() as thread:
        run = thread.submit(main, [*bench, "--scheduler", started.scheduler_address])
        eventually(lambda: doomed.processing)
        workers[0].kill()
        assert run.result() == 0
    assert len(started.scheduler.workers) == 1
    on_cluster = capsys.readouterr().out
    assert main(bench) == 0
    assert capsys.readouterr().out == on_cluster

    with ThreadPoolExecutor() as thread:
        eventually(lambda: not started.scheduler.tasks)
        run = thread.submit(parallel_map, time.sleep, [3600], scheduler=started.scheduler_address)
        eventually(lambda: started.scheduler.tasks)
        started.close()
        with pytest.raises(UserError, match="has gone"):
            run.result()
