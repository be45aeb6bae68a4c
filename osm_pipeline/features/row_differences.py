"""Compares rebuilt rows with stored ones."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.rows import FEATURES, PROBLEMS

COMPARED = [name for name in FEATURES.names if name != "feature_key"]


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
