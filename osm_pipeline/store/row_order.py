"""Orders a load's rows for storage.

DuckDB packs a row group of one geometry type as plain coordinates, in a third of the space of WKB. And
with neighbours stored together, one edit or one tile reads few row groups.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.z_order import z_order
from osm_pipeline.store.database import ROW_GROUP_SIZE, SETTINGS, Database

_HELD_ROWS = 2 * ROW_GROUP_SIZE
_HELD_BYTES = 96 << 20
_LINE, _POLYGON, _MIXED = 2, 3, 0  # the first two are WKB's type codes


def pack_full_row_groups(db: Database) -> None:
    """Lets this connection pack geometry, in full row groups alone: nothing is ever appended to those."""
    db.execute(f"SET geometry_minimum_shredding_size = {ROW_GROUP_SIZE}")
    db.execute("SET zstd_min_string_length = 128")  # reaches row groups in which a few geometries are large


def stop_packing(db: Database) -> None:
    """Writes out what was loaded, and readies the same connection for diffs."""
    db.execute("CHECKPOINT")
    for name in ("geometry_minimum_shredding_size", "zstd_min_string_length"):
        db.execute(f"SET {name} = {SETTINGS[name]}")


class WholeRowGroups:
    """Fills a table without leaving partial row groups, which later checkpoints would merge."""

    def __init__(self, db: Database, table: str) -> None:
        self._db, self._table = db, table
        self._held: list[pa.Table] = []

    def append(self, rows: pa.Table) -> None:
        self._held += [rows] if len(rows) else []
        if sum(map(len, self._held)) >= ROW_GROUP_SIZE:
            rows = pa.concat_tables(self._held).combine_chunks()
            self._held = [_copy(rows.slice(_in_whole_groups(rows)))]
            self._db.append(self._table, rows.slice(0, _in_whole_groups(rows)))

    def flush(self) -> None:
        if self._held:
            self._db.append(self._table, pa.concat_tables(self._held).combine_chunks())
        self._held = []


def clustered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, in runs of lines, of polygons or of the rest, each in spatial order.

    It holds little at a time, so the tables should come roughly in spatial order too.
    """
    held: dict[int, list[pa.Table]] = defaultdict(list)
    for table in tables:
        runs = _runs_of(table)
        for each in np.unique(runs).tolist():
            held[each].append(table.filter(runs == each))
            rows = pa.concat_tables(held[each])
            if len(rows) >= _HELD_ROWS or rows.nbytes >= _HELD_BYTES:
                whole_groups = _in_whole_groups(rows) or len(rows)
                held[each] = [_copy(rows.slice(whole_groups))]
                yield _in_spatial_order(rows.slice(0, whole_groups))
    rest = []
    while held:
        rows = pa.concat_tables(held.popitem()[1])
        if whole_groups := _in_whole_groups(rows):
            yield _in_spatial_order(rows.slice(0, whole_groups))
        rest.append(rows.slice(whole_groups))
    # One table, as DuckDB would soon merge a second partial row group with full ones, and unpack those.
    if rest:
        yield _in_spatial_order(pa.concat_tables(rest))


def _in_whole_groups(rows: pa.Table) -> int:
    return len(rows) // ROW_GROUP_SIZE * ROW_GROUP_SIZE


def _copy(rows: pa.Table) -> pa.Table:
    """A slice would keep all the rows around it in memory."""
    return rows.take(np.arange(len(rows)))


def _runs_of(table: pa.Table) -> Ints:
    """Reading one row unpacks the 2,047 around it. So bulky routes and boundaries go among the points."""
    wkb, offsets = arrays.bytes_of(table["geom"])
    types = wkb[offsets[:-1] + 1].astype(np.int64)  # the second byte of little-endian WKB
    return np.where((types == _LINE) | (types == _POLYGON), types, _MIXED)


def _in_spatial_order(rows: pa.Table) -> pa.Table:
    """With a chunk for each row group, so that DuckDB can write them side by side."""
    curve = z_order(to_numpy(rows["point_lon"]), to_numpy(rows["point_lat"]), 20)
    ordered = rows.take(np.argsort(curve, kind="stable"))
    return pa.Table.from_batches(ordered.to_batches(ROW_GROUP_SIZE), rows.schema)
