"""The live store: opening it as its one writer, and keeping the state file in step."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import duckdb
import tenacity
from msgspec.structs import replace

from osm_pipeline._util.files import atomic_write, is_disk_full, stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, DiskFull, TryLater
from osm_pipeline.store import damage, schema
from osm_pipeline.store.checkpoints import CheckpointLog
from osm_pipeline.store.damage import StoreDamaged
from osm_pipeline.store.database import Database
from osm_pipeline.store.file_copy import copy_blocks
from osm_pipeline.store.file_layout import BLOCKS_START, read_checkpoint
from osm_pipeline.store.index.files import IndexFiles, discard
from osm_pipeline.store.lock import WriterLock, busy
from osm_pipeline.store.rollback_detection import may_know_more, record_if_gone_back
from osm_pipeline.store.state_fields import state_fields
from osm_pipeline.store.state_file import (
    Copy,
    Position,
    State,
    database_stamp,
    read_state,
    update_state,
    write_state,
)
from osm_pipeline.store.wal import make_room_for_wal

log = logging.getLogger(__name__)
T = TypeVar("T")

_TURN_WAIT_SECONDS = 3600  # a writer that let another go first waits even for a whole reload


class Store(Database):
    """A store file opened for writing, by the holder of its home's lock."""

    def __init__(self, home: Home, lock: WriterLock, path: Path, wait_seconds: float | None = None) -> None:
        super().__init__(_connect(home, path, wait_seconds), path)
        self.home = home
        self.lock = lock
        self.is_live, self.was_migrated = path == home.store_file, False
        self.index_folder = home.index if self.is_live else path.with_suffix(".index")
        self._open_files()

    def _open_files(self) -> None:
        self._index: IndexFiles | None = None
        self._shared: dict[Callable[[Store], Any], Any] = {}
        self._shared_since: bytes | None = None
        self._read_state: dict[str, dict[str, Any]] = {}  # by the stamp that the files had then
        self._rest: tuple[str, State] | None = None  # how it left things
        # Closing any descriptor of the file would drop DuckDB's lock, so this one outlives the connection.
        self.raw: BinaryIO = self.path.open("rb", buffering=0)
        self.checkpoints = CheckpointLog(self.index_folder / "checkpoints.json", self.path, self.raw)
        if self.checkpoints.may_have_foreign_writes:
            discard(self.index_folder)
        self.checkpoints.note()

    @property
    def index(self) -> IndexFiles:
        self._index = self._index or IndexFiles(self, self.index_folder, self.home.scratch)
        return self._index

    def shared(self, read: Callable[["Store"], T]) -> T:
        """What `read` gives, kept so that each product need not read it again.

        It must depend only on what change sets write, and on row ids, which a checkpoint may move.
        """
        if (headers := os.pread(self.raw.fileno(), BLOCKS_START, 0)) != self._shared_since:
            self._shared, self._shared_since = {}, headers
        if read not in self._shared:
            self._shared[read] = read(self)
        return cast(T, self._shared[read])

    def forget_shared(self) -> None:
        self._shared = {}

    def checkpoint(self, *, merges: bool = True) -> None:
        """Without `merges`, small row groups and deleted rows are left for a later one."""
        self.checkpoints.note()  # DuckDB may have made one by itself
        known = self._read_state.pop(database_stamp(self.path), None)
        try:
            self.execute("CHECKPOINT" if merges else "SET max_vacuum_tasks = 0; CHECKPOINT")
        finally:
            with suppress(duckdb.Error):  # it must not hide a failure that has closed the store
                self.execute("RESET max_vacuum_tasks")
        self._read_state = {database_stamp(self.path): known} if known else {}
        self.checkpoints.note()

    def close(self) -> None:
        if self.raw.closed:
            return
        self._index, self._shared = None, {}  # they refer back to the store, so its files would stay mapped
        with self.raw:
            if is_touched := bool(self._rest and not self._end_rest()):
                self.execute("PRAGMA disable_checkpoint_on_shutdown")  # the file may be another's by now
            super().close()
            if not is_touched:
                self.checkpoints.note(is_closed=True)

    def rest(self) -> bool:
        """Leaves the home as closing would, but stays open. False if it cannot, or another writer waits."""
        if self.raw.closed or self.lock.is_wanted():
            return False
        self.checkpoints.note(is_closed=True)
        with suppress(OSError):
            update_state(self.home, store_stamp=database_stamp(self.path))
            if state := read_state(self.home):
                self.lock.set_resting(True)
                self._rest = self._stamp(), state
        return self._rest is not None

    def wake(self) -> bool:
        """False if it must be closed instead, as another writer waits or someone has touched its files."""
        if self.lock.is_wanted() or not self._end_rest():
            return False
        self.checkpoints.note()
        update_state(self.home, settled=None)
        return True

    def _end_rest(self) -> bool:
        if self._rest != (self._stamp(), read_state(self.home)):
            return False
        self._rest = None
        self.lock.set_resting(False)
        with suppress(OSError):
            update_state(self.home, store_stamp=None)
        return True

    def _stamp(self) -> str:
        files = self.home.removals_file, self.home.scratch, *sorted(self.index_folder.glob("*.arrow"))
        return f"{database_stamp(self.path)} {stamp_of(*files)}"

    def position(self) -> Position:
        return Position(**self.records("FROM replication_state")[0])

    def save_state(self, **published: Any) -> State:
        """Rewrites the state file. Call it after each commit."""
        stamp = database_stamp(self.path)  # each commit changes the file or its log
        if stamp not in self._read_state or not self.is_live:
            self._read_state = {stamp: state_fields(self, self.position())}
        fields = self._read_state[stamp]
        before = read_state(self.home)
        if before and before.store_id == fields["store_id"] and before.revision <= fields["revision"]:
            state = replace(before, **fields, **published, store_stamp=None, settled=None)
        else:
            state = State(**fields, **published)
        if not self.home.published_file.exists():
            state = replace(state, published_change_set_id=None, published_sequence=None, published_at=None)
        if self.is_live:
            write_state(self.home, state)
        return state

    def save_position(self, features: int, problems: int) -> None:
        """A quicker `save_state` for the middle of a catch-up. The other counts wait for its end."""
        if state := read_state(self.home):
            now = {"position": self.position(), "features": features, "problems": problems, "settled": None}
            write_state(self.home, replace(state, revision=state.revision + 1, **now))

    def verify(self) -> None:
        """Checks every block of the file, whether or not a query has read it. Raises StoreDamaged.

        A damaged file of the index is only removed, with a warning.
        """
        self.index.drop_damaged()
        self.checkpoint()
        if copy_blocks(self.raw, None):
            copy = self.home.scratch / "verified.duckdb"
            self.write_checked_copy(copy)
            copy.unlink()
        update_state(self.home, damage=None)

    def write_checked_copy(self, path: Path) -> None:
        """Writes a consistent copy of the whole file. Raises StoreDamaged if the copy is no good."""
        self.checkpoint()
        with path.open("w+b") as copy:
            suspects = copy_blocks(self.raw, copy)
        self.refuse_if_damaged(path, suspects)

    def refuse_if_damaged(self, copy: Path, suspects: list[int]) -> None:
        """`suspects` are the blocks that failed their checksum while this copy was made."""
        now = read_checkpoint(self.raw) if suspects else None
        suspects = sorted(set(suspects).difference(now.free_blocks if now else ()))
        if suspects and (evidence := damage.damage_in(copy, suspects)):
            raise StoreDamaged(self.home, evidence)

    def step_aside_if_wanted(self) -> bool:
        """Between transactions, gives a waiting writer its turn. If so, the position may have moved."""
        if not self.lock.is_wanted():
            return False
        self.close()
        self.lock.release()
        self.lock.acquire(_TURN_WAIT_SECONDS)
        self.home.scratch.mkdir(exist_ok=True)
        super().__init__(_connect(self.home, self.path), self.path)
        self._open_files()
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
            if lock.is_ours:  # it is not if this writer let another go first, and was then interrupted
                shutil.rmtree(home.scratch, ignore_errors=True)
                lock.release()


@contextmanager
def open_store(home: Home, wait_seconds: float | None = None) -> Iterator[Store]:
    """The live store. Raises StoreBusy after a bounded wait, and BadInput if nothing is loaded."""
    require_store(home)
    with writing(home, wait_seconds) as lock, open_locked(home, lock, wait_seconds) as store:
        yield store


@contextmanager
def open_locked(
    home: Home, lock: WriterLock, wait_seconds: float | None = None, *, is_new: bool = False
) -> Iterator[Store]:
    """The live store, for a caller that already holds the lock. An older format is migrated first.

    `is_new` says that a load or a restore has just put it there, so it is not taken to have gone back.
    """
    opened, state = False, read_state(home)
    is_as_left = state and state.settled and state.store_stamp == database_stamp(home.store_file)
    try:
        with _noting_damage(home), Store(home, lock, home.store_file, wait_seconds) as store:
            version = schema.format_of(store)
            if version < schema.newest_format():
                _copy_before_migrating(store, version)
                schema.migrate(store, version)
                is_as_left, store.was_migrated = False, True
            if state and is_as_left and state.knows_published_file(home):
                update_state(home, store_stamp=None, settled=None)
            else:
                _bring_state_in_step(store, state, is_new)
            opened = True
            yield store
    finally:
        if opened and lock.is_ours and not lock.is_resting():  # the next writer must see what a rest hid
            with suppress(OSError):  # only a shortcut for `status`, which a full disk must not fail
                update_state(home, store_stamp=database_stamp(home.store_file))


def _bring_state_in_step(store: Store, before: State | None, is_new: bool) -> None:
    went_back = not is_new and record_if_gone_back(store, store.home, before)
    if went_back:
        store.index.discard()
    if is_new or went_back:  # revision numbers will repeat, so the published one is forgotten
        store.checkpoints.start_again()
        state = store.save_state(published=Copy(database_stamp(store.home.published_file)))
    else:
        state = store.save_state()
    if went_back:
        log.warning(f"Warning: {state.rollback}")


def _copy_before_migrating(store: Store, version: int) -> None:
    folder = store.home.path / "backups" / f"format-{version}"
    if may_know_more(folder / store.path.name, store):  # as after a restore of an older backup
        folder = folder.with_name(f"{folder.name}-{store.clock():%Y%m%dT%H%M%S.%fZ}")
    with atomic_write(folder / store.path.name) as copy:
        store.write_checked_copy(copy)


@contextmanager
def _noting_damage(home: Home) -> Iterator[None]:
    """Puts damage into the state file, where `status` finds it."""
    try:
        yield
    except (StoreDamaged, duckdb.Error, OSError) as error:
        if not isinstance(error, StoreDamaged) and not damage.is_damage(error):
            raise
        if not isinstance(error, StoreDamaged) and not damage.damage_in(home.store_file):
            raise BadInput(
                f"A file is damaged, though the store is whole: {str(error).splitlines()[0].rstrip('.')}.",
                "Check that file and its disk, and run the command again.",
            ) from None
        found = error if isinstance(error, StoreDamaged) else StoreDamaged(home, error)
        update_state(home, damage=f"{found.cause} {found.remedy}")
        raise found from None


def new_store(home: Home, lock: WriterLock, name: str) -> Store:
    """An empty store in the scratch folder."""
    store = Store(home, lock, home.scratch / name)
    schema.migrate(store, 0)
    return store


@contextmanager
def scratch_store(beside: Store, name: str) -> Iterator[Store]:
    """An empty store, which is removed afterwards."""
    with new_store(beside.home, beside.lock, name) as store:
        yield store
    store.path.unlink()
    shutil.rmtree(store.index_folder, ignore_errors=True)


def require_store(home: Home) -> None:
    if home.store_file.exists():
        return
    remedy = "Load an extract with `osm-pipeline load EXTRACT`, or point --home at your store."
    if home.published_file.exists():
        remedy = f"Its published copy is left. Get it back with `osm-pipeline restore {home.published_file}`."
    raise BadInput(f"There is no store in {home.path}.", remedy)


def _connect(home: Home, path: Path, wait_seconds: float | None = None) -> duckdb.DuckDBPyConnection:
    limits = home.settings.store
    wait_seconds = limits.lock_wait_seconds if wait_seconds is None else wait_seconds
    make_room_for_wal(home.path, path)
    while_locked = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_locked),
        wait=tenacity.wait_fixed(0.2),
        stop=tenacity.stop_after_delay(wait_seconds),
        reraise=True,
    )
    try:
        spill = home.scratch / f"{path.name}.spill"
        return while_locked(
            Database.open,
            path,
            memory_limit_mb=limits.memory_limit_mb,
            spill=spill,
            is_scratch=path != home.store_file,
        ).connection
    except duckdb.Error as error:
        if is_disk_full(error) or damage.is_damage(error):
            raise
        if _is_locked(error):
            holder = re.search(r"PID (\d+)", str(error))
            raise busy(int(holder[1]) if holder else os.getpid(), wait_seconds) from None
        raise BadInput(
            f"Cannot open {path}: {str(error).splitlines()[0]}",
            "If it is damaged, `osm-pipeline restore` a backup. If it is newer, upgrade osm-pipeline.",
        ) from None


def _is_locked(error: BaseException) -> bool:
    return bool(re.search("set lock|already (attached|open)|in use", str(error)))


def _is_out_of_memory(error: BaseException) -> bool:
    """In a commit or a checkpoint, DuckDB gives it another type and keeps only the words."""
    if isinstance(error, duckdb.TransactionException | duckdb.FatalException):
        return bool(re.search(r"Out of Memory|(failed to|could not) (pin|allocate) .*used\)", str(error)))
    return isinstance(error, duckdb.OutOfMemoryException)


@contextmanager
def _explained(home: Home) -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.Error) as error:
        if _is_out_of_memory(error):
            raise TryLater(
                f"DuckDB ran out of memory: {str(error).splitlines()[0]}",
                f"Raise store.memory_limit_mb in {home.settings_file}. Nothing was lost.",
            ) from None
        if not is_disk_full(error):
            raise
        raise DiskFull(
            f"The disk is full: {str(error).splitlines()[0]}",
            "Free some space and run the command again. Nothing that was committed is lost.",
        ) from None
