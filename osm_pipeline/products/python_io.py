"""What a product in Python gets and gives: a read-only connection, and rows."""

from collections.abc import Callable
from typing import Any, Self

import duckdb
import pandas as pd
import pyarrow as pa
import shapely

from osm_pipeline._util.quoting import quoted
from osm_pipeline.model.elements import TAGS
from osm_pipeline.store.database import Database

_TAKING_SQL = ("execute", "executemany", "sql", "query", "from_query")
_WITHOUT_EFFECT = ("begin", "commit", "rollback", "checkpoint", "close")
_REFUSED = ("TRANSACTION", "SET", "PRAGMA", "ATTACH", "DETACH")


class ReadOnlyConnection:
    """Acts as DuckDB's connection does, within a read-only transaction that it cannot leave.

    It shares the writer's database, so it cannot change a setting either. That guards against mistakes only.
    """

    def __init__(self, db: Database) -> None:
        self._connection = db.connection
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

    def _guarded(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if name in _TAKING_SQL:
                for statement in self._connection.extract_statements(
                    arguments[0] if arguments else options["query"]
                ):
                    if statement.type.name in _REFUSED:
                        raise duckdb.PermissionException(
                            f"the connection is read-only: {statement.query.strip()}"
                        )
            result = method(*arguments, **options)
            return self if result is self._connection else result

        return call


def rows_of(result: Any, scope: pa.Table | None) -> tuple[pa.Table, str]:
    """The rows, and the list for a SELECT from them."""
    if isinstance(result, pd.DataFrame):
        rows, geometries = _from_frame(result)
    elif hasattr(result, "__arrow_c_stream__"):
        rows, geometries = pa.table(result), []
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
