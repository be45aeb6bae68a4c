"""Where OSM changesets wait until an edit of theirs reaches the store.

The feed is worldwide, so they wait in the cache, in SQLite, which needs neither the store nor its lock.

They stay for a week, or until the store has applied diffs that are newer than they are.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from osm_pipeline._util.files import writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, PipelineError
from osm_pipeline.lineage.mappers import Names

if TYPE_CHECKING:
    from osm_pipeline.sources.files.changeset_file import OsmChangeset


_WAIT_SECONDS = 7 * 86_400
OPEN_SECONDS = 2 * 86_400  # OSM closes a changeset within a day, and its edits may reach a diff late
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS waiting (
        id INTEGER PRIMARY KEY, mapper TEXT, created_at REAL, closed_at REAL, tags TEXT,
        received_at REAL, is_wanted INTEGER);
    CREATE INDEX IF NOT EXISTS wanted ON waiting (id) WHERE is_wanted;
    CREATE INDEX IF NOT EXISTS by_age ON waiting (received_at);
    CREATE TABLE IF NOT EXISTS touching (id INTEGER PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS note (name TEXT PRIMARY KEY, value);
    CREATE TABLE IF NOT EXISTS gap (sequence INTEGER PRIMARY KEY, noticed_at REAL, tried_at REAL);
"""
# A changeset comes again when it is closed or commented on, and the files are not always read in order.
_PUT = """
    INSERT OR REPLACE INTO waiting SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?1 IN (SELECT id FROM touching)
    WHERE ?4 IS NOT NULL OR NOT EXISTS (SELECT 1 FROM waiting WHERE id = ?1 AND closed_at IS NOT NULL)
"""


class Inbox:
    def __init__(self, db: sqlite3.Connection, home: Home) -> None:
        self.db, self._home = db, home

    def put(self, changesets: Iterable["OsmChangeset"]) -> None:
        now, names = time.time(), Names.of(self._home)
        rows = (
            (
                each.id,
                names.kept(each.mapper),
                _seconds(each.created_at),
                _seconds(each.closed_at),
                json.dumps(names.kept_tags(each.tags)),
                now,
            )
            for each in changesets
        )
        with self.db:
            self.db.executemany(_PUT, rows)

    def add_touching(self, ids: list[int]) -> None:
        """These have edits in the store."""
        self.db.executemany("INSERT OR IGNORE INTO touching VALUES (?)", zip(ids))
        self.db.executemany("UPDATE waiting SET is_wanted = 1 WHERE id = ?", zip(ids))

    def expire(self, source_time: datetime | None) -> None:
        """Drops those that have waited a week, once the store's data has passed them."""
        passed = (_seconds(source_time) or time.time()) - OPEN_SECONDS
        sql = (
            "DELETE FROM waiting WHERE received_at < ? AND coalesce(closed_at, created_at, "
            "0) < ? AND NOT is_wanted"
        )
        self.db.execute(sql, [time.time() - _WAIT_SECONDS, passed])

    def gaps(self) -> list[tuple[int, float, float]]:
        """The feed's files that are still wanted, with when each was first and last missed, by the latter."""
        return self.db.execute("SELECT * FROM gap ORDER BY tried_at, sequence").fetchall()

    def open_gaps(self, sequences: Iterable[int]) -> None:
        sql = "INSERT INTO gap VALUES (?1, ?2, ?2) ON CONFLICT DO UPDATE SET tried_at = ?2"
        with self.db:
            self.db.executemany(sql, ((each, time.time()) for each in sequences))

    def close_gaps(self, sequences: Iterable[int]) -> None:
        with self.db:
            self.db.executemany("DELETE FROM gap WHERE sequence = ?", zip(sequences))

    def recall(self, name: str) -> Any:
        row = self.db.execute("SELECT value FROM note WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def remember(self, **notes: Any) -> None:
        with self.db:
            self.db.executemany("INSERT OR REPLACE INTO note VALUES (?, ?)", notes.items())


@contextmanager
def open_inbox(home: Home, wait_seconds: float = 1) -> Iterator[Inbox]:
    try:
        with writing_in(home.cache), closing(sqlite3.connect(home.changeset_inbox, wait_seconds)) as db:
            db.executescript(_SCHEMA)
            yield Inbox(db, home)
            db.commit()
    except sqlite3.Error as error:
        raise BadInput(
            f"The waiting OSM changesets in {home.changeset_inbox} cannot be used: {error}.",
            "If it goes on, delete that file. The feed is then read again.",
        ) from None


def has_news(home: Home) -> bool:
    """Whether a changeset that touches the store is waiting, or the inbox does not know yet which do."""
    with suppress(PipelineError):
        if home.changeset_inbox.exists():
            with open_inbox(home) as inbox:
                is_wanted = inbox.db.execute("SELECT 1 FROM waiting WHERE is_wanted").fetchone()
                return bool(is_wanted) or inbox.recall("through") is None
    return False


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def remove_waiting_names(home: Home, wait_seconds: float = 1) -> None:
    """From the changesets that came before a mapper was forgotten, or before `history.mappers` was set."""
    names = Names.of(home)
    if not home.changeset_inbox.exists() or (names.policy == "keep" and not names.forgotten):
        return
    rules = f"{names.policy}, {len(names.forgotten)} digests"

    def tags_of(text: str) -> str:
        return json.dumps(names.kept_tags(json.loads(text))) if names.forgotten else text

    with open_inbox(home, wait_seconds) as inbox:
        if inbox.recall("names") != rules:
            inbox.db.create_function("kept_mapper", 1, names.kept)
            inbox.db.create_function("kept_tags", 1, tags_of)
            inbox.db.executescript(
                "UPDATE waiting SET mapper = kept_mapper(mapper), tags = kept_tags(tags); VACUUM"
            )
            inbox.remember(names=rules)
