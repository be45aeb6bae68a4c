"""Full builds on local processes, and on a real Dask scheduler on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection

import psutil
import pytest

from osm_pipeline.errors import TryLater
from osm_pipeline.products.tiles import build
from osm_pipeline.products.tiles.workers import workers_for
from osm_pipeline_tests import needs
from osm_pipeline_tests.products.outputs import ONLY_TILES, checked, in_order, polygon, refreshed, tiles_in


@pytest.fixture
def expected(town, monkeypatch):
    """The tiles as one process builds them from one block. Later builds have dozens of blocks."""
    fields = (polygon(number, "landuse=farmland", 9 + number / 50, 47, 0.03) for number in range(1, 200))
    town.configure(ONLY_TILES)
    town.load(*in_order(*(line for field in fields for line in field)))
    checked(town)
    tiles = tiles_in(town.home)
    town.home.tiles_file.unlink()
    monkeypatch.setattr(build, "BLOCK_BYTES", 1000)
    return tiles


def worker_processes():
    return [each for each in psutil.Process().children() if "spawn_main" in " ".join(each.cmdline())]


def test_the_size_of_blocks_makes_no_difference(town, expected):
    checked(town)
    assert tiles_in(town.home) == expected


@pytest.mark.slow
def test_local_processes_build_the_same_tiles_and_a_killed_one_is_reported(town, expected):
    town.configure(ONLY_TILES + "workers = 2")
    workers = set()

    def note_workers(step, done, total):
        workers.update(worker_processes())

    assert refreshed(town, progress=note_workers)["vector_tiles"].error is None
    assert (len(workers), tiles_in(town.home)) == (2, expected)

    def kill_one(step, done, total):
        if step == "cutting features" and done > total / 2 and not workers:
            note_workers(step, done, total)
            next(iter(workers)).kill()

    workers.clear()
    assert "died" in refreshed(town, full=True, progress=kill_one)["vector_tiles"].error
    assert tiles_in(town.home) == expected
    assert refreshed(town)["vector_tiles"].error is None  # so the failure has not left the store open


def die_within_the_result(mark):
    def send_a_part(connection, data):
        os.write(connection.fileno(), data[:10])
        signal.raise_signal(signal.SIGKILL)

    Connection._send = send_a_part


def die_beside_a_process_that_the_pool_does_not_end(mark):
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        mark.mkdir()
    except FileExistsError:
        signal.raise_signal(signal.SIGKILL)
    time.sleep(600)


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("task", [die_within_the_result, die_beside_a_process_that_the_pool_does_not_end])
def test_a_build_ends_at_whatever_moment_a_process_dies(town, tmp_path, task):
    town.configure(ONLY_TILES + "workers = 2")
    marks = iter([tmp_path / "mark"] * 2)
    with pytest.raises(TryLater, match="died"), workers_for(town.home, 0) as workers:
        list(workers.run(task, lambda: next(marks, None)))
    assert not worker_processes()


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and its two worker processes."""
    try:
        import distributed
    except ImportError:
        needs.missing("the extra `cluster`")
    found = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", found, "--no-dashboard"]
            process = subprocess.Popen(
                [*command, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"], cwd=tmp_path
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port=0")
        workers = [
            start("worker", "--no-nanny", "--nthreads=1", f"--local-directory={tmp_path}") for _ in range(2)
        ]
        while not (found.exists() and found.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(found.read_text())["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


@pytest.mark.slow
def test_a_cluster_builds_the_same_tiles_even_if_a_worker_is_killed(town, expected, cluster):
    address, workers = cluster
    town.configure(ONLY_TILES + f'scheduler = "{address}"')
    assert refreshed(town)["vector_tiles"].error is None
    assert tiles_in(town.home) == expected
    # Only a worker that has cut features has loaded GEOS.
    assert all(any("libgeos" in each.path for each in psutil.Process(w.pid).memory_maps()) for w in workers)

    layer = "\n[tilesets.own.layers.fields]\nsql = 'SELECT geom, osm_id FROM all_landuse'"
    town.configure(ONLY_TILES + f'scheduler = "{address}"{layer}')
    assert refreshed(town)["own"].error is None
    town.configure(ONLY_TILES + layer)
    assert checked(town)["own"].scope == "skip"  # so one process has built the same
    town.configure(ONLY_TILES + f'scheduler = "{address}"')

    def kill_one(step, done, total):
        if step == "cutting features" and done > total / 2:
            workers[0].kill()

    town.home.tiles_file.unlink()
    assert refreshed(town, progress=kill_one)["vector_tiles"].error is None
    assert (workers[0].wait(), tiles_in(town.home)) == (-9, expected)

    def kill_the_last(step, done, total):
        if step == "cutting features":
            workers[1].kill()

    town.configure(ONLY_TILES + f'scheduler = "{address}"\nscheduler_wait_seconds = 2')
    assert "has no worker" in refreshed(town, full=True, progress=kill_the_last)["vector_tiles"].error


def test_a_scheduler_that_is_down_fails_the_tiles_alone(town):
    pytest.importorskip("distributed")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        town.configure(
            f'[tiles]\nscheduler = "127.0.0.1:{unheard.getsockname()[1]}"\nscheduler_wait_seconds = 0.2'
        )
        town.load("n1 v1 Tshop=books x1 y1")
        errors = {name: result.error for name, result in refreshed(town).items() if result.error}
    assert list(errors) == ["vector_tiles"]
    assert "tiles.scheduler" in errors["vector_tiles"]
