"""What the sensors need to know of runs: which are in flight, which failed, and when to try again."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import dagster as dg
import psutil

from osm_pipeline import errors
from osm_pipeline.config.service import SensorSettings
from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.names import ATTEMPT_TAG, ERROR_TAG, GOAL_TAG, STORE_TAG
from osm_pipeline.orchestration.region import Region
from osm_pipeline.sources.replication.retry import seconds_until

Status = dg.DagsterRunStatus

_IN_FLIGHT = [Status.QUEUED, Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
_LOOK_BACK = 100
_CLOCK_SLACK_SECONDS = 60
_START_SECONDS = 200
_SUBMIT_SECONDS = 1800  # planning a large backfill takes a while


@dataclass(frozen=True)
class Attempts:
    """The runs that have failed at one goal since it last succeeded, newest first."""

    region: Region
    goal: str
    failures: list[dg.RunRecord]
    newest_run_id: str | None

    @classmethod
    def at(cls, instance: dg.DagsterInstance, region: Region, goal: str) -> "Attempts":
        records = own_runs(instance, region, _LOOK_BACK, tags={GOAL_TAG: goal})
        since = takewhile(lambda record: not record.dagster_run.is_success, records)
        failures = [record for record in since if is_fault(record.dagster_run)]
        return cls(region, goal, failures, records[0].dagster_run.run_id if records else None)

    @property
    def lasting(self) -> int:
        """Failures that waiting is not known to cure. Only these use up the attempts."""
        return sum(not issubclass(error_class(each.dagster_run), errors.TryLater) for each in self.failures)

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
        return {**self.region.run_tags, GOAL_TAG: self.goal, ATTEMPT_TAG: str(len(self.failures) + 1)}


def own_runs(
    instance: dg.DagsterInstance, region: Region, limit: int, cursor: str | None = None, **filters: Any
) -> Sequence[dg.RunRecord]:
    """The runs with the region's tag, newest first. Every search for runs goes through here."""
    tags = {STORE_TAG: region.tag_values, **filters.pop("tags", {})}
    return instance.get_run_records(dg.RunsFilter(tags=tags, **filters), limit=limit, cursor=cursor)


def in_flight(instance: dg.DagsterInstance, region: Region) -> list[dg.DagsterRun]:
    """The region's unfinished runs. One whose process is gone would block the others, so it is failed."""
    alive = []
    for record in own_runs(instance, region, _LOOK_BACK, statuses=_IN_FLIGHT):
        run = record.dagster_run
        if _is_stranded(instance, record):
            private_api.cancel_run(instance, run, "Its process never started.")
        elif not _has_lost_its_process(instance, run):
            alive.append(run)
        elif (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
            private_api.fail_run(instance, current, "The run's process is gone. What was committed stays.")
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
    by_a_predecessor = launched < psutil.Process().create_time()
    return abs(time.time() - launched) > (_START_SECONDS / 10 if by_a_predecessor else _START_SECONDS)


def _has_lost_its_process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    if run.status not in (Status.STARTED, Status.CANCELING) or not private_api.launches_runs_here(instance):
        return False
    for entry in private_api.events_of(instance, run.run_id, dg.DagsterEventType.RUN_START):
        if pid := entry.get_dagster_event().pid:
            try:
                process = psutil.Process(pid)
                is_another = process.create_time() > entry.timestamp + _CLOCK_SLACK_SECONDS
                return is_another or process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True
    return False
