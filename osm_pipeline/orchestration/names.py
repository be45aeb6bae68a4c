"""The names by which assets, jobs and runs find each other."""

DIFF, FEATURES, LINEAGE = "osm_diff", "fact_feature", "change_set_lineage"
REPORT = "reconciliation_report"
PRODUCTS_GROUP = "products"
REPLICATION_JOB, REFRESH_JOB = "replication_job", "refresh_job"

RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"
PARTITION_TAG = "dagster/partition"
GOAL_TAG = "osm_pipeline/goal"  # the same on every attempt at one thing
ATTEMPT_TAG = "osm_pipeline/attempt"
ERROR_TAG = "osm_pipeline/error"  # the class of the error that failed the run
INCIDENT_TAG = "osm_pipeline/incident"  # failures that share one cause one alert

MAP_URL_VARIABLE = "OSM_PIPELINE_MAP_URL"
DAGSTER_URL_VARIABLE = "OSM_PIPELINE_DAGSTER_URL"
