"""Puts one home's assets, checks, jobs, sensors and schedules together."""

import dagster as dg
from dagster._utils.schedules import is_valid_cron_string

from osm_pipeline.derive.graph import graph_of
from osm_pipeline.home import Home
from osm_pipeline.orchestration.alerts import check_alert_sensor_for, run_failure_alert_sensor
from osm_pipeline.orchestration.checks import store_checks
from osm_pipeline.orchestration.feature_assets import feature_assets, osm_diff
from osm_pipeline.orchestration.holds import hold_job, preview_job, release_job
from osm_pipeline.orchestration.housekeeping import backup_job, housekeeping_job
from osm_pipeline.orchestration.loading import load_job
from osm_pipeline.orchestration.names import REPLICATION_JOB
from osm_pipeline.orchestration.product_assets import product_assets
from osm_pipeline.orchestration.product_sensor import product_sensor, refresh_job
from osm_pipeline.orchestration.reconciliation import reconciliation_job, reconciliation_report, repair_job
from osm_pipeline.orchestration.replication_sensor import replication_sensor_for
from osm_pipeline.orchestration.resources import StoreResource
from osm_pipeline.toml_file import invalid


def definitions_for(home: Home) -> dg.Definitions:
    """Needs no store. Raises BadInput if the settings cannot work."""
    graph = graph_of(home)
    by_sequence = [osm_diff, feature_assets(home.settings.checks)]
    if graph.products:
        by_sequence.append(product_assets(graph))
    assets = [*by_sequence, reconciliation_report]
    replication_job = dg.define_asset_job(
        REPLICATION_JOB,
        dg.AssetSelection.assets(*by_sequence),
        description="Applies sequences, then refreshes the products.",
    )
    checks = sorted(key for each in (*assets, store_checks) for key in each.check_keys)
    return dg.Definitions(
        assets=assets,
        asset_checks=[store_checks],
        jobs=[
            *(replication_job, refresh_job, load_job, reconciliation_job, repair_job),
            *(hold_job, preview_job, release_job, housekeeping_job, backup_job),
        ],
        sensors=[
            replication_sensor_for(graph),
            product_sensor,
            run_failure_alert_sensor,
            check_alert_sensor_for(checks),
        ],
        schedules=[
            _schedule(home, "reconciliation", "checks.reconcile_cron", home.settings.checks.reconcile_cron),
            _schedule(home, "housekeeping", "housekeeping.cron", home.settings.housekeeping.cron),
            _schedule(
                home, "backup", "backup.cron", home.settings.backup.cron, bool(home.settings.backup.folder)
            ),
        ],
        resources={"store": StoreResource(database=str(home.store_file))},
        # The steps take turns at one store, so a process for each would only add its start-up time.
        executor=dg.in_process_executor,
    )


def _schedule(home: Home, name: str, setting: str, cron: str, running: bool = True) -> dg.ScheduleDefinition:
    if not is_valid_cron_string(cron):
        remedy = 'Write minute, hour, day, month and weekday, such as "30 3 * * *".'
        raise invalid(home.settings_file, setting, f"{cron!r} is no cron schedule", remedy)
    return dg.ScheduleDefinition(
        name=f"{name}_schedule",
        job_name=f"{name}_job",
        cron_schedule=cron,
        execution_timezone="UTC",
        should_execute=lambda _: home.store_file.exists(),
        default_status=dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED,
    )
