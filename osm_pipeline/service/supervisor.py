"""Runs Dagster's code server, daemon and webserver, and the map, until it is told to stop."""

import json
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import requests
from filelock import FileLock, Timeout

from osm_pipeline._util.files import stamp_of, writing_in
from osm_pipeline.config.home import DAGSTER_URL_VARIABLE, HOME_VARIABLE, MAP_URL_VARIABLE, Home
from osm_pipeline.errors import PipelineError, TryLater
from osm_pipeline.orchestration.instance import dagster_home, open_instance
from osm_pipeline.orchestration.private_api import DAEMON_MODULE
from osm_pipeline.service.child_process import ChildProcess
from osm_pipeline.service.ports import HOST, Ports

LOCATION = "osm_pipeline"  # Dagster keeps the state of the sensors under this name
_POLL_SECONDS = 0.3
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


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
    open_instance(home).dispose()  # otherwise the children would race to create its tables
    public = home.settings.public_url
    prefix = urlsplit(public.dagster or "").path.rstrip("/")
    url, map_url = f"http://{HOST}:{ports.dagster}{prefix}", f"http://{HOST}:{ports.map}"
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(dagster_home(home)),
        "PYTHONWARNINGS": "ignore",  # Dagster's notices to its own developers
        HOME_VARIABLE: str(home.path),
        DAGSTER_URL_VARIABLE: url,
        MAP_URL_VARIABLE: map_url,
    }
    # The path of a socket must be short, and a home's need not be.
    with tempfile.TemporaryDirectory(prefix="osm-pipeline-") as folder, _stop_signals() as stopping:
        socket, workspace = Path(folder, "code.sock"), Path(folder, "workspace.yaml")
        server = {"socket": str(socket), "location_name": LOCATION}
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
        quietly = ["--log-level", "warning"]
        start = ["dagster", "code-server", "start", "--socket", str(socket), "-m", "osm_pipeline.definitions"]
        code = ChildProcess(
            "Dagster's code server", [*start, "--location-name", LOCATION, *quietly], environment
        )
        shared = ["--workspace", str(workspace), *quietly]
        daemon = ChildProcess("Dagster's daemon", [DAEMON_MODULE, "run", *shared], environment)
        address = ["--host", HOST, "--port", str(ports.dagster), "--path-prefix", prefix]
        webserver = ChildProcess("Dagster's webserver", ["dagster_webserver", *address, *shared], environment)
        viewer = ChildProcess(
            "The map", ["osm_pipeline", "serve", "--port", str(ports.map)], environment, quiet=True
        )
        ready, loaded_settings = False, stamp_of(home.settings_file)
        try:
            while not stopping:
                if not ready and any(child.has_died() for child in (code, daemon, webserver)):
                    raise PipelineError(
                        "Dagster did not start.", f"See its message above, and check {dagster_home(home)}."
                    )
                code.keep_running(say)
                if socket.exists():
                    daemon.keep_running(say)
                    webserver.keep_running(say)
                if home.published_file.exists():
                    viewer.keep_running(say)
                if not ready and (ready := _ask(url, "{ version }")):
                    for name, local, outside in (
                        ("Dagster:", url, public.dagster),
                        ("Map:    ", map_url, public.map),
                    ):
                        say(f"{name} {local}" + (f", and for others {outside}" if outside else ""))
                    say("Stop with Ctrl-C.")
                # Products and schedules are part of the definitions, which only a reload renews.
                settings = stamp_of(home.settings_file)
                if (
                    ready
                    and settings != loaded_settings
                    and _ask(url, "mutation { reloadWorkspace { __typename } }")
                ):
                    loaded_settings = settings
                time.sleep(_POLL_SECONDS)
        finally:
            for group in ((daemon, webserver, viewer), (code,)):  # the code server's clients go first
                for child in group:
                    child.ask_to_stop()
                for child in group:
                    child.wait()


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """The signals that have arrived so far."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda got, _: received.append(got)) for number in _STOP_SIGNALS
    }
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _ask(url: str, query: str) -> bool:
    """Whether Dagster answered."""
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # no proxy for loopback
        return session.post(f"{url}/graphql", json={"query": query}, timeout=20).ok
    return False
