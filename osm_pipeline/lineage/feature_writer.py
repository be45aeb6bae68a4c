"""Writes rebuilt rows: closes the old versions, opens the new, and records each change."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.rebuild import Batch
from osm_pipeline.features.row_differences import (
    COMPARED,
    Differences,
    compare,
    differing_problems,
    stored_features,
)
from osm_pipeline.features.rows import PROBLEMS
from osm_pipeline.lineage.change_sets import ACTIONS, Draft
from osm_pipeline.store.bbox_search import BBOX
from osm_pipeline.store.elements.tables import key_table
from osm_pipeline.store.row_order import clustered, pack_full_row_groups

CREATED, MODIFIED, DELETED, RESTORED = range(4)
_OLD_COLUMNS = ("class_key", "area_key", "classes", "subclasses", *BBOX)

_RECORD = """
    INSERT INTO feature_change
    SELECT $id, feature_key, action, osm_version,
           if(action = 'deleted', NULL, internal.row_hash(changed, geom)),
           if(action = 'deleted', NULL, internal.measures_hash(changed)),
           old_class_key, class_key, old_area_key, area_key,
           if(old_west IS NULL, NULL, row(old_west, old_south, old_east, old_north)),
           if(west IS NULL, NULL, row(west, south, east, north)),
           changed_columns, changed_tags, old_classes, classes, old_subclasses, subclasses
    FROM changed
"""
_RECORD_FIRST = """
    INSERT INTO feature_change BY NAME
    SELECT $id AS change_set_id, feature_key, 'created' AS action, osm_version,
           internal.row_hash(changed, geom) AS row_hash, internal.measures_hash(changed) AS measures_hash,
           class_key AS new_class_key, area_key AS new_area_key, row(west, south, east, north) AS new_bbox,
           classes AS new_classes, subclasses AS new_subclasses
    FROM changed
"""


def write_batch(draft: Draft, batch: Batch) -> Ints:
    """Makes the store hold the batch, touching only what differs. Returns the changed features' keys."""
    store = draft.store
    differences = compare(stored_features(store, batch.keys), batch.features)
    if len(differences.keys):
        had_row, has_row = differences.had_row, differences.has_row
        _close_versions(draft, differences.old.filter(had_row), ~has_row[had_row])
        replace_rows(draft, differences.keys[had_row], _only(differences.new, has_row))
        record_changes(draft, differences)
    _write_problems(draft, batch)
    return differences.keys


def write_first(draft: Draft, batches: Iterator[Batch]) -> None:
    """Fills an empty feature table, laid out to be small and quick to search."""
    problems = [PROBLEMS.empty_table()]

    def features() -> Iterator[pa.Table]:
        for batch in batches:
            problems.append(batch.problems)
            yield batch.features

    pack_full_row_groups(draft.store)
    for rows in clustered(features()):
        replace_rows(draft, arrays.NO_KEYS, rows)
        draft.store.execute(_RECORD_FIRST, {"id": draft.id}, changed=rows)
        draft.counts["created"] += len(rows)
    all_problems = pa.concat_tables(problems).combine_chunks()
    draft.store.append("feature_problem", all_problems)
    draft.counts["problems_changed"] = len(all_problems)


def _close_versions(draft: Draft, rows: pa.Table, is_deleted: Flags) -> None:
    if not len(rows):
        return
    if draft.store.home.settings.history.granularity == "feature":
        columns = "* REPLACE (ST_GeomFromWKB(geom) AS geom), 'kept' AS content"
    else:
        columns = "feature_key, snapshot_key, is_deleted, 'not_kept' AS content"
    draft.store.execute(
        f"INSERT INTO internal.superseded BY NAME SELECT {columns}, $id AS closed_by FROM closed",
        {"id": draft.id},
        closed=arrays.with_columns(rows, is_deleted=is_deleted),
    )


def replace_rows(draft: Draft, gone: Ints, rows: pa.Table) -> None:
    if len(gone):
        draft.store.execute("DELETE FROM fact_feature WHERE feature_key IN (FROM gone)", gone=key_table(gone))
    if len(rows):
        draft.store.execute(
            """INSERT INTO fact_feature BY NAME
               SELECT * REPLACE (ST_GeomFromWKB(geom) AS geom), $id AS snapshot_key FROM built""",
            {"id": draft.id},
            built=rows,
        )


def record_changes(draft: Draft, differences: Differences) -> None:
    keys, old = differences.keys, differences.old
    actions = np.select([~differences.has_row, differences.had_row], [DELETED, MODIFIED], CREATED)
    if (actions == CREATED).any():
        once_deleted = draft.store.arrow(
            "SELECT feature_key FROM feature_change "
            "WHERE action = 'deleted' AND feature_key IN (FROM wanted)",
            wanted=key_table(keys[actions == CREATED]),
        )
        actions[arrays.among(keys, arrays.distinct(to_numpy(once_deleted["feature_key"])))] = RESTORED
    draft.counts.update(dict(zip(ACTIONS, np.bincount(actions, minlength=4).tolist(), strict=True)))
    changed = arrays.with_columns(
        differences.new,
        feature_key=keys,
        action=pa.array(ACTIONS).take(actions),
        changed_columns=_changed_columns(differences, actions == MODIFIED),
        changed_tags=_changed_tags(differences, actions == MODIFIED),
        **{f"old_{name}": arrays.contiguous(old[name]) for name in _OLD_COLUMNS},
    )
    draft.store.execute(_RECORD, {"id": draft.id}, changed=changed)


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


def _write_problems(draft: Draft, batch: Batch) -> None:
    store, problems = draft.store, batch.problems
    changed = differing_problems(store, batch.keys, problems)
    if len(changed):
        store.execute("DELETE FROM feature_problem WHERE feature_key IN (FROM gone)", gone=key_table(changed))
    store.append("feature_problem", problems.filter(np.isin(to_numpy(problems["feature_key"]), changed)))
    draft.counts["problems_changed"] += len(changed)


def _only(rows: pa.Table, wanted: Flags) -> pa.Table:
    return rows if wanted.all() else rows.filter(wanted)
