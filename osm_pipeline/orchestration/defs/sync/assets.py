"""The assets `postgis_tables` and `delta_tables`. Their runs are their own, so they fail no replication."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dagster as dg
from pydantic import Field

from osm_pipeline._util import markdown
from osm_pipeline.config.settings import Settings
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import PipelineError
from osm_pipeline.orchestration import metadata, runs
from osm_pipeline.orchestration.materializations import reported_copy
from osm_pipeline.orchestration.names import DELTA, POSTGIS, PUBLISHED
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import failure, pipeline_for
from osm_pipeline.products.base import hash_of
from osm_pipeline.products.refresh.graph import Graph


@dataclass(frozen=True)
class _Target:
    kind: str  # its section of the settings, which also names its job and its sensor
    title: str
    asset: str
    op: str
    icon: str
    switch: str  # the setting that turns it on
    arguments: Callable[[Region], dict[str, Any]]  # for `Pipeline.sync`
    shown: tuple[str, str]  # the labels of the result's database and schema

    def is_on(self, settings: Settings) -> bool:
        return bool(getattr(getattr(settings, self.kind), self.switch))

    @property
    def synced(self) -> str:
        """Remembers the copy and the settings of the last sync that succeeded."""
        return f"{self.kind}_synced"


def _to_delta(region: Region) -> dict[str, Any]:
    return {"delta": True, "name": region.home.settings.delta.name or region.name}


_TARGETS = (
    _Target("postgis", "PostGIS", POSTGIS, "sync", "postgres", "url", lambda _: {}, ("database", "schema")),
    _Target(
        "delta", "Delta Lake", DELTA, "delta_sync", "deltalake", "location", _to_delta, ("location", "region")
    ),
)


class SyncConfig(dg.Config):
    full: bool = Field(False, description="Copy every row again, even over those of another store or home.")


def sync_definitions(region: Region, graph: Graph) -> dg.Definitions:
    chosen = (each for each in _TARGETS if each.is_on(region.home.settings))
    return dg.Definitions.merge(dg.Definitions(), *(_definitions(each, region, graph) for each in chosen))


def _definitions(target: _Target, region: Region, graph: Graph) -> dg.Definitions:
    """A URL is read from the settings when a run needs it, so Dagster never stores it."""
    if target.asset in graph.names:
        fault = f"the asset for {target.title} has that name"
        raise invalid(region.home.settings_file, f"products.{target.asset}", fault, "Choose another.")

    spec = dg.AssetSpec(
        region.key(target.asset),
        deps=[region.key(PUBLISHED)],
        description=f"The tables that `sync` keeps where the setting `{target.kind}.{target.switch}` says.",
        group_name=region.named("readers"),
        kinds={target.icon},
    )

    @dg.multi_asset(specs=[spec], **region.step(target.op))
    def sync(context: dg.AssetExecutionContext, config: SyncConfig) -> dg.MaterializeResult[None]:
        with pipeline_for(context, region, wait_for_turn=False) as pipeline:
            wanted = _wanted(target, context.instance, region)
            try:
                result = pipeline.sync(full=config.full, **target.arguments(region))
            except PipelineError as error:  # it stays one incident while the store moves on
                since = region.recall(context.instance, target.synced)
                incident = f"{target.kind}/{type(error).__name__}/{since}"
                raise failure(context, region, error, incident) from None
        region.remember(context.instance, target.synced, wanted)
        for warning in result.warnings:
            context.log.warning(region.worded(warning))
        tables = [
            (markdown.escape(each.name), f"{each.rows:,}", markdown.escape(each.describe()))
            for each in result.tables
        ]
        values: metadata.Metadata = {
            **dict(zip(target.shown, (result.database, result.schema), strict=True)),
            "change_set": result.change_set_id,
            "sequence": result.sequence,
            "rows_sent": sum(each.inserted for each in result.tables),
            "tables": dg.MetadataValue.md(markdown.table(("table", "rows", "this sync"), tables)),
        }
        return dg.MaterializeResult(asset_key=spec.key, metadata=values)

    description = "Asks for a sync after each new copy for readers, and again after a failure."

    @dg.sensor(
        job_name=region.named(f"{target.kind}_job"), **region.sensor(f"{target.kind}_sensor", 5, description)
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            return _decide(target, context.instance, region)
        except PipelineError as error:
            return region.skip(f"Stopped: {error.cause} {error.remedy}")

    job = region.job(
        f"{target.kind}_job", f"Brings the tables in {target.title} up to the published change set."
    )
    return dg.Definitions(
        assets=[sync], jobs=[dg.define_asset_job(selection=[sync], **job)], sensors=[sensor]
    )


def _decide(target: _Target, instance: dg.DagsterInstance, region: Region) -> dg.RunRequest | dg.SkipReason:
    home = region.home
    if not target.is_on(home.settings):
        return region.skip(f"Nowhere to sync to: set {target.kind}.{target.switch}.")
    if not reported_copy(instance, region):
        return region.skip("No published copy yet.")
    if region.recall(instance, target.synced) == _wanted(target, instance, region):
        return region.skip("Up to date.")
    if any(run.job_name == region.named(f"{target.kind}_job") for run in runs.in_flight(instance, region)):
        return region.skip("A sync is in flight.")
    attempts = runs.Attempts.at(instance, region, f"sync {_settings_fingerprint(target, region)}")
    if wait := attempts.seconds_to_wait(home.settings.sensor):
        run_id = attempts.failures[0].dagster_run.run_id
        return region.skip(f"Backing off: see run {run_id}; the next attempt is in {wait:.0f} s.")
    return dg.RunRequest(attempts.run_key, tags=attempts.tags)


def _wanted(target: _Target, instance: dg.DagsterInstance, region: Region) -> str:
    return hash_of(reported_copy(instance, region), _settings_fingerprint(target, region))


def _settings_fingerprint(target: _Target, region: Region) -> str:
    """It leaves out the password, since even a hash would let someone test guesses."""
    if target.asset == DELTA:
        return hash_of(repr(region.home.settings.delta))
    settings = region.home.settings.postgis
    place = re.sub(r"(?<=://).*@|(?<=password=).*", "", settings.url or "")
    return hash_of(place, settings.schema, settings.classes, settings.tables)
