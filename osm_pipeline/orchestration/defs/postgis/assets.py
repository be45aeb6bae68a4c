"""The asset `postgis_tables`. It has runs of its own, so a database that is down fails no replication."""

import re

import dagster as dg
from pydantic import Field

from osm_pipeline._util import markdown
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import PipelineError
from osm_pipeline.orchestration import metadata, runs
from osm_pipeline.orchestration.materializations import reported_copy
from osm_pipeline.orchestration.names import POSTGIS, POSTGIS_JOB, PUBLISHED
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import failure, pipeline_for
from osm_pipeline.products.base import hash_of
from osm_pipeline.products.refresh.graph import Graph

_SYNCED = "postgis_synced"  # remembers the copy and the settings of the last sync that succeeded


class SyncConfig(dg.Config):
    full: bool = Field(False, description="Copy every row again, even over those of another store.")


def postgis_definitions(region: Region, graph: Graph) -> dg.Definitions:
    """The URL is read from the settings when a run needs it, so Dagster never stores it."""
    if not region.home.settings.postgis.url:
        return dg.Definitions()
    if POSTGIS in graph.names:
        fault = "the asset for PostGIS has that name"
        raise invalid(region.home.settings_file, f"products.{POSTGIS}", fault, "Choose another.")

    spec = dg.AssetSpec(
        region.key(POSTGIS),
        deps=[region.key(PUBLISHED)],
        description="The tables that `sync` keeps in the database of the setting `postgis.url`.",
        group_name=region.named("readers"),
        kinds={"postgres"},
    )

    @dg.multi_asset(specs=[spec], **region.step("sync"))
    def sync(context: dg.AssetExecutionContext, config: SyncConfig) -> dg.MaterializeResult[None]:
        with pipeline_for(context, region, wait_for_turn=False) as pipeline:
            wanted = _wanted(context.instance, region)
            try:
                result = pipeline.sync(full=config.full)
            except PipelineError as error:  # it stays one incident while the store moves on
                incident = f"postgis/{type(error).__name__}/{region.recall(context.instance, _SYNCED)}"
                raise failure(context, region, error, incident) from None
        region.remember(context.instance, _SYNCED, wanted)
        for warning in result.warnings:
            context.log.warning(region.worded(warning))
        tables = [
            (markdown.escape(each.name), f"{each.rows:,}", markdown.escape(each.describe()))
            for each in result.tables
        ]
        values: metadata.Metadata = {
            "database": result.database,
            "schema": result.schema,
            "change_set": result.change_set_id,
            "sequence": result.sequence,
            "rows_sent": sum(each.inserted for each in result.tables),
            "tables": dg.MetadataValue.md(markdown.table(("table", "rows", "this sync"), tables)),
        }
        return dg.MaterializeResult(asset_key=spec.key, metadata=values)

    description = "Asks for a sync after each new copy for readers, and again after a failure."

    @dg.sensor(job_name=region.named(POSTGIS_JOB), **region.sensor("postgis_sensor", 5, description))
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            return _decide(context.instance, region)
        except PipelineError as error:
            return region.skip(f"Stopped: {error.cause} {error.remedy}")

    job = region.job(POSTGIS_JOB, "Brings the tables in PostGIS up to the published change set.")
    return dg.Definitions(
        assets=[sync], jobs=[dg.define_asset_job(selection=[sync], **job)], sensors=[sensor]
    )


def _decide(instance: dg.DagsterInstance, region: Region) -> dg.RunRequest | dg.SkipReason:
    home = region.home
    if not home.settings.postgis.url:
        return region.skip("No database: set postgis.url.")
    if not reported_copy(instance, region):
        return region.skip("No published copy yet.")
    if region.recall(instance, _SYNCED) == _wanted(instance, region):
        return region.skip("Up to date.")
    if any(run.job_name == region.named(POSTGIS_JOB) for run in runs.in_flight(instance, region)):
        return region.skip("A sync is in flight.")
    attempts = runs.Attempts.at(instance, region, f"sync {_settings_fingerprint(region)}")
    if wait := attempts.seconds_to_wait(home.settings.sensor):
        run_id = attempts.failures[0].dagster_run.run_id
        return region.skip(f"Backing off: see run {run_id}; the next attempt is in {wait:.0f} s.")
    return dg.RunRequest(attempts.run_key, tags=attempts.tags)


def _wanted(instance: dg.DagsterInstance, region: Region) -> str:
    return hash_of(reported_copy(instance, region), _settings_fingerprint(region))


def _settings_fingerprint(region: Region) -> str:
    """It leaves out the password, since even a hash would let someone test guesses."""
    settings = region.home.settings.postgis
    place = re.sub(r"(?<=://).*@|(?<=password=).*", "", settings.url or "")
    return hash_of(place, settings.schema, settings.classes, settings.tables)
