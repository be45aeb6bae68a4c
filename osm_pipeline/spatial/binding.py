"""Gives DuckDB the declared functions: each as an Arrow function, with a macro under its public name."""

from collections import defaultdict
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Objects, to_numpy
from osm_pipeline.spatial import nearby
from osm_pipeline.spatial.declarations import (
    FOR_MACROS,
    FUNCTIONS,
    GEOMETRY,
    MACROS,
    PARTS,
    TABLE_MACROS,
    Function,
)
from osm_pipeline.store.database import Database

_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "DOUBLE": pa.float64(),
    "BIGINT": pa.int64(),
    "VARCHAR": pa.string(),
    PARTS: pa.list_(pa.struct({"path": pa.list_(pa.int32()), "wkb": pa.binary()})),
}


def add_functions(db: Database) -> None:
    """The Arrow functions then belong to all of the database's connections, and the macros to this one."""
    connection: Any = db.connection  # its stubs do not allow for types that are given as text
    if db.has_spatial_functions:
        return
    for each in (*FUNCTIONS, *FOR_MACROS):
        connection.create_function(
            f"_{each.name}",
            _on_arrow(each),
            list(each.parameters.values()),
            each.result,
            type="arrow",
            null_handling="special",
        )
    for name, (function, parameters, result) in nearby.ARROW_FUNCTIONS.items():
        connection.create_function(name, function, parameters, result, type="arrow")
    add_macros(db)
    db.has_spatial_functions = True


def add_macros(db: Database) -> None:
    """An extension that the user has loaded keeps the names that it has."""
    overloads: dict[str, list[str]] = defaultdict(list)
    for each in FUNCTIONS:
        names = ", ".join(each.parameters)
        # DuckDB can test the boxes without calling Python, and does so first in a join.
        call = f"{'a && b AND ' if each.needs_boxes_to_meet else ''}_{each.name}({names})"
        overloads[each.name].append(f"({names}) AS ({call})")
    for head, body in MACROS.items():
        name, bracket, parameters = head.partition("(")
        overloads[name].append(f"{bracket}{parameters} AS ({body})")
    taken = []
    if db.value("SELECT bool_or(loaded) FROM duckdb_extensions() WHERE extension_name = 'spatial'"):
        taken = db.value("SELECT list(lower(function_name)) FROM duckdb_functions() WHERE internal")
    macros = (f"{name}{', '.join(each)}" for name, each in overloads.items() if name.lower() not in taken)
    # A user's own macro of the same name stays too.
    db.execute(
        ";".join(f"CREATE TEMP MACRO IF NOT EXISTS {each}" for each in (*macros, *TABLE_MACROS, nearby.MACRO))
    )


def _on_arrow(declared: Function) -> Callable[..., pa.Array]:
    def call(*columns: pa.ChunkedArray) -> pa.Array:
        known = np.logical_and.reduce([to_numpy(column.is_valid()) for column in columns])
        rows = pa.array(np.cumsum(known) - 1, mask=~known)
        if not known.any():
            return pa.nulls(len(known), _ARROW_TYPES.get(declared.result, pa.binary()))
        values = (
            _decoded(arrays.contiguous(column if known.all() else column.filter(known)), kind)
            for column, kind in zip(columns, declared.parameters.values(), strict=True)
        )
        return _encoded(declared.call(*values), declared.result).take(rows)

    # DuckDB counts the parameters.
    parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in declared.parameters]
    call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return call


def _decoded(column: pa.Array, kind: str) -> Any:
    if kind == GEOMETRY:
        return _shapes(column)
    if kind == f"{GEOMETRY}[]":
        offsets, items = arrays.ragged(column)
        return np.split(shapely.from_wkb(items.to_numpy(zero_copy_only=False)), offsets[1:-1])
    return to_numpy(column)


def _shapes(column: pa.Array) -> Objects:
    """A join repeats one side's geometry, so each is parsed once, and prepared if it comes often."""
    coded = column.dictionary_encode()
    shapes: Objects = shapely.from_wkb(coded.dictionary.to_numpy(zero_copy_only=False))
    shapely.prepare(shapes[np.bincount(indices := to_numpy(coded.indices)) > 8])
    return shapes.take(indices)


def _encoded(values: Any, kind: str) -> pa.Array:
    if kind == GEOMETRY:
        return pa.array(shapely.to_wkb(np.fromiter(values, object), byte_order=1, flavor="iso"), pa.binary())
    return pa.array(values, _ARROW_TYPES[kind], mask=np.isnan(values) if kind == "DOUBLE" else None)
