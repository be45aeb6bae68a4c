"""The first load and a reload: from the UI, or by a sensor for a home that has no store yet."""

import dagster as dg
from pydantic import Field

from osm_pipeline.orchestration import residence, runs
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import LOAD_JOB
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import AuthorConfig, pipeline_for
from osm_pipeline.products.base import hash_of
from osm_pipeline.store.lock import WriterLock


class LoadConfig(AuthorConfig):
    extract: str = Field(description="Absolute path or URL of an .osm.pbf or OSM XML file.")
    feed: str | None = Field(None, description="The same for its feed. Default: the file's header.")
    sequence: int | None = Field(None, description="What it is current to. Default: the file's header.")
    region: str | None = Field(
        None,
        description="The part to keep: the absolute path of a .geojson or .poly file, "
        "W,S,E,N, or relation/ID. Default: the setting, or else the store's region.",
    )
    buffer_km: float | None = Field(
        None, description="How far around the region elements are kept. Default: 2."
    )
    history_from: str | None = Field(None, description="For a full-history file: the date to begin at.")
    every: str | None = Field(None, description="The length of that history's steps. Default: 7d.")


def load_job(region: Region) -> dg.JobDefinition:
    @region.single_op_job(
        LOAD_JOB, "Loads an extract. Over an existing store it records only the differences, as a reload."
    )
    def load(context: dg.OpExecutionContext, config: LoadConfig) -> None:
        with pipeline_for(context, region) as pipeline:
            pipeline.load(**{**config.keywords(), "extract": config.extract})
            with pipeline.session.holding() as writer:
                store = writer.store
                Reporter(context, region, store).everything()

    return load


def load_sensor(region: Region, first_load: LoadConfig) -> dg.SensorDefinition:
    @dg.sensor(
        job_name=region.named(LOAD_JOB),
        **region.sensor("load_sensor", 30, "Loads the configured extract while the home has no store."),
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        home = region.home
        if home.store_file.exists():
            return region.skip("The home has a store, which stays as it is.")
        if home.published_file.exists():  # a new load would start its history again
            return region.skip("The store is gone. Run `osm-pipeline restore`, or launch load_job.")
        if refusal := residence.refusal(context.instance, region):
            return refusal
        if runs.in_flight(context.instance, region) or WriterLock(home).is_taken():
            return region.skip("A load may be under way.")
        attempts = runs.Attempts.at(context.instance, region, f"load {hash_of(first_load.model_dump())}")
        if attempts.lasting >= home.settings.sensor.max_attempts:
            return region.skip(f"Gave up. Look at run {attempts.newest_run_id}, then launch load_job.")
        if wait := attempts.seconds_to_wait(home.settings.sensor):
            return region.skip(f"Run {attempts.newest_run_id} failed. The next attempt is in {wait:.0f} s.")
        return dg.RunRequest(
            attempts.run_key, dg.RunConfig({region.named("load"): first_load}), attempts.tags
        )

    return sensor
