"""Reads what the store has for some features, in the row builder's form."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.features.rows import FEATURES, PROBLEMS
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.index.rows_before import RowsBefore

_STORED = pa.schema([*FEATURES, ("snapshot_key", pa.int64()), ("row", pa.int64())])
_PROBLEMS = f"SELECT {', '.join(PROBLEMS.names)} FROM feature_problem"

Stored = tuple[pa.Table, pa.Table]
"""Rows of `fact_feature`, with `snapshot_key` and their ids as `row`; and rows of `feature_problem`."""


def read_stored(rows: FeatureRows, keys: Ints) -> Stored:
    features = rows.read_keys("* REPLACE (ST_AsWKB(geom) AS geom), rowid AS row", keys)
    wanted, tables = among_keys("feature_key", keys)
    problems = rows.db.arrow(f"{_PROBLEMS} WHERE {wanted}", **tables)
    return features.select(_STORED.names).cast(_STORED), problems.cast(PROBLEMS)


@dataclass
class SharedRows:
    """What was read once for several change sets. It lies in `Store.kept` while they are written.

    Whoever takes a key's rows may replace them, so each key is given out only once. That is enough only
    because every diff gets the rows and problems that it replaces from `StoredRows.of`.
    """

    keys: Ints
    stored: Stored
    checkpoint: int  # the row ids hold until the next one

    def take(self, keys: Ints) -> Stored:
        self.keys = self.keys[~arrays.among(self.keys, keys)]
        features, problems = (
            rows.filter(arrays.among(to_numpy(rows["feature_key"]), keys)) for rows in self.stored
        )
        return features, problems


class StoredRows:
    """Keys given to its methods are ascending and unique."""

    def __init__(self, rows: RowsBefore) -> None:
        self._rows = rows
        self._early: tuple[Ints, Callable[[], Stored]] | None = None
        shared: SharedRows | None = rows.store.kept.get(SharedRows)
        self._shared = shared if shared and rows.adopt_ids_from(shared.checkpoint) else None

    def read_ahead(self, keys: Ints) -> None:
        """Reads in the background, for a next call of `of` that has at least these keys."""
        if len(unread := keys[~self._are_shared(keys)]):
            rows = self._rows.start_finding(unread)
            self._early = unread, self._rows.db.meanwhile(lambda: read_stored(rows(), unread))

    def of(self, keys: Ints) -> Stored:
        early, self._early = self._early, None
        parts, is_read = [], self._are_shared(keys)
        if self._shared and is_read.any():
            parts.append(self._shared.take(keys[is_read]))
        if early and arrays.among(early[0], keys).all():
            parts.append(early[1]())
            is_read |= arrays.among(keys, early[0])
        if not parts or not is_read.all():
            parts.append(read_stored(self._rows.right_for(keys[~is_read]), keys[~is_read]))
        features, problems = map(pa.concat_tables, zip(*parts, strict=True))
        return features, problems

    def _are_shared(self, keys: Ints) -> arrays.Flags:
        return arrays.among(keys, self._shared.keys if self._shared else arrays.NO_KEYS)
