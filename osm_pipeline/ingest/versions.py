"""Which of a change file's versions count: the rules for repeats, stale versions and reused ids."""

import numpy as np
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.arrays import Flags, numbers
from osm_pipeline.errors import BadInput
from osm_pipeline.keys import label

_NO_TIME = np.iinfo(np.int64).max


def newest_versions(changes: pa.Table, origin: str, allow_reuse: bool) -> tuple[pa.Table, Flags]:
    """One row for each element, by ascending key: its highest version, and of equals the last in the file.

    Also whether the file itself deletes the element and reuses its id.
    """
    keys, versions = numbers(changes["key"]), numbers(changes["version"])
    lives = _reuses_in_file(changes, origin, allow_reuse)
    order = np.lexsort((versions, lives, keys))
    rows = order[np.roll(arrays.starts_of_runs(keys[order]), -1)]
    return changes.take(rows), lives[rows]


def last_versions(changes: pa.Table) -> pa.Table:
    """One row for each element, by ascending key: the last in the file, whatever its version."""
    keys = numbers(changes["key"])
    order = np.argsort(keys, kind="stable")
    return changes.take(order[np.roll(arrays.starts_of_runs(keys[order]), -1)])


def reuses(incoming: pa.Table, deleted: pa.Table) -> Flags:
    """Whether each element comes back later than its delete, yet with no higher version."""
    versions = numbers(incoming["version"])
    later = numbers(incoming["edited_at"].cast(pa.int64())) > numbers(
        deleted["edited_at"].cast(pa.int64()), _NO_TIME
    )
    result: Flags = (
        numbers(incoming["visible"]) & later & (versions > 0) & (versions <= numbers(deleted["version"]))
    )
    return result


def reuse_refused(origin: str, key: int, version: int, deleted_version: int) -> BadInput:
    return BadInput(
        f"{origin} reuses an identifier: {label(key)} was deleted at version {deleted_version}, "
        f"and comes back later at version {version}.",
        "OSM never does that, so check the feed. To accept it, on the record: "
        "`osm-pipeline update --allow-reuse --actor NAME`, or the same flags on `apply`.",
    )


def _reuses_in_file(changes: pa.Table, origin: str, allow_reuse: bool) -> Flags:
    """The rows that start an element's second life within this one file."""
    keys = numbers(changes["key"])
    deletes = np.flatnonzero(~numbers(changes["visible"]))
    _, deleted = arrays.aligned(
        arrays.with_columns(changes.select(["key", "version", "edited_at"]).take(deletes), row=deletes),
        "key",
        keys,
    )
    reused = reuses(changes, deleted) & (np.arange(len(keys)) > numbers(deleted["row"]))
    for row in np.flatnonzero(reused & (not allow_reuse))[:1]:
        raise reuse_refused(
            origin, keys[row], changes["version"][row].as_py(), deleted["version"][row].as_py()
        )
    return reused
