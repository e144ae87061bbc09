"""A parallel map, over this computer's cores or an existing Dask cluster, for benches and training rollouts."""

import contextlib
import io
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from tqdm import tqdm

from onboard.errors import UserError
from onboard.progress import ticking

CONNECT_TIMEOUT_S = 10

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger(__name__)
_one_at_a_time = threading.Lock()


class Workers(contextlib.ExitStack):
    """Starts its processes, or joins the cluster, at the first `map`, and keeps them for the later ones.

    `jobs` defaults to every core.
    """

    def __init__(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        super().__init__()
        self._jobs, self._scheduler = jobs or _cores(), scheduler
        self._pool: Any = None

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        label: str = "",
        on_result: Callable[[Item, Result], None] | None = None,
    ) -> list[Result]:
        """`function` of each item, in order. It must be importable, since it runs in other processes.

        `on_result` is called here as each result comes in.
        """
        if not items:
            return []
        results: dict[int, Result] = {}
        finished = (self._on_cluster if self._scheduler else self._on_cores)(function, items)
        with tqdm(finished, desc=label, total=len(items), leave=False, disable=None) as bar, ticking(bar.refresh):
            for index, result in bar:
                results[index] = result
                if on_result:
                    on_result(items[index], result)
        return [results[index] for index in range(len(items))]

    def _on_cores(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        self._pool = self._pool or self.enter_context(_local_pool(self._jobs))
        try:
            futures = {self._pool.submit(function, item): index for index, item in enumerate(items)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenProcessPool as error:
            raise UserError("a worker process was killed, perhaps for lack of memory: try fewer --jobs") from error

    def _on_cluster(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """The scheduler gives a dead worker's items to the others."""
        try:
            import distributed
        except ModuleNotFoundError as error:
            raise UserError("--scheduler needs Dask: pip install 'hedgehop[cluster]'") from error
        try:
            self._pool = self._pool or self.enter_context(
                distributed.Client(self._scheduler, timeout=CONNECT_TIMEOUT_S)
            )
        except (OSError, ValueError) as error:
            raise UserError(f"no Dask scheduler answers at {self._scheduler}: give one as tcp://HOST:PORT") from error
        if not self._pool.nthreads():
            log.warning("the cluster has no workers yet: waiting for `dask worker %s`", self._scheduler)
        # Each item is bound into its task, or Dask would search it for futures and rebuild its named tuples.
        tasks = (_Task(function, item) for item in items)
        futures = {self._pool.submit(task, pure=False): index for index, task in enumerate(tasks)}
        try:
            for future in distributed.as_completed(futures):
                yield futures[future], future.result()
        except distributed.KilledWorker as error:
            raise UserError("one item killed several workers, perhaps for lack of memory: give them more") from error
        except CancelledError as error:
            raise UserError(f"the Dask scheduler at {self._scheduler} has gone: start it and run this again") from error


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    label: str = "",
    on_result: Callable[[Item, Result], None] | None = None,
) -> list[Result]:
    """One `Workers.map`."""
    with Workers(jobs, scheduler) as workers:
        return workers.map(function, items, label, on_result)


class _Task:
    """Items share a process's settings and caches, so a worker with several threads still runs them in turn."""

    def __init__(self, function: Callable[[Any], object], item: object) -> None:
        self._function, self._item = function, item

    def __call__(self) -> object:
        with _one_at_a_time:
            return self._function(self._item)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _local_pool(jobs: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")  # a fork would copy torch's threads and locks
    lifeline, held = context.Pipe(duplex=False)
    # `held` is closed first, so that after an error nothing waits for the work under way.
    with lifeline, ProcessPoolExecutor(jobs, context, _start_worker, (lifeline,)) as pool, held:
        yield pool
        pool.shutdown()


class _NoTerminal(io.TextIOWrapper):
    """A worker's own progress bars would overwrite its parent's."""

    def isatty(self) -> bool:
        return False


def _start_worker(lifeline: Connection) -> None:
    """A worker keeps to one core, and ends when its parent lets go of the lifeline or dies."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stderr = _NoTerminal(io.FileIO(2, "w", closefd=False), errors="backslashreplace", write_through=True)
    tqdm.set_lock(threading.RLock())  # its default is a named semaphore, which an abrupt end would leak

    def follow_parent() -> None:
        wait([lifeline])
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
