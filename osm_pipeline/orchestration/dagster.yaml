telemetry:
  enabled: false
nux:
  enabled: false

# A store has one writer, so its runs take turns.
concurrency:
  runs:
    tag_concurrency_limits:
      - key: osm_pipeline/store
        value: {applyLimitPerUniqueValue: true}
        limit: 1
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1

# The sensors end a run whose process is gone. This is for the rest, and leaves time to plan a large backfill.
run_monitoring:
  enabled: true
  start_timeout_seconds: 1800
  cancel_timeout_seconds: 180
  poll_interval_seconds: 30

# Runs write to the event log only, and capturing their output would start processes in every run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Keeps a run's dozens of events off the console. The UI still has them.
python_logs:
  python_log_level: INFO

freshness:
  enabled: true

retention:
  schedule:
    purge_after_days: 90
  sensor:
    purge_after_days:
      skipped: 1
      success: 7
      failure: 30
