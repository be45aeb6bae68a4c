"""Brings the feature table in line with the elements."""

from collections.abc import Iterator

import numpy as np

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.features.dependents import Effect, dependents_of
from osm_pipeline.features.rebuild import Batch, Rebuild
from osm_pipeline.features.row_differences import Differences, StoredRows
from osm_pipeline.ingest.writer import Change
from osm_pipeline.lineage.causes import record_causes
from osm_pipeline.lineage.feature_writer import write_batch, write_first

_READ_AHEAD_KEYS = 20_000


def rebuild(change: Change, also: Ints = arrays.NO_KEYS) -> Ints:
    """Rebuilds `also` and what the written elements may have changed, and records the changes and causes.

    Returns the keys of the administrative areas that are lost.
    """
    elements, clipper, edits = change.elements, change.clipper, change.elements.edits()
    also = arrays.distinct(also, clipper.also_affected(edits))
    if not len(edits) + len(also):
        return arrays.NO_KEYS
    dependents = dependents_of(elements.tables, edits, change.store.home.settings.limits.relation_depth)
    if not len(keys := arrays.distinct(dependents.features, also)):
        return arrays.NO_KEYS
    builder = builder_for(change)
    before = StoredRows(change.old_rows, keys if len(keys) <= _READ_AHEAD_KEYS else arrays.NO_KEYS)
    changed = [arrays.NO_KEYS]
    for batch in builder.some(keys, change.old_rows, change.memory.areas):
        differences = _write(change, batch, before)
        clipper.note_rows(batch, differences)
        changed.append(differences.keys)

    crossings = clipper.crossings
    edited = np.setdiff1d(arrays.distinct(*changed), crossings.by_a_new_outline, assume_unique=True)
    is_old = arrays.among(to_numpy(edits["key"]), crossings.first_seen)
    edits = arrays.with_columns(edits, effect=np.where(is_old, Effect.FIRST_SEEN, to_numpy(edits["effect"])))
    record_causes(
        change.draft,
        edited,
        edits,
        elements.versions(),
        dependents,
        builder.rekeyed,
        crossings.entered,
        crossings.left,
    )
    return builder.lost_areas[arrays.among(builder.lost_areas, edited)]  # not those outside the region


def rebuild_all(change: Change, progress: Progress) -> None:
    """Rebuilds every feature, and records those that differ."""
    before = StoredRows(change.old_rows)
    for batch in all_batches(change, progress):
        _write(change, batch, before)
        change.clipper.note_rows(batch)


def build_first(change: Change, progress: Progress) -> None:
    """The same, for an empty table."""

    def batches() -> Iterator[Batch]:
        for batch in all_batches(change, progress):
            change.clipper.note_rows(batch)
            yield batch

    write_first(change.draft, batches())


def all_batches(change: Change, progress: Progress) -> Iterator[Batch]:
    """What the feature table should hold, from the stored elements alone."""
    return builder_for(change).everything(change.store.home.scratch, progress)


def builder_for(change: Change) -> Rebuild:
    return Rebuild(change.elements.tables, change.memory.mapping, change.clipper.rows())


def _write(change: Change, batch: Batch, before: StoredRows) -> Differences:
    differences = write_batch(change.draft, batch, before, change.memory.deletions)
    if change.differences is not None:
        change.differences.append(differences)
    return differences
