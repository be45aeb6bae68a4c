"""Keeps the stored rows in step with what builds them: the mapping, the row builder and its limits."""

from osm_pipeline.errors import BadInput
from osm_pipeline.features import class_views
from osm_pipeline.features.mapping import DEFAULT_MAPPING, Mapping, mapping_of, read_mapping
from osm_pipeline.features.rows import BUILDER_VERSION
from osm_pipeline.ingest.propagate import rebuild_all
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


def reclassify_if_due(store: Store, progress: Progress = silent) -> ChangeSet | None:
    """Reclassifies after a new release or new limits. A mapping that the user changed waits for the user."""
    built = store.records("FROM internal.store")[0]
    settings = store.home.settings
    limits = (settings.limits.way_nodes, settings.limits.relation_depth)
    follows_the_release = built["mapping_is_built_in"] and not settings.mapping
    if follows_the_release and not _has_mapping(store, mapping_of(store.home)):
        why = "This release has another built-in mapping"
    elif built["builder_version"] != BUILDER_VERSION:
        why = "This release builds rows in another way"
    elif (built["max_way_nodes"], built["max_relation_depth"]) != limits:
        why = "The setting limits.way_nodes or limits.relation_depth has changed"
    else:
        return None
    if follows_the_release or _has_mapping(store, mapping_of(store.home)):
        return reclassify(store, Author(note=why), progress)
    return None


def mapping_in_force(store: Store) -> Mapping:
    """The configured mapping, once the stored rows are built by it. Call it outside a transaction.

    Raises BadInput if the user has changed it and not yet reclassified.
    """
    reclassify_if_due(store)
    mapping = mapping_of(store.home)
    if not _has_mapping(store, mapping):
        raise BadInput(
            "The mapping has changed since the features were built.",
            "Run `osm-pipeline reclassify` to rebuild the features from the stored elements, "
            "or put the old mapping back.",
        )
    return mapping


def install_mapping(store: Store, mapping: Mapping) -> None:
    """Creates the mapping's views, and records what the rows are built by."""
    class_views.install(store, mapping)
    limits = store.home.settings.limits
    store.execute(
        """UPDATE internal.store SET mapping_fingerprint = ?, mapping_is_built_in = ?, builder_version = ?,
                                     max_way_nodes = ?, max_relation_depth = ?""",
        [
            mapping.fingerprint,
            mapping.fingerprint == read_mapping(DEFAULT_MAPPING).fingerprint,
            BUILDER_VERSION,
            limits.way_nodes,
            limits.relation_depth,
        ],
    )


def _has_mapping(store: Store, mapping: Mapping) -> bool:
    return bool(store.value("SELECT mapping_fingerprint FROM internal.store") == mapping.fingerprint)
