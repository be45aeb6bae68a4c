"""The tables `change_set` and `replication_state`: what each transaction did and why, and where it ended."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

import pyarrow as pa
from msgspec import structs

from osm_pipeline._util.version import VERSION
from osm_pipeline.errors import UsageError
from osm_pipeline.lineage.forgetting import LIST_OF_TEXTS, TEXT, remove_mentions
from osm_pipeline.lineage.mappers import Names
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_fields import COUNTS
from osm_pipeline.store.state_file import Position

ROW_HASH_VERSION = 2
SMALL_CLOCK_STEP = timedelta(hours=2)
ACTIONS = ("created", "modified", "deleted", "restored")
# The columns that count what was ignored in a change file, each with its words for one and for many.
IGNORED = {
    "ignored_stale": ("stale version", "stale versions"),
    "ignored_unknown_deletes": ("delete of an unknown element", "deletes of unknown elements"),
    "ignored_superseded": ("version superseded in the same file", "versions superseded in the same file"),
    "ignored_unchanged": ("element that the store had already", "elements that the store had already"),
    "ignored_outside": ("element outside the region", "elements outside the region"),
}

Reason = Literal[
    "initial_load",
    "replication",
    "correction",
    "survey",
    "reclassification",
    "reload",
    "feed_switch",
    "reuse_override",
    "reconstruction",
    "retention",
    "history",
    "quarantine_accepted",
    "quarantine_rejected",
    "redaction",
    "input",
    "dismissal",
]
_OF_A_DIFF = ("replication", "reuse_override", "correction", "survey", "history", "input")
_START = """
    SELECT r, store.mapping_fingerprint, member_changes_from NOT NULL, features_total, problems_total
    FROM internal.store, replication_state AS r LEFT JOIN change_set USING (change_set_id)
"""


@dataclass(frozen=True)
class Author:
    """Who asks for a change. Without an actor, the change set gets the setting `actor`."""

    actor: str | None = None
    note: str | None = None

    def doing(self, what: str) -> "Author":
        """With the pipeline's own words about the change after the actor's."""
        return replace(self, note=". ".join(filter(None, [(self.note or "").rstrip("."), what])))


SERVICE = Author()


@dataclass(frozen=True)
class Source:
    name: str | None = None
    sha256: str | None = None
    time: datetime | None = None


NO_SOURCE = Source()


@dataclass(frozen=True)
class Move:
    """The place in a feed to which a change set takes the store."""

    feed: str | None
    sequence: int | None
    feed_time: datetime | None
    new_epoch: bool
    may_overlap: bool = False


@dataclass(frozen=True)
class ChangeSet:
    """A row of the table `change_set`."""

    change_set_id: int
    epoch: int
    sequence: int | None
    reason: str
    actor: str
    note: str | None
    source: str | None
    source_sha256: str | None
    source_time: datetime | None
    started_at: datetime
    applied_at: datetime
    pipeline_version: str
    mapping_fingerprint: str
    row_hash_version: int
    run_id: str | None
    reconstructed: bool
    elements_read: int
    elements_changed: int
    features_created: int
    features_modified: int
    features_deleted: int
    features_restored: int
    problems_changed: int
    features_total: int
    problems_total: int
    ignored_stale: int | None  # this and the rest are None in a change set that store format 1 recorded
    ignored_unknown_deletes: int | None
    ignored_superseded: int | None
    ignored_unchanged: int | None
    ignored_outside: int | None
    stray_elements: int | None  # signs of a feed that is wider than the extract
    guard_findings: list[str] | None = None  # of the guards that quarantine or alert

    @property
    def by_action(self) -> dict[str, int]:
        """How many features it changed in each way."""
        return {action: getattr(self, f"features_{action}") for action in ACTIONS}


_TYPES: dict[object, pa.DataType] = {
    int: pa.int64(),
    str: pa.string(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us", "UTC"),
    list[str]: pa.list_(pa.string()),
}
_ROW = pa.struct({each.name: _TYPES[(get_args(each.type) or [each.type])[0]] for each in fields(ChangeSet)})


def describe_ignored(counts: Mapping[str, Any]) -> str:
    """In words, what the change set with these columns ignored. Empty if it ignored nothing."""
    return ", ".join(
        f"{count:,} {words[count != 1]}" for name, words in IGNORED.items() if (count := counts[name])
    )


class Draft:
    """The record of a change set that is being written."""

    def __init__(self, store: Store, started_at: datetime | None = None) -> None:
        self.store = store
        position, self._built_by, self.records_members, *self._last_totals = store.rows(_START)[0]
        self.before = Position(**position)
        self.id = self.before.change_set_id + 1
        self.counts: Counter[str] = Counter()
        self.guard_findings: list[str] = []
        self._started_at = self._after_the_last(started_at or store.clock())

    def close(
        self, reason: Reason, author: Author, source: Source, move: Move | None, run_id: str | None
    ) -> ChangeSet:
        """Writes the change set's row and the store's new position."""
        store = self.store
        fingerprint, features, problems = self._state_after(reason)
        applied_at = max(store.clock(), self._started_at + timedelta(microseconds=1))
        position = structs.replace(self.before, change_set_id=self.id, applied_at=applied_at)
        if move:
            position = structs.replace(
                position,
                feed=move.feed,
                sequence=move.sequence,
                source_time=source.time or (None if move.new_epoch else position.source_time),
                feed_time=move.feed_time,
                may_overlap=move.may_overlap,
                epoch=position.epoch + move.new_epoch,
            )
        change_set = ChangeSet(
            change_set_id=self.id,
            epoch=position.epoch,
            sequence=move.sequence if move else None,
            reason=reason,
            actor=author.actor or store.home.settings.actor,
            note=author.note and Names.of(store.home).without_mentions(author.note),
            source=source.name,
            source_sha256=source.sha256,
            source_time=source.time,
            started_at=self._started_at,
            applied_at=applied_at,
            pipeline_version=VERSION,
            mapping_fingerprint=fingerprint,
            row_hash_version=ROW_HASH_VERSION,
            run_id=run_id,
            reconstructed=reason == "reconstruction",
            elements_read=self.counts["elements_read"],
            elements_changed=self.counts["elements_changed"],
            features_created=self.counts["created"],
            features_modified=self.counts["modified"],
            features_deleted=self.counts["deleted"],
            features_restored=self.counts["restored"],
            problems_changed=self.counts["problems_changed"],
            features_total=features,
            problems_total=problems,
            guard_findings=self.guard_findings or None,
            **{name: self.counts[name] for name in (*IGNORED, "stray_elements")},
        )
        store.append("change_set", pa.table(pa.array([vars(change_set)], _ROW)))
        state = structs.asdict(position)
        store.write(f"UPDATE replication_state SET {', '.join(f'{name} = ${name}' for name in state)}", state)
        return change_set

    def _state_after(self, reason: Reason) -> tuple[Any, ...]:
        """The mapping's fingerprint and the totals. A diff adds to the last totals, as counting is a scan."""
        counts, (features, problems) = self.counts, self._last_totals
        if reason not in _OF_A_DIFF or features is None:
            return self.store.rows(f"SELECT mapping_fingerprint, {COUNTS} FROM internal.store")[0]
        gained = counts["created"] + counts["restored"] - counts["deleted"]
        return self._built_by, features + gained, problems + counts["problems_gained"]

    def _after_the_last(self, moment: datetime) -> datetime:
        """Evens out a small step back of the clock.

        After a large one, the last time may be the wrong one. Both stand, for `internal.clock` to judge.
        """
        last = self.before.applied_at
        return (
            last + timedelta(microseconds=1) if last and last - SMALL_CLOCK_STEP <= moment <= last else moment
        )


def change_sets_of_sequences(db: Database, first: int, last: int) -> list[ChangeSet]:
    """The change set that brought the store to each of these sequences, from the newest epoch that had it."""
    rows = db.records(
        """FROM change_set WHERE sequence BETWEEN ? AND ?
           QUALIFY change_set_id = max(change_set_id) OVER (PARTITION BY sequence) ORDER BY sequence""",
        [first, last],
    )
    return [ChangeSet(**row) for row in rows]


def change_sets_before(db: Database, change_set_id: int) -> list[ChangeSet]:
    rows = db.records("FROM change_set WHERE change_set_id < ? ORDER BY change_set_id", [change_set_id])
    return [ChangeSet(**row) for row in rows]


def correct_sequence(db: Database, sequence: int | None) -> None:
    """For a repair, where the position does not fit the change sets."""
    db.execute("UPDATE replication_state SET sequence = ?, feed_time = NULL", [sequence])


def redact_notes(db: Database, texts: Collection[str]) -> None:
    """A steward may have quoted them."""
    for text in sorted(texts, key=len, reverse=True):
        db.execute("UPDATE change_set SET note = replace(note, $1, '[redacted]') WHERE $1 IN note", [text])


def forget_names(db: Database, names: Names) -> None:
    remove_mentions(db, names, "change_set", note=TEXT, guard_findings=LIST_OF_TEXTS)


def require_actor(author: Author, what: str) -> None:
    if not (author.actor or "").strip():
        raise UsageError(f"{what} needs --actor, which is recorded on the change set.", "Add --actor NAME.")


def last_load(db: Database) -> int:
    sql = "SELECT max(change_set_id) FROM change_set WHERE reason IN ('initial_load', 'reload', 'history')"
    return db.value(sql) or 0
