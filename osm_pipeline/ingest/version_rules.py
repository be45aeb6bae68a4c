"""Which of a change file's versions count: the rules for repeats, stale versions and reused ids."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline.errors import BadInput
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import label

_TIME = ELEMENTS.field("edited_at").type
_NO_TIME = np.iinfo(np.int64).max


def newest_versions(changes: pa.Table, origin: str, allow_reuse: bool) -> tuple[pa.Table, Flags]:
    """One row for each element, by ascending key: its highest version, and of equals the last in the file.

    Also whether the file itself deletes the element and reuses its id.
    """
    ordered, is_newest, reused = in_order(changes, origin, allow_reuse)
    return arrays.only(ordered, is_newest), reused[is_newest]


def in_order(changes: pa.Table, origin: str, allow_reuse: bool) -> tuple[pa.Table, Flags, Flags]:
    """The rows by key and then by age. For each, whether it is its element's newest, and whether a reuse."""
    keys, versions = to_numpy(changes["key"]), to_numpy(changes["version"])
    lives = _reuses_in_file(changes, origin, allow_reuse)
    order = np.lexsort((versions, lives, keys))
    return changes.take(order), np.roll(arrays.starts_of_runs(keys[order]), -1), lives[order]


def last_versions(changes: pa.Table) -> pa.Table:
    """One row for each element, by ascending key: the last in the file, whatever its version."""
    return changes.take(arrays.last_of_each(to_numpy(changes["key"])))


def reuses(incoming: pa.Table, deleted: pa.Table) -> Flags:
    """Whether each element comes back later than its delete, yet with no higher version."""
    versions = to_numpy(incoming["version"])
    later = to_numpy(incoming["edited_at"].cast(pa.int64())) > to_numpy(
        deleted["edited_at"].cast(pa.int64()), _NO_TIME
    )
    result: Flags = (
        to_numpy(incoming["visible"]) & later & (versions > 0) & (versions <= to_numpy(deleted["version"]))
    )
    return result


def returns(incoming: pa.Table, deleted: pa.Table) -> Flags:
    """Whether each element comes back as it was before a delete that was made up when it left the region.

    `osmium derive-changes --increment-version` gives that delete the next version and the old time.
    """
    same_time = to_numpy(pc.equal(incoming["edited_at"], deleted["edited_at"].cast(_TIME)), False)
    one_below = to_numpy(incoming["version"]) + 1 == to_numpy(deleted["version"])
    result: Flags = to_numpy(incoming["visible"]) & same_time & one_below
    return result


def backdated(incoming: pa.Table, source_time: datetime | None) -> Flags:
    """Whether each element is no newer than the data that it is applied to."""
    result: Flags = to_numpy(pc.less_equal(incoming["edited_at"], pa.scalar(source_time, _TIME)), False)
    return result


def may_be_edits(incoming: pa.Table, live: Flags) -> Flags:
    """The deletes that carry a node's location, or the nodes or members of an element that the store has."""
    has_references = np.diff(arrays.ragged(incoming["refs"])[0]) > 0
    result: Flags = ~to_numpy(incoming["visible"]) & (
        to_numpy(incoming["x"].is_valid()) | has_references & live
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
    """The rows that reuse an id which this same file has deleted."""
    keys = to_numpy(changes["key"])
    deletes = np.flatnonzero(~to_numpy(changes["visible"]))
    _, deleted = arrays.aligned(
        arrays.with_columns(changes.select(["key", "version", "edited_at"]).take(deletes), row=deletes),
        "key",
        keys,
    )
    reused = reuses(changes, deleted) & (np.arange(len(keys)) > to_numpy(deleted["row"]))
    if reused.any() and not allow_reuse:
        row = np.flatnonzero(reused)[0]
        raise reuse_refused(
            origin, keys[row], changes["version"][row].as_py(), deleted["version"][row].as_py()
        )
    return reused
