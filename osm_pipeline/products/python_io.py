"""What a product in Python gets and gives: a read-only connection, and rows."""

import glob
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, Self

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.model.elements import TAGS
from osm_pipeline.products.query.tree import with_files_from
from osm_pipeline.products.surroundings import ScopeViews
from osm_pipeline.products.user_code import prefer_neighbours, running_user_code
from osm_pipeline.spatial.binding import add_macros
from osm_pipeline.store.database import Database

_TAKING_SQL = ("execute", "executemany", "sql", "query", "from_query")
_READING_FILES = ("read_csv", "read_json", "read_parquet", "from_csv_auto", "from_parquet")
_WITHOUT_EFFECT = ("begin", "commit", "rollback", "checkpoint", "close")
_FILE, _MOST_FILES = re.compile(r"[^\0]{1,4000}\.\w+"), 100
_REFUSED = ("TRANSACTION", "SET", "PRAGMA", "ATTACH", "DETACH")


class ReadOnlyConnection:
    """Acts as DuckDB's connection does, within a read-only transaction that it cannot leave.

    It shares the writer's database, so it cannot change a setting either. That guards against mistakes only.
    """

    def __init__(self, db: Database, folder: Path, note: Callable[[str], None]) -> None:
        """Relative paths start at `folder`. Before each read, `note` gets a query that stands for it."""
        self._connection, self._folder, self._note = db.connection, folder, note
        add_macros(db)
        self._connection.execute("BEGIN TRANSACTION READ ONLY")

    def __getattr__(self, name: str) -> Any:
        if name in _WITHOUT_EFFECT:
            return lambda: self
        member = getattr(self._connection, name)
        return self._guarded(name, member) if callable(member) else member

    def cursor(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        pass

    def _checked(self, sql: str) -> str:
        statements = self._connection.extract_statements(sql)
        for statement in statements:
            if statement.type.name in _REFUSED:
                raise duckdb.PermissionException(f"the connection is read-only: {statement.query.strip()}")
        queries = [with_files_from(self._folder, each.query) for each in statements]
        for query in queries:
            self._note(query)
        return sql if queries == [each.query for each in statements] else "\n;".join(queries)

    def _note_files(self, parameters: object) -> None:
        """A query's text does not show a file that it is given as a parameter."""
        if isinstance(parameters, dict | list | tuple):
            for each in parameters.values() if isinstance(parameters, dict) else parameters[:_MOST_FILES]:
                self._note_files(each)
        elif isinstance(parameters, str) and _FILE.fullmatch(parameters) and glob.glob(parameters):  # noqa: PTH207
            self._note(f"FROM read_blob({literal(Path(parameters).absolute())})")

    def _guarded(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if name in _TAKING_SQL:
                given = arguments[0] if arguments else options.pop("query")
                arguments = (self._checked(getattr(given, "query", given)), *arguments[1:])
                self._note_files([*arguments[1:], *options.values()])
            elif name in ("table", "view", "table_function"):
                table = arguments[0] if arguments else next(iter(options.values()))
                self._note(f"FROM {table}{'()' if name == 'table_function' else ''}")
            elif name in _READING_FILES and arguments and isinstance(arguments[0], str | Path | list):
                given = arguments[0] if isinstance(arguments[0], list) else arguments[:1]
                paths = [str(each if "://" in str(each) else self._folder / each) for each in given]
                arguments = (paths, *arguments[1:])
                for path in paths:
                    self._note(f"FROM read_blob({literal(path)})")
            result = method(*arguments, **options)
            return self if result is self._connection else result

        return call


class LookingConnection(ReadOnlyConnection):
    """For a `keep_open` function, which no edge holds to a distance."""

    def __init__(self, db: Database, folder: Path, views: ScopeViews) -> None:
        super().__init__(db, folder, views.add_for)
        self._views = views

    def look_around(
        self,
        shapes: Iterable[shapely.Geometry],
        radius_m: float = 0,
        classes: str | Collection[str] | None = None,
    ) -> None:
        """Fills `scope_feature` and `scope_way_node` with at least the features so near to the shapes."""
        classes = [classes] if isinstance(classes, str) else classes
        self._views.move_to(np.array([*filter(None, shapes)], object), radius_m, classes)


def call_with(
    connection: ReadOnlyConnection,
    place: str,
    function: Callable[..., Any],
    name: str,
    given: pa.Table | None,
) -> tuple[pa.Table, str]:
    """What the user's function returns for `given`, which its connection has as the table `name`."""
    if given is not None:
        connection.register(name, given)
    with running_user_code(place):
        prefer_neighbours(function.__module__)
        return rows_of(function(given, connection), given)


def rows_of(result: Any, scope: pa.Table | None) -> tuple[pa.Table, str]:
    """The rows, and the list for a SELECT from them."""
    if isinstance(result, pd.DataFrame):
        rows, geometries = _from_frame(result)
    elif hasattr(result, "__arrow_c_stream__"):
        rows, geometries = _from_arrow(pa.table(result))
    else:
        raise TypeError(f"it returned {type(result).__name__}, not an Arrow table or a DataFrame")
    if not rows.num_columns:
        if scope is None:
            raise TypeError("it returned no columns, which even an empty result needs")
        rows = scope.slice(0, 0)
    columns = (
        f"ST_GeomFromWKB({quoted(name)}) AS {quoted(name)}" if name in geometries else quoted(name)
        for name in rows.column_names
    )
    return rows, ", ".join(columns)


def _from_arrow(rows: pa.Table) -> tuple[pa.Table, list[str]]:
    """DuckDB knows the shapes that it has marked itself, and these are the plain bytes."""
    binary = (pa.binary(), pa.large_binary(), pa.binary_view())
    plain = (each for each in rows.schema if b"ARROW:extension:name" not in (each.metadata or {}))
    return rows, [each.name for each in plain if each.name in ("geom", "geometry") and each.type in binary]


def _from_frame(frame: pd.DataFrame) -> tuple[pa.Table, list[str]]:
    """An index with a name, as grouping leaves, becomes a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    columns, geometries = {}, []
    for name, values in frame.items():
        first = next(iter(values.dropna().head(1)), None)
        if values.dtype.name == "geometry" or isinstance(first, shapely.Geometry):
            shapes: Any = values.array
            shapes = shapes.to_crs(4326) if getattr(shapes, "crs", None) else shapes
            known = [each if isinstance(each, shapely.Geometry) else None for each in shapes]
            wkb = shapely.to_wkb(known, flavor="iso")
            columns[str(name)] = pa.array(wkb, pa.binary())
            geometries.append(str(name))
        elif name in ("geom", "geometry") and isinstance(
            first, bytes | bytearray
        ):  # as DuckDB gives them to pandas
            columns[str(name)] = pa.array(values, pa.binary(), from_pandas=True)
            geometries.append(str(name))
        else:
            is_map = name == "tags" and isinstance(first, dict)
            columns[str(name)] = pa.array(values, TAGS if is_map else None, from_pandas=True)
    return pa.table(columns), geometries
