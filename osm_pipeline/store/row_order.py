"""Orders a load's feature rows for storage.

DuckDB packs a row group of one geometry type as plain coordinates, in a third of the space of WKB. And
with neighbours stored together, one edit or one tile reads few row groups.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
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
        types = np.where(to_numpy(table["admin_level"].is_valid()), _AREAS, _geometry_types(table))
        for each in np.unique(types).tolist():
            held[each].append(table.filter(types == each))
            rows = pa.concat_tables(held[each])
            if len(rows) >= _HELD_ROWS or rows.nbytes >= _HELD_BYTES:
                whole_groups = _in_whole_groups(rows) or len(rows)
                held[each] = [_copy(rows.slice(whole_groups))]
                yield _in_spatial_order(rows.slice(0, whole_groups))
    areas = held.pop(_AREAS, [])
    # Reading one row unpacks the 2,047 around it. So the bulky types, which rarely fill a row group,
    # go in among what is left of the others.
    rest = []
    while held:
        rows = pa.concat_tables(held.popitem()[1])
        if whole_groups := _in_whole_groups(rows):
            yield _in_spatial_order(rows.slice(0, whole_groups))
        rest.append(rows.slice(whole_groups))
    # One table, as DuckDB would soon merge a second partial row group with full ones, and unpack those.
    if last := [_in_spatial_order(pa.concat_tables(parts)) for parts in (areas, rest) if parts]:
        yield _in_row_groups(pa.concat_tables(last).combine_chunks())


def _in_whole_groups(rows: pa.Table) -> int:
    return len(rows) // ROW_GROUP_SIZE * ROW_GROUP_SIZE


def _copy(rows: pa.Table) -> pa.Table:
    """A slice would keep all the rows around it in memory."""
    return rows.take(np.arange(len(rows)))


def _geometry_types(table: pa.Table) -> Ints:
    """The type code in the second byte of each little-endian WKB."""
    wkb, offsets = arrays.bytes_of(table["geom"])
    return wkb[offsets[:-1] + 1].astype(np.int64)


def _in_spatial_order(rows: pa.Table) -> pa.Table:
    """Along a Z curve."""
    x, y = (
        ((to_numpy(rows[name]) + 180) * 2**20 / 361).astype(np.int64) for name in ("point_lon", "point_lat")
    )
    curve = sum((x >> bit & 1) << 2 * bit | (y >> bit & 1) << 2 * bit + 1 for bit in range(20))
    return _in_row_groups(rows.take(np.argsort(curve, kind="stable")))


def _in_row_groups(rows: pa.Table) -> pa.Table:
    """A chunk for each row group, so that DuckDB can write them side by side."""
    return pa.Table.from_batches(rows.to_batches(ROW_GROUP_SIZE), rows.schema)
