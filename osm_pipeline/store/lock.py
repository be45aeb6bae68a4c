"""The lock that gives a home one writer at a time, and lets a waiting writer have the next turn."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from osm_pipeline._util.files import is_disk_full, is_locked
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, StoreBusy

_TO_CLOSE_SECONDS = 10
_UNKNOWN = "another process"


class WriterLock:
    """Held by the operating system, so it ends with its process however that dies."""

    def __init__(self, home: Home) -> None:
        self._folder = home.path / "locks"
        self._writer = FileLock(self._folder / "writer.lock", thread_local=False)
        # Whoever is next holds this one. A writer that steps aside must queue here too.
        self._queue = FileLock(self._folder / "queue.lock", thread_local=False)
        self._resting = FileLock(self._folder / "resting.lock", thread_local=False)
        self._holder = self._folder / "writer.txt"

    def acquire(self, wait_seconds: float) -> None:
        if self.is_resting():
            wait_seconds = max(wait_seconds, _TO_CLOSE_SECONDS)
        deadline = time.monotonic() + wait_seconds
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._queue.acquire(timeout=wait_seconds):
                self._writer.acquire(timeout=max(0, deadline - time.monotonic()))
        except Timeout:
            raise _locked_by(self.holder(), wait_seconds) from None
        except OSError as error:
            if is_disk_full(error):
                raise
            raise BadInput(
                f"Cannot use {self._folder.parent} as a home: {error.strerror}.",
                "This command writes. Give --home a folder that you can write to.",
            ) from None
        with suppress(OSError):  # it is only for messages, so a full disk must not stop us here
            # From another container, nobody could look up the pid. A command line may hold a feed's password.
            described = f"process {os.getpid()} ({Path(sys.argv[0]).name}) on {os.uname().nodename}"
            self._holder.write_bytes(os.fsencode(described))

    def release(self) -> None:
        self._writer.release()
        self.set_resting(False)

    def set_resting(self, is_resting: bool) -> None:
        """A resting holder does not count as a writer, since it lets go as soon as the lock is wanted."""
        self._resting.acquire() if is_resting else self._resting.release()

    @property
    def is_ours(self) -> bool:
        return self._writer.is_locked

    def is_wanted(self) -> bool:
        """Whether another writer is waiting."""
        return is_locked(Path(self._queue.lock_file))

    def is_taken(self) -> bool:
        return is_locked(Path(self._writer.lock_file)) and not self.is_resting()

    def holder(self) -> str:
        """In its own words."""
        try:
            return self._holder.read_text(errors="replace") or _UNKNOWN
        except OSError:
            return _UNKNOWN

    def is_resting(self) -> bool:
        return is_locked(Path(self._resting.lock_file))


def busy(pid: int, waited_seconds: float) -> StoreBusy:
    """For a process that has the store's file open. The kernel gives 0 for one in another container."""
    return _locked_by(_describe_process(pid), waited_seconds)


def _locked_by(holder: str, waited_seconds: float) -> StoreBusy:
    return StoreBusy(
        f"The store is locked by {holder}; waited {waited_seconds:g} s.",
        "Try again when it has finished, or raise store.lock_wait_seconds. "
        "Readers should open published/osm.duckdb, never the live file.",
    )


def _describe_process(pid: int) -> str:
    import psutil

    if not pid:
        return _UNKNOWN
    try:
        return f"process {pid} ({psutil.Process(pid).name()})"
    except psutil.Error:
        return f"process {pid}"
