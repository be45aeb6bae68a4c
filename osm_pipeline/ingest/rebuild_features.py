"""Brings the feature table in line with the elements."""

from collections.abc import Iterator

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.progress import Progress
from osm_pipeline.features.dependents import dependents_of
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.rebuild import Batch, Rebuild
from osm_pipeline.lineage.causes import record_causes
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.feature_writer import write_batch
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.writer import Store


def propagate(draft: Draft, tables: ElementTables, edits: pa.Table, mapping: Mapping) -> None:
    """Rebuilds what these edits may have changed, and records each change with its causes."""
    if not len(edits):
        return
    limits = draft.store.home.settings.limits
    dependents = dependents_of(tables, edits, limits.relation_depth)
    rebuild = Rebuild(tables, mapping, limits)
    changed = [write_batch(draft, batch) for batch in rebuild.some(arrays.distinct(dependents.features))]
    record_causes(draft, arrays.distinct(arrays.NO_KEYS, *changed), edits, dependents, rebuild.rekeyed)


def all_batches(store: Store, mapping: Mapping, progress: Progress) -> Iterator[Batch]:
    """What the feature table should hold, from the stored elements alone."""
    rebuild = Rebuild(ElementTables(store), mapping, store.home.settings.limits)
    return rebuild.everything(store.home.scratch, progress)


def rebuild_all(draft: Draft, mapping: Mapping, progress: Progress) -> None:
    """Rebuilds every feature, and records those that differ."""
    for batch in all_batches(draft.store, mapping, progress):
        write_batch(draft, batch)
