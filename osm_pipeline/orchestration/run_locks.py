"""A run's process holds a lock in the home, which shows every container with that home whether it lives."""

import fcntl
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg

from osm_pipeline._util.files import is_locked, writing_in
from osm_pipeline.config.home import Home

_kept: dict[str, int] = {}  # the descriptors that this process holds for whole runs


def hold_for_run(instance: dg.DagsterInstance, home: Home, run_id: str) -> None:
    """Until the process ends, since Dagster records a run's end after all of our code is done."""
    if run_id in _kept:
        return
    for earlier in [*_kept]:  # a script may execute many runs
        if not (run := instance.get_run_by_id(earlier)) or run.is_finished:
            with suppress(KeyError):
                os.close(_kept.pop(earlier))
    _kept[run_id] = _lock(home, run_id)[1]


@contextmanager
def held_for_step(home: Home, run_id: str) -> Iterator[None]:
    """For a step that has a process of its own."""
    file, descriptor = _lock(home, run_id)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
        os.close(descriptor)


def is_alive(home: Home, run_id: str) -> bool | None:
    """None before the run's first step, and between two that have their own processes."""
    files = [*_folder(home).glob(f"{run_id}.*")]
    if any(map(is_locked, files)):
        return True
    return False if any(map(_is_abandoned, files)) else None


def clear_away(home: Home, unfinished: Collection[str]) -> None:
    for file in _folder(home).glob("*"):
        if file.stem not in unfinished and _is_abandoned(file):
            file.unlink(missing_ok=True)


def _lock(home: Home, run_id: str) -> tuple[Path, int]:
    file = _folder(home) / f"{run_id}.{secrets.token_hex(4)}"
    with writing_in(file.parent):
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.ftruncate(descriptor, 1)  # tells it from a file that is about to be locked
    return file, descriptor


def _is_abandoned(file: Path) -> bool:
    try:
        return file.stat().st_size > 0 and not is_locked(file) and file.exists()
    except FileNotFoundError:
        return False


def _folder(home: Home) -> Path:
    return home.path / "locks" / "runs"
