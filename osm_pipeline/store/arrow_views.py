"""Gives Arrow tables and lists of keys to DuckDB's queries."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import duckdb

_MOST_LISTED_KEYS = 64


def key_table(keys: Any) -> Any:
    """Some keys as an Arrow table, to give to a query."""
    import pyarrow as pa  # not at the top, since a reader that needs no Arrow starts faster without it

    return pa.table({"key": keys})


def among_keys(column: str, keys: Any, *, as_join: bool = False) -> tuple[str, dict[str, Any]]:
    """A condition that `column` is one of these integers, and the tables to give to its query.

    A few are written out, which is quicker than a table. DuckDB tests such a list only after reading
    every column, so a query for wide rows should ask for a join.
    """
    if len(keys) > _MOST_LISTED_KEYS:
        return f"{column} IN (FROM wanted)", {"wanted": key_table(keys)}
    listed = ", ".join(map(str, keys.tolist())) or "NULL::BIGINT"
    return f"{column} IN ({f'SELECT unnest([{listed}])' if as_join else listed})", {}


class _Source:
    """What a view reads. DuckDB keeps it until the transaction ends, so it lets go of its table sooner."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self.table: Any = None

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class ArrowViews:
    """The temporary views through which one connection reads Arrow tables."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._sources: dict[str, _Source] = {}
        self._prepared: dict[str, str | None] = {}  # None for a statement that has run once

    @contextmanager
    def showing(self, tables: Mapping[str, Any]) -> Iterator[None]:
        """Makes each table readable by its name. A view is used again for a table with the same columns."""
        try:
            for name, table in tables.items():
                if name not in self._sources or self._sources[name].schema != table.schema:
                    self._sources[name] = _Source(table.schema)
                    self._connection.register(name, self._sources[name])
                    self._prepared = dict.fromkeys(self._prepared)  # DuckDB would plan them anew each time
                self._sources[name].table = table
            yield
        finally:
            for name in tables.keys() & self._sources.keys():
                self._sources[name].table = None

    def planned_once(self, insert: str) -> str:
        """A statement that does what this INSERT from a view does. A small one is mostly planning."""
        if insert not in self._prepared:
            self._prepared[insert] = None
            return insert
        if not self._prepared[insert]:
            name = f"_insert_{[*self._prepared].index(insert)}"
            # A plan that the optimizer has seen holds only for the rows of that moment.
            self._connection.execute("PRAGMA disable_optimizer")
            try:
                self._connection.execute(f"PREPARE {name} AS {insert}")
            finally:
                with suppress(duckdb.Error):  # must not hide the failure
                    self._connection.execute("PRAGMA enable_optimizer")
            self._prepared[insert] = f"EXECUTE {name}"
        return str(self._prepared[insert])

    def close(self) -> None:
        while self._sources:
            with suppress(duckdb.Error):  # must not hide the failure that aborted a transaction
                self._connection.unregister(self._sources.popitem()[0])
