"""What the sensors need to know of runs: which are in flight, which failed, and when to try again."""

import time
from dataclasses import dataclass
from itertools import takewhile

import dagster as dg
import psutil

from osm_pipeline import errors
from osm_pipeline.orchestration.names import ATTEMPT_TAG, ERROR_TAG, GOAL_TAG
from osm_pipeline.service_settings import SensorSettings

Status = dg.DagsterRunStatus

_IN_FLIGHT = [Status.QUEUED, Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
_LOOK_BACK = 100
_CLOCK_SLACK_SECONDS = 60
_START_SECONDS = 200


@dataclass(frozen=True)
class Attempts:
    """The runs that have failed at one goal since it last succeeded, newest first."""

    goal: str
    failures: list[dg.RunRecord]
    newest_run_id: str | None

    @classmethod
    def at(cls, instance: dg.DagsterInstance, goal: str) -> "Attempts":
        records = instance.get_run_records(dg.RunsFilter(tags={GOAL_TAG: goal}), limit=_LOOK_BACK)
        since = takewhile(lambda record: not record.dagster_run.is_success, records)
        failures = [record for record in since if is_fault(record.dagster_run)]
        return cls(goal, failures, records[0].dagster_run.run_id if records else None)

    @property
    def lasting(self) -> int:
        """Failures that waiting is not known to cure. Only these use up the attempts."""
        return sum(not issubclass(error_class(each.dagster_run), errors.TryLater) for each in self.failures)

    def seconds_to_wait(self, settings: SensorSettings) -> float:
        if not self.failures:
            return 0
        pause = min(settings.backoff_seconds * 2.0 ** (len(self.failures) - 1), settings.max_backoff_seconds)
        newest = self.failures[0]
        return max(
            0, min(pause, (newest.end_time or newest.update_timestamp.timestamp()) + pause - time.time())
        )

    @property
    def run_key(self) -> str:
        """Dagster never launches a key twice, so each attempt's names the run before it."""
        return f"{self.goal} after {self.newest_run_id or 'none'}"

    @property
    def tags(self) -> dict[str, str]:
        return {GOAL_TAG: self.goal, ATTEMPT_TAG: str(len(self.failures) + 1)}


def in_flight(instance: dg.DagsterInstance, location: str | None) -> list[dg.DagsterRun]:
    """The code location's unfinished runs. One whose process is gone would block the queue, and is failed."""
    alive = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_IN_FLIGHT), limit=_LOOK_BACK):
        run = record.dagster_run
        if not is_of(run, location):
            continue
        if _is_stranded(instance, record):
            instance.report_run_canceled(run, "Its process never started.")
        elif not _has_lost_its_process(instance, run):
            alive.append(run)
        elif (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
            instance.report_run_failed(current, "The run's process is gone. What was committed stays.")
    return alive


def location_of(context: dg.SensorEvaluationContext) -> str | None:
    origin = context.code_location_origin
    return origin.location_name if origin else None


def is_of(run: dg.DagsterRun, location: str | None) -> bool:
    """The instance may be shared with other code locations."""
    return location is None or location_of_run(run) in (None, location)


def location_of_run(run: dg.DagsterRun) -> str | None:
    return run.remote_job_origin.location_name if run.remote_job_origin else None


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
    for entry in instance.all_logs(run_id, of_type=kinds):
        data = entry.get_dagster_event().event_specific_data
        said, error = getattr(data, "user_failure_data", None), getattr(data, "error", None)
        text = said.description if said else (error.cause or error).message if error else entry.message
        return " ".join(str(text or entry.get_dagster_event().message).split())
    return "Its log gives no reason."


def _runs_here(instance: dg.DagsterInstance) -> bool:
    """The default launcher starts runs from the process that evaluates sensors."""
    return isinstance(instance.run_launcher, dg.DefaultRunLauncher)


def _is_stranded(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """Launched, but not started: by a service that has since stopped, or too long ago."""
    if record.dagster_run.status != Status.STARTING or not _runs_here(instance):
        return False
    launched = record.update_timestamp.timestamp()
    by_a_predecessor = launched < psutil.Process().create_time()
    return time.time() - launched > (_START_SECONDS / 10 if by_a_predecessor else _START_SECONDS)


def _has_lost_its_process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    if run.status != Status.STARTED or not _runs_here(instance):
        return False
    for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_START):
        if pid := entry.get_dagster_event().pid:
            try:
                process = psutil.Process(pid)
                is_another = process.create_time() > entry.timestamp + _CLOCK_SLACK_SECONDS
                return is_another or process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True
    return False
