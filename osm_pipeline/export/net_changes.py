"""The net effect on each feature of a range of change sets.

Every table here is written in the order of the change sets. So each gets a constant bound on that column,
with which DuckDB skips all older row groups, and the cost is that of the changes.
"""

from osm_pipeline.errors import BadInput
from osm_pipeline.lineage.cursor import Cursor
from osm_pipeline.model.keys import id_sql, type_name_sql
from osm_pipeline.store.database import Database

START_AGAIN = "Discard the rows that you have, and start again without a cursor."
_TOUCHED = """
    CREATE OR REPLACE TEMP TABLE touched AS
    SELECT feature_key, max(change_set_id) AS snapshot_key,
           arg_min(action, change_set_id) AS first_action,
           arg_max(action = 'deleted', change_set_id) AS is_gone,
           bool_or(change_set_id IN (SELECT change_set_id FROM change_set
                                     WHERE change_set_id > $since AND reconstructed)) AS repaired,
           arg_min(old_class_key, change_set_id) AS old_class_key
    FROM feature_change WHERE change_set_id > $since AND change_set_id <= $last
    GROUP BY feature_key
"""
_LIVING = """
    SELECT if(first_action = 'deleted', 'modified', first_action) AS action,
           version.* EXCLUDE (closed_by, is_deleted, content)
    FROM internal.version JOIN touched USING (feature_key, snapshot_key)
    WHERE version.snapshot_key > {since} AND content = 'kept' AND NOT is_gone
"""
# A feature that came and went within the range gets none: the consumer never had it.
# Unless a repair found it: a row put in by hand was published before it was recorded.
_TOMBSTONES = f"""
    SELECT 'deleted' AS action, feature_key, snapshot_key, old_class_key AS class_key,
           {type_name_sql("feature_key")} AS osm_type, {id_sql("feature_key")} AS osm_id
    FROM touched WHERE is_gone AND (first_action IN ('modified', 'deleted') OR repaired)
"""
_UNKNOWN = "SELECT count(*) FROM touched ANTI JOIN ({living}) USING (feature_key) WHERE NOT is_gone"
_FIRST_DAMAGED = """
    SELECT min(id) FROM (
        SELECT id FROM range($since + 1, $last + 1) AS issued(id)
        LEFT JOIN (FROM change_set WHERE change_set_id > $since) AS listed ON listed.change_set_id = id
        LEFT JOIN (SELECT change_set_id, count(*) AS recorded FROM feature_change
                   WHERE change_set_id > $since GROUP BY change_set_id) AS found ON found.change_set_id = id
        WHERE coalesce(recorded, 0) IS DISTINCT FROM
              features_created + features_modified + features_deleted + features_restored
        UNION ALL
        SELECT greatest(first, $since + 1) FROM internal.damaged
        WHERE greatest(first, $since + 1) <= least(last, $last))
"""


def changes_after(db: Database, cursor: Cursor) -> str:
    """A query for the net changes from `cursor` to the newest change set."""
    cursor.check(db, START_AGAIN)
    return net_changes(db, cursor.change_set_id, Cursor.newest(db).change_set_id, START_AGAIN)


def net_changes(db: Database, since: int, last: int, remedy: str | None = None) -> str:
    """A query for `action` and each feature's row at `last`. Raises BadInput unless it would be whole.

    The query holds until the next call. `remedy` takes the place of those that name the flags of `export`.
    """
    cannot = f"The history cannot answer for the changes from change set {since} to {last}"
    if damaged := db.value(_FIRST_DAMAGED, {"since": since, "last": last}):
        raise BadInput(
            f"{cannot}: the record of change set {damaged} is incomplete.",
            remedy or "Export the whole table, without --since, and resume from that.",
        )
    db.execute(_TOUCHED, {"since": since, "last": last})
    # As written, the joins hold keys in memory. Turned round, they would hold geometry.
    db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    living = _LIVING.format(since=since)
    if gone := db.value(_UNKNOWN.format(living=living)):
        raise BadInput(
            f"{cannot}: {gone:,} of the rows were pruned, lost or not kept.",
            remedy or "End the range at the newest change set, or export the whole table.",
        )
    return f"{living} UNION ALL BY NAME {_TOMBSTONES}"
