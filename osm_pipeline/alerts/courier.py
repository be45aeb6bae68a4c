"""Posts on another thread, so that no webhook can hold up a command for long."""

import threading
import time
from collections.abc import Callable

from osm_pipeline.alerts.webhook import TIMEOUT_SECONDS, TRIED_AGAIN, post
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.sources.replication.poll_interval import growing_pause

_SECONDS_TO_BEGIN = 3
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 300
_SECONDS_TO_STOP = 2


def post_briefly(home: Home) -> list[str]:
    """For the end of a command. It returns warnings, and leaves what it cannot post to a later command."""
    if not home.settings.alerts.webhook:
        return []
    return briefly(lambda: post(home, within=_SECONDS_TO_BEGIN))


def briefly(work: Callable[[], object]) -> list[str]:
    """A timeout of `requests` covers only one read, so a server that trickles its answer escapes it."""
    faults: list[str | None] = []
    thread = threading.Thread(target=lambda: faults.append(_fault_of(work)), name="alerts", daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_BEGIN + TIMEOUT_SECONDS)
    return [*filter(None, faults)] if faults else [f"The webhook has not answered in time. {TRIED_AGAIN}"]


class Courier:
    """For a follower. It tries again by its own clock, since the next poll may be an hour away."""

    def __init__(self) -> None:
        self._warnings: list[str] = []
        self._is_called, self._is_stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="alerts", daemon=True)

    def call(self, home: Home) -> list[str]:
        """Returns at once, with a warning for each outage that has begun since the last call."""
        self._home = home
        self._is_called.set()
        if not self._thread.ident:
            self._thread.start()
        return [self._warnings.pop(0) for _ in range(len(self._warnings))]

    def stop(self) -> None:
        """A post that is under way gets a moment to be noted, or it would be repeated."""
        self._is_stopped.set()
        self._is_called.set()
        if self._thread.ident:
            self._thread.join(_SECONDS_TO_STOP)

    def _run(self) -> None:
        while self._is_called.wait() and not self._is_stopped.is_set():
            self._is_called.clear()
            began, is_first = time.monotonic(), True
            while fault := _fault_of(self._post_all):
                self._warnings += [fault] if is_first else []
                is_first = False
                pause = growing_pause(time.monotonic() - began, _SHORTEST_PAUSE, _LONGEST_PAUSE)
                if self._is_stopped.wait(pause):
                    return

    def _post_all(self) -> None:
        while self._home.settings.alerts.webhook and not self._is_stopped.is_set():
            if not post(self._home, within=_SECONDS_TO_BEGIN):
                return


def _fault_of(work: Callable[[], object]) -> str | None:
    try:
        work()
    except PipelineError as error:
        return f"{error.cause} {error.remedy}"
    return None
