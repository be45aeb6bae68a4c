"""Reads what the store has for some features, in the row builder's form."""

from collections.abc import Callable

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints
from osm_pipeline.features.rows import FEATURES, PROBLEMS
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.index.rows_before import RowsBefore

_STORED = pa.schema([*FEATURES, ("snapshot_key", pa.int64()), ("row", pa.int64())])
_PROBLEMS = f"SELECT {', '.join(PROBLEMS.names)} FROM feature_problem"

Stored = tuple[pa.Table, pa.Table]
"""Rows of `fact_feature`, with `snapshot_key` and their ids as `row`; and rows of `feature_problem`."""


class StoredRows:
    """Keys given to its methods are ascending and unique."""

    def __init__(self, rows: RowsBefore) -> None:
        self._db, self._rows = rows.db, rows
        self._early: tuple[Ints, Callable[[], Stored]] | None = None

    def read_ahead(self, keys: Ints) -> None:
        """Reads in the background, for a next call of `of` that has at least these keys."""
        rows = self._rows.start_finding(keys)
        self._early = keys, self._db.meanwhile(lambda: self._read(keys, rows()))

    def of(self, keys: Ints) -> Stored:
        early, self._early = self._early, None
        if not early or not arrays.among(early[0], keys).all():
            return self._read(keys, self._rows.right_for(keys))
        if len(keys) == len(early[0]):
            return early[1]()
        features, problems = early[1]()
        rest = self._read(keys[~arrays.among(keys, early[0])], self._rows.right_for(keys))
        return pa.concat_tables([features, rest[0]]), pa.concat_tables([problems, rest[1]])

    def _read(self, keys: Ints, rows: FeatureRows) -> Stored:
        features = rows.read_keys("* REPLACE (ST_AsWKB(geom) AS geom), rowid AS row", keys)
        wanted, tables = among_keys("feature_key", keys)
        problems = self._db.arrow(f"{_PROBLEMS} WHERE {wanted}", **tables)
        return features.select(_STORED.names).cast(_STORED), problems.cast(PROBLEMS)
