"""The names by which assets, jobs and runs find each other. A region puts its own name in front."""

BY_SEQUENCE = DIFF, FEATURES, LINEAGE = "osm_diff", "fact_feature", "change_set_lineage"
PUBLISHED, REPORT = "published_store", "reconciliation_report"
GUARDS, INPUT_READ = "guards_quiet", "input_read"
POSTGIS, DELTA = "postgis_tables", "delta_tables"
REPLICATION_JOB, REFRESH_JOB, LOAD_JOB = "replication_job", "refresh_job", "load_job"

RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"
PARTITION_TAG = "dagster/partition"
PRIORITY_TAG = "dagster/priority"
STORE_TAG = "osm_pipeline/store"  # marks a run as the pipeline's own, and says of which region
GOAL_TAG = "osm_pipeline/goal"  # the same on every attempt at one thing
ATTEMPT_TAG = "osm_pipeline/attempt"
ERROR_TAG = "osm_pipeline/error"  # the class of the error that failed the run
INCIDENT_TAG = "osm_pipeline/incident"  # failures that share one cause one alert
