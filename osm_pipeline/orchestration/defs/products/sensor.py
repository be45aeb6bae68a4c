"""The job and the sensor that catch up lagging products, unreported change sets and the readers' copy."""

from datetime import UTC, datetime

import dagster as dg
import msgspec
from pydantic import Field

from osm_pipeline._util.version import VERSION
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.features.mapping import BUILDER_VERSION
from osm_pipeline.ingest.changesets.inbox import has_news
from osm_pipeline.lineage.removal_list import unfinished_removal
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.outside_changes import changed_files, changed_inputs, outside_stamp
from osm_pipeline.orchestration import materializations, residence, runs
from osm_pipeline.orchestration.defs.products.assets import fail_if_any_failed
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import REFRESH_JOB
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import pipeline_for
from osm_pipeline.orchestration.store_checks import lacks_a_result
from osm_pipeline.products.base import hash_of
from osm_pipeline.products.refresh.graph import Graph, graph_of
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.schema import newest_format
from osm_pipeline.store.state_file import State, is_due_for_publishing, read_state

_SETTINGS = "product_settings"  # remembers their fingerprint at the last run of the refresh job


class CatchUpConfig(dg.Config):
    retry_failed: bool = Field(True, description="Include the products whose last refresh failed.")
    full: bool = Field(False, description="Rebuild them whole.")


def refresh_job(region: Region) -> dg.JobDefinition:
    @region.single_op_job(REFRESH_JOB, "Brings the products up to the last change set, and publishes.")
    def refresh(context: dg.OpExecutionContext, config: CatchUpConfig) -> None:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            store = writer.store
            graph = graph_of(store.home)
            left_out = set() if config.retry_failed else failed_products(graph, store.save_state())
            chosen = [name for name in graph.names if name not in left_out]
            finish(writer, publish="if due", prune=False, products=chosen, full=config.full)
            reporter = Reporter(context, region, store)
            reporter.everything()
            settings = _settings_fingerprint(store.home, graph)
            region.remember(context.instance, _SETTINGS, settings)
        fail_if_any_failed(context, region, reporter.state, chosen)

    return refresh


def failed_products(graph: Graph, state: State) -> set[str]:
    """With those that read them. Only this sensor tries them again."""
    return graph.with_downstream(state.failures.keys() & set(graph.names))


def product_sensor(region: Region) -> dg.SensorDefinition:
    description = "Catches up whatever failed or lags: products, unreported change sets, the readers' copy."

    @dg.sensor(job_name=region.named(REFRESH_JOB), **region.sensor("product_sensor", 10, description))
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            return residence.refusal(context.instance, region) or _decide(
                context.instance, region, region.home
            )
        except PipelineError as error:
            return region.skip(f"Stopped: {error.cause} {error.remedy}")

    return sensor


def _decide(instance: dg.DagsterInstance, region: Region, home: Home) -> dg.RunRequest | dg.SkipReason:
    if not home.store_file.exists():
        return region.skip("No store yet.")
    in_flight = runs.in_flight(instance, region)
    if any(run.job_name == region.named(REFRESH_JOB) for run in in_flight):
        return region.skip("A refresh is in flight.")
    if not in_flight and WriterLock(home).is_taken():
        return region.skip("Store busy: its writer refreshes the products itself.")
    graph, state = graph_of(home), read_state(home)
    settings = _settings_fingerprint(home, graph)
    failed = failed_products(graph, state) if state else set()
    wanted = []
    if failed:  # even behind other runs, or a long catch-up would starve it
        goal = f"retry {hash_of(settings, outside_stamp(home, state))}"  # a mended file need not wait
        wanted.append((f"{', '.join(sorted(failed))} failed", goal, True))
    if not in_flight and (why := _undone(instance, region, home, graph, state, failed)):
        wanted.append((why, f"refresh {settings}", False))
    waits = []
    for why, goal, retry_failed in wanted:
        attempts = runs.Attempts.at(instance, region, goal)
        if not (wait := attempts.seconds_to_wait(home.settings.sensor)):
            return dg.RunRequest(
                attempts.run_key,
                {"ops": {region.named("refresh"): {"config": {"retry_failed": retry_failed}}}},
                tags={**attempts.tags, "osm_pipeline/why": why[:200]},
            )
        run_id = attempts.failures[0].dagster_run.run_id
        waits.append(f"Backing off: {why}. See run {run_id}; the next attempt is in {wait:.0f} s.")
    return region.skip(" ".join(waits) or ("A run is in flight." if in_flight else "Up to date."))


def _undone(
    instance: dg.DagsterInstance,
    region: Region,
    home: Home,
    graph: Graph,
    state: State | None,
    failed: set[str],
) -> str | None:
    if state is None:
        return "the state file is missing"
    if unfinished_removal(home):
        return "a removal is not finished"
    if inputs := changed_inputs(home, state):
        return f"the input {', '.join(inputs)} changed"
    head = state.position.change_set_id
    working = [name for name in graph.names if name not in failed]
    if lagging := [name for name in working if state.watermarks.get(name, 0) < head]:
        return f"{', '.join(lagging)} behind"
    if missing := [name for name in working if graph.product(name).is_missing(home)]:
        return f"{', '.join(missing)} missing"
    if files := [file for name, file in changed_files(state).items() if name in working]:
        return f"{files[0]} changed"
    if region.recall(instance, _SETTINGS) != _settings_fingerprint(home, graph):
        return "the products' settings are new"
    if materializations.is_behind(instance, region, state):
        return "change sets were written outside Dagster"
    if lacks_a_result(instance, region, state):
        return "some checks have no result"
    if has_news(home):
        return "comments of OSM changesets have arrived"
    if (
        is_due_for_publishing(state, home.settings.publish, datetime.now(UTC))
        or not home.published_file.exists()
    ):
        return "the published copy is behind"
    return None


def _settings_fingerprint(home: Home, graph: Graph) -> str:
    """Differs after an upgrade too, so that a run upgrades the store even while the feed is quiet."""
    release = (VERSION, BUILDER_VERSION, newest_format())
    settings = msgspec.to_builtins((home.settings.tiles, home.settings.tilesets, home.settings.limits))
    return hash_of([*map(graph.definition, graph.names)], settings, release)
