"""A small file that mirrors the store's position, for those who must not open the store."""

from datetime import datetime

import msgspec

from osm_pipeline.files import written_aside
from osm_pipeline.home import Home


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
    publish_seconds: float = 0

    @property
    def is_published(self) -> bool:
        return self.published_revision == self.revision

    @property
    def lagging_products(self) -> list[str]:
        return [name for name, mark in self.watermarks.items() if mark < self.position.change_set_id]


def read_state(home: Home) -> State | None:
    """None if there is no store, or the file is missing or damaged; opening the store rewrites it."""
    try:
        return (
            msgspec.json.decode(home.state_file.read_bytes(), type=State)
            if home.store_file.exists()
            else None
        )
    except (OSError, msgspec.DecodeError):
        return None


def write_state(home: Home, state: State) -> None:
    with written_aside(home.state_file, durable=False) as aside:
        aside.write_bytes(msgspec.json.format(msgspec.json.encode(state)))
