"""A home's metrics for Prometheus. They come from the writers' files, so any process gives the same."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import duckdb
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from osm_pipeline._util.files import stamp_of
from osm_pipeline._util.version import VERSION
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.ingest.stage_times import BOUNDS, STAGES, Durations, StageTimes
from osm_pipeline.operations.feed_watch import FeedWatch
from osm_pipeline.operations.probe import why_unhealthy
from osm_pipeline.operations.status import lag_of, status_of
from osm_pipeline.stewardship.findings import STATUSES, checks_of
from osm_pipeline.stewardship.holds import active_holds
from osm_pipeline.store.database import Database
from osm_pipeline.store.state_file import State, read_state
from osm_pipeline.store.tallies import read_tally

_FINDINGS = "SELECT kind, status, count(*) FROM quality_finding GROUP BY ALL"


class HomeMetrics(Collector):
    """What is not known has no sample."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def collect(self) -> Iterator[Metric]:
        home = Home(self._path)
        state = read_state(home)
        yield _gauges("build_info", "The release that serves these metrics.", "version", {VERSION: 1})
        yield _gauge("healthy", "Whether /healthz answers with 200.", not why_unhealthy(home))
        yield _gauge("loaded", "Whether the home has a store.", home.store_file.exists())
        yield _stage_times(read_tally(home, StageTimes))
        if state:
            yield from _of_the_store(state)
            yield from _of_the_feed(state, read_tally(home, FeedWatch))
            yield from _of_the_status(home, state)


def _of_the_store(state: State) -> Iterator[Metric]:
    position = state.position
    yield _gauge("sequence", "The last sequence that the store has applied.", position.sequence)
    yield _gauge("change_set", "The store's newest change set.", position.change_set_id)
    yield _gauge("source_timestamp_seconds", "The time of the store's data.", position.source_time)
    yield _gauge("applied_timestamp_seconds", "When the newest change set was made.", position.applied_at)
    yield _gauge("published_sequence", "The sequence that readers see.", state.published_sequence)
    unpublished = max(0, position.change_set_id - (state.published_change_set_id or 0))
    yield _gauge("unpublished_change_sets", "Change sets that readers do not see yet.", unpublished)
    yield _gauge("features", "The rows of fact_feature.", state.features)
    yield _gauge("problems", "The rows of feature_problem.", state.problems)
    yield _gauge("open_cases", "The open cases in quarantine.", state.open_cases)


def _of_the_feed(state: State, watch: FeedWatch) -> Iterator[Metric]:
    head = watch.head_for(state.position)
    sequences, seconds = lag_of(state.position, head)
    yield _gauge("feed_sequence", "The feed's head, at the last poll.", head.sequence if head else None)
    yield _gauge("lag_sequences", "How many sequences that head is ahead of the store.", sequences)
    yield _gauge("lag_seconds", "How far that head is ahead of the store, by the feed's clock.", seconds)
    yield _gauge("feed_up", "Whether the feed gave the last poll what it needed.", watch.is_up)
    yield _gauge("poll_timestamp_seconds", "When a follower last ended a poll.", watch.polled_at)


def _of_the_status(home: Home, state: State) -> Iterator[Metric]:
    """These need files that people edit. A mistake in one is a fault, and must not fail the scrape."""
    faults: dict[str, object] = {
        "damage": state.damage,
        "rollback": state.rollback,
        "discrepancies": state.discrepancies,
        "audit": state.audit_findings,
        "outgoing": state.outgoing_error,
    }
    try:
        now, holds, checks = status_of(home, state), active_holds(home), checks_of(home)
    except PipelineError:
        faults["settings"] = True
    else:
        faults["settings"], faults["region"], faults["removal"] = (
            False,
            now.region_alert,
            now.unfinished_removal,
        )
        faults["input"] = any(each.error for each in now.inputs.values())
        behind = {name: each.behind for name, each in now.products.items()}
        failed = {name: bool(each.error) for name, each in now.products.items()}
        yield _gauge("holds", "The holds in force.", len(holds))
        yield _gauges("product_lag_change_sets", "Change sets that a product lacks.", "product", behind)
        yield _gauges("product_failed", "Whether a product's last refresh failed.", "product", failed)
        yield _findings(home, checks)
    standing = {kind: bool(each) for kind, each in faults.items()}
    yield _gauges("fault", "Whether there is a fault that `status` explains.", "kind", standing)


def _findings(home: Home, checks: list[str]) -> Metric:
    family = GaugeMetricFamily("osm_pipeline_findings", "The published findings.", labels=["kind", "status"])
    if checks and (stamp := stamp_of(home.published_file)):
        with suppress(duckdb.Error):  # as with a copy of an older format
            counts = _count_findings(home.published_file, stamp)
            for labels in ((kind, status) for kind in checks for status in STATUSES):
                family.add_metric(labels, counts.get(labels, 0))
    return family


@lru_cache(maxsize=1)
def _count_findings(copy: Path, stamp: str) -> dict[tuple[str, str], int]:
    """Once for each publication. `open_published` will not do, since it may upgrade the home."""
    with Database.open(copy, read_only=True) as db:
        return {(kind, status): count for kind, status, count in db.rows(_FINDINGS)}


def _stage_times(times: StageTimes) -> Metric:
    family = HistogramMetricFamily(
        "osm_pipeline_stage_duration_seconds", "The time that each stage takes.", labels=["stage", "product"]
    )
    rows = {(stage, ""): times.stages.get(stage, Durations()) for stage in STAGES}
    rows |= {("refresh", product): each for product, each in times.products.items()}
    for labels, each in rows.items():
        family.add_metric(
            labels, [*zip(map(floatToGoString, BOUNDS), each.counts, strict=False)], each.seconds
        )
    return family


def _gauge(name: str, meaning: str, value: float | datetime | None) -> Metric:
    number = value.timestamp() if isinstance(value, datetime) else value
    return GaugeMetricFamily(f"osm_pipeline_{name}", meaning, number)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"osm_pipeline_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
