"""Keeps the stored rows in step with what builds them: the mapping, the row builder and its limits."""

from osm_pipeline._util.files import atomic_write, sha256_of
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home, real
from osm_pipeline.errors import BadInput
from osm_pipeline.features import class_views
from osm_pipeline.features.mapping import BUILDER_VERSION, DEFAULT_MAPPING, Mapping, mapping_of, read_mapping
from osm_pipeline.ingest.rebuild_features import rebuild_all
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Draft, Source
from osm_pipeline.store.writer import Store

# The SHA-256 of each earlier release's built-in mapping, which `init` copied into homes.
_EARLIER_MAPPINGS = ("625ebfaa8821fa138d87ddd4c876815e20c9485da117147cdd77303ae0336b5a",)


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
    follows_the_release = built["mapping_is_built_in"] and _uses_built_in_mapping(store.home)
    if follows_the_release and not _has_mapping(store, mapping_of(store.home)):
        why = "This release has a new built-in mapping, so the upgrade rebuilt the features"
    elif built["builder_version"] != BUILDER_VERSION:
        why = "This release builds features differently, so the upgrade rebuilt them"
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


def _uses_built_in_mapping(home: Home) -> bool:
    """An unedited copy from an earlier `init` counts too. It is renewed, and the old one goes to backups/."""
    if not home.settings.mapping:
        return True
    file, built_in = home.path / home.settings.mapping, DEFAULT_MAPPING.read_bytes()
    if not file.is_file() or real(file).parent != real(home.path):  # other homes may share one elsewhere
        return False
    if (digest := sha256_of(file)) in _EARLIER_MAPPINGS:
        kept = home.path / "backups" / f"mapping-{digest[:8]}.toml"
        for target, content in ((kept, file.read_bytes()), (file, built_in)):
            with atomic_write(target) as temporary:
                temporary.write_bytes(content)
    return file.read_bytes() == built_in


def _has_mapping(store: Store, mapping: Mapping) -> bool:
    return bool(store.value("SELECT mapping_fingerprint FROM internal.store") == mapping.fingerprint)
