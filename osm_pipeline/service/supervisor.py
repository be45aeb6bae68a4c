"""Runs Dagster's code server, daemon and webserver, and the map, until it is told to stop."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import requests
from filelock import FileLock, Timeout

from osm_pipeline._util.addresses import url_of
from osm_pipeline._util.files import writing_in
from osm_pipeline.config.home import (
    DAGSTER_URL_VARIABLE,
    HOME_VARIABLE,
    MAP_URL_VARIABLE,
    STOP_FILE_VARIABLE,
    Home,
)
from osm_pipeline.errors import PipelineError, TryLater
from osm_pipeline.operations.probe import DOWN_FILE_VARIABLE
from osm_pipeline.orchestration.instance import dagster_home, open_instance, sqlite_kept_open
from osm_pipeline.orchestration.private_api import DAEMON_MODULE
from osm_pipeline.orchestration.runs import cancel_starting_runs, canceling_active_runs
from osm_pipeline.service.child_process import ChildProcess, stop_all, stop_signals
from osm_pipeline.service.ports import Ports
from osm_pipeline.service.presence import is_anyone_present
from osm_pipeline.service.settings_watch import SettingsWatch
from osm_pipeline.service.watchdog import GRACE_SECONDS

LOCATION = "osm_pipeline"  # Dagster keeps the state of the sensors under this name
_POLL_SECONDS = 0.3
_STOPPED = "The service was stopped. What was committed stays."
_DAGSTER_PROCESS = "osm_pipeline.service.dagster_process"
_QUIETLY = ("--log-level", "warning")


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


def serve(
    home: Home, ports: Ports, say: Callable[[str], None], load: Callable[[], None] = lambda: None
) -> None:
    """Returns after SIGTERM, SIGINT or SIGHUP, when no child is left.

    `load` comes before Dagster starts. The map is there already, and so are its probes.
    """
    with tempfile.TemporaryDirectory(prefix="osm-pipeline-") as folder:  # a socket's path must be short
        processes = _Processes(Home(home.path), ports, Path(folder), say)
        try:
            with ports.dagster_host.listen(ports.dagster, "--port", TryLater):  # so that nobody else takes it
                processes.viewer.keep_running(say)
                load()
            say("Starting Dagster and the map.")
            _run_dagster(home, processes, say)
        finally:
            processes.stop()


def _run_dagster(home: Home, processes: "_Processes", say: Callable[[str], None]) -> None:
    with (
        open_instance(home) as instance,  # this creates its tables, for which the children would race
        sqlite_kept_open(home),
        stop_signals() as stopping,
    ):
        try:
            while not stopping:
                processes.look_after()
                time.sleep(_POLL_SECONDS)
            say(f"Stopping. A run that does not end within {GRACE_SECONDS} s is canceled.")
        finally:
            try:
                processes.stop_file.touch()
                cancel_starting_runs(instance, _STOPPED)
                stop_all(processes.daemon, processes.webserver, processes.viewer)
                with canceling_active_runs(instance, _STOPPED):
                    stop_all(processes.code)
            finally:
                processes.stop()  # even if Dagster's storage is out of reach, and with no signal between


class _Processes:
    def __init__(self, home: Home, ports: Ports, folder: Path, say: Callable[[str], None]) -> None:
        instance_folder = dagster_home(home)  # first, or the watch would take its new file for an edit
        self._home, self._ports, self._say, self._watch = home, ports, say, SettingsWatch(home, say)
        self.stop_file, self._down_file = folder / "stop", folder / "down"
        self._environment = {
            **os.environ,
            "DAGSTER_HOME": str(instance_folder),
            "PYTHONWARNINGS": "ignore",  # Dagster's notices to its own developers
            STOP_FILE_VARIABLE: str(self.stop_file),
            HOME_VARIABLE: str(home.path),
            DOWN_FILE_VARIABLE: str(self._down_file),
            # For links while there is no public URL, and so no prefix.
            DAGSTER_URL_VARIABLE: ports.dagster_host.url(ports.dagster),
            MAP_URL_VARIABLE: ports.map_host.url(ports.map),
        }
        self._socket, workspace = folder / "code.sock", folder / "workspace.yaml"
        server = {"socket": str(self._socket), "location_name": LOCATION}
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
        self._shared = ["--workspace", str(workspace), *_QUIETLY]
        start = ["dagster", "code-server", "start", "--socket", str(self._socket), *_QUIETLY]
        location = ["-m", "osm_pipeline.service.location", "--location-name", LOCATION]
        self.code = ChildProcess("Dagster's code server", [*start, *location], self._environment)
        self.daemon = ChildProcess(
            "Dagster's daemon", [_DAGSTER_PROCESS, DAEMON_MODULE, "run", *self._shared], self._environment
        )
        self._define_interfaces()
        self._has_started = self._must_reload = self._was_loaded = False

    def look_after(self) -> None:
        """One round of starting what is not running, and of applying changed settings."""
        if not self._has_started and any(
            each.has_died() for each in (self.code, self.daemon, self.webserver)
        ):
            raise PipelineError(
                "Dagster did not start.", f"See its message above, and check {dagster_home(self._home)}."
            )
        was_loaded, self._was_loaded = self._was_loaded, is_anyone_present(self.stop_file.parent)
        if was_loaded and not self._was_loaded:
            self.code.ask_to_stop()  # and it is started again
        if self.code.is_down() or self.daemon.is_down():
            self._down_file.touch()
        else:
            self._down_file.unlink(missing_ok=True)
        self.code.keep_running(self._say)
        if self._socket.exists():
            self.daemon.keep_running(self._say)
            self.webserver.keep_running(self._say)
        self.viewer.keep_running(self._say)
        if self._is_announced:
            self._apply_settings()
        elif _ask(self._url, "{ version }"):
            self._announce()

    def stop(self) -> None:
        stop_all(self.daemon, self.webserver, self.viewer, self.code)

    def _define_interfaces(self) -> None:
        """These two read `public_url` only when they start."""
        self._public, self._is_announced = self._watch.home.settings.public_url, False
        prefix = urlsplit(self._public.dagster or "").path.rstrip("/")
        ports, host = self._ports, self._ports.dagster_host
        self._url = host.local_url(ports.dagster) + prefix
        # To Dagster's server, :: is IPv6 alone, and no host is both.
        listener = "" if str(host.address) == "::" else str(host.address)
        address = ["--host", listener, "--port", str(ports.dagster), "--path-prefix", prefix]
        map_options = ["--host", ports.map_host.name, "--port", str(ports.map)]
        self.webserver = ChildProcess(
            "Dagster's webserver",
            [_DAGSTER_PROCESS, "dagster_webserver", *address, *self._shared],
            self._environment,
        )
        self.viewer = ChildProcess(
            "The map",
            ["osm_pipeline", "serve", *map_options, "--dagster-url", url_of(host.name, ports.dagster)],
            self._environment,
            quiet=True,
        )

    def _announce(self) -> None:
        self._has_started = self._is_announced = True
        ports = self._ports
        for name, host, port, local, public in (
            ("Dagster:", ports.dagster_host, ports.dagster, self._url, self._public.dagster),
            ("Map:    ", ports.map_host, ports.map, ports.map_host.local_url(ports.map), self._public.map),
        ):
            outside = public or (host.url(port) if host.url(port) != host.local_url(port) else None)
            self._say(f"{name} {local}" + (f", and for others {outside}" if outside else ""))
        if not ports.dagster_host.address.is_loopback:
            self._say("Warning: Dagster's UI has no login. Whoever reaches its port can change the store.")
        elif not (ports.map_host.address.is_loopback or self._public.dagster):
            self._say("Dagster's UI has no login, so only this machine can reach it.")
        self._say("Stop with Ctrl-C.")

    def _apply_settings(self) -> None:
        if self._watch.has_new_settings():
            self._must_reload = True  # products and schedules are part of the definitions
            if self._watch.home.settings.public_url != self._public:
                self._say("public_url has changed, so Dagster's UI and the map start again.")
                stop_all(self.webserver, self.viewer)
                self._define_interfaces()
        elif self._must_reload and _ask(self._url, "mutation { reloadWorkspace { __typename } }"):
            self._must_reload = False
            self._say("Dagster has loaded the changed settings.")


def _ask(url: str, query: str) -> bool:
    """Whether Dagster answered."""
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # no proxy for our own machine
        return session.post(f"{url}/graphql", json={"query": query}, timeout=20).ok
    return False
