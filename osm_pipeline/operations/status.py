"""Where a store stands, and whether someone should look. Reads the state file, not the store."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from osm_pipeline._util.plurals import counted
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.ingest.changesets.progress import ChangesetsStatus, changesets_status
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.lineage.removal_list import unfinished_removal
from osm_pipeline.operations.outside_changes import changed_files, changed_inputs
from osm_pipeline.products.refresh.graph import declared_graph
from osm_pipeline.region import notices
from osm_pipeline.region.mend_schedule import MendStatus, mend_status
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.stewardship.holds import active_holds, describe_holds
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.state_file import InputState, Position, State, current_state


@dataclass(frozen=True)
class ProductStatus:
    watermark: int | None  # the last change set that it reflects; None if never built
    behind: int
    error: str | None
    changed_file: str | None  # one that defines it or that it reads, if that has changed since its refresh
    audit_finding: str | None


@dataclass(frozen=True)
class InputStatus:
    change_set_id: int | None  # in which its rows were read; None if they never were
    has_changed: bool  # since it was last looked at
    error: str | None


@dataclass(frozen=True)
class Status:
    sequence: int | None
    source_time: datetime | None
    change_set_id: int
    applied_at: datetime | None
    feed: str | None
    head: int | None
    head_time: datetime | None
    feed_error: str | None
    lag: int | None  # in sequences
    lag_seconds: float | None  # from the store's source time to the head's
    features: int
    problems: int
    products: dict[str, ProductStatus]
    inputs: dict[str, InputStatus]
    published_sequence: int | None
    published_change_set_id: int | None
    hold: str | None  # all that stand, in words
    discrepancies: int | None  # left by the last reconciliation; None if there has been none
    busy: bool
    damage: str | None
    rollback: str | None
    region: str | None  # as it was given; None if the store holds a whole extract
    buffer_km: float | None
    unknown_features: int  # those of the problems that lie in what a regional store cannot know
    region_alert: str | None  # about those, a mend that keeps failing, or too wide a feed
    warnings: list[str]
    open_cases: int  # the features that wait in quarantine
    outgoing_error: str | None  # why the outgoing replication folder is behind
    unfinished_removal: str | None
    mend: MendStatus | None  # None without a region
    changesets: ChangesetsStatus | None  # None without a feed of OSM changesets

    def lag_alert(self, max_lag: timedelta) -> str | None:
        if self.lag and (self.lag_seconds is None or self.lag_seconds > max_lag.total_seconds()):
            return f"The store is at sequence {self.sequence}, {self.lag:,} behind the feed."
        return self.feed_error

    def alerts(self, max_lag: timedelta, max_age: timedelta | None = None) -> list[str]:
        """A sentence for each thing that a monitor should report."""
        found = [self.damage, self.rollback, self.hold, self.region_alert, self.lag_alert(max_lag)]
        found += [self.outgoing_error, self.unfinished_removal]
        if max_age and self.source_time and datetime.now(UTC) - self.source_time > max_age:
            found.append(f"The newest data is of {self.source_time:%Y-%m-%d %H:%M} UTC.")
        for name, product in self.products.items():
            if product.error:
                found.append(f"The product {name} failed: {product.error}")
            elif (
                product.behind or product.changed_file
            ) and not self.busy:  # a writer at work is about to refresh it
                found.append(f"The product {name} is behind; `osm-pipeline refresh` catches it up.")
            found.append(product.audit_finding)
        for name, each in self.inputs.items():
            if each.has_changed and not self.busy:
                found.append(f"The input {name} has changed; `osm-pipeline refresh` reads it.")
            found.append(each.error)
        if self.open_cases:
            found.append(
                f"The quarantine has {counted(self.open_cases, 'open case')}. "
                "`osm-pipeline quarantine` lists them."
            )
        if self.discrepancies:
            found.append(f"The last reconciliation left {self.discrepancies:,} discrepancies.")
        return [alert for alert in found if alert]


def status(
    home: Home, ask_feed: bool = True, state: State | None = None, *, with_changesets: bool = True
) -> Status:
    """Given a `state`, it never opens the store."""
    is_open = home.scratch.exists() and not WriterLock(home).is_resting()
    busy = is_open and WriterLock(home).is_taken()
    state = state or current_state(home, writer_died=is_open and not busy)
    head, feed_error = _head(home, state) if ask_feed else (None, None)
    lag, lag_seconds = lag_of(state.position, head)
    return replace(
        status_of(home, state),
        head=head.sequence if head else None,
        head_time=head.timestamp if head else None,
        feed_error=feed_error,
        lag=lag,
        lag_seconds=lag_seconds,
        busy=busy,
        changesets=changesets_status(home) if ask_feed and with_changesets else None,
    )


def lag_of(position: Position, head: FeedState | None) -> tuple[int | None, float | None]:
    """In sequences and in seconds."""
    lag = max(0, head.sequence - position.sequence) if head and position.sequence is not None else None
    if lag and head and head.timestamp and position.source_time:
        return lag, max(0.0, (head.timestamp - position.source_time).total_seconds())
    return lag, 0.0 if lag == 0 else None


def status_of(home: Home, state: State) -> Status:
    """As far as the home's files tell it, without a look at a lock or a feed."""
    position = state.position
    mend = mend_status(home, state)
    region_alert = notices.too_many_unknown(home, state) or notices.wider_feed(home, state)
    warnings = [notices.other_region_in_settings(home, state)]
    if mend and mend.is_overdue:
        region_alert = mend.failure
    elif mend:
        warnings.append(mend.failure)
    files, inputs = changed_files(state), changed_inputs(home, state)
    return Status(
        sequence=position.sequence,
        source_time=position.source_time,
        change_set_id=position.change_set_id,
        applied_at=position.applied_at,
        feed=position.feed,
        head=None,
        head_time=None,
        feed_error=None,
        lag=None,
        lag_seconds=None,
        features=state.features,
        problems=state.problems,
        products={
            name: ProductStatus(
                state.watermarks.get(name) or None,
                position.change_set_id - state.watermarks.get(name, 0),
                state.failures.get(name),
                files.get(name),
                state.audit_findings.get(name),
            )
            for name in declared_graph(home).names
        },
        inputs={
            name: InputStatus(read.change_set_id, name in inputs, read.error)
            for name, read in (
                (name, state.inputs.get(name, InputState("", None))) for name in home.settings.inputs
            )
        },
        published_sequence=state.published_sequence,
        published_change_set_id=state.published_change_set_id,
        hold=describe_holds(active_holds(home)) or None,
        discrepancies=state.discrepancies,
        busy=False,
        damage=state.damage,
        rollback=state.rollback,
        region=state.region.source if state.region else None,
        buffer_km=state.region.buffer_km if state.region else None,
        unknown_features=state.region.unknown_features if state.region else 0,
        region_alert=region_alert,
        warnings=[*filter(None, warnings)],
        open_cases=state.open_cases,
        outgoing_error=state.outgoing_error,
        unfinished_removal=unfinished_removal(home),
        mend=mend,
        changesets=None,
    )


def _head(home: Home, state: State) -> tuple[FeedState | None, str | None]:
    if not state.position.feed or state.position.sequence is None:
        return None, None
    try:
        return feed_of(home, state.position, quick=True).head(), None
    except PipelineError as error:
        return None, error.cause
