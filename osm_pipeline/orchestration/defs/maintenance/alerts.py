"""Sensors that turn failed runs and failed checks into alerts. One incident is one alert."""

import logging
import time
from collections.abc import Iterator, Sequence

import dagster as dg

from osm_pipeline.alerts import webhook
from osm_pipeline.alerts.alert import Alert
from osm_pipeline.alerts.bad_settings import post_bad_settings
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, TryLater
from osm_pipeline.orchestration import private_api, residence, runs
from osm_pipeline.orchestration.names import GOAL_TAG, INCIDENT_TAG, REPLICATION_JOB
from osm_pipeline.orchestration.region import Region
from osm_pipeline.products.base import hash_of

log = logging.getLogger(__name__)

_NO_WEBHOOK = "No webhook: set alerts.webhook."
_NEWS_FOR_SECONDS = 24 * 3600


def alert_definitions(region: Region, checks: Sequence[dg.AssetCheckKey]) -> dg.Definitions:
    def failed_runs(context: dg.RunFailureSensorContext) -> None:
        home, run = region.home, context.dagster_run
        is_news = region.owns(run) and home.settings.alerts.webhook and not runs.was_interrupted(run)
        if is_news and not residence.refusal(context.instance, region):
            text = f"{run.job_name} failed: {runs.failure_text(context.instance, run.run_id)}"
            incident = _incident_of(context.instance, region, run)
            context.log.info(_post(home, [_alert(home, incident, "run_failure", text, run.run_id)]))

    description = (
        "Posts a failed check to `alerts.webhook` once, and sends the events and whatever else waits."
    )

    @dg.sensor(**region.sensor("check_alert_sensor", 15, description))
    def failed_checks(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        home = region.home
        try:
            if not home.settings.alerts.webhook:
                return dg.SkipReason(_NO_WEBHOOK)
        except BadInput as error:
            post_bad_settings(home, region.worded(f"{error.cause} {error.remedy}"))
            raise
        if refusal := residence.refusal(context.instance, region):
            why = str(refusal.skip_message)
            _post(home, [_alert(home, f"another home/{hash_of(why)}", "failed_check", why, None)])
            return refusal
        return dg.SkipReason(_post(home, list(_failed_checks(context.instance, home, checks))))

    description = "Posts a failed run to `alerts.webhook`. Its retries are the same incident."
    on_failure = dg.run_failure_sensor(**region.sensor("run_failure_alert_sensor", 15, description))
    return dg.Definitions(sensors=[on_failure(failed_runs), failed_checks])


def _post(home: Home, alerts: list[Alert]) -> str:
    try:
        posted = webhook.post(home, alerts)
    except TryLater as error:
        log.warning(said := f"{error.cause} {error.remedy}")
        return said
    return f"Alerts posted: {posted}." if posted else "Nothing new to post."


def _incident_of(instance: dg.DagsterInstance, region: Region, run: dg.DagsterRun) -> str:
    is_replication = run.job_name == region.named(REPLICATION_JOB)
    # The failure of any other run, such as a backup, recurs while the store moves on.
    if INCIDENT_TAG in run.tags and (is_replication or GOAL_TAG in run.tags):
        return run.tags[INCIDENT_TAG]
    if is_replication and GOAL_TAG in run.tags:
        return run.tags[GOAL_TAG]
    succeeded = [dg.DagsterRunStatus.SUCCESS]
    before = runs.own_runs(instance, region, 1, run.run_id, job_name=run.job_name, statuses=succeeded)
    return f"{run.job_name} since {before[0].dagster_run.run_id if before else 'the start'}"


def _failed_checks(
    instance: dg.DagsterInstance, home: Home, checks: Sequence[dg.AssetCheckKey]
) -> Iterator[Alert]:
    for check in checks:
        failed = private_api.latest_check_result(instance, check, passed=False)
        if not failed or not failed.evaluation or failed.create_timestamp < time.time() - _NEWS_FOR_SECONDS:
            continue
        said = {name: str(value.value) for name, value in failed.evaluation.metadata.items()}
        passed = private_api.latest_check_result(instance, check, passed=True, before=failed.id)
        since = f"{check.to_user_string()} since {passed.create_timestamp if passed else 'the start'}"
        text = f"The check {check.to_user_string()} failed. {said.get('finding', '')}"
        yield _alert(home, said.get("incident", since), "failed_check", text.strip(), failed.run_id or None)


def _alert(home: Home, incident: str, kind: str, text: str, run_id: str | None) -> Alert:
    root = home.dagster_url
    return Alert.of(incident, kind, text, f"{root}/runs/{run_id}" if root and run_id else root, run_id)
