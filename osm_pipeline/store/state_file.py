"""A small file that mirrors the store's position, for those who must not open the store."""

from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from osm_pipeline._util.files import atomic_write, stamp_of
from osm_pipeline.config.home import Home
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


class State(msgspec.Struct, frozen=True):
    store_id: str
    position: Position
    epoch_start: int | None  # the sequence at which this epoch began
    features: int
    problems: int
    watermarks: dict[str, int] = {}
    failures: dict[str, str] = {}  # products whose last refresh failed, with the error
    discrepancies: int | None = None  # left by the last reconciliation
    revision: int = 0  # grows with every write that readers should see
    published_revision: int | None = None
    published_change_set_id: int | None = None
    published_sequence: int | None = None
    published_at: datetime | None = None
    # The two files as the pipeline left them, to notice that something else has changed one.
    store_stamp: str | None = None  # None while a writer has the store open
    published_stamp: str | None = None
    spare_stamp: str | None = None
    # The store's checkpoint of which each is a copy, by the name that `CheckpointLog` gave it.
    published_checkpoint: str | None = None
    spare_checkpoint: str | None = None
    publications: int = 0
    settled: Settled | None = None
    damage: str | None = None  # found in the store, with the way back
    rollback: str | None = None  # how the store went back, until a reconciliation acknowledges it
    outgoing_error: str | None = None  # why the outgoing replication folder is behind
    region: RegionState | None = None
    mended_at: datetime | None = None
    mend_attempt: MendAttempt | None = None  # the latest, unless it succeeded
    open_cases: int = 0  # in quarantine
    # Of the elements that the last 1,000 change sets changed, those that seem to lie outside the extract.
    stray_elements: int = 0
    recent_elements: int = 0
    epoch_of_wider_feed: int | None = None  # the last in which a diff was refused for its strays

    def knows_published_file(self, home: Home) -> bool:
        return self.published_stamp == database_stamp(home.published_file)

    @property
    def is_published(self) -> bool:
        return self.published_revision == self.revision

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
        state = msgspec.structs.replace(state, published_revision=None)
    return state if home.store_file.exists() else None


def update_state(home: Home, **fields: Any) -> None:
    """Changes these fields in the state file, if there is one."""
    if state := read_state(home):
        write_state(home, msgspec.structs.replace(state, **fields))


def write_state(home: Home, state: State) -> None:
    with atomic_write(home.state_file, durable=False) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(state)))
