"""A table in which each region has a partition of its own."""

from collections.abc import Callable

import duckdb

from osm_pipeline._util.quoting import quoted
from osm_pipeline.export.delta.columns import select_list
from osm_pipeline.export.delta.fetched import BATCH_ROWS, Fetched
from osm_pipeline.export.delta.positions import Position, Positions
from osm_pipeline.export.delta.table import KEY, REGION, DoesNotFit, ShardedTable
from osm_pipeline.export.output_file import notice_for
from osm_pipeline.export.sync.result import SyncedTable
from osm_pipeline.export.sync.source import NeedsCopy, Part, SourceTable
from osm_pipeline.products.base import hash_of


class Partition:
    """Its shards go by the first column by which changed rows are found."""

    def __init__(self, own: SourceTable, table: ShardedTable, positions: Positions, removal: str) -> None:
        self._own, self._db, self._positions = own, own.db, positions
        if taken := [name for name in own.types if name.lower() in (REGION, KEY, "_shard")]:
            raise DoesNotFit(
                f"{own.name} has a column {taken[0]}, and the Delta tables need that name.",
                "Give it another name in the mapping or in the product.",
            )
        self._key = own.primary_key or next((keys[0] for keys in own.indexed), None)
        self._select = f"SELECT {select_list(own.types)}, {self._shard_key()} AS {KEY}"
        self._schema = self._db.arrow(f"{self._select}, '' AS {REGION} FROM ({own.rows}) LIMIT 0").schema
        self._layout = hash_of(self._select, removal)
        self.table = table

    def _shard_key(self) -> str:
        if not self._key:
            return "0::BIGINT"
        key = quoted(self._key)
        if self._own.types[self._key].id in ("varchar", "enum"):
            key = f"md5_number_lower({key}::VARCHAR) >> 40"  # too short to give the text away
        return f"coalesce(TRY_CAST({key} AS BIGINT), 0)"

    def sync(self, full: bool, confirm_writer: Callable[[], None]) -> SyncedTable:
        own, table, positions = self._own, self.table, self._positions
        table.open(self._schema, notice_for(self._db, own.name))
        for attempt in table.lake.attempts():
            with attempt:
                if attempt.retry_state.attempt_number > 1:
                    table.reload()
                if not positions.of(table):
                    confirm_writer()
                synced = self._send(full)
                position = Position(str(own.source.cursor), own.version, self._layout, synced.rows)
                if table.has_changes or not positions.of(table):
                    positions.commit(table, position, change_set=own.change_set_id)
                else:
                    positions.move_on(table, position)
        return synced

    def _send(self, full: bool) -> SyncedTable:
        try:
            try:
                return self._send_changes(full)
            except NeedsCopy as why:
                return self._copy_whole(str(why))
        except (duckdb.ConversionException, OSError) as error:  # Arrow passes it on as OSError
            if not (cause := str(error).splitlines()[0]).startswith("Conversion Error"):
                raise
            raise DoesNotFit(
                f"{self._own.name} has a value that Delta Lake cannot hold: {cause}",
                "Cast that column to text.",
            ) from None

    def _send_changes(self, full: bool) -> SyncedTable:
        cursor, position = self._positions.to_go_on_from(self.table, self._layout, full)
        if not self.table.has_columns(self._schema):  # as after a time in which this region had no rows
            raise NeedsCopy("another region has changed its columns")
        parts = self._own.changes(cursor, position.version)
        counts = [self._merge(part) for part in parts if len(part.groups)]
        self._own.check_count(rows := self._rows())
        deleted, inserted = map(sum, zip((0, 0), *counts, strict=True))
        return SyncedTable(self._own.name, rows, deleted, inserted, None)

    def _merge(self, part: Part) -> tuple[int, int]:
        db, table, keys = self._db, self.table, part.groups.column_names
        db.execute(f"CREATE OR REPLACE TEMP TABLE _new AS {self._select} FROM ({part.query})")
        db.execute("CREATE OR REPLACE TEMP TABLE _gone AS FROM listed", listed=part.groups)
        old = Fetched(db, table, "_old")
        is_by_key = self._key in keys
        old.fetch(
            table.covering(old.keys(f"SELECT {self._shard_key()} FROM _gone")) if is_by_key else table.shards
        )
        same = " AND ".join(f"old.{key} IS NOT DISTINCT FROM _gone.{key}" for key in map(quoted, keys))
        return old.replace(f"EXISTS (FROM _gone WHERE {same})", "_new"), db.value("SELECT count(*) FROM _new")

    def _copy_whole(self, why: str) -> SyncedTable:
        table = self.table
        if table.has_changes:
            table.reload()
            if not self._positions.of(table):
                raise table.lake.conflict()
        before = self._rows()
        table.take_columns(self._schema)
        rows = self._db.connection.sql(f"{self._select} FROM ({self._own.rows}) ORDER BY {KEY}")
        table.replace(table.shards, rows.to_arrow_reader(BATCH_ROWS))
        return SyncedTable(self._own.name, self._rows(), before, self._rows(), why)

    def _rows(self) -> int:
        return sum(each.rows for each in self.table.shards)


def leave(table: ShardedTable, positions: Positions, confirm_writer: Callable[[], None]) -> SyncedTable:
    """Nobody may vacuum the table again, so the files go at once."""
    for attempt in table.lake.attempts():
        with attempt:
            table.reload()
            confirm_writer()
            rows = sum(each.rows for each in table.shards)
            table.replace(table.shards, [])
            positions.leave(table)
    table.purge(positions.token_mark)
    return SyncedTable(table.name, 0, rows, 0, None)
