"""Turns what a Python product returns into an Arrow table, with its geometry in longitude and latitude."""

from typing import Any

import pandas as pd
import pyarrow as pa
import shapely

from osm_pipeline._util.sql_text import quoted
from osm_pipeline.model.elements import TAGS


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
