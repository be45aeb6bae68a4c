"""Keeps the stored rows in step with what builds them: the mapping, the row builder and its limits."""

from osm_pipeline._util.files import atomic_write, sha256_of
from osm_pipeline._util.progress import Progress
from osm_pipeline.config.home import Home, real
from osm_pipeline.features.class_views import has_mapping, install_mapping
from osm_pipeline.features.mapping import BUILDER_VERSION, DEFAULT_MAPPING, mapping_of
from osm_pipeline.ingest.rebuild import rebuild_all
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage.change_sets import Author, ChangeSet, Source

# The SHA-256 of each earlier release's built-in mapping, which `init` copied into homes.
_EARLIER_MAPPINGS = ("625ebfaa8821fa138d87ddd4c876815e20c9485da117147cdd77303ae0336b5a",)


def reclassify(writer: Writer, author: Author, progress: Progress, *, is_reported: bool = True) -> ChangeSet:
    """Rebuilds every feature as one change set, which holds only the rows that differ."""
    home = writer.store.home
    mapping, source = mapping_of(home), Source(home.settings.mapping or "default mapping")
    writer.forget()  # it may have the mapping until now
    with writer.change_set("reclassification", author, source, is_reported=is_reported) as change:
        install_mapping(change.store, mapping)
        rebuild_all(change, progress)
    return change.recorded


def reclassify_if_due(writer: Writer, progress: Progress) -> ChangeSet | None:
    """Reclassifies after a new release or new limits. A mapping that the user changed waits for the user."""
    store = writer.store
    built = store.records("FROM internal.store")[0]
    settings = store.home.settings
    limits = (settings.limits.way_nodes, settings.limits.relation_depth)
    follows_the_release = built["mapping_is_built_in"] and _uses_built_in_mapping(store.home)
    if follows_the_release and not has_mapping(store, mapping_of(store.home)):
        why = "This release has a new built-in mapping, so the upgrade rebuilt the features"
    elif built["builder_version"] != BUILDER_VERSION:
        why = "This release builds features differently, so the upgrade rebuilt them"
    elif (built["max_way_nodes"], built["max_relation_depth"]) != limits:
        why = "The setting limits.way_nodes or limits.relation_depth has changed"
    else:
        return None
    if follows_the_release or has_mapping(store, mapping_of(store.home)):
        return reclassify(writer, Author(note=why), progress, is_reported=False)
    return None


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
