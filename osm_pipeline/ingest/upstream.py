"""Gives a feed's diff to the element writer, clipped to the region or checked against the extract."""

from pathlib import Path

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest import extract_extent, version_rules
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.region.diff_clipper import DiffClipper
from osm_pipeline.ingest.region.recent_diffs import RecentDiffs


def write_diff(
    writer: ElementWriter,
    changes: pa.Table,
    origin: str,
    sequence: int,
    recent_folder: Path,
    allow_reuse: bool = False,
    *,
    replayed: bool = False,
) -> bool:
    """Returns whether an identifier was reused. A regional store keeps the recent diffs in that folder."""
    store, counts = writer.tables.store, writer.draft.counts
    zones, far_nodes = Zones.of(store), arrays.NO_KEYS
    if zones:
        recent = store.kept.setdefault((RecentDiffs, recent_folder), RecentDiffs(recent_folder))
        kept, earlier = DiffClipper(writer, zones).clip(changes, origin, recent, sequence)
        outside = len(changes) - len(kept)
        counts.update(elements_read=outside, ignored_outside=outside)
        changes = pa.concat_tables([earlier, kept])
        created = version_rules.created_keys(kept)
    else:
        if store.home.settings.feed.check_extent:
            far_nodes = extract_extent.nodes_far_outside(store, changes, origin)
        created = version_rules.created_keys(changes)
    if not len(changes):
        return False
    reused, unseen = writer.apply_diff(changes, origin, allow_reuse, replayed=replayed)
    unseen = unseen[~arrays.among(unseen, created)]
    if zones:
        writer.first_seen = arrays.distinct(writer.first_seen, unseen)
    elif not replayed:
        counts["stray_elements"] += extract_extent.count_strays(changes, unseen, far_nodes)
    return reused
