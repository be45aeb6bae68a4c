"""Sensors that turn failed runs and failed checks into alerts. One incident is one alert."""

import logging
import os
import time
from collections.abc import Iterator, Sequence

import dagster as dg
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus as CheckStatus

from osm_pipeline.errors import TryLater
from osm_pipeline.home import Home
from osm_pipeline.orchestration import runs, webhook
from osm_pipeline.orchestration.alert_bodies import Alert
from osm_pipeline.orchestration.names import DAGSTER_URL_VARIABLE, GOAL_TAG, INCIDENT_TAG, REPLICATION_JOB
from osm_pipeline.orchestration.resources import StoreResource

log = logging.getLogger(__name__)

_NO_WEBHOOK = "No webhook: set alerts.webhook."
_NEWS_FOR_SECONDS = 24 * 3600


@dg.run_failure_sensor(
    default_status=dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds=15,
    description="Posts a failed run to `alerts.webhook`. Its retries are the same incident.",
)
def run_failure_alert_sensor(context: dg.RunFailureSensorContext, store: StoreResource) -> None:
    home, run = store.home(), context.dagster_run
    if home.settings.alerts.webhook and not runs.was_interrupted(run):
        text = f"{run.job_name} failed: {runs.failure_text(context.instance, run.run_id)}"
        incident = _incident_of(context.instance, run)
        context.log.info(_post(home, [_alert(incident, "run_failure", text, run.run_id)]))


def check_alert_sensor_for(checks: Sequence[dg.AssetCheckKey]) -> dg.SensorDefinition:
    @dg.sensor(
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=15,
        description="Posts a failed check to `alerts.webhook`, once until it has passed again. "
        "Also tries again whatever the webhook did not take.",
    )
    def check_alert_sensor(context: dg.SensorEvaluationContext, store: StoreResource) -> dg.SkipReason:
        home = store.home()
        if not home.settings.alerts.webhook:
            return dg.SkipReason(_NO_WEBHOOK)
        return dg.SkipReason(_post(home, list(_failed_checks(context.instance, checks))))

    return check_alert_sensor


def _post(home: Home, alerts: list[Alert]) -> str:
    try:
        posted = webhook.post(home, str(home.settings.alerts.webhook), alerts)
    except TryLater as error:
        log.warning(said := f"{error.cause} {error.remedy}")
        return said
    return f"Alerts posted: {posted}." if posted else "Nothing new to post."


def _incident_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    if INCIDENT_TAG in run.tags and _moves_the_store(run):
        return run.tags[INCIDENT_TAG]
    if run.job_name == REPLICATION_JOB and GOAL_TAG in run.tags:
        return run.tags[GOAL_TAG]
    succeeded = dg.RunsFilter(job_name=run.job_name, statuses=[dg.DagsterRunStatus.SUCCESS])
    before = instance.get_run_ids(succeeded, cursor=run.run_id, limit=1)
    return f"{run.job_name} since {before[0] if before else 'the start'}"


def _moves_the_store(run: dg.DagsterRun) -> bool:
    """A failure of any other run, such as a backup, recurs while the store moves on."""
    return GOAL_TAG in run.tags or run.job_name == REPLICATION_JOB


def _failed_checks(instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckKey]) -> Iterator[Alert]:
    history = instance.event_log_storage.get_asset_check_execution_history
    for check in checks:
        for failed in history(check, limit=1, status={CheckStatus.FAILED}):
            if not failed.evaluation or failed.create_timestamp < time.time() - _NEWS_FOR_SECONDS:
                continue
            said = {name: str(value.value) for name, value in failed.evaluation.metadata.items()}
            passed = history(check, limit=1, cursor=failed.id, status={CheckStatus.SUCCEEDED})
            since = f"{check.to_user_string()} since {passed[0].create_timestamp if passed else 'the start'}"
            text = f"The check {check.to_user_string()} failed. {said.get('finding', '')}"
            yield _alert(said.get("incident", since), "failed_check", text.strip(), failed.run_id or None)


def _alert(incident: str, kind: str, text: str, run_id: str | None) -> Alert:
    root = os.environ.get(DAGSTER_URL_VARIABLE)
    url = f"{root.rstrip('/')}/runs/{run_id}" if root and run_id else root
    return Alert(incident, kind, f"osm-pipeline: {text}", run_id, url)
