"""Writes rebuilt rows: closes the old versions, opens the new, and records each change."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.rebuild import Batch
from osm_pipeline.features.region.outside_areas import OutsideAreas
from osm_pipeline.features.row_differences import (
    COMPARED,
    Differences,
    compare,
    differing_problems,
)
from osm_pipeline.features.rows import PROBLEMS
from osm_pipeline.features.stored_rows import StoredRows
from osm_pipeline.lineage.change_sets import ACTIONS, Draft
from osm_pipeline.lineage.row_hashes import measures_hashes, row_hashes
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.index.logs import Log, LogIndex
from osm_pipeline.store.row_order import clustered, pack_full_row_groups

CREATED, MODIFIED, DELETED, RESTORED = map(ACTIONS.index, ("created", "modified", "deleted", "restored"))
_ON_BOTH_SIDES = ("class_key", "area_key", "classes", "subclasses")
_DELETIONS = Log(
    "deleted-features",
    "(FROM feature_change WHERE action = 'deleted')",
    pa.schema([("feature_key", pa.int64())]),
)


def write_batch(draft: Draft, batch: Batch, before: StoredRows) -> Differences:
    """Makes the store hold the batch, touching only what differs."""
    stored, stored_problems = before.of(batch.keys)
    differences = compare(stored, batch.features)
    if len(differences.keys):
        had_row, has_row = differences.had_row, differences.has_row
        _close_versions(draft, arrays.only(differences.old, had_row).drop_columns("row"), ~has_row[had_row])
        gone = to_numpy(stored["row"])[arrays.among(to_numpy(stored["feature_key"]), differences.keys)]
        replace_rows(draft, gone, arrays.only(differences.new, has_row))
        record_changes(draft, differences)
        if draft.differences is not None:
            draft.differences.append(differences)
    _write_problems(draft, stored_problems, batch.problems)
    _write_outside_areas(draft, batch)
    return differences


def write_first(draft: Draft, batches: Iterator[Batch]) -> None:
    """Fills an empty feature table, laid out to be small and quick to search."""
    problems = [PROBLEMS.empty_table()]

    def features() -> Iterator[pa.Table]:
        for batch in batches:
            problems.append(batch.problems)
            _write_outside_areas(draft, batch)
            yield batch.features

    pack_full_row_groups(draft.store)
    for rows in clustered(features()):
        replace_rows(draft, arrays.NO_KEYS, rows)
        _append_changes(draft, rows, np.full(len(rows), CREATED))
        draft.counts["created"] += len(rows)
    # Sorted, so that a look-up skips most row groups.
    all_problems = pa.concat_tables(problems).sort_by("feature_key")
    draft.store.append("feature_problem", all_problems)
    draft.counts["problems_changed"] = len(all_problems)


def _close_versions(draft: Draft, rows: pa.Table, is_deleted: Flags) -> None:
    if not len(rows):
        return
    if draft.store.home.settings.history.granularity == "feature":
        columns = "* REPLACE (ST_GeomFromWKB(geom) AS geom), 'kept' AS content"
    else:
        columns = "feature_key, snapshot_key, is_deleted, closed_by, 'not_kept' AS content"
    closed = arrays.with_columns(rows, is_deleted=is_deleted, closed_by=np.full(len(rows), draft.id))
    draft.store.append("internal.superseded", closed, columns)


def replace_rows(draft: Draft, gone: Ints, rows: pa.Table) -> None:
    """Deletes the rows with the ids `gone`, and adds these."""
    _delete(draft, "fact_feature", "rowid", gone)
    built = arrays.with_columns(rows, snapshot_key=np.full(len(rows), draft.id))
    draft.store.append("fact_feature", built, "* REPLACE (ST_GeomFromWKB(geom) AS geom)")


def _delete(draft: Draft, table: str, column: str, values: Ints) -> None:
    if len(values):
        condition, tables = among_keys(column, values)
        draft.store.write(f"DELETE FROM {table} WHERE {condition}", None, **tables)


def record_changes(draft: Draft, differences: Differences) -> None:
    keys, old = differences.keys, differences.old
    actions = np.select([~differences.has_row, differences.had_row], [DELETED, MODIFIED], CREATED)
    if (actions != MODIFIED).any():
        deletions = LogIndex.of(draft.store, _DELETIONS, 2)  # the first load deletes nothing
        for rows in deletions.newest_rows(keys[actions == CREATED])[0]:
            actions[np.searchsorted(keys, to_numpy(rows["feature_key"]))] = RESTORED
        deletions.add(pa.table({"feature_key": keys[actions == DELETED]}))
    draft.counts.update(dict(zip(ACTIONS, np.bincount(actions, minlength=4).tolist(), strict=True)))
    _append_changes(
        draft,
        arrays.with_columns(differences.new, feature_key=keys),
        actions,
        changed_columns=_changed_columns(differences, actions == MODIFIED),
        changed_tags=_changed_tags(differences, actions == MODIFIED),
        **_side("old", old),
    )


def _append_changes(draft: Draft, new: pa.Table, actions: Ints, **more: pa.Array) -> None:
    is_deleted = actions == DELETED
    columns = {
        "change_set_id": np.full(len(new), draft.id),
        "feature_key": new["feature_key"],
        "action": pa.array(ACTIONS).take(actions),
        "osm_version": new["osm_version"],
        "row_hash": pa.array(row_hashes(new), mask=is_deleted),
        "measures_hash": pa.array(measures_hashes(new), mask=is_deleted),
    }
    draft.store.append("feature_change", pa.table({**columns, **_side("new", new), **more}))


def _side(side: str, rows: pa.Table) -> dict[str, pa.Array]:
    """The columns of `feature_change` about the old rows, or about the new."""
    corners = [arrays.contiguous(rows[name]) for name in BBOX]
    box = pa.StructArray.from_arrays(corners, BBOX, mask=corners[0].is_null())
    return {f"{side}_bbox": box, **{f"{side}_{name}": rows[name] for name in _ON_BOTH_SIDES}}


def _changed_columns(differences: Differences, modified: Flags) -> pa.Array:
    listed = differences.columns & modified[:, None]
    names = pa.array(COMPARED).take(np.nonzero(listed)[1])
    offsets = arrays.offsets_of(listed.sum(axis=1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, names, mask=pa.array(~modified))


def _changed_tags(differences: Differences, modified: Flags) -> pa.Array:
    rows = np.flatnonzero(modified & differences.columns[:, COMPARED.index("tags")])
    keys = []
    if len(rows):
        old, new = (table["tags"].take(rows).to_pylist() for table in (differences.old, differences.new))
        keys = [
            sorted({key for key, _ in set(a or ()) ^ set(b or ())}) for a, b in zip(old, new, strict=True)
        ]
    counts = np.zeros(len(modified), np.int64)
    counts[rows] = [*map(len, keys)]
    names = pa.array([key for each in keys for key in each], pa.string())
    return pa.ListArray.from_arrays(
        arrays.offsets_of(counts).astype(np.int32), names, mask=pa.array(~modified)
    )


def _write_outside_areas(draft: Draft, batch: Batch) -> None:
    if batch.outside:
        OutsideAreas.of(draft.store).write(batch.keys, batch.outside.areas)


def _write_problems(draft: Draft, stored: pa.Table, problems: pa.Table) -> None:
    store, changed = draft.store, differing_problems(stored, problems)
    listed = to_numpy(stored["feature_key"])
    _delete(draft, "feature_problem", "feature_key", gone := listed[arrays.among(listed, changed)])
    added = problems.filter(arrays.among(to_numpy(problems["feature_key"]), changed))
    store.append("feature_problem", added)
    draft.counts["problems_gained"] += len(added) - len(gone)
    draft.counts["problems_changed"] += len(changed)
