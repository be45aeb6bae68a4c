"""How many features each class has, kept up from the record of changes instead of being counted again."""

from osm_pipeline.store.database import Database

_CAN_FOLLOW = """
    SELECT count(*) = $id - $known - 1 AND NOT coalesce(bool_or(reconstructed), false)
    FROM change_set WHERE change_set_id > $known AND change_set_id < $id
"""
# Each row is a feature's classes, and whether it adds to their totals or takes from them.
_FOLLOWED = """
    SELECT [class] AS classes, features AS weight FROM internal.class_total
    UNION ALL
    SELECT unnest([new_classes, old_classes]), unnest([1, -1])
    FROM feature_change WHERE change_set_id > $known AND change_set_id < $id
"""
_COUNTED = """
    SELECT classes, 1 AS weight FROM fact_feature WHERE snapshot_key < $id
    UNION ALL
    SELECT old_classes, 1 FROM feature_change WHERE change_set_id = $id
"""
_SUMS = """
    SELECT class, sum(weight)::BIGINT AS features, $id - 1 AS change_set_id
    FROM (SELECT unnest(classes) AS class, weight FROM ({}))
    GROUP BY class
"""


def class_totals_before(db: Database, change_set_id: int) -> dict[str, int]:
    """Call it in the transaction of that change set, once its rows are written."""
    bounds = {"id": change_set_id, "known": db.value("SELECT max(change_set_id) FROM internal.class_total")}
    if db.value(_CAN_FOLLOW, bounds):
        totals = db.arrow(_SUMS.format(_FOLLOWED), bounds)
    else:
        totals = db.arrow(_SUMS.format(_COUNTED), {"id": change_set_id})
    db.execute("DELETE FROM internal.class_total")
    db.append("internal.class_total", totals)
    return dict(zip(totals["class"].to_pylist(), totals["features"].to_pylist(), strict=True))
