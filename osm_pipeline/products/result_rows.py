"""Turns what a Python product returns into an Arrow table, with its geometry in longitude and latitude."""

from typing import Any

import pandas as pd
import pyarrow as pa
import shapely

from osm_pipeline._util.sql_text import quoted


def rows_of(result: Any) -> tuple[pa.Table, str]:
    """The rows, and the list for a SELECT from them."""
    if isinstance(result, pd.DataFrame):
        rows, geometries = _from_frame(result)
    elif hasattr(result, "__arrow_c_stream__"):
        rows, geometries = pa.table(result), []
    else:
        raise TypeError(f"it returned {type(result).__name__}, not an Arrow table or a DataFrame")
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
        else:
            columns[str(name)] = pa.array(values, from_pandas=True)
    return pa.table(columns), geometries
