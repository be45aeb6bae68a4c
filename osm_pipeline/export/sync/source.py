"""The store's side of a sync: the tables that it offers, and which of their rows have changed."""

import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from osm_pipeline._util.interruption import stop_if_signalled
from osm_pipeline._util.quoting import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, OutOfStep, UsageError
from osm_pipeline.export.net_changes import START_AGAIN, changes_after
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.export.table_rows import failure_of
from osm_pipeline.features.class_views import class_names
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
# The keys that every database compares alike.
_TEXT_KEY, _NUMBER_KEY = (
    re.compile(r"VARCHAR|ENUM\(.*", re.DOTALL),
    re.compile(r"\w*INT(EGER)?|DECIMAL.*|DOUBLE"),
)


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

    def named(self, classes: Collection[str], tables: Collection[str], reserved: str = "") -> list[str]:
        """The names of the tables that were asked for. The other side needs the name `reserved` itself."""
        known = class_names(self.db)
        if unknown := [name for name in classes if name not in known]:
            raise UsageError(f"There is no class {unknown[0]!r}.", f"Choose from: {', '.join(known)}.")
        named = [*(f"all_{name}" for name in classes), *tables]
        if unknown := [name for name in named if name not in self.tables or name == reserved]:
            others = [name for name in self.tables if name.partition("_")[2] not in known]
            raise UsageError(
                f"The published copy has no table {unknown[0]!r} to sync.",
                f"Choose from: {', '.join(others)}, all_CLASS, class_CLASS. "
                "A new product is there after `osm-pipeline refresh`.",
            )
        return named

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


@contextmanager
def published(home: Home) -> Iterator[Source]:
    """Open it under the sync's lock: one that has waited must not take the tables back to an older copy."""
    with sorting_on_disk(home, Path(tempfile.gettempdir())) as db:
        try:
            yield Source(db)
        except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's failures on as OSError
            stop_if_signalled()
            raise BadInput(
                f"The published copy could not be read: {str(error).splitlines()[0]}",
                "If memory ran out, raise store.memory_limit_mb. Otherwise run `osm-pipeline reconcile`.",
            ) from None


class SourceTable(ABC):
    primary_key: str | None = None
    is_in_degrees = True

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.db, self.name = source, source.db, name
        self.change_set_id = source.cursor.change_set_id

    @cached_property
    def types(self) -> dict[str, DuckDBPyType]:
        relation = self.db.connection.sql(self.rows)
        return dict(zip(relation.columns, relation.types, strict=True))

    @property
    def rows(self) -> str:
        return f"FROM {quoted(self.name)}"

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
        return int(self.db.value(f"SELECT count(*) FROM ({self.rows})"))

    def check_count(self, rows: int) -> None:
        if self.count() not in (rows, None):
            raise NeedsCopy("the recorded changes do not add up to the store's number of rows")

    @property
    def warnings(self) -> list[str]:
        if error := failure_of(self.db, self.name):
            return [error]
        is_behind = self.change_set_id < self.source.cursor.change_set_id
        return [f"The product {self.name} is still at change set {self.change_set_id}."] * is_behind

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
    is_in_degrees = False  # it may have used ST_Transform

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
        return sorted(tuple(filter(None, each)) for each in found if all(each))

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

    def _key_column(self, name: str) -> str | None:
        return next(
            (each for each in self.types if each.lower() == name.lower() and self._key_type(each)), None
        )

    def _key_type(self, column: str) -> pa.DataType | None:
        kind = str(self.types[column])
        return (
            pa.string() if _TEXT_KEY.fullmatch(kind) else pa.int64() if _NUMBER_KEY.fullmatch(kind) else None
        )

    def _typed(self, groups: pa.Table) -> pa.Table:
        typed = {}
        for name in groups.column_names:
            column = self._key_column(name)
            if not column or groups[name].type not in (pa.null(), self._key_type(column)):
                raise NeedsCopy(f"its column {name} has another type than the key of its edge")
            typed[column] = groups[name].cast(self._key_type(column))
        return pa.table(typed)
