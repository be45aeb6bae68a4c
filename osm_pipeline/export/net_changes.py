"""The net effect on each feature of a range of change sets."""

from osm_pipeline.errors import BadInput
from osm_pipeline.store.database import Database

# A feature that came and went within the range is left out: the consumer never had it.
_NET_CHANGES = """
    WITH touched AS (
        SELECT feature_key, max(change_set_id) AS last_id,
               arg_min(action, change_set_id) AS first_action,
               arg_max(action, change_set_id) AS last_action,
               arg_min(old_class_key, change_set_id) AS old_class_key
        FROM feature_change WHERE change_set_id > {since} AND change_set_id <= {last}
        GROUP BY feature_key)
    SELECT if(first_action = 'deleted', 'modified', first_action) AS action, version.*
    FROM touched
    LEFT JOIN (FROM internal.version WHERE snapshot_key > {since} AND content = 'kept') AS version
           ON version.feature_key = touched.feature_key AND snapshot_key = last_id
    WHERE last_action <> 'deleted'
    UNION ALL BY NAME
    SELECT 'deleted' AS action, feature_key, last_id AS snapshot_key, old_class_key AS class_key,
           ['node', 'way', 'relation'][feature_key % 10] AS osm_type, feature_key // 10 AS osm_id
    FROM touched WHERE last_action = 'deleted' AND first_action IN ('modified', 'deleted')
"""

_FIRST_DAMAGED = """
    SELECT min(id) FROM (
        SELECT id FROM range($since + 1, $last + 1) AS issued(id)
        LEFT JOIN change_set ON change_set.change_set_id = id
        LEFT JOIN (SELECT change_set_id, count(*) AS recorded FROM feature_change
                   WHERE change_set_id > $since GROUP BY change_set_id) AS found ON found.change_set_id = id
        WHERE coalesce(recorded, 0) IS DISTINCT FROM
              features_created + features_modified + features_deleted + features_restored
        UNION ALL
        SELECT greatest(first, $since + 1) FROM acknowledged_discrepancy
        WHERE kind NOT IN ('missing_sequence', 'sequence_order', 'version_lost')
          AND greatest(first, $since + 1) <= least(last, $last))
"""


def net_changes(db: Database, since: int, last: int) -> str:
    """A query for `action` and each feature's row at `last`. Raises BadInput unless it would be whole."""
    cannot = f"The history cannot answer for the changes from change set {since} to {last}"
    if damaged := db.value(_FIRST_DAMAGED, {"since": since, "last": last}):
        raise BadInput(
            f"{cannot}: the record of change set {damaged} is incomplete.",
            "Export the whole table, without --since, and resume from that.",
        )
    query = _NET_CHANGES.format(since=int(since), last=int(last))
    if gone := db.value(f"SELECT count(*) FROM ({query}) WHERE feature_key IS NULL"):
        raise BadInput(
            f"{cannot}: {gone:,} of the rows were pruned, lost or not kept.",
            "End the range at the newest change set, or export the whole table.",
        )
    return query
