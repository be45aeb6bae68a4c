"""What the sensors need to know of runs: which are in flight, which failed, and when to try again."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import dagster as dg

from osm_pipeline import errors
from osm_pipeline.config.service import SensorSettings
from osm_pipeline.orchestration import private_api, residence, run_locks
from osm_pipeline.orchestration.names import ATTEMPT_TAG, ERROR_TAG, GOAL_TAG, STORE_TAG
from osm_pipeline.orchestration.region import UI_JOB, Region
from osm_pipeline.sources.replication.retry import seconds_until

Status = dg.DagsterRunStatus

_LOOK_BACK = 100
_START_SECONDS = 200
_SUBMIT_SECONDS = 1800  # planning a large backfill takes a while
_LOADED_AT = time.time()


@dataclass(frozen=True)
class Attempts:
    """The runs that have failed at one goal since it last succeeded, newest first."""

    instance: dg.DagsterInstance
    region: Region
    goal: str
    failures: list[dg.RunRecord]
    newest_run_id: str | None

    @classmethod
    def at(cls, instance: dg.DagsterInstance, region: Region, goal: str) -> "Attempts":
        records = own_runs(instance, region, _LOOK_BACK, tags={GOAL_TAG: goal})
        ours = (each for each in records if not residence.is_from_another_home(each.dagster_run, region))
        since = takewhile(lambda record: not record.dagster_run.is_success, ours)
        failures = [record for record in since if is_fault(record.dagster_run)]
        return cls(instance, region, goal, failures, records[0].dagster_run.run_id if records else None)

    @property
    def lasting(self) -> int:
        """Failures that waiting is not known to cure. Only these use up the attempts."""
        started = (each.dagster_run for each in self.failures if each.start_time)  # or its machine was away
        return sum(not issubclass(error_class(run), errors.TryLater) for run in started)

    def seconds_to_wait(self, settings: SensorSettings) -> float:
        if not self.failures:
            return 0
        pause = min(settings.backoff_seconds * 2.0 ** (len(self.failures) - 1), settings.max_backoff_seconds)
        newest = self.failures[0]
        ended = newest.end_time or newest.update_timestamp.timestamp()
        return min(pause, seconds_until(ended + pause, ended))

    @property
    def run_key(self) -> str:
        """Dagster never launches a key twice, so each attempt's key names the run before it.

        The first word sets it apart from the keys that the history of store format 1 has used up.
        """
        return f"tagged {self.goal} after {self.newest_run_id or 'none'}"

    @property
    def tags(self) -> dict[str, str]:
        """For one request."""
        attempt = {GOAL_TAG: self.goal, ATTEMPT_TAG: str(len(self.failures) + 1)}
        return residence.request_tags(self.instance, self.region) | attempt


def own_runs(
    instance: dg.DagsterInstance, region: Region, limit: int, cursor: str | None = None, **filters: Any
) -> Sequence[dg.RunRecord]:
    """The runs with the region's tag, newest first. The sensors search for runs only here."""
    tags = {STORE_TAG: region.tag_values, **filters.pop("tags", {})}
    return instance.get_run_records(dg.RunsFilter(tags=tags, **filters), limit=limit, cursor=cursor)


def in_flight(instance: dg.DagsterInstance, region: Region) -> list[dg.DagsterRun]:
    """The region's unfinished runs. One whose process is gone would block the others, so it is failed.

    Raises:
        WrongHome: If the region lives in another home, whose runs are not for this one to judge.
    """
    records, alive = own_runs(instance, region, _LOOK_BACK, statuses=residence.IN_FLIGHT), []
    residence.settle(instance, region)  # afterwards, so that none of them can be a successor's
    for record in records:
        run = record.dagster_run
        if residence.is_from_another_home(run, region):
            private_api.cancel_run(instance, run, residence.MOVED)
        elif _is_stranded(instance, record):
            private_api.cancel_run(instance, run, "Its process never started.")
        elif not _has_lost_its_process(instance, region, run):
            alive.append(run)
        elif (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
            private_api.fail_run(instance, current, "The run's process is gone. What was committed stays.")
    run_locks.clear_away(region.home, {run.run_id for run in alive})
    return alive


def cancel_starting_runs(instance: dg.DagsterInstance, why: str) -> None:
    """Outright. A process that finds its run "canceling" ends at once, which counts as a crash."""
    for run in _launched_here(instance, Status.STARTING):
        private_api.cancel_run(instance, run, why)


@contextmanager
def canceling_active_runs(instance: dg.DagsterInstance, why: str) -> Iterator[None]:
    """Around the end of the process that executes the runs. Those that do not finish are canceled."""
    cancel_starting_runs(instance, why)
    for run in _launched_here(instance, Status.STARTED):
        private_api.announce_cancellation(instance, run, why)
    yield
    for run in _launched_here(instance, Status.STARTING, Status.STARTED, Status.CANCELING):
        private_api.cancel_run(instance, run, why)


def _launched_here(instance: dg.DagsterInstance, *statuses: Status) -> list[dg.DagsterRun]:
    records = instance.get_run_records(dg.RunsFilter(statuses=statuses))
    return [each.dagster_run for each in records] if private_api.launches_runs_here(instance) else []


def is_fault(run: dg.DagsterRun) -> bool:
    """A failure, other than by a hold or by a signal that stops the service."""
    return run.is_failure and not was_interrupted(run) and error_class(run) is not errors.OnHold


def was_interrupted(run: dg.DagsterRun) -> bool:
    return run.tags.get("dagster/failure_reason") == "UNEXPECTED_TERMINATION"


def error_class(run: dg.DagsterRun) -> type[errors.PipelineError]:
    return getattr(errors, run.tags.get(ERROR_TAG, ""), errors.PipelineError)


def failure_text(instance: dg.DagsterInstance, run_id: str) -> str:
    """Why a run failed, on one line."""
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    if not (entries := private_api.events_of(instance, run_id, *kinds)):
        return "Its log gives no reason."
    event = entries[0].get_dagster_event()
    said, error = (getattr(event.event_specific_data, name, None) for name in ("user_failure_data", "error"))
    text = said.description if said else (error.cause or error).message if error else entries[0].message
    return " ".join(str(text or event.message).split())


def _is_stranded(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """Never submitted, or launched and not started: by a service that has since stopped, or too long ago."""
    launched = record.update_timestamp.timestamp()
    if record.dagster_run.status == Status.NOT_STARTED:
        return abs(time.time() - launched) > _SUBMIT_SECONDS
    if record.dagster_run.status != Status.STARTING or not private_api.launches_runs_here(instance):
        return False
    return _is_overdue(instance, launched, _START_SECONDS)


def _has_lost_its_process(instance: dg.DagsterInstance, region: Region, run: dg.DagsterRun) -> bool:
    if run.status not in (Status.STARTED, Status.CANCELING):
        return False
    if (is_alive := run_locks.is_alive(region.home, run.run_id)) is not None:
        return not is_alive
    # The instance's own executor may take long to start a step. Ours begins at once.
    patience = _SUBMIT_SECONDS if run.job_name == UI_JOB else _START_SECONDS
    return _is_overdue(instance, private_api.time_of_last_event(instance, run.run_id), patience)


def _is_overdue(instance: dg.DagsterInstance, since: float, seconds: float) -> bool:
    by_a_predecessor = since < _LOADED_AT and private_api.launches_runs_here(instance)
    return abs(time.time() - since) > (seconds / 10 if by_a_predecessor else seconds)
