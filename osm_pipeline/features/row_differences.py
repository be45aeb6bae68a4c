"""Reads the stored rows of some features in the row builder's form, and compares rebuilt ones with them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.rows import FEATURES, PROBLEMS
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.index.feature_rows import FeatureRows

_STORED = pa.schema([*FEATURES, ("snapshot_key", pa.int64()), ("row", pa.int64())])
_PROBLEMS = f"SELECT {', '.join(PROBLEMS.names)} FROM feature_problem"

Stored = tuple[pa.Table, pa.Table]
"""Rows of `fact_feature`, with `snapshot_key` and their ids as `row`; and rows of `feature_problem`."""
COMPARED = [name for name in FEATURES.names if name != "feature_key"]


def _read(rows: FeatureRows, keys: Ints) -> Stored:
    features = rows.read_keys("* REPLACE (ST_AsWKB(geom) AS geom), rowid AS row", keys)
    wanted, tables = among_keys("feature_key", keys)
    problems = rows.db.arrow(f"{_PROBLEMS} WHERE {wanted}", **tables)
    return features.select(_STORED.names).cast(_STORED), problems.cast(PROBLEMS)


class StoredRows:
    """Keys given to its methods are ascending and unique."""

    def __init__(self, rows: FeatureRows, likely: Ints = arrays.NO_KEYS) -> None:
        """It reads the `likely` keys' rows in the background, while the caller builds their new ones."""
        self._rows, self._likely = rows, likely
        self._early = rows.db.meanwhile(lambda: _read(rows, likely)) if len(likely) else None

    def of(self, keys: Ints) -> Stored:
        early, self._early = self._early, None
        if not (early and arrays.among(self._likely, keys).all()):
            return _read(self._rows, keys)
        rest = keys[~arrays.among(keys, self._likely)]
        parts = [early(), *([_read(self._rows, rest)] if len(rest) else [])]
        features, problems = map(pa.concat_tables, zip(*parts, strict=True))
        return features, problems


@dataclass(frozen=True)
class Differences:
    """The keys whose rows differ. `old` and `new` have a row for each, all NULL where there is none."""

    keys: Ints
    old: pa.Table
    new: pa.Table
    had_row: Flags
    has_row: Flags
    columns: Flags  # for each key, which of COMPARED differ

    def column_names(self, row: int) -> list[str]:
        return [name for name, differs in zip(COMPARED, self.columns[row], strict=True) if differs]


def compare(old: pa.Table, new: pa.Table) -> Differences:
    keys = arrays.distinct(to_numpy(old["feature_key"]), to_numpy(new["feature_key"]))
    had_row, old = arrays.aligned(old, "feature_key", keys)
    has_row, new = arrays.aligned(new, "feature_key", keys)
    columns = np.zeros((len(keys), len(COMPARED)), bool)
    changed = had_row != has_row
    if (had_row & has_row).any():
        columns = np.stack([arrays.differs(old[name], new[name]) for name in COMPARED], axis=1)
        # Rounding alone rewrites no row. But a row that is rewritten lists every column that differs at all.
        for index in np.flatnonzero(columns.any(axis=0)).tolist():
            name = COMPARED[index]
            changed |= columns[:, index] & ~_only_rounding(name, old[name], new[name])
    if changed.all():
        return Differences(keys, old, new, had_row, has_row, columns)
    return Differences(
        keys[changed],
        old.filter(changed),
        new.filter(changed),
        had_row[changed],
        has_row[changed],
        columns[changed],
    )


def differing_problems(stored: pa.Table, problems: pa.Table) -> Ints:
    """The ascending keys whose entries differ."""
    listed = arrays.distinct(to_numpy(stored["feature_key"]), to_numpy(problems["feature_key"]))
    if not len(listed):
        return listed
    old, new = (arrays.aligned(table, "feature_key", listed)[1] for table in (stored, problems))
    changed: Ints = listed[np.logical_or.reduce([arrays.differs(old[n], new[n]) for n in PROBLEMS.names])]
    return changed


def _only_rounding(name: str, old: pa.ChunkedArray, new: pa.ChunkedArray) -> Flags:
    """Another version of a library may round a float's last bits the other way."""
    if not pa.types.is_floating(old.type):
        return np.zeros(len(old), bool)
    relative, absolute = (1e-9, 2e-6) if name in ("area_m2", "length_m") else (0, 1e-10)
    close: Flags = np.isclose(to_numpy(old, np.nan), to_numpy(new, np.nan), relative, absolute)
    return close
