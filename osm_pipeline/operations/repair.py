"""Mends the table with two new change sets: what was found, then the rebuild. History is only added to.

Both are marked `reconstructed`. A version that an edit by hand overwrote is recovered if a rebuild has the
same hash, and is otherwise marked as lost.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.features.row_differences import COMPARED, Differences, StoredRows
from osm_pipeline.features.rows import FEATURES
from osm_pipeline.ingest.rebuild import all_batches, rebuild_all
from osm_pipeline.ingest.reload_elements import sync_elements
from osm_pipeline.ingest.writer import Change, Redo, Writer
from osm_pipeline.lineage import checks
from osm_pipeline.lineage.change_sets import NO_SOURCE, Author, ChangeSet, Source, correct_sequence
from osm_pipeline.lineage.checks import Discrepancy
from osm_pipeline.lineage.feature_changes import record_changes
from osm_pipeline.lineage.feature_writer import replace_rows
from osm_pipeline.lineage.old_rows import close_around_found
from osm_pipeline.region.stage import adopt_region
from osm_pipeline.stewardship.guards.judges import RequestJudge
from osm_pipeline.stewardship.keep_whole import keep_whole
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.live import Store

_NAMED_IN_NOTE = 20


_RECORDED = f"""
    SELECT feature_key, new_class_key AS class_key, new_area_key AS area_key, unnest(new_bbox),
           new_classes AS classes, new_subclasses AS subclasses
    FROM feature_change SEMI JOIN ({checks.IMPLIED_ROWS}) USING (feature_key, change_set_id)
    WHERE feature_key IN (FROM faulty)
"""


def repair(
    writer: Writer,
    discrepancies: list[Discrepancy],
    reference: tuple[Store, Source] | None,
    author: Author,
    progress: Progress,
) -> list[ChangeSet]:
    """Rebuilds from the stored elements, or from the reference extract if there is one."""
    source = reference[1] if reference else NO_SOURCE
    judge = RequestJudge("the repair", source.sha256)
    origin = "the extract" if reference else "the stored elements"
    while True:
        # Both change sets commit together. After the first alone, wrong rows would look properly recorded.
        with suppress(Redo), writer.transaction():
            found = _record_findings(writer, discrepancies, author, progress)
            signed = replace(
                author, note=f"Rebuilt from {origin} what change set {found.change_set_id} found"
            )
            with writer.change_set("reconstruction", signed, source, is_reported=False) as change:
                areas, overlay = (
                    _area_keys(change.store),
                    judge.begin(change) if reference else Overlay(change),
                )
                if reference:
                    sync_elements(change.store, overlay, reference[0])
                    adopt_region(change, reference[0])
                keep_whole(overlay, deleted_since=0, also=overlay.keys())
                rebuild_all(change, progress)
                if reference:
                    judge.judge(areas[~arrays.among(areas, _area_keys(change.store))])
                judge.end_its_holds(change)
            return [found, change.recorded]


def _area_keys(store: Store) -> Ints:
    rows = store.arrow("SELECT feature_key FROM fact_feature WHERE admin_level IS NOT NULL")
    return arrays.distinct(to_numpy(rows["feature_key"]))


def _record_findings(
    writer: Writer, discrepancies: list[Discrepancy], author: Author, progress: Progress
) -> ChangeSet:
    store = writer.store
    for mismatch in (each for each in discrepancies if each.kind == "sequence_mismatch"):
        correct_sequence(store, mismatch.last)
    with writer.change_set("reconstruction", author, is_reported=False) as change:
        keys = np.array([each.feature_key for each in checks.row_faults(store)], np.int64)
        damage = [*(_adopt_rows(change, keys, progress) if len(keys) else ()), *checks.history_faults(store)]
        checks.acknowledge(store, change.draft.id, damage)
        kinds = Counter(each.kind for each in discrepancies)
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        named = "; ".join(map(str, damage[:_NAMED_IN_NOTE])) + "; and more" * (len(damage) > _NAMED_IN_NOTE)
        parts = [author.note, f"Found {counts}", named and f"Accounts for: {named}"]
        change.author = replace(author, note=". ".join(filter(None, parts)))
    return change.recorded


def _adopt_rows(change: Change, keys: Ints, progress: Progress) -> list[Discrepancy]:
    """Records these features' rows as they stand. Returns the versions that could not be recovered."""
    store, draft, faulty = change.store, change.draft, key_table(keys)
    all_found, _ = StoredRows(change.old_rows).of(keys)
    has_row, aligned = arrays.aligned(all_found, "feature_key", keys)
    found = aligned.filter(has_row).drop_columns("row")
    rebuilt = [
        batch.features.filter(arrays.among(to_numpy(batch.features["feature_key"]), keys))
        for batch in all_batches(change, progress)
    ]
    candidates = pa.concat_tables([all_found.select(FEATURES.names), *rebuilt])
    had_row, recorded = arrays.aligned(store.arrow(_RECORDED, faulty=faulty), "feature_key", keys)

    close_around_found(draft, faulty, found, candidates)
    replace_rows(draft, to_numpy(all_found["row"]), found.select(FEATURES.names))
    # What exactly a hand edit changed is unknown, so no column is named.
    unknown = np.zeros((len(keys), len(COMPARED)), bool)
    record_changes(
        draft,
        Differences(keys, recorded, aligned.select(FEATURES.names), had_row, has_row, unknown),
        change.memory.deletions,
    )
    lost = store.rows(
        """SELECT feature_key, snapshot_key, closed_by - 1 FROM internal.superseded
           WHERE content = 'lost' AND feature_key IN (FROM faulty) ORDER BY ALL""",
        faulty=faulty,
    )
    known = set(checks.acknowledged(store))
    versions = (
        Discrepancy("version_lost", f"the version from change set {first} is lost", key, first, last)
        for key, first, last in lost
    )
    return [each for each in versions if each not in known]
