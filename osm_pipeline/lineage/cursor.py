"""How far a consumer has got in one store's history, and what it must know to go on from there."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from osm_pipeline.errors import BadInput, OutOfStep, UsageError
from osm_pipeline.store.database import Database

_NEWEST = "SELECT store_id, change_set_id, applied_at FROM internal.store, replication_state"


@dataclass(frozen=True)
class Cursor:
    store_id: str
    change_set_id: int
    applied_at: datetime  # a restored store issues the same ids again, but never at the same time

    @classmethod
    def newest(cls, db: Database) -> Self:
        return cls(*db.rows(_NEWEST)[0])

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            store_id, change_set_id, applied_at = str(text).split("/")
            return cls(store_id, int(change_set_id), datetime.fromisoformat(applied_at))
        except ValueError:
            raise UsageError(
                f"{text!r} is no cursor.", "Give the whole text that you got with the last changes."
            ) from None

    def __str__(self) -> str:
        return f"{self.store_id}/{self.change_set_id}/{self.applied_at.isoformat()}"

    def check(self, db: Database, remedy: str) -> None:
        """Raises OutOfStep unless this store's history passes through the cursor."""
        newest = Cursor.newest(db)
        if self.store_id != newest.store_id:
            raise OutOfStep(f"The cursor belongs to another store, {self.store_id}.", remedy)
        recorded = "SELECT applied_at FROM change_set WHERE change_set_id = ?"
        is_earlier = 0 < self.change_set_id < newest.change_set_id
        if self != newest and not (
            is_earlier and db.value(recorded, [self.change_set_id]) == self.applied_at
        ):
            raise OutOfStep(
                f"The store no longer has change set {self.change_set_id} as it was read. "
                "It was restored from a backup, or has lost that record.",
                remedy,
            )


def element_timestamp(db: Database) -> datetime:
    """When the newest change set was applied, moved on so that each change set has a second of its own.

    A correction keeps its element's version. Tools that merge diffs then take the later timestamp.
    """
    seconds = db.value(
        "SELECT max(epoch_us(applied_at) // 1000000 - change_set_id) + max(change_set_id) FROM change_set"
    )
    return datetime.fromtimestamp(seconds, UTC)


def refuse_unless_recorded(db: Database, since: int) -> None:
    """Neither the first load nor store format 1 recorded which elements they wrote."""
    first = max(1, db.value("SELECT element_writes_after FROM internal.store"))
    if since < first:
        raise BadInput(
            f"The store can give the changed elements only since change set {first}, not since {since}.",
            "Start from `osm-pipeline export pbf`, which prints the cursor to go on from.",
        )
