"""Brings the feature table in line with the elements."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.features.dependents import Effect, dependents_of, users_of
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.rebuild import Batch, Rebuild
from osm_pipeline.features.region.unknowns import Unknowns
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.features.stored_rows import StoredRows
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.region.crossings import Crossings
from osm_pipeline.lineage.causes import record_causes
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.feature_writer import write_batch
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.writer import Store

_READ_AHEAD_KEYS = 20_000


def propagate(writer: ElementWriter, mapping: Mapping, also: Ints = arrays.NO_KEYS) -> Ints:
    """Rebuilds `also` and what the writer's edits may have changed, and records each change with its causes.

    Returns the keys of the administrative areas that are lost.
    """
    draft, tables, edits = writer.draft, writer.tables, writer.edits()
    if not len(edits) + len(also) + len(writer.newly_unknown):
        return arrays.NO_KEYS
    limits = draft.store.home.settings.limits
    dependents = dependents_of(tables, edits, limits.relation_depth)
    if not len(keys := arrays.distinct(dependents.features, also, _with_other_problems(writer, edits))):
        return arrays.NO_KEYS
    rebuild, before = Rebuild(tables, mapping, limits), StoredRows(draft.old_rows)
    if len(keys) <= _READ_AHEAD_KEYS:
        before.read_ahead(keys)
    crossings, parts = Crossings(writer, mapping), [arrays.NO_KEYS]
    for batch in rebuild.some(keys, draft.old_rows):
        differences = write_batch(draft, batch, before)
        crossings.note(batch, differences)
        parts.append(differences.keys)
    changed = arrays.distinct(*parts)
    if len(writer.first_seen):
        is_old = arrays.among(to_numpy(edits["key"]), writer.first_seen)
        edits = arrays.with_columns(
            edits, effect=np.where(is_old, Effect.FIRST_SEEN, to_numpy(edits["effect"]))
        )
    writer.by_a_new_outline = crossings.by_a_new_outline
    edited = changed[~arrays.among(changed, crossings.by_a_new_outline)]
    record_causes(
        draft,
        edited,
        edits,
        writer.versions(),
        dependents,
        rebuild.rekeyed,
        crossings.entered,
        crossings.left,
    )
    if not rebuild.replaced_areas:  # an area bears on the features inside it too
        draft.old_rows.let_the_next_read_early(keys)
    return rebuild.lost_areas[arrays.among(rebuild.lost_areas, edited)]  # not those outside the region


def _with_other_problems(writer: ElementWriter, edits: pa.Table) -> Ints:
    """In a regional store, the keys that may have become unknown or known without a change of geometry."""
    store = writer.tables.store
    if not Zones.of(store):
        return arrays.NO_KEYS
    keys, news = to_numpy(edits["key"]), writer.newly_unknown
    users = users_of(writer.tables, news, store.home.settings.limits.relation_depth)
    return arrays.distinct(keys[arrays.among(keys, Unknowns.of(store).arrivals)], news, users)


def all_batches(store: Store, mapping: Mapping, progress: Progress) -> Iterator[Batch]:
    """What the feature table should hold, from the stored elements alone."""
    rebuild = Rebuild(ElementTables(store), mapping, store.home.settings.limits)
    return rebuild.everything(store.home.scratch, progress)


def rebuild_all(draft: Draft, mapping: Mapping, progress: Progress) -> None:
    """Rebuilds every feature, and records those that differ."""
    before = StoredRows(draft.old_rows)
    for batch in all_batches(draft.store, mapping, progress):
        write_batch(draft, batch, before)
