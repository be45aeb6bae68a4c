"""Brings the feature table in line with the elements."""

from collections.abc import Iterator

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints
from osm_pipeline._util.progress import Progress
from osm_pipeline.features.dependents import dependents_of
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.rebuild import Batch, Rebuild
from osm_pipeline.features.stored_rows import StoredRows
from osm_pipeline.lineage.causes import record_causes
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.feature_writer import write_batch
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.writer import Store

_READ_AHEAD_KEYS = 20_000


def propagate(draft: Draft, tables: ElementTables, edits: pa.Table, mapping: Mapping) -> Ints:
    """Rebuilds what these edits may have changed, and records each change with its causes.

    Returns the keys of the administrative areas that are lost.
    """
    if not len(edits):
        return arrays.NO_KEYS
    limits = draft.store.home.settings.limits
    dependents = dependents_of(tables, edits, limits.relation_depth)
    if not len(keys := arrays.distinct(dependents.features)):
        return arrays.NO_KEYS
    rebuild, before = Rebuild(tables, mapping, limits), StoredRows(draft.old_rows)
    if len(keys) <= _READ_AHEAD_KEYS:
        before.read_ahead(keys)
    changed = [write_batch(draft, batch, before) for batch in rebuild.some(keys, draft.old_rows)]
    record_causes(draft, arrays.distinct(arrays.NO_KEYS, *changed), edits, dependents, rebuild.rekeyed)
    if not rebuild.replaced_areas:  # an area bears on the features inside it too
        draft.old_rows.let_the_next_read_early(keys)
    return rebuild.lost_areas


def all_batches(store: Store, mapping: Mapping, progress: Progress) -> Iterator[Batch]:
    """What the feature table should hold, from the stored elements alone."""
    rebuild = Rebuild(ElementTables(store), mapping, store.home.settings.limits)
    return rebuild.everything(store.home.scratch, progress)


def rebuild_all(draft: Draft, mapping: Mapping, progress: Progress) -> None:
    """Rebuilds every feature, and records those that differ."""
    before = StoredRows(draft.old_rows)
    for batch in all_batches(draft.store, mapping, progress):
        write_batch(draft, batch, before)
