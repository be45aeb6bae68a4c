"""The table `internal.superseded`: the closed versions of each feature."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags
from osm_pipeline.features.row_differences import COMPARED
from osm_pipeline.lineage import checks
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.lineage.feature_changes import blur_changes
from osm_pipeline.store.database import Database

_PRUNABLE = "internal.superseded WHERE content = 'kept' AND closed_by <= ?"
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


def close_rows(draft: Draft, rows: pa.Table, is_deleted: Flags) -> None:
    if not len(rows):
        return
    if draft.store.home.settings.history.granularity == "feature":
        columns = "* REPLACE (ST_GeomFromWKB(geom) AS geom), 'kept' AS content"
    else:
        columns = "feature_key, snapshot_key, is_deleted, closed_by, 'not_kept' AS content"
    closed = arrays.with_columns(rows, is_deleted=is_deleted, closed_by=np.full(len(rows), draft.id))
    draft.store.append("internal.superseded", closed, columns)


def close_around_found(draft: Draft, faulty: pa.Table, found: pa.Table, candidates: pa.Table) -> None:
    """For a repair, which has `found` rows for the `faulty` keys that history does not account for."""
    store, this = draft.store, {"id": draft.id}
    genuine = store.arrow(_GENUINE, this, found=found)
    store.execute(_CLOSE_RECORDED, this, faulty=faulty, found=found, genuine=genuine, candidates=candidates)
    store.execute(_CLOSE_GENUINE, this, found=found, genuine=genuine)


def count_prunable(db: Database, horizon: int | None) -> int:
    return int(db.value(f"SELECT count(*) FROM {_PRUNABLE}", [horizon]))


def prune_rows(db: Database, horizon: int) -> None:
    """They are rewritten rather than updated, so that a checkpoint frees the space."""
    db.execute(
        f"""INSERT INTO internal.superseded BY NAME
            SELECT * EXCLUDE ({", ".join(COMPARED)}) REPLACE ('pruned' AS content) FROM {_PRUNABLE}""",
        [horizon],
    )
    db.execute(f"DELETE FROM {_PRUNABLE}", [horizon])


def redact_rows(db: Database, rows: Collection[tuple[int, int]], columns: Collection[str]) -> None:
    """Each row is named by its `feature_key` and `snapshot_key`."""
    if not rows:
        return
    chosen = pa.table([*zip(*rows, strict=True)], ["feature_key", "snapshot_key"])
    closed = db.arrow(
        "SELECT feature_key, snapshot_key, closed_by FROM internal.superseded "
        "SEMI JOIN chosen USING (feature_key, snapshot_key)",
        chosen=chosen,
    )
    db.execute(
        f"""UPDATE internal.superseded
            SET content = 'redacted', {", ".join(f"{name} = NULL" for name in columns)}
            WHERE content IN ('kept', 'redacted') AND (feature_key, snapshot_key) IN (FROM chosen)""",
        chosen=chosen,
    )
    blur_changes(db, closed, with_tags="tags" in columns)
