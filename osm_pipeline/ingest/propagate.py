"""Brings the feature table in line with the elements, under the mapping that the store was built with."""

from collections.abc import Iterator

import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.errors import BadInput
from osm_pipeline.features import class_views
from osm_pipeline.features.dependents import dependents_of
from osm_pipeline.features.mapping import Mapping, mapping_of
from osm_pipeline.features.rebuild import Batch, Rebuild
from osm_pipeline.features.rows import BUILDER_VERSION
from osm_pipeline.lineage.causes import record_causes
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.intervals import write_batch
from osm_pipeline.progress import Progress
from osm_pipeline.store.element_tables import ElementTables
from osm_pipeline.store.live import Store


def mapping_in_force(store: Store) -> Mapping:
    """The configured mapping. Refuses if the stored rows were built by another, or by another builder."""
    mapping = mapping_of(store.home)
    fingerprint, builder = store.rows("SELECT mapping_fingerprint, builder_version FROM internal.store")[0]
    remedy = "Run `osm-pipeline reclassify` to rebuild the features from the stored elements"
    if fingerprint != mapping.fingerprint:
        raise BadInput(
            f"The mapping has changed since the features were built "
            f"({fingerprint}, now {mapping.fingerprint}).",
            f"{remedy}, or put the old mapping back.",
        )
    if builder != BUILDER_VERSION:
        raise BadInput(
            f"The features were built by row builder {builder}, and this is {BUILDER_VERSION}.", f"{remedy}."
        )
    return mapping


def install_mapping(store: Store, mapping: Mapping) -> None:
    class_views.install(store, mapping)
    store.execute(
        "UPDATE internal.store SET mapping_fingerprint = ?, builder_version = ?",
        [mapping.fingerprint, BUILDER_VERSION],
    )


def propagate(draft: Draft, tables: ElementTables, edits: pa.Table, mapping: Mapping) -> None:
    """Rebuilds what these edits may have changed, and records each change with its causes."""
    if not len(edits):
        return
    max_depth = draft.store.home.settings.limits.relation_depth
    dependents = dependents_of(tables, edits, max_depth)
    rebuild = Rebuild(tables, mapping, max_depth)
    changed = [write_batch(draft, batch) for batch in rebuild.some(arrays.distinct(dependents.features))]
    record_causes(draft, arrays.distinct(arrays.NO_KEYS, *changed), edits, dependents, rebuild.rekeyed)


def all_batches(store: Store, mapping: Mapping, progress: Progress) -> Iterator[Batch]:
    """What the feature table should hold, from the stored elements alone."""
    rebuild = Rebuild(ElementTables(store), mapping, store.home.settings.limits.relation_depth)
    return rebuild.everything(store.home.scratch, progress)


def rebuild_all(draft: Draft, mapping: Mapping, progress: Progress) -> None:
    """Rebuilds every feature, and records those that differ."""
    for batch in all_batches(draft.store, mapping, progress):
        write_batch(draft, batch)
