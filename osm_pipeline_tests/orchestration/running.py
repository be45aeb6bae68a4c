"""A real `osm-pipeline up` or `demo`: webserver, daemon and all."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import dagster as dg
import psutil

from osm_pipeline.home import Home
from osm_pipeline.store.state_file import read_state


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Service:
    def __init__(self, home, arguments):
        port, map_port = free_port(), free_port()
        self.home = Home(home)
        self.url, self.map_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{map_port}"
        self.log = home.with_name(f"{home.name}.log")
        self.instance = None
        options = ["--home", home, "--port", port, "--map-port", map_port]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "osm_pipeline", *map(str, [*arguments, *options])],
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=home.parent,
                env={
                    name: value for name, value in os.environ.items() if not name.startswith("OSM_PIPELINE")
                },
            )

    def wait_for(self, condition, seconds=400):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            if time.monotonic() > deadline or self.process.poll() not in (None, 0, -signal.SIGKILL):
                raise AssertionError(f"Gave up waiting. The log:\n{self.log.read_text()[-5000:]}")
            time.sleep(0.5)
        return found

    def runs(self, job_name="replication_job"):
        """Oldest first."""
        return self.instance.get_runs(dg.RunsFilter(job_name=job_name), ascending=True)

    def has_settled_at(self, sequence):
        """Applied, refreshed and published, with no run left."""
        state = read_state(self.home)
        done = state and state.position.sequence == sequence and state.is_published
        return done and not state.lagging_products and all(run.is_finished for run in self.runs(None))

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)


@contextmanager
def running(home, *arguments):
    service = Service(home, arguments)
    try:
        service.wait_for(lambda: service.url in service.log.read_text())
        with dg.DagsterInstance.from_config(str(home / "dagster")) as service.instance:
            yield service
    finally:
        service.stop()
