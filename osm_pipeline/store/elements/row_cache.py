"""A cache of one table's rows by key, so that a transaction scans for each key once."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy

_MAX_BYTES = 64 << 20


class RowCache:
    """`read` gives the rows that the table has for some ascending, unique keys."""

    _rows: pa.Table
    _asked: Ints
    _held: Ints  # the keys of the rows that still hold, ascending
    _order: Ints  # where each of those is in `_rows`

    def __init__(self, key: str, schema: pa.Schema, read: Callable[[Ints], pa.Table]) -> None:
        self._key, self._schema, self._read = key, schema, read
        self._forget()

    def get(self, keys: Ints) -> pa.Table:
        """The rows that exist for these ascending, unique keys, in that order."""
        if self._rows.get_total_buffer_size() > _MAX_BYTES:
            self._forget()
        unknown = keys[~arrays.among(keys, self._asked)]
        if len(unknown):
            self._hold(self._read(unknown))
            self._asked = arrays.distinct(self._asked, unknown)
        starts = np.searchsorted(self._held, keys)
        counts = np.searchsorted(self._held, keys, side="right") - starts
        return self._rows.take(self._order[arrays.spans(starts, counts)])

    def add(self, rows: pa.Table) -> None:
        """Notes rows that were added beside any others of their keys."""
        self._hold(rows.filter(arrays.among(to_numpy(rows[self._key]), self._asked)))

    def replace(self, keys: Ints, rows: pa.Table) -> None:
        """Notes that these keys now have these rows."""
        kept = ~arrays.among(self._held, keys)
        self._held, self._order = self._held[kept], self._order[kept]
        self._hold(rows)
        self._asked = arrays.distinct(self._asked, keys)

    def _hold(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        held = np.concatenate([self._held, to_numpy(rows[self._key])])
        order = np.concatenate([self._order, np.arange(len(rows)) + len(self._rows)])
        ascending = np.argsort(held, kind="stable")
        self._held, self._order = held[ascending], order[ascending]
        rows = rows.select(self._schema.names).cast(self._schema)
        self._rows = pa.concat_tables([self._rows, rows] if len(self._rows) else [rows]).combine_chunks()

    def _forget(self) -> None:
        self._rows = self._schema.empty_table()
        self._asked = self._held = self._order = arrays.NO_KEYS
