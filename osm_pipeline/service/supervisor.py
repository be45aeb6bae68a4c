"""Runs Dagster's code server, daemon and webserver, and the map, until it is told to stop."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import requests
from filelock import FileLock, Timeout

from osm_pipeline._util.files import writing_in
from osm_pipeline.config.home import DAGSTER_URL_VARIABLE, HOME_VARIABLE, MAP_URL_VARIABLE, Home
from osm_pipeline.errors import PipelineError, TryLater
from osm_pipeline.orchestration.instance import dagster_home, open_instance
from osm_pipeline.orchestration.private_api import DAEMON_MODULE
from osm_pipeline.orchestration.runs import canceling_active_runs
from osm_pipeline.service.child_process import ChildProcess
from osm_pipeline.service.ports import HOST, Ports
from osm_pipeline.service.settings_watch import SettingsWatch
from osm_pipeline.service.stop_signals import stop_signals
from osm_pipeline.service.watchdog import GRACE_SECONDS

LOCATION = "osm_pipeline"  # Dagster keeps the state of the sensors under this name
_POLL_SECONDS = 0.3
_STOPPED = "The service was stopped. What was committed stays."


@contextmanager
def sole_service(home: Home) -> Iterator[None]:
    """Two daemons on one instance would each launch every run."""
    lock = FileLock(home.path / "locks" / "service.lock")
    with writing_in(home.path / "locks"):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise TryLater(
                f"`up` or `demo` is already running for {home.path}.", "Stop it first, or use another --home."
            ) from None
    try:
        yield
    finally:
        lock.release()


def serve(home: Home, ports: Ports, say: Callable[[str], None]) -> None:
    """Returns after SIGTERM, SIGINT or SIGHUP, when no child is left."""
    say("Starting Dagster and the map.")
    # Opening the instance creates its tables, for which the children would otherwise race.
    with open_instance(home) as instance, stop_signals() as stopping:
        watch = SettingsWatch(Home(home.path), say)  # they may have been edited during a long load
        while not stopping:
            # The path of a socket must be short, and a home's need not be.
            with tempfile.TemporaryDirectory(prefix="osm-pipeline-") as folder:
                processes = _Processes(watch.home, ports, Path(folder), say)
                try:
                    processes.run(watch, stopping)
                finally:
                    processes.stop(canceling_active_runs(instance, _STOPPED))


class _Processes:
    def __init__(self, home: Home, ports: Ports, folder: Path, say: Callable[[str], None]) -> None:
        self.home, self.say, self.public = home, say, home.settings.public_url
        prefix = urlsplit(self.public.dagster or "").path.rstrip("/")
        self.url, self.map_url = f"http://{HOST}:{ports.dagster}{prefix}", f"http://{HOST}:{ports.map}"
        environment = {
            **os.environ,
            "DAGSTER_HOME": str(dagster_home(home)),
            "PYTHONWARNINGS": "ignore",  # Dagster's notices to its own developers
            HOME_VARIABLE: str(home.path),
            DAGSTER_URL_VARIABLE: self.url,
            MAP_URL_VARIABLE: self.map_url,
        }
        self.socket, workspace = folder / "code.sock", folder / "workspace.yaml"
        server = {"socket": str(self.socket), "location_name": LOCATION}
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
        quietly = ["--log-level", "warning"]
        start = ["dagster", "code-server", "start", "--socket", str(self.socket), *quietly]
        location = ["-m", "osm_pipeline.definitions", "--location-name", LOCATION]
        shared = ["--workspace", str(workspace), *quietly]
        address = ["--host", HOST, "--port", str(ports.dagster), "--path-prefix", prefix]
        child = partial(ChildProcess, environment=environment)
        self.code = child("Dagster's code server", [*start, *location])
        self.daemon = child("Dagster's daemon", [DAEMON_MODULE, "run", *shared])
        self.webserver = child("Dagster's webserver", ["dagster_webserver", *address, *shared])
        self.viewer = child("The map", ["osm_pipeline", "serve", "--port", str(ports.map)], quiet=True)

    def run(self, watch: SettingsWatch, stopping: list[int]) -> None:
        """Until a signal arrives, or the settings call for other processes."""
        is_ready = must_reload = False
        while not stopping:
            if not is_ready and any(each.has_died() for each in (self.code, self.daemon, self.webserver)):
                raise PipelineError(
                    "Dagster did not start.", f"See its message above, and check {dagster_home(self.home)}."
                )
            self._keep_running()
            if not is_ready and (is_ready := _ask(self.url, "{ version }")):
                self._say_addresses()
            if is_ready and watch.has_new_settings():
                if watch.home.settings.public_url != self.public:
                    self.say("public_url has changed, so Dagster and the map start again.")
                    return
                must_reload = True  # products and schedules are part of the definitions
            if must_reload and _ask(self.url, "mutation { reloadWorkspace { __typename } }"):
                must_reload = False
                self.say("The changed settings are in force.")
            time.sleep(_POLL_SECONDS)
        self.say(f"Stopping. A run that does not end within {GRACE_SECONDS} s is canceled.")

    def stop(self, canceling_runs: AbstractContextManager[None]) -> None:
        clients = (self.daemon, self.webserver, self.viewer)  # the code server goes last
        for child in clients:
            child.ask_to_stop()
        for child in clients:
            child.wait()
        try:
            with canceling_runs:
                self.code.stop()
        finally:
            self.code.stop()  # even if Dagster's storage is out of reach

    def _keep_running(self) -> None:
        self.code.keep_running(self.say)
        if self.socket.exists():
            self.daemon.keep_running(self.say)
            self.webserver.keep_running(self.say)
        if self.home.published_file.exists():
            self.viewer.keep_running(self.say)

    def _say_addresses(self) -> None:
        for name, local, outside in (
            ("Dagster:", self.url, self.public.dagster),
            ("Map:    ", self.map_url, self.public.map),
        ):
            self.say(f"{name} {local}" + (f", and for others {outside}" if outside else ""))
        self.say("Stop with Ctrl-C.")


def _ask(url: str, query: str) -> bool:
    """Whether Dagster answered."""
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # no proxy for loopback
        return session.post(f"{url}/graphql", json={"query": query}, timeout=20).ok
    return False
