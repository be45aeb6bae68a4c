"""Turns the ways of naming a point or a stretch of history into change set ids."""

from dataclasses import dataclass
from typing import Any

import duckdb

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.lineage.change_sets import change_sets_of_sequences
from osm_pipeline.store.database import Database

_LIST_THEM = "`osm-pipeline changes` lists the change sets, with their sequences and times."


@dataclass(frozen=True)
class HistoryPoint:
    """At most one of these. With none, it is the newest change set."""

    change_set: int | None = None
    sequence: int | None = None
    as_of: str | None = None
    source_time: str | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in vars(self).values()) > 1:
            raise UsageError("More than one point in history was given.", "Give one at most.")


NEWEST = HistoryPoint()


def change_set_at(db: Database, point: HistoryPoint) -> int:
    newest: int = db.value("SELECT change_set_id FROM replication_state")
    if point.sequence is not None:
        return _of_sequence(db, point.sequence)
    if point.as_of is not None:
        return _at_time(db, point.as_of, by_source=False)
    if point.source_time is not None:
        return _at_time(db, point.source_time, by_source=True)
    if point.change_set is not None and not 1 <= point.change_set <= newest:
        raise _beyond(point.change_set, newest)
    return point.change_set or newest


def check_since(db: Database, since: int, last: int) -> None:
    """`since` is the last change set that a consumer has, or 0."""
    if since > (newest := change_set_at(db, NEWEST)):
        raise _beyond(since, newest)
    if since > last:
        raise UsageError(
            f"The range runs backwards: from change set {since} to {last}.",
            "Give an earlier start or a later end.",
        )


def features_at(db: Database, point: HistoryPoint) -> str:
    """A query for the feature table as it was then."""
    return (
        "FROM fact_feature" if point == NEWEST else f"FROM features_at_change_set({change_set_at(db, point)})"
    )


def change_set_before(db: Database, sequence: int) -> int:
    """Where the sequence before this one ended, so that consecutive ranges miss no local correction."""
    before: int = db.value(
        """SELECT coalesce(max(change_set_id), 0) FROM change_set
           WHERE sequence IS NOT NULL AND change_set_id < ?""",
        [_of_sequence(db, sequence)],
    )
    return before


def position(db: Database, last: int, since: int | None = None) -> dict[str, Any]:
    """A restored store issues the same ids again, so each end of the range comes with its time."""

    def applied_at(change_set_id: int | None) -> str | None:
        moment = db.value("SELECT applied_at FROM change_set WHERE change_set_id = ?", [change_set_id])
        return moment.isoformat() if moment else None

    sequence = "SELECT arg_max(sequence, change_set_id) FROM change_set WHERE change_set_id <= ?"
    return {
        "store_id": db.value("SELECT store_id FROM internal.store"),
        "change_set_id": last,
        "applied_at": applied_at(last),
        "sequence": db.value(sequence, [last]),
        "since_change_set_id": since,
        "since_applied_at": applied_at(since),
    }


def _of_sequence(db: Database, sequence: int) -> int:
    if found := change_sets_of_sequences(db, sequence, sequence):
        return found[0].change_set_id
    raise BadInput(f"The published copy has no change set for sequence {sequence}.", _LIST_THEM)


def _at_time(db: Database, moment: str, *, by_source: bool) -> int:
    try:
        found: int | None = db.value(
            "SELECT internal.change_set_at($moment::VARCHAR, $by_source)",
            {"moment": moment, "by_source": by_source},
        )
    except duckdb.ConversionException:
        raise UsageError(f"{moment!r} is not a time.", "Write it like 2024-05-01T12:00:00Z.") from None
    if found is None:
        raise BadInput(f"The history has nothing at {moment}.", _LIST_THEM)
    return found


def _beyond(change_set_id: int, newest: int) -> BadInput:
    return BadInput(f"The published copy has no change set {change_set_id}: it ends at {newest}.", _LIST_THEM)
