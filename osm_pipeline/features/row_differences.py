"""Compares rebuilt rows with stored ones."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.rows import FEATURES, PROBLEMS
from osm_pipeline.store.database import Database, where_key_in
from osm_pipeline.store.elements.tables import key_table

COMPARED = [name for name in FEATURES.names if name != "feature_key"]
_STORED = FEATURES.append(pa.field("snapshot_key", pa.int64()))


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


def stored_features(db: Database, keys: Ints) -> pa.Table:
    """These keys' rows in the builder's form, with `snapshot_key`."""
    source = where_key_in("fact_feature", "feature_key", "wanted")
    rows = db.arrow(f"SELECT * REPLACE (ST_AsWKB(geom) AS geom) {source}", wanted=key_table(keys))
    return rows.select(_STORED.names).cast(_STORED)


def compare(old: pa.Table, new: pa.Table) -> Differences:
    keys = arrays.distinct(to_numpy(old["feature_key"]), to_numpy(new["feature_key"]))
    had_row, old = arrays.aligned(old, "feature_key", keys)
    has_row, new = arrays.aligned(new, "feature_key", keys)
    columns = np.zeros((len(keys), len(COMPARED)), bool)
    changed = had_row != has_row
    if (had_row & has_row).any():
        columns = np.stack([arrays.differs(old[name], new[name]) for name in COMPARED], axis=1)
        # Rounding alone rewrites no row. But a row that is rewritten lists every column that differs at all.
        for index, name in enumerate(COMPARED):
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


def differing_problems(db: Database, keys: Ints, problems: pa.Table) -> Ints:
    """The keys among these whose entry in `feature_problem` is not the given one."""
    sql = f"SELECT {', '.join(PROBLEMS.names)} FROM feature_problem WHERE feature_key IN (FROM wanted)"
    stored = db.arrow(sql, wanted=key_table(keys)).cast(PROBLEMS)
    listed = arrays.distinct(to_numpy(stored["feature_key"]), to_numpy(problems["feature_key"]))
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
