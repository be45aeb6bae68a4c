"""Runs Dagster and the map as children: starts them, starts them again if they die, and stops them."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import requests

from osm_pipeline.errors import PipelineError, TryLater
from osm_pipeline.home import HOME_VARIABLE, Home
from osm_pipeline.orchestration import tether
from osm_pipeline.orchestration.instance import WORKSPACE, dagster_home
from osm_pipeline.orchestration.names import DAGSTER_URL_VARIABLE, MAP_URL_VARIABLE

HOST = "127.0.0.1"
DEFAULT_PORT, DEFAULT_MAP_PORT = 3000, 3001
_POLL_SECONDS = 0.3
_LONGEST_PAUSE_SECONDS = 60
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Ports:
    dagster: int
    map: int


def choose_ports(port: int | None, map_port: int | None) -> Ports:
    """A port that was asked for must be free. A default that is taken gives way to any free one."""
    first = _choose(port, DEFAULT_PORT, "--port", [map_port])
    return Ports(first, _choose(map_port, DEFAULT_MAP_PORT, "--map-port", [first]))


def serve(home: Home, ports: Ports, say: Callable[[str], None]) -> None:
    """Returns after SIGTERM, SIGINT or SIGHUP, when no child is left."""
    url, map_url = f"http://{HOST}:{ports.dagster}", f"http://{HOST}:{ports.map}"
    folder = dagster_home(home)
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(folder),
        "PYTHONWARNINGS": "ignore",  # Dagster's notices to its own developers
        HOME_VARIABLE: str(home.path),
        DAGSTER_URL_VARIABLE: url,
        MAP_URL_VARIABLE: map_url,
    }
    dev = ["dagster", "dev", "--workspace", str(WORKSPACE), "--log-level", "warning", "--host", HOST]
    dagster = _Child("Dagster", [*dev, "--port", str(ports.dagster)], environment)
    viewer = _Child("The map", ["osm_pipeline", "serve", "--port", str(ports.map)], environment, quiet=True)
    stopping: list[int] = []
    handlers = {
        number: signal.signal(number, lambda got, _: stopping.append(got)) for number in _STOP_SIGNALS
    }
    ready, settings_time = False, _modified(home.settings_file)
    try:
        while not stopping:
            if dagster.has_died() and not ready:
                raise PipelineError("Dagster did not start.", f"See its message above, and check {folder}.")
            dagster.keep_running(say)
            if home.published_file.exists():
                viewer.keep_running(say)
            if not ready and (ready := _ask(url, "{ version }")):
                say(f"Dagster: {url}\nMap:     {map_url}\nStop with Ctrl-C.")
            # Products and schedules are part of the definitions, which only a reload renews.
            edited = _modified(home.settings_file)
            if ready and edited != settings_time and _ask(url, "mutation { reloadWorkspace { __typename } }"):
                settings_time = edited
            time.sleep(_POLL_SECONDS)
    finally:
        for child in (dagster, viewer):
            child.ask_to_stop()
        for child in (dagster, viewer):
            child.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)


class _Child:
    """A Python module, run on a tether in a session of its own."""

    def __init__(
        self, name: str, arguments: list[str], environment: Mapping[str, str], *, quiet: bool = False
    ) -> None:
        self._output = subprocess.DEVNULL if quiet else None  # errors still show
        self._name = name
        self._command = [sys.executable, "-m", tether.__name__, sys.executable, "-m", *arguments]
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._pause = 1.0

    def has_died(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def keep_running(self, say: Callable[[str], None]) -> None:
        now = time.monotonic()
        if self.has_died():
            self.ask_to_stop()
            self.wait()
            ran_long = now - self._start_at > _LONGEST_PAUSE_SECONDS
            self._pause = 1 if ran_long else min(self._pause * 2, _LONGEST_PAUSE_SECONDS)
            self._start_at = now + self._pause
            say(f"{self._name} stopped. Starting it again in {self._pause:g} s.")
        if self._process is None and now >= self._start_at:
            self._start_at = now
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=self._output,
                # Anywhere else, Dagster would look at that folder's dagster.yaml and .env.
                cwd=self._environment["DAGSTER_HOME"],
                env=self._environment,
                start_new_session=True,
            )

    def ask_to_stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def wait(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(4 * tether.GRACE_SECONDS)
            tether.end_session(self._process.pid)  # in case the tether itself was killed
            self._process.wait()
            self._process = None


def _ask(url: str, query: str) -> bool:
    """Whether Dagster answered."""
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # no proxy for loopback
        return session.post(f"{url}/graphql", json={"query": query}, timeout=20).ok
    return False


def _modified(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return None


def _choose(asked: int | None, default: int, option: str, taken: Collection[int | None]) -> int:
    for candidate in (asked,) if asked else (default, 0, 0):
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as the servers do
            probe.bind((HOST, candidate))
            if (port := int(probe.getsockname()[1])) not in taken:
                return port
    raise TryLater(f"Port {asked or default} is not free.", f"Stop what uses it, or give another {option}.")
