"""Reads from the store those fields of the state file that mirror it."""

from typing import Any

from osm_pipeline.store.database import Database
from osm_pipeline.store.state_file import Position, RegionState

# Several statements, because DuckDB takes far longer to plan one with all of these subqueries.
# Change sets lie in the order in which they were written, so the first of an epoch is found without a sort.
_STATE = (
    """SELECT store_id, format_version + osm_changeset_writes AS revision,
              (SELECT {{source: source, buffer_km: buffer_km}} FROM internal.region_zones) AS region,
              (SELECT sequence FROM change_set WHERE epoch = {epoch} AND sequence NOT NULL LIMIT 1)
                  AS epoch_start
       FROM internal.store""",
    """SELECT any_value(features_total) FILTER (change_set_id = {id}) AS features,
              any_value(problems_total) FILTER (change_set_id = {id}) AS problems,
              coalesce(sum(stray_elements) FILTER (is_a_diff), 0) AS stray_elements,
              coalesce(sum(elements_changed) FILTER (is_a_diff), 0) AS recent_elements
       FROM (SELECT *, epoch = {epoch} AND reason = 'replication' AS is_a_diff
             FROM change_set WHERE change_set_id > {id} - 1000)""",
    "SELECT arg_max(detail, noticed_at) AS rollback FROM internal.rollback WHERE NOT acknowledged",
    "SELECT count(*) AS open_cases FROM internal.quarantine_case WHERE closed_by IS NULL",
    "SELECT arg_max(remaining, reconciliation_id) AS discrepancies, count(*) AS reports FROM reconciliation",
    "SELECT coalesce(max(refresh_id), 0) AS refreshes FROM refresh_log",
)
_WATERMARKS = "SELECT product, change_set_id, error FROM internal.watermark"
_EXTRACT_OF_REGION = """
    SELECT source AS extract, applied_at AS loaded_at,
           (SELECT max(checked_at) FROM reconciliation
            WHERE against NOT NULL AND remaining = 0) AS reconciled_at
    FROM change_set WHERE change_set_id = (SELECT max(change_set_id) FROM internal.region)
"""
_UNKNOWN_FEATURES = "SELECT count(*) FROM feature_problem WHERE starts_with(problem, 'unknown_')"
COUNTS = "(SELECT count(*) FROM fact_feature) AS features, (SELECT count(*) FROM feature_problem) AS problems"


def state_fields(db: Database, position: Position) -> dict[str, Any]:
    products = sorted(db.rows(_WATERMARKS))
    queries = (sql.format(id=position.change_set_id, epoch=position.epoch) for sql in _STATE)
    fields = {name: value for sql in queries for name, value in db.records(sql)[0].items()}
    fields["revision"] += position.change_set_id + fields.pop("reports") + fields.pop("refreshes")
    if fields["features"] is None:  # the last change set's record is lost
        fields |= db.records(f"SELECT {COUNTS}")[0]
    if fields["region"]:
        fields["region"] |= next(iter(db.records(_EXTRACT_OF_REGION)), {})
        fields["region"] = RegionState(**fields["region"], unknown_features=db.value(_UNKNOWN_FEATURES))
    return fields | {
        "position": position,
        "watermarks": {product: mark for product, mark, _ in products},
        "failures": {product: error for product, _, error in products if error},
    }
