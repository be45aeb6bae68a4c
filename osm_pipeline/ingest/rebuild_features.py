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
    limits = draft.store.home.settings.limits
    dependents = dependents_of(tables, edits, limits.relation_depth) if len(edits) else None
    if not dependents or not len(keys := arrays.distinct(dependents.features)):
        draft.features.finish(None)  # the next one may well need no rows either
        return arrays.NO_KEYS
    rebuild, before = Rebuild(tables, mapping, limits), StoredRows(draft.features)
    if len(keys) <= _READ_AHEAD_KEYS:
        before.read_ahead(keys)
    changed = [write_batch(draft, batch, before) for batch in rebuild.some(keys, draft.features)]
    record_causes(draft, arrays.distinct(arrays.NO_KEYS, *changed), edits, dependents, rebuild.rekeyed)
    draft.features.finish(None if rebuild.has_areas else keys)
    return rebuild.lost_areas


def all_batches(store: Store, mapping: Mapping, progress: Progress) -> Iterator[Batch]:
    """What the feature table should hold, from the stored elements alone."""
    rebuild = Rebuild(ElementTables(store), mapping, store.home.settings.limits)
    return rebuild.everything(store.home.scratch, progress)


def rebuild_all(draft: Draft, mapping: Mapping, progress: Progress) -> None:
    """Rebuilds every feature, and records those that differ."""
    before = StoredRows(draft.features)
    for batch in all_batches(draft.store, mapping, progress):
        write_batch(draft, batch, before)
