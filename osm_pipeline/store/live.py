"""The live store: opening it as its one writer, and keeping the state file in step."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import msgspec

from osm_pipeline.errors import BadInput, DiskFull, TryLater
from osm_pipeline.files import is_disk_full, written_aside
from osm_pipeline.home import Home
from osm_pipeline.store import schema
from osm_pipeline.store.database import Database
from osm_pipeline.store.lock import WriterLock, busy
from osm_pipeline.store.state_file import Position, State, read_state, write_state

_TURN_WAIT_SECONDS = 3600  # having stepped aside, wait out even a reload
_STATE = """
    SELECT store_id,
           (SELECT min(sequence) FROM change_set WHERE epoch = r.epoch) AS epoch_start,
           (SELECT count(*) FROM fact_feature) AS features,
           (SELECT count(*) FROM feature_problem) AS problems,
           (SELECT list((product, change_set_id, error) ORDER BY product)
               FROM internal.watermark) AS products,
           (SELECT arg_max(remaining, reconciliation_id) FROM reconciliation) AS discrepancies,
           r.change_set_id + format_version + (SELECT count(*) FROM refresh_log)
               + (SELECT count(*) FROM reconciliation) AS revision,
           r AS position
    FROM internal.store, replication_state AS r
"""


class Store(Database):
    """A store file opened for writing, by the holder of its home's lock."""

    def __init__(self, home: Home, lock: WriterLock, path: Path) -> None:
        super().__init__(_connect(home, path), path)
        self.home = home
        self.lock = lock
        self._raw: BinaryIO | None = None

    def close(self) -> None:
        super().close()
        if self._raw:
            self._raw.close()
            self._raw = None

    def position(self) -> Position:
        return Position(**self.records("FROM replication_state")[0])

    def save_state(self, **published: Any) -> State:
        """Rewrites the state file. Call it after each commit."""
        facts = self.records(_STATE)[0]
        products = facts.pop("products") or []
        facts["position"] = Position(**facts["position"])
        facts["watermarks"] = {product: mark for product, mark, _ in products}
        facts["failures"] = {product: error for product, _, error in products if error}
        before = read_state(self.home)
        if before and before.store_id == facts["store_id"] and self.home.published_file.exists():
            state = msgspec.structs.replace(before, **facts, **published)
        else:
            state = State(**facts, **published)
        if self.path == self.home.store_file:
            write_state(self.home, state)
        return state

    def save_position(self, position: Position, features: int, problems: int) -> None:
        """A cheaper `save_state`, for a commit that added one change set within the epoch."""
        before = read_state(self.home)
        if not before or before.position.change_set_id != position.change_set_id - 1:
            self.save_state()
            return
        changed = {"position": position, "features": features, "problems": problems}
        write_state(self.home, msgspec.structs.replace(before, revision=before.revision + 1, **changed))

    def copy_to(self, target: Path) -> None:
        """Replaces `target` with a consistent copy of the whole file."""
        self.execute("CHECKPOINT")
        # Closing any descriptor of the file would drop DuckDB's lock, so this one outlives the connection.
        self._raw = self._raw or self.path.open("rb")
        self._raw.seek(0)
        with written_aside(target) as aside, aside.open("wb") as copy:
            shutil.copyfileobj(self._raw, copy, 8 << 20)

    def step_aside_if_wanted(self) -> bool:
        """Between transactions, gives a waiting writer its turn. If so, the position may have moved."""
        if not self.lock.is_wanted():
            return False
        self.close()
        self.lock.release()
        self.lock.acquire(_TURN_WAIT_SECONDS)
        self.home.scratch.mkdir(exist_ok=True)
        self.connection = _connect(self.home, self.path)
        return True


@contextmanager
def writing(home: Home, wait_seconds: float | None = None) -> Iterator[WriterLock]:
    """Holds the home's lock, with an empty scratch folder, and explains failures of the machine."""
    with _explained(home):
        lock = WriterLock(home)
        lock.acquire(home.settings.store.lock_wait_seconds if wait_seconds is None else wait_seconds)
        try:
            shutil.rmtree(home.scratch, ignore_errors=True)
            for leftover in home.published_file.parent.glob(".*.part"):
                leftover.unlink()
            home.scratch.mkdir()
            yield lock
        finally:
            if lock.is_ours:  # not if the wait to get it back, after stepping aside, was cut short
                shutil.rmtree(home.scratch, ignore_errors=True)
                lock.release()


@contextmanager
def open_store(home: Home, wait_seconds: float | None = None) -> Iterator[Store]:
    """The live store. Raises StoreBusy after a bounded wait, and BadInput if nothing is loaded."""
    require_store(home)
    with writing(home, wait_seconds) as lock, open_locked(home, lock) as store:
        yield store


@contextmanager
def open_locked(home: Home, lock: WriterLock) -> Iterator[Store]:
    """The live store, for a caller that already holds the lock. An older format is migrated first."""
    with Store(home, lock, home.store_file) as store:
        version = schema.format_of(store)
        if version < schema.newest_format():
            store.copy_to(home.path / "backups" / f"format-{version}" / home.store_file.name)
            schema.migrate(store, version)
        store.save_state()
        yield store


def new_store(home: Home, lock: WriterLock, name: str) -> Store:
    """An empty store in the scratch folder."""
    store = Store(home, lock, home.scratch / name)
    schema.migrate(store, 0)
    return store


def require_store(home: Home) -> None:
    if not home.store_file.exists():
        raise BadInput(
            f"There is no store in {home.path}.",
            "Load an extract with `osm-pipeline load EXTRACT`, or point --home at your store.",
        )


def _connect(home: Home, path: Path) -> duckdb.DuckDBPyConnection:
    limits = home.settings.store
    deadline = time.monotonic() + limits.lock_wait_seconds
    while True:
        try:
            spill = home.scratch / f"{path.name}.spill"
            return Database.open(path, memory_limit_mb=limits.memory_limit_mb, spill=spill).connection
        except duckdb.Error as error:
            if is_disk_full(error):
                raise
            if not re.search("set lock|already (attached|open)|in use", str(error)):
                raise BadInput(
                    f"Cannot open {path}: {str(error).splitlines()[0]}",
                    "If it is damaged, `osm-pipeline restore` a backup. "
                    "If it is newer, upgrade osm-pipeline.",
                ) from None
            if time.monotonic() >= deadline:
                holder = re.search(r"PID (\d+)", str(error))
                raise busy(int(holder[1]) if holder else os.getpid(), limits.lock_wait_seconds) from None
            time.sleep(0.2)


@contextmanager
def _explained(home: Home) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise TryLater(
            f"DuckDB ran out of memory: {str(error).splitlines()[0]}",
            f"Raise store.memory_limit_mb in {home.settings_file}. Nothing was lost.",
        ) from None
    except (OSError, duckdb.Error) as error:
        if not is_disk_full(error):
            raise
        raise DiskFull(
            f"The disk is full: {str(error).splitlines()[0]}",
            "Free some space and run the command again. Nothing that was committed is lost.",
        ) from None
