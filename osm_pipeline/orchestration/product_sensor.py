"""Whatever a sequence's own run left undone: lagging products, unreported change sets, the readers' copy."""

from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg
import msgspec
from pydantic import Field

from osm_pipeline.derive.declarations import Graph, fingerprint
from osm_pipeline.derive.graph import TILES, graph_of
from osm_pipeline.derive.refresh import refresh
from osm_pipeline.errors import PipelineError
from osm_pipeline.features.rows import BUILDER_VERSION
from osm_pipeline.home import Home
from osm_pipeline.orchestration import ledger, publishing, reporting, runs
from osm_pipeline.orchestration.names import REFRESH_JOB
from osm_pipeline.orchestration.product_assets import PRODUCT_LAG, fail_if_any_failed, lag_of
from osm_pipeline.orchestration.resources import StoreResource, explained
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.schema import newest_format
from osm_pipeline.store.state_file import State, read_state
from osm_pipeline.version import VERSION


class CatchUpConfig(dg.Config):
    retry_failed: bool = Field(True, description="Include the products whose last refresh failed.")
    full: bool = Field(False, description="Rebuild them whole.")


@dg.op(name="refresh", out={})
def _refresh(
    context: dg.OpExecutionContext, config: CatchUpConfig, store: StoreResource
) -> Iterator[dg.AssetCheckEvaluation]:
    with explained(context, store), store.open() as live:
        graph = graph_of(live.home)
        left_out = set() if config.retry_failed else failed_products(graph, live.save_state())
        chosen = [name for name in graph.names if name not in left_out]
        refresh(live, products=chosen, full=config.full, run_id=context.run.run_id)
        publishing.publish_if_due(live)
        reporting.report_all(context, live)
        ledger.set_refreshed_with(context.instance, _settings_fingerprint(live.home, graph))
        state = live.save_state()
    for name in chosen:
        lag = lag_of(state, name)
        yield dg.AssetCheckEvaluation(
            dg.AssetKey(name), PRODUCT_LAG, lag.passed, lag.metadata, severity=lag.severity
        )
    fail_if_any_failed(context, state, chosen)


@dg.job(name=REFRESH_JOB, description="Brings the products up to the store's last change set, and publishes.")
def refresh_job() -> None:
    _refresh()


def failed_products(graph: Graph, state: State) -> set[str]:
    """With those that read them. Only this sensor tries them again."""
    return graph.with_downstream(state.failures.keys() & set(graph.names))


@dg.sensor(
    job=refresh_job,
    minimum_interval_seconds=10,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Refreshes products that failed or lag, also after change sets that have no sequence, "
    "and publishes when the feed has gone quiet.",
)
def product_sensor(
    context: dg.SensorEvaluationContext, store: StoreResource
) -> dg.RunRequest | dg.SkipReason:
    try:
        return _decide(context, store.home())
    except PipelineError as error:
        return dg.SkipReason(f"Stopped: {error.cause} {error.remedy}")


def _decide(context: dg.SensorEvaluationContext, home: Home) -> dg.RunRequest | dg.SkipReason:
    instance = context.instance
    if not home.store_file.exists():
        return dg.SkipReason("No store yet.")
    flying = runs.in_flight(instance, runs.location_of(context))
    if any(run.job_name == REFRESH_JOB for run in flying):
        return dg.SkipReason("A refresh is in flight.")
    if not flying and WriterLock(home).is_taken():
        return dg.SkipReason("Store busy: its writer refreshes the products itself.")
    graph, state = graph_of(home), read_state(home)
    settings = _settings_fingerprint(home, graph)
    failed = failed_products(graph, state) if state else set()
    wanted = []
    if failed:  # even behind other runs, or a long catch-up would starve it
        wanted.append((f"{', '.join(sorted(failed))} failed", f"retry {settings}", True))
    if not flying and (why := _undone(instance, home, graph, state, failed)):
        wanted.append((why, f"refresh {settings}", False))
    waits = []
    for why, goal, retry_failed in wanted:
        attempts = runs.Attempts.at(instance, goal)
        if not (wait := attempts.seconds_to_wait(home.settings.sensor)):
            return dg.RunRequest(
                attempts.run_key,
                {"ops": {"refresh": {"config": {"retry_failed": retry_failed}}}},
                tags={**attempts.tags, "osm_pipeline/why": why[:200]},
            )
        run_id = attempts.failures[0].dagster_run.run_id
        waits.append(f"Backing off: {why}. See run {run_id}; the next attempt is in {wait:.0f} s.")
    return dg.SkipReason(" ".join(waits) or ("A run is in flight." if flying else "Up to date."))


def _undone(
    instance: dg.DagsterInstance, home: Home, graph: Graph, state: State | None, failed: set[str]
) -> str | None:
    if state is None:
        return "the state file is missing"
    head = state.position.change_set_id
    working = [name for name in graph.names if name not in failed]
    if lagging := [name for name in working if state.watermarks.get(name, 0) < head]:
        return f"{', '.join(lagging)} behind"
    if TILES in working and not home.tiles_file.exists():
        return "the tiles are missing"
    if ledger.refreshed_with(instance) != _settings_fingerprint(home, graph):
        return "the products' settings are new"
    if reporting.is_behind(instance, state):
        return "change sets were written outside Dagster"
    if publishing.is_due(state, home.settings.publish, datetime.now(UTC)) or not home.published_file.exists():
        return "the published copy is behind"
    return None


def _settings_fingerprint(home: Home, graph: Graph) -> str:
    """Differs after an upgrade too, so that a run upgrades the store even while the feed is quiet."""
    release = (VERSION, BUILDER_VERSION, newest_format())
    settings = msgspec.to_builtins((home.settings.tiles, home.settings.limits))
    return fingerprint([*map(graph.definition, graph.names)], settings, release)
