"""Some shards of a table in DuckDB, where their rows can be joined and replaced within the memory limit."""

from collections.abc import Iterable

from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.export.delta.table import KEY, Shard, ShardedTable
from osm_pipeline.store.database import Database

BATCH_ROWS = 2048


class Fetched:
    """The temporary table `name`. It has the table's columns, and `_shard`."""

    def __init__(self, db: Database, table: ShardedTable, name: str) -> None:
        self._db, self._table, self.name = db, table, name
        self._shards: dict[str, Shard] = {}
        create = f"CREATE OR REPLACE TEMP TABLE {name} AS SELECT *, '' AS _shard FROM no_rows"
        db.execute(create, no_rows=table.schema.empty_table())

    def keys(self, query: str) -> Ints:
        return to_numpy(self._db.arrow(f"SELECT DISTINCT #1 AS key FROM ({query}) WHERE #1 NOT NULL")["key"])

    def fetch(self, shards: Iterable[Shard]) -> None:
        more = [each for each in shards if each.path not in self._shards]
        for rows in self._table.read(more):
            self._db.execute(f"INSERT INTO {self.name} BY NAME FROM some_rows", some_rows=rows)
        self._shards |= {each.path: each for each in more}

    def replace(self, gone: str, new: str) -> int:
        """Counts the rows that meet a condition on `old`, and replaces them with the table `new`."""
        db, table = self._db, self._table
        self.fetch(receiving := table.receiving(self.keys(f"SELECT {KEY} FROM {new}")))
        counts = dict(db.rows(f"SELECT _shard, count(*) FROM {self.name} AS old WHERE {gone} GROUP BY ALL"))
        touched = {*counts, *(each.path for each in receiving)}
        rows = db.connection.sql(
            f"""SELECT * EXCLUDE _shard FROM {self.name} AS old
                WHERE _shard IN (SELECT unnest($touched::VARCHAR[])) AND NOT ({gone})
                UNION ALL BY NAME FROM {new} ORDER BY {KEY}""",
            params={"touched": [*touched]},
        )
        table.replace([self._shards[each] for each in touched], rows.to_arrow_reader(BATCH_ROWS))
        return sum(counts.values())
