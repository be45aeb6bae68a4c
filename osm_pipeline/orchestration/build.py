"""Puts one home's assets, checks, jobs, sensors and schedules together."""

import os
import re

import dagster as dg

from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.orchestration.defs.maintenance.alerts import alert_definitions
from osm_pipeline.orchestration.defs.maintenance.housekeeping import housekeeping_definitions
from osm_pipeline.orchestration.defs.postgis.assets import postgis_definitions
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
from osm_pipeline.orchestration.names import REPLICATION_JOB
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import StoreResource
from osm_pipeline.products.refresh.graph import graph_of


def build_definitions(home: str | os.PathLike[str] | None, name: str | None = None) -> dg.Definitions:
    """Dagster definitions for one home, to merge into your own. They need no store, and create no file.

    Args:
        home: The store's folder. With None, it is $OSM_PIPELINE_HOME, or else ./var.
        name: Tells this region from others in the same Dagster instance. Asset keys become
            `[name, "fact_feature"]`, and partitions, jobs, ops, sensors and resources start with `NAME_`.

    Raises:
        PipelineError: If Dagster cannot use the name, or the home's settings cannot work.
    """
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(
            f"{name!r} cannot name a region.", "Use letters, digits and underscores, and start with a letter."
        )
    graph = graph_of(Home.at(home))
    region = Region(Home.at(home).path, name)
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
        postgis_definitions(region, graph),
    )
    checked = dg.Definitions.merge(core, *downstream)
    return dg.Definitions.merge(checked, alert_definitions(region, checked), housekeeping_definitions(region))


def standalone_definitions(home: Home) -> dg.Definitions:
    """For a code location of our own, where runs from the UI may use our executor too."""
    return dg.Definitions.merge(build_definitions(home.path), dg.Definitions(executor=dg.in_process_executor))
