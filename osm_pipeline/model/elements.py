"""The Arrow form in which OSM elements travel between files, the store and the row builder."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

UNITS_PER_DEGREE = 10_000_000
# The characters that XML 1.0 cannot carry, and that OpenStreetMap therefore refuses.
NOT_IN_XML = "\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff"
TAGS = pa.map_(pa.string(), pa.string())

CONTENT = pa.schema(
    [
        ("key", pa.int64()),
        ("version", pa.int32()),  # 0 when the file has none
        ("tags", TAGS),
        ("x", pa.int32()),
        ("y", pa.int32()),
        ("refs", pa.list_(pa.int64())),  # a way's node ids, or a relation's member keys
        ("roles", pa.list_(pa.string())),
    ]
)
"""What the store keeps of an element."""

SUBSTANCE = ("visible", "tags", "x", "y", "refs", "roles")
"""What makes two versions differ, apart from their numbers."""

AUTHORSHIP = pa.schema(
    [("changeset", pa.int64()), ("mapper", pa.string()), ("edited_at", pa.timestamp("us", "UTC"))]
)

ELEMENTS = pa.schema([*CONTENT, ("visible", pa.bool_()), *AUTHORSHIP])
"""An element as a file gives it; `visible` is false for a delete."""


def as_elements(table: pa.Table) -> pa.Table:
    """`table` in the full form, with NULL for the columns that it lacks."""
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in ELEMENTS
    ]
    return pa.Table.from_arrays(columns, schema=ELEMENTS)


def emptied(elements: pa.Table, chosen: NDArray[np.bool_]) -> pa.Table:
    """With the chosen ones as deletes."""
    if not chosen.any():
        return elements
    deletes = as_elements(
        elements.select(["key", "version"]).append_column("visible", [~np.ones_like(chosen)])
    )
    return pa.concat_tables([elements, deletes]).take(np.arange(len(chosen)) + len(chosen) * chosen)
