"""Runs a command, and ends it with all its descendants when standard input closes or the command dies.

The pipe closes however its owner dies, so not even SIGKILL leaves a daemon behind. Start it in a new session.
"""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

import psutil

GRACE_SECONDS = 10
_POLL_SECONDS = 0.2


def main(command: list[str]) -> int:
    stopped: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stopped.append(number))
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    muted = threading.Event()
    relay = threading.Thread(target=_relay, args=(child.stderr, muted), daemon=True)
    relay.start()
    while child.poll() is None and not stopped:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    if child.poll() is None:
        muted.set()  # Dagster answers a request to stop with pages of stack traces
    child.terminate()  # alone at first, so that it can stop its own children in order
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    end_session(os.getpid())
    relay.join(1)  # the last words of a command that died say why
    return child.wait()


def _relay(errors: IO[bytes], muted: threading.Event) -> None:
    while text := os.read(errors.fileno(), 1 << 16):
        with suppress(OSError):  # the terminal may be gone, and the command must not block on that
            while text and not muted.is_set():
                text = text[os.write(sys.stderr.fileno(), text) :]


def end_session(leader: int) -> None:
    """Ends the other processes of a session that we started, with force for those that take too long."""
    for number, patience in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, GRACE_SECONDS)):
        for pid in _members(leader):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + patience
        while _members(leader) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _members(leader: int) -> list[int]:
    members = []
    for pid in set(psutil.pids()) - {os.getpid(), 0}:
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(pid)
    return members


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
