storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2
      hostname: {env: DAGSTER_POSTGRES_HOST}
      port: 6432   # PgBouncer's
      username: dagster
      password: {env: DAGSTER_POSTGRES_PASSWORD}
      db_name: dagster
      # Without these, a run whose machine was cut off can wait for hours on a dead connection.
      params:
        connect_timeout: 10
        keepalives_idle: 30
        keepalives_interval: 10
        tcp_user_timeout: 60000

# The runs of a dead machine count as running until it is back, so no limit may span machines.
concurrency:
  runs:
    max_concurrent_runs: -1
    tag_concurrency_limits:
      - key: dagster/code_location
        value: {applyLimitPerUniqueValue: true}
        limit: 4
      - key: osm_pipeline/store
        value: {applyLimitPerUniqueValue: true}
        limit: 1
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1
    dequeue_use_threads: true
    dequeue_num_workers: 100

# Each call to a machine that does not answer blocks a thread. Threads start only when they are needed.
sensors:
  use_threads: true
  num_workers: 1000
schedules:
  use_threads: true
  num_workers: 1000

# The sensors end a run whose process is gone. This is for the rest.
run_monitoring:
  enabled: true
  start_timeout_seconds: 1800
  cancel_timeout_seconds: 180

# The webserver could not read output that is captured on another machine. The UI still has each run's events.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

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

telemetry:
  enabled: false
