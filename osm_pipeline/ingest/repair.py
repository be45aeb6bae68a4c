"""Mends the table with two new change sets: what was found, then the rebuild. History is only added to."""

from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.progress import Progress
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.row_differences import COMPARED, Differences
from osm_pipeline.features.rows import FEATURES
from osm_pipeline.features.stored_rows import StoredRows
from osm_pipeline.ingest.corrections.keep_whole import keep_whole
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.guards.gate import Gate
from osm_pipeline.ingest.rebuild_features import all_batches, rebuild_all
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.region.staging import adopt_region
from osm_pipeline.ingest.reload_elements import sync_elements
from osm_pipeline.lineage import checks
from osm_pipeline.lineage.change_sets import NO_SOURCE, Author, ChangeSet, Draft, Source
from osm_pipeline.lineage.checks import Discrepancy
from osm_pipeline.lineage.feature_writer import record_changes, replace_rows
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.writer import Store

_NAMED_IN_NOTE = 20

# A row that a lost change set wrote is a true version. Any other found row is a hand edit.
_GENUINE = """
    SELECT feature_key, snapshot_key FROM found AS f
    WHERE snapshot_key < $id AND snapshot_key > coalesce((
              SELECT max(change_set_id) FROM feature_change WHERE feature_key = f.feature_key), 0)
      AND snapshot_key NOT IN (SELECT change_set_id FROM change_set)
"""

# The last recorded version is still open. Its contents come from any row with its hash, or are lost.
_CLOSE_RECORDED = f"""
    INSERT INTO internal.superseded BY NAME
    SELECT feature_key, implied.change_set_id AS snapshot_key,
           {", ".join("ST_GeomFromWKB(geom) AS geom" if name == "geom" else name for name in COMPARED)},
           coalesce(genuine.snapshot_key, $id) AS closed_by,
           feature_key NOT IN (SELECT feature_key FROM found) AS is_deleted,
           if(same.row_hash IS NULL, 'lost', 'kept') AS content
    FROM (FROM ({checks.IMPLIED_ROWS}) WHERE feature_key IN (FROM faulty)) AS implied
    LEFT JOIN (SELECT DISTINCT ON (feature_key, row_hash, measures_hash) *,
                      internal.row_hash(c, geom) AS row_hash, internal.measures_hash(c) AS measures_hash
               FROM candidates AS c) AS same USING (feature_key, row_hash, measures_hash)
    LEFT JOIN genuine USING (feature_key)
    WHERE (feature_key, implied.change_set_id)
      NOT IN (SELECT (feature_key, snapshot_key) FROM internal.superseded)
"""

_CLOSE_GENUINE = """
    INSERT INTO internal.superseded BY NAME
    SELECT * REPLACE (ST_GeomFromWKB(geom) AS geom), $id AS closed_by, false AS is_deleted, 'kept' AS content
    FROM found WHERE feature_key IN (SELECT feature_key FROM genuine)
"""

_RECORDED = f"""
    SELECT feature_key, new_class_key AS class_key, new_area_key AS area_key, unnest(new_bbox),
           new_classes AS classes, new_subclasses AS subclasses
    FROM feature_change SEMI JOIN ({checks.IMPLIED_ROWS}) USING (feature_key, change_set_id)
    WHERE feature_key IN (FROM faulty)
"""


def repair(
    store: Store,
    discrepancies: list[Discrepancy],
    reference: tuple[Store, Source] | None,
    author: Author,
    progress: Progress,
) -> list[ChangeSet]:
    """Rebuilds from the stored elements, or from the reference extract if there is one."""
    mapping = mapping_in_force(store)
    source = reference[1] if reference else NO_SOURCE
    gate = Gate(store, "the repair", source.sha256)

    # Both change sets commit together. After the first alone, wrong rows would look properly recorded.
    @store.transaction()
    def attempt() -> list[ChangeSet]:
        found = _record_findings(store, discrepancies, mapping, author, progress)
        writer, areas = ElementWriter(draft := Draft(store)), _area_keys(store)
        origin = "the extract" if reference else "the stored elements"
        signed = replace(author, note=f"Rebuilt from {origin} what change set {found.change_set_id} found")
        if reference:
            gate.begin(writer)
            sync_elements(writer, reference[0])
            adopt_region(store, reference[0])
        keep_whole(writer, mapping, deleted_since=0, also=writer.overlay.keys())
        rebuild_all(draft, mapping, progress)
        if reference:
            signed = gate.judge(areas[~arrays.among(areas, _area_keys(store))], signed)
        return [found, draft.close("reconstruction", signed, source)]

    change_sets = gate.run(attempt)
    store.save_state()
    return change_sets


def _area_keys(store: Store) -> Ints:
    rows = store.arrow("SELECT feature_key FROM fact_feature WHERE admin_level IS NOT NULL")
    return arrays.distinct(to_numpy(rows["feature_key"]))


def _record_findings(
    store: Store, discrepancies: list[Discrepancy], mapping: Mapping, author: Author, progress: Progress
) -> ChangeSet:
    for mismatch in (each for each in discrepancies if each.kind == "sequence_mismatch"):
        store.execute("UPDATE replication_state SET sequence = ?, feed_time = NULL", [mismatch.last])
    draft = Draft(store)
    keys = np.array([each.feature_key for each in checks.row_faults(store)], np.int64)
    lost = _adopt_rows(draft, keys, mapping, progress) if len(keys) else []
    counts = ", ".join(
        f"{count:,} {kind}" for kind, count in Counter(each.kind for each in discrepancies).items()
    )
    damage = lost + checks.history_faults(store)
    if damage:
        rows = [{"change_set_id": draft.id, **asdict(each)} for each in damage]
        store.append("acknowledged_discrepancy", pa.Table.from_pylist(rows))
    named = "; ".join(map(str, damage[:_NAMED_IN_NOTE])) + (
        "; and more" if len(damage) > _NAMED_IN_NOTE else ""
    )
    parts = [author.note, f"Found {counts}", named and f"Accounts for: {named}"]
    return draft.close("reconstruction", replace(author, note=". ".join(filter(None, parts))))


def _adopt_rows(draft: Draft, keys: Ints, mapping: Mapping, progress: Progress) -> list[Discrepancy]:
    """Records these features' rows as they stand. Returns the versions that could not be recovered."""
    store, faulty, this = draft.store, key_table(keys), {"id": draft.id}
    all_found, _ = StoredRows(draft.old_rows).of(keys)
    has_row, aligned = arrays.aligned(all_found, "feature_key", keys)
    found = aligned.filter(has_row).drop_columns("row")
    rebuilt = [
        batch.features.filter(arrays.among(to_numpy(batch.features["feature_key"]), keys))
        for batch in all_batches(store, mapping, progress)
    ]
    candidates = pa.concat_tables([all_found.select(FEATURES.names), *rebuilt])
    genuine = store.arrow(_GENUINE, this, found=found)
    had_row, recorded = arrays.aligned(store.arrow(_RECORDED, faulty=faulty), "feature_key", keys)

    store.execute(_CLOSE_RECORDED, this, faulty=faulty, found=found, genuine=genuine, candidates=candidates)
    store.execute(_CLOSE_GENUINE, this, found=found, genuine=genuine)
    replace_rows(draft, to_numpy(all_found["row"]), found.select(FEATURES.names))
    # What exactly a hand edit changed is unknown, so no column is named.
    unknown = np.zeros((len(keys), len(COMPARED)), bool)
    record_changes(
        draft, Differences(keys, recorded, aligned.select(FEATURES.names), had_row, has_row, unknown)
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
