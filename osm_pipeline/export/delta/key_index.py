"""The table `_feature_cell`: in which cells of about 30 km each region has ever had each feature.

With it, a region finds another's row of a feature without reading the whole table. An entry is committed
before its row and never removed, so the two tables need no common transaction.
"""

import pyarrow as pa

from osm_pipeline.export.delta.fetched import Fetched
from osm_pipeline.export.delta.table import KEY, ShardedTable
from osm_pipeline.store.database import Database

CELL = 1 << 12  # so many of the features' shard keys make one

_SCHEMA = pa.schema({KEY: pa.int64(), "cell": pa.int64(), "region": pa.string()})
_KEYS_IN_COMMIT = 500_000
_OF_ROWS = f"""
    SELECT feature_key, {KEY} // {CELL} AS cell, region FROM shared
    UNION ALL
    SELECT feature_key, other.{KEY} // {CELL}, other.region
    FROM (SELECT feature_key, unnest(other_rows) AS other FROM shared)
"""


class KeyIndex:
    """Its shards go by the features' keys."""

    def __init__(self, db: Database, features: ShardedTable) -> None:
        self._db, self.table = db, ShardedTable(features.lake, "_feature_cell")
        self.table.open(_SCHEMA, "An index that osm-pipeline keeps for itself.")
        self._seen = Fetched(db, self.table, "_cells")
        if not self.table.mark(is_whole := f"osm-pipeline/indexes/{features.id}"):
            self._build(features, is_whole)

    def _build(self, features: ShardedTable, mark: str) -> None:
        """Usually there are no features yet, but the index may also have been deleted."""
        self._db.execute(
            "CREATE OR REPLACE TEMP TABLE _all (feature_key BIGINT, cell BIGINT, region VARCHAR)"
        )
        for rows in features.read(features.shards):
            self._db.execute(f"INSERT INTO _all {_OF_ROWS}", shared=rows)
        self.add("FROM _all")
        for attempt in self.table.lake.attempts():
            with attempt:
                self.table.reload()
                if not self.table.mark(mark):
                    self.table.commit({mark: 1})

    def entries(self, keys: str | None) -> str:
        """A table with those of these keys, or of all. Call it after the features' version has been read."""
        for attempt in self.table.lake.attempts():
            with attempt:
                self.table.reload()
                self._seen.fetch(self.table.covering(self._seen.keys(keys)) if keys else self.table.shards)
        return f"(SELECT {KEY} AS feature_key, cell, region FROM {self._seen.name})"

    def add(self, rows: str) -> None:
        """From a query for `feature_key`, `cell` and `region`."""
        db = self._db
        db.execute(f"CREATE OR REPLACE TEMP TABLE _entries AS FROM ({rows}) ORDER BY feature_key")
        for start in range(0, db.value("SELECT count(*) FROM _entries"), _KEYS_IN_COMMIT):
            some = f"(FROM _entries WHERE rowid >= {start} AND rowid < {start + _KEYS_IN_COMMIT})"
            for attempt in self.table.lake.attempts():
                with attempt:
                    self._add(some)

    def _add(self, entries: str) -> None:
        self.table.reload()
        old = Fetched(self._db, self.table, "_old_entries")
        old.fetch(self.table.covering(old.keys(f"SELECT feature_key FROM {entries}")))
        self._db.execute(
            f"""CREATE OR REPLACE TEMP TABLE _new_entries AS
                SELECT feature_key AS {KEY}, cell, region FROM {entries}
                EXCEPT SELECT * EXCLUDE _shard FROM {old.name}"""
        )
        old.replace("false", "_new_entries")
        if self.table.has_changes:
            self.table.commit({})
