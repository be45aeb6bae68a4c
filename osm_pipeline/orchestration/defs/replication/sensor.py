"""The sensor that asks for the store's next sequence. It keeps no position of its own: the store has that."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import msgspec

from osm_pipeline import errors
from osm_pipeline._util.files import atomic_write, stamp_of
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.operations.feed_watch import fitting_head
from osm_pipeline.operations.polling import Poll, place_of
from osm_pipeline.orchestration import names, partitions, private_api, residence, runs
from osm_pipeline.orchestration.defining_settings import defining_settings
from osm_pipeline.orchestration.defs.products.sensor import failed_products
from osm_pipeline.orchestration.names import PUBLISHED
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import incident_of
from osm_pipeline.orchestration.store_checks import LAG
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.stewardship.holds import active_hold, active_holds
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.state_file import State, read_state

_HEADINGS: dict[type[errors.PipelineError], str] = {
    errors.FeedUnreachable: "Feed unreachable",
    errors.DiffsExpired: "Diffs expired",
    errors.SequenceGap: "Gap in the feed",
    errors.WrongFeed: "Wrong feed",
    errors.StoreBusy: "Store busy",
    errors.OnHold: "On hold",
}
_HOLD_REMEDY = "preview_job shows what the next sequence would do, and release_job lets it through."
_LONGEST_TICK_SECONDS, _BUSY_SECONDS, _LOOK_SECONDS = 10, 1, 0.1
_RELOAD = "The settings have changed, and some apply only after you reload the definitions."


class _Cursor(msgspec.Struct):
    """Spares the feed a request on every tick, and the lag check a result. Losing it does no harm."""

    poll: Poll = msgspec.field(default_factory=Poll)
    answer: str = ""  # why there was nothing to run
    stuck_since: datetime | None = None
    incident: str | None = None  # the one that the lag check shows


def replication_sensor(region: Region, graph: Graph) -> dg.SensorDefinition:
    description = "Asks for one run at a time, in order: for the next sequence or, when far behind, for many."
    options, defined_by = region.sensor("replication_sensor", 1, description), defining_settings(region.home)

    @dg.sensor(job_name=region.named(names.REPLICATION_JOB), **options)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        deadline = time.monotonic() + _LONGEST_TICK_SECONDS
        if refusal := residence.refusal(context.instance, region):
            return dg.SensorResult(skip_reason=refusal)
        home = region.home
        if not (state := read_state(home)):
            runs.in_flight(context.instance, region)  # a killed first load must not block
            why = "The state file is missing. product_sensor writes it again."
            why = why if home.store_file.exists() else "No store yet: launch load_job."
            return dg.SensorResult(skip_reason=region.worded(why))
        _note_name(region)
        tick = _Tick(context, region, home, graph, defined_by, state, _cursor_of(context))
        result = tick.result()
        # The daemon comes by only every few seconds. Waiting here starts a run sooner, with fewer ticks.
        while not (result.run_requests or result.asset_events) and (state := tick.wait_for_news(deadline)):
            tick = replace(tick, home=region.home, state=state)
            result = tick.result()
            if private_api.is_stopped(context.instance, options["name"]):  # the daemon would not ask again
                return dg.SensorResult(skip_reason="The sensor was stopped.")
        return result

    return sensor


def _cursor_of(context: dg.SensorEvaluationContext) -> _Cursor:
    try:
        return msgspec.json.decode(context.cursor or "{}", type=_Cursor)
    except msgspec.DecodeError:
        return _Cursor()


def _note_name(region: Region) -> None:
    file = region.home.dagster_name_file
    if not region.name:
        file.unlink(missing_ok=True)
    elif not file.exists() or file.read_text() != region.name:
        with atomic_write(file, durable=False) as temporary:
            temporary.write_text(region.name)


@dataclass
class _Tick:
    context: dg.SensorEvaluationContext
    region: Region
    home: Home
    graph: Graph
    defined_by: object
    state: State
    cursor: _Cursor

    def __post_init__(self) -> None:
        self.now = datetime.now(UTC)
        self.instance = self.context.instance
        self.next = (self.state.position.sequence or 0) + 1
        self.place = place_of(self.state)
        self.evaluations: list[dg.AssetCheckEvaluation] = []
        self.is_busy, self.stamp = False, self._stamp()

    def wait_for_news(self, deadline: float) -> State | None:
        """The state, once another look may give another answer. None if the tick should end instead."""
        stop_file, poll, began = self.region.stop_file, self.cursor.poll, time.monotonic()
        look_again_at = began + (_BUSY_SECONDS if self.is_busy else math.inf)
        if poll.is_remote and poll.pause and not self.is_busy:
            look_again_at = began + max(poll.asked_at + poll.pause - time.time(), _BUSY_SECONDS)
        while stop_file and not stop_file.exists() and (now := time.monotonic()) < deadline:
            if now >= look_again_at or self._stamp() != self.stamp:
                return read_state(self.home)
            time.sleep(_LOOK_SECONDS)
        return None

    def _stamp(self) -> str:
        feed = self.state.position.feed or ""
        head = [] if "://" in feed else [Path(feed, "state.txt")]
        return stamp_of(self.home.settings_file, self.home.hold_file, *head)

    def result(self) -> dg.SensorResult:
        try:
            self.is_busy = bool(others := self._wait_for_others())
            outcome = others or self._consult_feed()
            if isinstance(outcome, str):
                outcome = " ".join([outcome, *(each for each in self._reminders() if each not in outcome)])
        except residence.WrongHome as error:  # the lag check is now the other home's
            outcome = f"{error.cause} {error.remedy}"
        except errors.PipelineError as error:
            outcome = self._stuck(error)
        return dg.SensorResult(
            run_requests=None if isinstance(outcome, str) else [outcome],
            skip_reason=self.region.worded(outcome) if isinstance(outcome, str) else None,
            cursor=msgspec.json.encode(self.cursor).decode(),
            asset_events=self.evaluations,
        )

    def _reminders(self) -> Iterator[str]:
        """What people should know, whatever else the tick says."""
        yield from (hold.describe() for hold in active_holds(self.home))
        if defining_settings(self.home) != self.defined_by:
            yield _RELOAD

    def _wait_for_others(self) -> str | None:
        """The instance may allow any number of runs at once, so the sensor keeps to one for its store."""
        if in_flight := runs.in_flight(self.instance, self.region):
            run = in_flight[-1]
            if span := partitions.span_of(run):
                doing = "applying" if span[1] >= self.next else "finishing"
                return f"In flight: run {run.run_id} is {doing} sequence {min(span[1], self.next)}."
            return f"Store busy: run {run.run_id} ({run.job_name}) is in flight."
        if (lock := WriterLock(self.home)).is_taken():
            return f"Store busy: {lock.holder()} is writing."
        return None

    def _consult_feed(self) -> dg.RunRequest | str:
        """The last answer stands until the next poll is due. A folder is read on every tick."""
        cursor, poll = self.cursor, self.cursor.poll
        must_alert = not cursor.incident and self._is_out_of_patience()
        if poll.is_remote and not must_alert and poll.seconds_left(self.home, self.state):
            return cursor.answer
        poll.begin(self.home, self.state)
        try:
            outcome = self._decide()
        except errors.PipelineError as error:
            poll.failed(self.home, error)
            outcome = self._stuck(error)
        if isinstance(outcome, str):
            cursor.answer = outcome
        return outcome

    def _decide(self) -> dg.RunRequest | str:
        position, poll = self.state.position, self.cursor.poll
        hold = active_hold(self.home, self.next)
        attempts = runs.Attempts.at(self.instance, self.region, f"{self.place} to {self.next}")
        # Nothing that the feed could say would start a run now, so it is not asked.
        if not hold and (reason := self._back_off(attempts)):
            return reason
        feed = feed_of(self.home, position, quick=True)
        head = fitting_head(self.home, feed, position)
        partitions.sync(self.instance, self.region, self.state, head.sequence)
        if hold:
            raise errors.OnHold(hold.describe(), _HOLD_REMEDY)
        if head.sequence < self.next:
            self._unstuck(report=True)
            poll.found(self.home, self.state, feed, head)
            stalls_at = poll.stalls_at(self.home, head)
            if stalls_at and stalls_at < self.now:
                return (
                    f"Upstream stalled: the store is up to date at sequence {position.sequence}, "
                    f"but the feed has had nothing new since {head.timestamp:%Y-%m-%d %H:%M} UTC."
                )
            return f"Up to date at sequence {position.sequence}."
        if not feed.has_diff(self.next):
            feed.fetch(self.next)  # raises the error that says why it is missing: late, lost or expired
        return self._request(attempts, head.sequence)

    def _back_off(self, attempts: runs.Attempts) -> str | None:
        if not attempts.failures:
            return None
        settings, run = self.home.settings.sensor, attempts.failures[0].dagster_run
        why = runs.failure_text(self.instance, run.run_id)
        if attempts.lasting >= settings.max_attempts:
            reason = (
                f"Gave up on sequence {self.next} after {attempts.lasting} attempts. "
                f"Look at run {run.run_id}: {why} "
                f"When that is mended, materialize partition {partitions.key_of(self.next)}, "
                "and the sensor goes on."
            )
            self._fail_lag_check(reason, run.tags.get(names.INCIDENT_TAG, attempts.goal))
            return reason
        if wait := attempts.seconds_to_wait(settings):
            heading = _HEADINGS.get(runs.error_class(run), "Backing off")
            return (
                f"{heading}: sequence {self.next} failed in run {run.run_id}. {why} "
                f"The next attempt is in {wait:.0f} s."
            )
        return None

    def _request(self, attempts: runs.Attempts, head: int) -> dg.RunRequest:
        self._unstuck(report=False)  # the run evaluates the check
        settings, behind, last = self.home.settings.sensor, head - self.next + 1, self.next
        tags = attempts.tags
        # After a failure, one at a time: a bad diff further on must not stop the good ones before it.
        if behind > settings.catch_up_after and not attempts.failures:
            hold = active_hold(self.home)
            last = min(
                partitions.last_offered(self.home, self.next - 1, head),
                self.next + settings.catch_up_batch - 1,
                hold.sequence - 1 if hold and hold.sequence else head,
            )
        if last > self.next:
            tags[names.RANGE_START_TAG], tags[names.RANGE_END_TAG] = map(partitions.key_of, (self.next, last))
        failed = failed_products(self.graph, self.state)
        working = [*names.BY_SEQUENCE, PUBLISHED, *(set(self.graph.names) - failed)]
        return dg.RunRequest(
            attempts.run_key,
            tags=tags,
            partition_key=None if last > self.next else partitions.key_of(self.next),
            asset_selection=sorted(map(self.region.key, working)) if failed else None,
        )

    def _stuck(self, error: errors.PipelineError) -> str:
        reason = f"{_HEADINGS.get(type(error), 'Stopped')}: {error.cause} {error.remedy}"
        self.cursor.stuck_since = self.cursor.stuck_since or self.now
        if not isinstance(error, errors.FeedUnreachable) or self._is_out_of_patience():
            self._fail_lag_check(reason, incident_of(self.home, error))
        return reason

    def _is_out_of_patience(self) -> bool:
        patience = timedelta(minutes=self.home.settings.checks.max_lag_minutes)
        return self.cursor.stuck_since is not None and self.now - self.cursor.stuck_since >= patience

    def _fail_lag_check(self, finding: str, incident: str) -> None:
        """While it is stuck there are no runs, so the sensor must say so itself."""
        if self.cursor.incident != incident:
            self.cursor.incident = incident
            self._evaluate_lag({"finding": self.region.worded(finding), "incident": incident})

    def _unstuck(self, *, report: bool) -> None:
        check = dg.AssetCheckKey(self.region.key(names.FEATURES), LAG)
        # A job may have recorded a hold that was lifted before the sensor saw it.
        if report and (
            self.cursor.incident or "incident" in private_api.last_check_metadata(self.instance, check)
        ):
            self._evaluate_lag({})
        self.cursor.stuck_since = self.cursor.incident = None

    def _evaluate_lag(self, findings: dict[str, str]) -> None:
        metadata = {name: dg.MetadataValue.text(text) for name, text in findings.items()}
        asset = self.region.key(names.FEATURES)
        self.evaluations.append(dg.AssetCheckEvaluation(asset, LAG, not findings, metadata))
