"""Orders a load's feature rows for storage.

DuckDB packs a row group of one geometry type as plain coordinates, in a third of the space of WKB. And
with neighbours stored together, one edit or one tile reads few row groups.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.arrays import Ints, numbers
from osm_pipeline.store.database import ROW_GROUP_SIZE, Database

_HELD_ROWS = 4 * ROW_GROUP_SIZE
_HELD_BYTES = 96 << 20
_AREAS = 0  # administrative areas stay together too, as every diff looks them up


def pack_full_row_groups(db: Database) -> None:
    """Lets this connection pack geometry, in full row groups alone: nothing is ever appended to those."""
    db.execute(f"SET geometry_minimum_shredding_size = {ROW_GROUP_SIZE}")


def clustered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, in runs of one geometry type that are each in spatial order. Holds little at a time."""
    held: dict[int, list[pa.Table]] = defaultdict(list)
    for table in tables:
        types = np.where(numbers(table["admin_level"].is_valid()), _AREAS, _geometry_types(table))
        for each in np.unique(types).tolist():
            held[each].append(table.filter(types == each))
            rows = pa.concat_tables(held[each])
            if len(rows) >= _HELD_ROWS or rows.nbytes >= _HELD_BYTES:
                whole_groups = len(rows) // ROW_GROUP_SIZE * ROW_GROUP_SIZE or len(rows)
                held[each] = [rows.slice(whole_groups)]
                yield _in_spatial_order(rows.slice(0, whole_groups))
    for each in sorted(held, reverse=True):
        if rows := pa.concat_tables(held.pop(each)):
            yield _in_spatial_order(rows)


def _geometry_types(table: pa.Table) -> Ints:
    """The type code in the second byte of each little-endian WKB."""
    if not len(table):
        return arrays.NO_KEYS
    wkb = arrays.whole(table["geom"])
    _, offsets, data = wkb.buffers()
    starts = np.frombuffer(offsets, np.int32)[wkb.offset : wkb.offset + len(wkb)]
    return np.frombuffer(data, np.uint8)[starts + 1].astype(np.int64)


def _in_spatial_order(rows: pa.Table) -> pa.Table:
    """Along a Z curve, and in a chunk for each row group so that DuckDB can write them side by side."""
    x, y = (
        ((numbers(rows[name]) + 180) * 2**20 / 361).astype(np.int64) for name in ("point_lon", "point_lat")
    )
    curve = sum((x >> bit & 1) << 2 * bit | (y >> bit & 1) << 2 * bit + 1 for bit in range(20))
    ordered = rows.take(np.argsort(curve, kind="stable"))
    return pa.Table.from_batches(ordered.to_batches(ROW_GROUP_SIZE))
