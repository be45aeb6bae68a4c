"""Applies a changed mapping or row builder to the stored elements."""

from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.ingest.propagate import install_mapping, rebuild_all
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Draft, Source
from osm_pipeline.progress import Progress, silent
from osm_pipeline.store.live import Store


def reclassify(store: Store, author: Author = SERVICE, progress: Progress = silent) -> ChangeSet:
    """Rebuilds every feature as one change set, which holds only the rows that differ."""
    mapping = mapping_of(store.home)
    with store.transaction():
        draft = Draft(store)
        install_mapping(store, mapping)
        rebuild_all(draft, mapping, progress)
        change_set = draft.close(
            "reclassification", author, Source(store.home.settings.mapping or "default mapping")
        )
    store.save_state()
    return change_set
