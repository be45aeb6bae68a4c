"""The processes of the service: each is started again if it dies, and all stop when a signal says so."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from osm_pipeline.service import watchdog

_LONGEST_PAUSE_SECONDS = 60
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class ChildProcess:
    """A Python module, run under a watchdog in a session of its own."""

    def __init__(
        self, name: str, arguments: list[str], environment: Mapping[str, str], *, quiet: bool = False
    ) -> None:
        self._output = subprocess.DEVNULL if quiet else None  # errors still show
        self._name = name
        self._command = [sys.executable, "-m", watchdog.__name__, sys.executable, "-m", *arguments]
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._pause = 1.0
        self._deaths = 0  # with no long run between them

    def has_died(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def is_down(self) -> bool:
        """One that dies again and again counts as down until it has run for a while."""
        if self._process is None:
            return self._deaths > 0
        return self.has_died() or (self._deaths > 1 and not self._has_run_long())

    def _has_run_long(self) -> bool:
        return time.monotonic() - self._start_at > _LONGEST_PAUSE_SECONDS

    def keep_running(self, say: Callable[[str], None]) -> None:
        now = time.monotonic()
        if self.has_died():
            ran_long = self._has_run_long()
            stop_all(self)
            self._deaths = 1 if ran_long else self._deaths + 1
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
                self._process.wait(4 * watchdog.GRACE_SECONDS)
            watchdog.end_session(self._process.pid)  # in case the watchdog itself was killed
            self._process.wait()
            self._process = None


def stop_all(*children: ChildProcess) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait()


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """The signals that have arrived so far. They interrupt nothing."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda got, _: received.append(got)) for number in _STOP_SIGNALS
    }
    listener = signal.set_wakeup_fd(-1)  # the command line's own, which would cut queries short
    try:
        yield received
    finally:
        signal.set_wakeup_fd(listener)
        for number, handler in handlers.items():
            signal.signal(number, handler)
