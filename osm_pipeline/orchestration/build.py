"""Puts one home's assets, checks, jobs, sensors and schedules together."""

import os
import re
from dataclasses import replace
from pathlib import Path

import dagster as dg

from osm_pipeline.alerts.bad_settings import post_bad_settings
from osm_pipeline.config.home import Home
from osm_pipeline.config.settings import Settings
from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.orchestration.defs.maintenance.alerts import alert_definitions
from osm_pipeline.orchestration.defs.maintenance.housekeeping import housekeeping_definitions
from osm_pipeline.orchestration.defs.products.assets import product_assets
from osm_pipeline.orchestration.defs.products.inputs import input_assets
from osm_pipeline.orchestration.defs.products.published_store import published_store_asset
from osm_pipeline.orchestration.defs.products.sensor import product_sensor, refresh_job
from osm_pipeline.orchestration.defs.reconciliation.assets import reconciliation_definitions
from osm_pipeline.orchestration.defs.reconciliation.mend import mend_definitions
from osm_pipeline.orchestration.defs.replication.assets import diff_asset, feature_assets
from osm_pipeline.orchestration.defs.replication.checks import store_checks
from osm_pipeline.orchestration.defs.replication.load import load_job
from osm_pipeline.orchestration.defs.replication.sensor import replication_sensor
from osm_pipeline.orchestration.defs.stewardship.changesets import changeset_sensor
from osm_pipeline.orchestration.defs.stewardship.corrections import correction_jobs
from osm_pipeline.orchestration.defs.stewardship.holds import hold_jobs
from osm_pipeline.orchestration.defs.sync.assets import sync_definitions
from osm_pipeline.orchestration.names import DELTA, POSTGIS, REPLICATION_JOB
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import Results, StoreResource
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline.store.state_file import read_state


def build_definitions(home: str | os.PathLike[str] | None, name: str | None = None) -> dg.Definitions:
    """Dagster definitions for one home, to merge into your own. They need no store, and create no file.

    Args:
        home: The store's folder. With None, it is $OSM_PIPELINE_HOME, or else ./var.
        name: Tells this region from others in the same Dagster instance. Asset keys become
            `[name, "fact_feature"]`, and partitions, jobs, ops, sensors and resources start with `NAME_`.

    Raises:
        PipelineError: If Dagster cannot use the name, or if there is none and the settings cannot work. With
            a name, the region's sensor reports that instead, so that the other regions go on.
    """
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(
            f"{name!r} cannot name a region.", "Use letters, digits and underscores, and start with a letter."
        )
    region = Region(Home.at(home).path, name)
    try:
        return _definitions(region)
    except PipelineError as error:
        if name is None:
            raise
        return _stopped(region, error)


def standalone_definitions(home: Home, stop_file: Path | None = None) -> dg.Definitions:
    """For a code location of our own, where runs from the UI may use our executor too."""
    own = _definitions(Region(home.path, stop_file=stop_file))
    return dg.Definitions.merge(own, dg.Definitions(executor=dg.in_process_executor))


def _definitions(region: Region) -> dg.Definitions:
    graph = graph_of(region.home)
    assets = [diff_asset(region), feature_assets(region, graph), published_store_asset(region, graph)]
    if graph.products:
        assets.append(product_assets(region, graph))
    replication = region.job(REPLICATION_JOB, "Applies sequences, refreshes the products, and publishes.")
    replication_job = dg.define_asset_job(selection=assets, **replication)
    core = dg.Definitions(
        assets=[*assets, *([input_assets(region)] if graph.inputs else ())],
        asset_checks=[store_checks(region)],
        jobs=[
            replication_job,
            refresh_job(region),
            load_job(region),
            *hold_jobs(region),
            *correction_jobs(region),
        ],
        sensors=[replication_sensor(region, graph), product_sensor(region), changeset_sensor(region)],
        resources={region.resource_key: StoreResource(database=str(region.home.store_file))},
    )
    downstream = (
        reconciliation_definitions(region),
        mend_definitions(region),
        sync_definitions(region, graph),
    )
    checked = dg.Definitions.merge(core, *downstream)
    steps = (*(checked.assets or ()), *(checked.asset_checks or ()))
    checks = sorted(key for each in steps if isinstance(each, dg.AssetsDefinition) for key in each.check_keys)
    return dg.Definitions.merge(
        checked, alert_definitions(region, checks), housekeeping_definitions(region, checks)
    )


def _stopped(region: Region, error: PipelineError) -> dg.Definitions:
    """It has every name that others may use, but no schedule, and one sensor whose every tick fails."""
    why = region.worded(f"Stopped: {error.cause} {error.remedy} Then reload the definitions.")
    default, state = replace(region, settings=Settings()), read_state(region.home)
    names = {POSTGIS, DELTA, *((*state.watermarks, *state.inputs) if state else ())} - {
        *graph_of(default.home).names
    }
    specs = [dg.AssetSpec(region.key(name), skippable=True) for name in sorted(names)]

    @dg.multi_asset(specs=specs, name=region.named("stopped"), can_subset=True)
    def others() -> Results:
        yield from ()  # Dagster would take a plain function's annotation for the assets' types
        raise dg.Failure(why)

    @dg.sensor(**region.sensor("replication_sensor", 60, why))
    def sensor() -> None:
        post_bad_settings(region.home, why)
        raise dg.Failure(why)

    usual = _definitions(default)
    assets = [*(usual.assets or ()), others]
    return dg.Definitions(
        assets, None, [sensor], usual.jobs, usual.resources, asset_checks=usual.asset_checks
    )
