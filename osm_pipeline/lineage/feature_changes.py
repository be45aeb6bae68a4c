"""The table `feature_change`: what each change set did to each feature."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.row_differences import COMPARED, Differences
from osm_pipeline.lineage.change_sets import ACTIONS, Draft
from osm_pipeline.lineage.row_hashes import measures_hashes, row_hashes
from osm_pipeline.store.boxes import BBOX
from osm_pipeline.store.database import Database
from osm_pipeline.store.index.logs import Log, LogIndex
from osm_pipeline.store.live import Store

CREATED, MODIFIED, DELETED, RESTORED = map(ACTIONS.index, ("created", "modified", "deleted", "restored"))
_ON_BOTH_SIDES = ("class_key", "area_key", "classes", "subclasses")
_DELETIONS = Log(
    "deleted-features",
    "(FROM feature_change WHERE action = 'deleted')",
    pa.schema([("feature_key", pa.int64())]),
)
_CELLS_A_DEGREE = 10


class Deletions:
    """The features that were once deleted, so that their return is known as a restoration."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def index(self) -> LogIndex:
        return LogIndex(self._store.index, _DELETIONS, 2)  # the first load deletes nothing


def record_first_rows(draft: Draft, rows: pa.Table) -> None:
    _append_changes(draft, rows, np.full(len(rows), CREATED))
    draft.counts["created"] += len(rows)


def record_changes(draft: Draft, differences: Differences, deletions: Deletions) -> None:
    keys, old = differences.keys, differences.old
    actions = np.select([~differences.has_row, differences.had_row], [DELETED, MODIFIED], CREATED)
    if (actions != MODIFIED).any():
        for rows in deletions.index.newest_rows(keys[actions == CREATED])[0]:
            actions[np.searchsorted(keys, to_numpy(rows["feature_key"]))] = RESTORED
        deletions.index.add(pa.table({"feature_key": keys[actions == DELETED]}))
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


def blur_changes(db: Database, closed: pa.Table, *, with_tags: bool) -> None:
    """For the changes that opened and closed these redacted rows.

    Their boxes grow to a coarse grid. Those who read changes by place still find them there.
    """
    for side, change_set in ("new", "snapshot_key"), ("old", "closed_by"):
        emptied = [
            *(("row_hash", "measures_hash") if side == "new" else ()),  # they would confirm a guess
            *(("changed_tags", f"{side}_subclasses") if with_tags else ()),
        ]
        values = [f"{side}_bbox = {_coarse(f'{side}_bbox')}", *(f"{name} = NULL" for name in emptied)]
        db.execute(
            f"""UPDATE feature_change SET {", ".join(values)}
                WHERE (feature_key, change_set_id) IN (SELECT feature_key, {change_set} FROM closed)""",
            closed=closed,
        )


def _coarse(box: str) -> str:
    west, south, east, north = (f"round({box}.{side} * {_CELLS_A_DEGREE}, 8)" for side in BBOX)
    cells = [f"floor({west})", f"floor({south})"]
    cells += [f"greatest(ceil({east}), {cells[0]} + 1)", f"greatest(ceil({north}), {cells[1]} + 1)"]
    sides = (f"{side}: {cell} / {_CELLS_A_DEGREE}" for side, cell in zip(BBOX, cells, strict=True))
    return f"if({box} IS NULL, NULL, {{{', '.join(sides)}}})"
