"""Where blocks are built: in this process, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

from osm_pipeline._util.extras import install_command
from osm_pipeline._util.processes import tune_own_process
from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import TryLater

Task = TypeVar("Task")
Result = TypeVar("Result")

_FEATURES_A_PROCESS = 15_000  # fewer are cut in less time than a process takes to start
_PATIENCE_SECONDS = 2


@dataclass(frozen=True)
class Workers:
    executor: Executor | None = None  # None means this process
    count: int = 1
    insist_on_workers: Callable[[], None] | None = None  # raises if waiting longer is of no use

    def run(
        self, function: Callable[[Task], Result], next_task: Callable[[], Task | None]
    ) -> Iterator[Result]:
        """Results in order, with few tasks held at once. The caller may add tasks on seeing a result."""
        running: deque[Future[Result]] = deque()
        while True:
            while len(running) < 3 * self.count and (task := next_task()) is not None:
                if self.executor is None:
                    yield function(task)
                else:
                    running.append(self.executor.submit(function, task))
            if not running:
                return
            while self.insist_on_workers and not wait([running[0]], _PATIENCE_SECONDS).done:
                self.insist_on_workers()
            yield running.popleft().result()


@contextmanager
def workers_for(home: Home, features: int) -> Iterator[Workers]:
    """The workers that the settings ask for, for a build of so many features."""
    settings = home.settings.tiles
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = settings.workers or min(cores, features // _FEATURES_A_PROCESS)
    if settings.scheduler:
        with _cluster(home, settings.scheduler) as workers:
            yield workers
    elif count <= 1 or multiprocessing.current_process().daemon:  # a daemon may have no children
        yield Workers()
    else:
        with _local_processes(home, count) as workers:
            yield workers


@contextmanager
def _local_processes(home: Home, count: int) -> Iterator[Workers]:
    """Python's pool can wait for ever once a process has died, so this watches and ends them itself."""
    # Spawned, as a fork would inherit DuckDB's threads and the store's lock.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)

    def insist_on_workers() -> None:
        if not all(process.is_alive() for process in pool._processes.values()):
            raise BrokenProcessPool

    try:
        yield Workers(pool, count, insist_on_workers)
    except BrokenProcessPool:
        for process in pool._processes.values():  # the pool misses one that it was just starting
            process.kill()
        pool._result_queue._writer.close()  # type: ignore[attr-defined]  # ends its wait for half a result
        raise TryLater(
            "A process that was building tiles died, perhaps for lack of memory.",
            f"Refresh again, or set tiles.workers = 1 in {home.settings_file}.",
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _cluster(home: Home, address: str) -> Iterator[Workers]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        remedy = f"Run `{install_command('cluster')}`, or remove the setting."
        raise invalid(home.settings_file, "tiles.scheduler", "Dask is not installed", remedy) from None
    seconds = home.settings.tiles.scheduler_wait_seconds
    remedy = f"Start it, or change tiles.scheduler in {home.settings_file}."
    try:
        client = distributed.Client(address, timeout=seconds, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TryLater(f"The Dask scheduler at {address} cannot be reached: {error}.", remedy) from None

    def insist_on_workers() -> None:
        try:
            client.wait_for_workers(1, timeout=seconds)
        except TimeoutError:
            raise TryLater(f"The Dask scheduler at {address} has no worker.", "Start one.") from None

    with client:
        insist_on_workers()
        # The scheduler keeps each task's rows, so it can hand a dead worker's tasks to another.
        executor = client.get_executor(pure=False)
        try:
            yield Workers(executor, sum(client.nthreads().values()) or 1, insist_on_workers)
        except CancelledError:
            raise TryLater(f"The Dask scheduler at {address} was lost during the build.", remedy) from None


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_own_process()

    def wait_and_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()
