"""A connection to one DuckDB file, with Arrow tables as named parameters."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import duckdb

from osm_pipeline._util.interruption import open_databases
from osm_pipeline._util.quoting import literal
from osm_pipeline._util.threads import OrderedWork
from osm_pipeline.store.arrow_views import Source, showing

# Readable by DuckDB 1.5, so that publishing is a file copy. Small row groups keep checkpoints short.
ROW_GROUP_SIZE = 16384
_WRITE_OPTIONS = f"STORAGE_VERSION 'v1.5.0', ROW_GROUP_SIZE {ROW_GROUP_SIZE}"
# Nobody recovers a scratch file after a crash, so a log would only write everything twice.
SCRATCH_OPTIONS = f"{_WRITE_OPTIONS}, RECOVERY_MODE 'no_wal_writes'"
SETTINGS = {
    "autoinstall_known_extensions": False,
    "checkpoint_threshold": "128MiB",
    # The rows that diffs add to fact_feature are soon read and replaced, so compressing them only takes time.
    "zstd_min_string_length": 1 << 30,
    # DuckDB 2.0 can crash on appending to a row group that it has packed as plain coordinates.
    "geometry_minimum_shredding_size": -1,
}

_LARGE_BYTES = 4 << 20

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any] | None


class Database:
    """Keyword arguments to a query are Arrow tables, readable by that name for that query."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, path: Path) -> None:
        self._connection = connection
        self.path = path
        self._background: OrderedWork | None = None  # only within a transaction
        self._insert_views: dict[str, Source] = {}  # making one costs a third of a small insert
        self.has_spatial_functions = False
        open_databases.add(self)

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        self.wait()
        return self._connection

    def wait(self) -> None:
        """Waits for the statements in the background, and raises the failure of any."""
        if self._background:
            self._background.wait()

    @classmethod
    def open(
        cls,
        path: Path,
        *,
        read_only: bool = False,
        memory_limit_mb: int = 0,
        spill: Path | None = None,
        is_scratch: bool = False,
    ) -> Self:
        # A private instance each time: a shared one would go on showing a file that has been replaced.
        config: dict[str, Any] = {**SETTINGS, "temp_directory": str(spill or "")}
        if memory_limit_mb:
            config["memory_limit"] = f"{memory_limit_mb}MiB"
        connection = duckdb.connect(config=config)
        try:
            options = "READ_ONLY" if read_only else SCRATCH_OPTIONS if is_scratch else _WRITE_OPTIONS
            connection.execute(
                f"ATTACH {literal(path)} AS osm ({options}); USE osm;"
                "SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false;"
                "SET GLOBAL python_enable_replacements = false"
            )
        except BaseException:
            connection.close()
            raise
        return cls(connection, path)

    def cursor(self) -> "Database":
        """Another connection, which does not see the changes of this one's open transaction."""
        other = Database(self.connection.cursor(), self.path)
        other.execute("USE osm; SET enable_progress_bar = false")
        return other

    def interrupt(self) -> None:
        """Stops the running query. Another thread may call it."""
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def execute(self, sql: str, parameters: Parameters = None, **tables: Any) -> None:
        with self._registered(tables):
            self.connection.execute(sql, parameters)

    def rows(self, sql: str, parameters: Parameters = None, **tables: Any) -> list[tuple[Any, ...]]:
        with self._registered(tables):
            return self.connection.execute(sql, parameters).fetchall()

    def records(self, sql: str, parameters: Parameters = None, **tables: Any) -> list[dict[str, Any]]:
        with self._registered(tables):
            result = self.connection.execute(sql, parameters)
            names = [column[0] for column in result.description or ()]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def value(self, sql: str, parameters: Parameters = None, **tables: Any) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.rows(sql, parameters, **tables)
        return rows[0][0] if rows else None

    def arrow(self, sql: str, parameters: Parameters = None, **tables: Any) -> Any:
        """The result as an Arrow table."""
        with self._registered(tables):
            return self.connection.sql(sql, params=parameters).to_arrow_table()

    def meanwhile(self, statements: Callable[[], T]) -> Callable[[], T]:
        """Within a transaction, runs statements on another thread, since DuckDB needs no lock of Python's.

        They still run in the order in which they were given, and a later statement raises their failure.
        Call the returned function for their result.
        """
        if self._background:
            return self._background.submit(statements).result
        result = statements()
        return lambda: result

    def write(self, sql: str, parameters: Parameters = None, **tables: Any) -> None:
        """Like `execute`, but within a transaction it does not wait."""
        self._wait_if_large(*tables.values())
        self.meanwhile(partial(self.execute, sql, parameters, **tables))

    def append(self, table: str, rows: Any, columns: str = "*") -> None:
        """Inserts these columns of an Arrow table by name, as `write` does."""
        if len(rows):
            self._wait_if_large(rows)
            self.meanwhile(partial(self._insert, table, rows, columns))

    def _insert(self, table: str, rows: Any, columns: str) -> None:
        view = "_new_" + re.sub(r"\W", "_", table)
        if not (source := self._insert_views.get(view)) or source.schema != rows.schema:
            self.connection.register(view, source := Source(rows))
            self._insert_views[view] = source
        try:
            source.table = rows
            self.execute(f"INSERT INTO {table} BY NAME SELECT {columns} FROM {view}")
        finally:
            source.table = None

    def _wait_if_large(self, *tables: Any) -> None:
        """So that large tables do not pile up in memory."""
        if sum(table.get_total_buffer_size() for table in tables) > _LARGE_BYTES:
            self.wait()

    def has_table(self, name: str) -> bool:
        """Whether there is a table or view of this lower-case name."""
        sql = """
            SELECT count(*) FROM (SELECT database_name, schema_name, table_name FROM duckdb_tables()
                                  UNION ALL SELECT database_name, schema_name, view_name FROM duckdb_views())
            WHERE database_name = current_database() AND schema_name = 'main' AND lower(table_name) = ?
        """
        return bool(self.value(sql, [name]))

    def clock(self) -> datetime:
        """The time to record. SQL's now() stands still inside a transaction."""
        return datetime.now(UTC)

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        self.execute("BEGIN")
        self._background = background = OrderedWork()
        try:
            try:
                yield
                background.wait()
            finally:
                background.stop()  # first, or a statement that came after the rollback would commit by itself
                self._background = None
            self._insert_views = self._insert_views if commit else {}  # a rollback drops the new ones
            self.execute("COMMIT" if commit else "ROLLBACK")
        except BaseException:
            self._insert_views = {}
            with suppress(duckdb.Error):  # a failed commit has already rolled back
                self._connection.execute("ROLLBACK")
            raise

    def _registered(self, tables: Mapping[str, Any]) -> AbstractContextManager[None]:
        return showing(self.connection if tables else self._connection, tables)
