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
import requests

from osm_pipeline.config.home import Home
from osm_pipeline.service.supervisor import LOCATION
from osm_pipeline.store.state_file import read_state

_LAUNCH = """mutation($run: ExecutionParams!) { launchRun(executionParams: $run) {
    __typename ... on PythonError { errorChain { error { message } } } } }"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=400, log=None):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting. {log.read_text()[-5000:] if log else ''}"
        time.sleep(0.5)
    return found


def has_settled(home, instance, sequence):
    """Applied, refreshed and published, with no run left."""
    state = read_state(home)
    done = state and state.position.sequence == sequence and state.is_published
    return done and not state.lagging_products and all(run.is_finished for run in instance.get_runs(limit=5))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Service:
    def __init__(self, home, arguments):
        port, map_port = free_port(), free_port()
        self.home = Home(home)
        host = arguments[arguments.index("--host") + 1] if "--host" in arguments else "127.0.0.1"
        self.url, self.map_url = f"http://{host}:{port}", f"http://{host}:{map_port}"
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
        def while_running():
            assert self.process.poll() is None, self.log.read_text()[-5000:]
            return condition()

        return wait_until(while_running, seconds, self.log)

    def runs(self, job_name="replication_job"):
        """Oldest first."""
        return self.instance.get_runs(dg.RunsFilter(job_name=job_name), ascending=True)

    def has_settled_at(self, sequence):
        return has_settled(self.home, self.instance, sequence)

    def processes_of_runs(self):
        """Of those that have started and not ended."""
        started = [run for run in self.runs(None) if run.status == dg.DagsterRunStatus.STARTED]
        entries = (self.instance.all_logs(run.run_id, dg.DagsterEventType.RUN_START)[0] for run in started)
        return [psutil.Process(entry.dagster_event.pid) for entry in entries]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def ask(self, query, **variables):
        reply = requests.post(
            f"{self.url}/graphql", json={"query": query, "variables": variables}, timeout=120
        )
        return reply.json()["data"]

    def launch(self, job, **ops):
        """As the UI does, so that the run goes through the queue."""
        selector = {"repositoryLocationName": LOCATION, "repositoryName": "__repository__", "jobName": job}
        config = {"ops": {op: {"config": values} for op, values in ops.items()}}
        launched = self.ask(_LAUNCH, run={"selector": selector, "runConfigData": config})
        assert launched["launchRun"]["__typename"] == "LaunchRunSuccess", launched

    def wait_to_say(self, text):
        self.wait_for(lambda: text in self.log.read_text())

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(120)


@contextmanager
def running(home, *arguments):
    service = Service(home, arguments)
    try:
        service.wait_to_say(service.url)
        with dg.DagsterInstance.from_config(str(home / "dagster")) as service.instance:
            yield service
    finally:
        service.stop()
