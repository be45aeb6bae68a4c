"""The job that mends a region from its extract, and the sensor that starts it when that is due."""

import dagster as dg

from osm_pipeline.operations.mend import mend as mend_region
from osm_pipeline.orchestration import residence, runs
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import pipeline_for
from osm_pipeline.region.mend_schedule import is_due, mend_status
from osm_pipeline.stewardship.holds import active_holds
from osm_pipeline.store.state_file import read_state

_JOB = "mend_job"


def mend_definitions(region: Region) -> dg.Definitions:
    @region.single_op_job(_JOB, "Takes from the extract what the region has missed beyond its buffer.")
    def mend(context: dg.OpExecutionContext) -> None:
        with pipeline_for(context, region) as pipeline:
            if change_sets := mend_region(pipeline.session).change_sets:
                with pipeline.session.holding() as writer:
                    store = writer.store
                    Reporter(context, region, store).everything()
        context.add_output_metadata(
            {"features_mended": sum(change_sets[-1].by_action.values()) if change_sets else 0}
        )

    description = "Mends a store that has a region, every `mend.every_days`."

    @dg.sensor(job_name=region.named(_JOB), **region.sensor("mend_sensor", 60, description))
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if refusal := residence.refusal(context.instance, region):
            return refusal
        home = region.home
        if not (state := read_state(home)) or not (found := mend_status(home, state)) or not found.due_at:
            return region.skip("There is no store with a region, or mend.every_days is 0.")
        if not is_due(home, state, is_held=bool(active_holds(home))):
            when = (
                f"It is due at {found.due_at:%Y-%m-%d %H:%M} UTC, if the store follows a feed without a hold."
            )
            return region.skip(" ".join(filter(None, [found.failure, when])))
        # It queues behind any other run: beside a minutely feed, it might never find the store idle.
        if any(run.job_name == region.named(_JOB) for run in runs.in_flight(context.instance, region)):
            return region.skip("The region is being mended.")
        return dg.RunRequest(tags=residence.request_tags(context.instance, region))

    return dg.Definitions(jobs=[mend], sensors=[sensor])
