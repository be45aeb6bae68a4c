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


class Source:
    """What a view reads. DuckDB keeps it until the transaction ends, so it lets go of its table sooner."""

    def __init__(self, table: Any) -> None:
        self.schema, self.table = table.schema, table

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


@contextmanager
def showing(connection: duckdb.DuckDBPyConnection, tables: Mapping[str, Any]) -> Iterator[None]:
    """Makes each table readable by its name."""
    sources = {name: Source(table) for name, table in tables.items()}
    try:
        for name, source in sources.items():
            connection.register(name, source)
        yield
    finally:
        for name, source in sources.items():
            source.table = None
            with suppress(duckdb.Error):  # must not hide the failure that aborted a transaction
                connection.unregister(name)
