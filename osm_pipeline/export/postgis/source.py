"""The store's side of a sync: the tables that it offers, and which of their rows have changed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache

import pyarrow as pa

from osm_pipeline._util.quoting import quoted
from osm_pipeline.errors import BadInput, OutOfStep
from osm_pipeline.export.net_changes import START_AGAIN, changes_after
from osm_pipeline.export.postgis.columns import Column, columns_of
from osm_pipeline.inputs.tables import inputs_in_force
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.model.edges import FEATURES, Edge
from osm_pipeline.products.base import hash_of
from osm_pipeline.products.refresh.log import groups_after, newest_refresh
from osm_pipeline.products.table import in_groups
from osm_pipeline.store.database import Database

_CLASS_VIEWS = """
    SELECT view_name, sql FROM duckdb_views() AS listed
    WHERE database_name = current_database() AND schema_name = 'main'
      AND listed.view_name IN (SELECT unnest(['all_' || class_key, 'class_' || class_key]) FROM dim_class)
"""
_PRODUCTS = """
    SELECT product, change_set_id FROM internal.watermark
    WHERE definition IS NOT NULL AND product IN (
        SELECT table_name FROM duckdb_tables()
        WHERE database_name = current_database() AND schema_name = 'main')
"""
_EARLIER_PLACE = """
    SELECT arg_max(sequence, change_set_id), arg_max(source_time, change_set_id) FROM change_set
    WHERE change_set_id <= ? AND sequence IS NOT NULL
"""
# The keys that both databases compare alike.
_KEY_TYPES = {
    "text": pa.string(),
    **dict.fromkeys(("smallint", "integer", "bigint", "numeric", "double precision"), pa.int64()),
}


class NeedsCopy(Exception):
    """Only the whole table will do. The text says why."""


@dataclass(frozen=True)
class Part:
    """The rows of `query` replace those that match one of `groups` in every column, NULL matching NULL."""

    groups: pa.Table
    query: str


class Source:
    """One published copy."""

    def __init__(self, db: Database) -> None:
        self.db, self.cursor = db, Cursor.newest(db)
        self.changes_after = lru_cache(1)(self._changes_after)  # the tables share their cursor
        tables = [
            _Features(self, FEATURES),
            *(_Class(self, *row) for row in db.rows(_CLASS_VIEWS)),
            *(_Product(self, *row) for row in db.rows(_PRODUCTS)),
            *(_Input(self, name, row["change_set_id"]) for name, row in inputs_in_force(db).items()),
        ]
        self.tables = {table.name: table for table in tables}

    def place_in_feed(self, change_set_id: int) -> tuple[int | None, datetime | None]:
        """The sequence and the feed's time at that change set."""
        if change_set_id == self.cursor.change_set_id:
            return self.db.rows("SELECT sequence, source_time FROM replication_state")[0]
        return self.db.rows(_EARLIER_PLACE, [change_set_id])[0]

    def _changes_after(self, cursor: Cursor) -> Part:
        try:
            changes = changes_after(self.db, cursor)
        except BadInput:
            raise NeedsCopy("the record of the changes is incomplete") from None
        keys = self.db.arrow(f"SELECT feature_key FROM ({changes}) ORDER BY feature_key")
        return Part(keys, f"FROM ({changes}) WHERE action <> 'deleted'")


class SourceTable(ABC):
    primary_key: str | None = None

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.db, self.name = source, source.db, name
        self.change_set_id = source.cursor.change_set_id

    @cached_property
    def columns(self) -> list[Column]:
        return columns_of(self.db, self.name, is_in_degrees=not isinstance(self, _Product))

    @property
    def indexed(self) -> list[tuple[str, ...]]:
        """The columns, besides the primary key, by which changed rows will be found."""
        return []

    @property
    def version(self) -> str:
        """Whatever decides its rows besides the change set. `changes` gets it back at the next sync."""
        return ""

    def count(self) -> int | None:
        """How many rows it has, unless that takes a scan."""
        return int(self.db.value(f"SELECT count(*) FROM {quoted(self.name)}"))

    def changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        """Each part's query holds until the next part is taken. Raises NeedsCopy."""
        try:
            cursor.check(self.db, START_AGAIN)
        except OutOfStep:
            raise NeedsCopy("the store was restored, or has lost a change set") from None
        return self._changes(cursor, version)

    @abstractmethod
    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]: ...


class _Features(SourceTable):
    primary_key = "feature_key"

    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        yield self.source.changes_after(cursor)


class _Class(_Features):
    def __init__(self, source: Source, name: str, create_view: str) -> None:
        super().__init__(source, name)
        self._select = create_view.partition(" AS ")[2].rstrip("; \n")

    @property
    def version(self) -> str:
        """A new mapping can change a typed column although no feature changes."""
        return hash_of(self._select)

    def count(self) -> None:
        return None

    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        if version != self.version:
            raise NeedsCopy("the mapping of its class has changed")
        # The view would scan all features, so its query gets the changed ones under their name.
        changed = self.source.changes_after(cursor)
        yield Part(changed.groups, f"WITH {FEATURES} AS ({changed.query}) {self._select}")


class _Input(SourceTable):
    def __init__(self, source: Source, name: str, read_in: int) -> None:
        super().__init__(source, name)
        self._read_in = read_in

    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        if cursor.change_set_id < self._read_in:
            raise NeedsCopy("the input has changed")
        return iter(())


class _Product(SourceTable):
    def __init__(self, source: Source, name: str, watermark: int) -> None:
        super().__init__(source, name)
        self.change_set_id = watermark

    @property
    def indexed(self) -> list[tuple[str, ...]]:
        edges = self.db.rows(
            "SELECT upstream, rule, keys FROM derivation_edge WHERE downstream = ?", [self.name]
        )
        keys = (
            Edge(upstream, self.name, rule, keys=tuple(keys or ["feature_key"])).key_columns
            for upstream, rule, keys in edges
            if rule in ("local", "halo", "keyed")
        )
        found = {tuple(map(self._key_column, each)) for each in keys}
        return sorted(tuple(column.name for column in each if column) for each in found if all(each))

    @cached_property
    def version(self) -> str:
        return newest_refresh(self.db)

    def _changes(self, cursor: Cursor, version: str) -> Iterator[Part]:
        refreshed = groups_after(self.db, self.name, version)
        if refreshed is None:
            raise NeedsCopy("the product was rebuilt")
        for values in refreshed:
            groups = self._typed(values)
            self.db.execute("CREATE OR REPLACE TEMP TABLE refresh_scope AS FROM _groups", _groups=groups)
            yield Part(groups, f"FROM {quoted(self.name)} AS own WHERE {in_groups(groups)}")

    def _key_column(self, name: str) -> Column | None:
        fitting = (each for each in self.columns if each.name.lower() == name.lower())
        return next((each for each in fitting if each.type in _KEY_TYPES), None)

    def _typed(self, groups: pa.Table) -> pa.Table:
        typed = {}
        for name in groups.column_names:
            column = self._key_column(name)
            if not column or groups[name].type not in (pa.null(), _KEY_TYPES[column.type]):
                raise NeedsCopy(f"its column {name} has another type than the key of its edge")
            typed[column.name] = groups[name].cast(_KEY_TYPES[column.type])
        return pa.table(typed)
