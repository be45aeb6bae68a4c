"""A small file that mirrors the store's position, for those who must not open the store."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from osm_pipeline._util.files import atomic_write, stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.config.service import PublishSettings
from osm_pipeline.errors import StoreBusy
from osm_pipeline.store.wal import wal_files


class Position(msgspec.Struct, frozen=True):
    """The row of `replication_state`."""

    feed: str | None
    sequence: int | None
    source_time: datetime | None
    feed_time: datetime | None
    epoch: int
    change_set_id: int
    applied_at: datetime | None
    may_overlap: bool = False


class Settled(msgspec.Struct, frozen=True):
    """Says that the last writer left nothing to do, so that a poll without news need not open the store."""

    circumstances: str  # a hash of whatever could give a writer something to do
    is_refreshed: bool
    warnings: list[str]
    failed_between: tuple[float, float] | None = None  # the first and last of the tries that products failed


class RegionState(msgspec.Struct, frozen=True):
    source: str
    buffer_km: float
    unknown_features: int  # the rows of `feature_problem` that the cut has caused
    extract: str = ""  # the name of the one that was last loaded
    loaded_at: datetime | None = None
    reconciled_at: datetime | None = None  # when it last agreed with an extract that `reconcile` was given


class MendAttempt(msgspec.Struct, frozen=True):
    began_at: datetime
    extract: str
    number: int  # since the last success
    error: str | None


class InputState(msgspec.Struct, frozen=True):
    stamp: str  # of its files and settings, when they were last looked at
    change_set_id: int | None  # of the version in force then
    error: str | None = None


class Copy(msgspec.Struct, frozen=True):
    """A file for readers, as the pipeline left it."""

    stamp: str  # to notice that something else has changed it
    revision: int | None = None  # None if it must be replaced, whatever the store's is
    checkpoint: str | None = None  # the store's, by the name that `CheckpointLog` gave it
    number: int = 0  # of the publication


class State(msgspec.Struct, frozen=True):
    # From the store, after each commit.
    store_id: str
    position: Position
    epoch_start: int | None  # the sequence at which this epoch began
    features: int
    problems: int
    watermarks: dict[str, int] = {}
    failures: dict[str, str] = {}  # products whose last refresh failed, with the error
    discrepancies: int | None = None  # left by the last reconciliation
    revision: int = 0  # grows with every write that readers should see
    rollback: str | None = None  # how the store went back, until a reconciliation acknowledges it
    region: RegionState | None = None
    open_cases: int = 0  # in quarantine
    # Of the elements that the last 1,000 change sets changed, those that seem to lie outside the extract.
    stray_elements: int = 0
    recent_elements: int = 0

    # From `publish`. Users' programs watch `published_at`.
    published_at: datetime | None = None
    published_change_set_id: int | None = None
    published_sequence: int | None = None
    published: Copy | None = None
    spare: Copy | None = None  # the one before

    # What the store cannot hold, since it is noted when the store is closed or a write has failed.
    store_stamp: str | None = None  # None while a writer has the store open
    settled: Settled | None = None
    damage: str | None = None  # found in the store, with the way back
    outgoing_error: str | None = None  # why the outgoing replication folder is behind
    inputs: dict[str, InputState] = {}
    product_files: dict[str, dict[str, str]] = {}  # each product's, with their stamps at its last refresh
    audit_findings: dict[str, str] = {}  # by product
    mended_at: datetime | None = None
    mend_attempt: MendAttempt | None = None  # the latest, unless it succeeded
    epoch_of_wider_feed: int | None = None  # the last in which a diff was refused for its strays

    def knows_published_file(self, home: Home) -> bool:
        if not self.published:
            return not home.published_file.exists()
        return self.published.stamp == database_stamp(home.published_file)

    @property
    def published_revision(self) -> int | None:
        return self.published.revision if self.published else None

    @property
    def is_published(self) -> bool:
        return self.published_revision == self.revision

    def unpublished(self) -> "State":
        """The same, but with a copy that must be replaced."""
        return replace(self, published=self.published and replace(self.published, revision=None))

    @property
    def lagging_products(self) -> list[str]:
        return [name for name, mark in self.watermarks.items() if mark < self.position.change_set_id]


def database_stamp(file: Path) -> str:
    return stamp_of(file, *wal_files(file))


def read_state(home: Home) -> State | None:
    """None if there is no store, or the file is missing or damaged; opening the store rewrites it."""
    try:
        state = msgspec.json.decode(home.state_file.read_bytes(), type=State)
    except (OSError, msgspec.DecodeError):
        return None
    if not state.knows_published_file(home):  # a client wrote to it, or it is gone
        state = state.unpublished()
    return state if home.store_file.exists() else None


def update_state(home: Home, **fields: Any) -> None:
    """Changes these fields in the state file, if there is one."""
    if state := read_state(home):
        write_state(home, replace(state, **fields))


def write_state(home: Home, state: State) -> None:
    with atomic_write(home.state_file, durable=False) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(state)))


def current_state(home: Home, writer_died: bool = False) -> State:
    """The state file, or the store's own word where the file is missing or may be out of step."""
    state = read_state(home)
    was_touched = bool(state and state.store_stamp not in (None, database_stamp(home.store_file)))
    if state and (not (writer_died or was_touched) or not os.access(home.store_file, os.W_OK)):
        return state
    from osm_pipeline.store.damage import StoreDamaged
    from osm_pipeline.store.live import open_store

    try:
        with open_store(home, 0 if state else None) as store:
            if was_touched:
                store.verify()
            return store.save_state()
    except (StoreBusy, StoreDamaged):  # the state file now tells of any damage
        if not (state := read_state(home)):
            raise
        return state


def is_due_for_publishing(state: State, settings: PublishSettings, now: datetime) -> bool:
    """A service renews the readers' copy after every write, unless the settings ask for an interval."""
    if state.is_published:
        return False
    if state.published_at is None or state.published_at > now:  # the clock may have stepped back
        return True
    quiet = abs(now - (state.position.applied_at or now)).total_seconds() >= settings.quiet_seconds
    return quiet or (now - state.published_at).total_seconds() >= settings.interval_seconds
