"""Runs a command, and ends it with all its descendants when standard input closes or the command dies.

The pipe closes however its owner dies, so not even SIGKILL leaves a daemon behind. Start it in a new session.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 10
_POLL_SECONDS = 0.2


def main(command: list[str]) -> int:
    stopped: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stopped.append(number))
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while child.poll() is None and not stopped:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    child.terminate()  # alone at first, so that it can stop its own children in order
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    end_session(os.getpid())
    return child.wait()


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
