"""Gives a feed's diff to the element writer, clipped to the region or checked against the extract."""

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.extract_extent import Extent
from osm_pipeline.ingest.redacted_versions import without_redacted
from osm_pipeline.ingest.region.diff_clipper import DiffClipper
from osm_pipeline.ingest.region.recent_diffs import RecentDiffs
from osm_pipeline.ingest.strays import count_strays


def write_diff(
    writer: ElementWriter,
    changes: pa.Table,
    origin: str,
    feed: str | None,
    sequence: int,
    allow_reuse: bool = False,
    *,
    replayed: bool = False,
) -> bool:
    """Returns whether an identifier was reused."""
    store, counts = writer.tables.store, writer.draft.counts
    zones, extent = Zones.of(store), Extent.of(store)
    changes = without_redacted(writer.draft, changes)
    keys = to_numpy(changes["key"])
    created = arrays.distinct(keys[(to_numpy(changes["version"]) <= 1) | extent.are_newer(keys)])
    if zones:
        extent.note_ids(store, keys)
        recent = RecentDiffs.of(store, feed)
        recent.add(sequence, changes, origin, created)
        kept, earlier = DiffClipper(writer, zones).clip(changes, created, recent)
        counts.update(elements_read=len(changes) - len(kept), ignored_outside=len(changes) - len(kept))
        changes = pa.concat_tables([earlier, kept])
    elif store.home.settings.feed.check_extent:
        extent.refuse_if_far_outside(store.home, changes, origin)
    if not len(changes):
        return False
    reused, unseen = writer.apply_diff(changes, origin, allow_reuse, replayed=replayed)
    if zones:
        writer.first_seen = arrays.distinct(writer.first_seen, unseen[~arrays.among(unseen, created)])
    elif not replayed:
        counts["stray_elements"] += count_strays(writer, changes, unseen, created, origin)
    return reused
