"""Holds from the UI: place one, see what the next sequence would do, release it."""

import dagster as dg
from pydantic import Field

from osm_pipeline._util import markdown
from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.ingest.store_feed import check_fit, feed_of
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.orchestration import metadata
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import AuthorConfig, StepPipeline, pipeline_for, show
from osm_pipeline.stewardship.holds import active_holds, describe_holds
from osm_pipeline.store.state_file import current_state


class HoldConfig(AuthorConfig):
    sequence: int | None = Field(None, description="The first sequence to hold. Default: all.")


class ReleaseConfig(dg.Config):
    actor: str = Field(description="Who releases it. It goes on the held sequence's change set.")
    note: str | None = Field(None, description="Why it may go through.")
    sequence: int | None = Field(None, description="Lift the holds on this sequence. Default: the earliest.")
    held_by: str | None = Field(None, description="Lift only a hold that this actor placed.")


def _preview(pipeline: StepPipeline) -> metadata.Metadata:
    """A dry run of the store's next sequence."""
    position = current_state(pipeline.session.home).position
    sequence = (position.sequence or 0) + 1
    feed = feed_of(pipeline.session.home, position)
    check_fit(feed, position, head := feed.head())
    if head.sequence < sequence:
        return {"next_sequence": str(sequence), "would_change": "Nothing: the feed has no such sequence yet."}
    found = pipeline.impact(sequence=sequence)
    assert found.change_set
    features = [
        (
            metadata.element_link(parse_reference(each.feature)),
            *map(markdown.escape, (each.action, each.class_key, each.name)),
        )
        for each in found.examples
    ]
    products = [
        (markdown.escape(step.product), step.scope, f"{step.size:,} {step.unit}", markdown.escape(step.why))
        for step in found.plan.steps
    ]
    return {
        "next_sequence": str(sequence),
        "guards": "; ".join([*found.findings, *(found.change_set.guard_findings or ())])
        or "No guard objects.",
        "would_change": ", ".join(
            f"{count:,} {action}" for action, count in found.change_set.by_action.items()
        ),
        "features": dg.MetadataValue.md(markdown.table(("feature", "action", "class", "name"), features)),
        "products": dg.MetadataValue.md(markdown.table(("product", "scope", "size", "why"), products)),
    }


def preview_if_possible(pipeline: StepPipeline, region: Region) -> metadata.Metadata:
    """For a run that a hold has stopped, whose failure must still be the hold."""
    try:
        found = _preview(pipeline)
    except PipelineError as error:
        found = {"no_preview": error.cause}
    return {**found, "to_release": region.worded("Launch release_job with your name and a note.")}


def hold_jobs(region: Region) -> list[dg.JobDefinition]:
    def show_holds(context: dg.OpExecutionContext, home: Home) -> None:
        holds = describe_holds(active_holds(home)) or "Nothing is on hold."
        show(context, region, "These holds are in force.", {"holds": holds})

    @region.single_op_job(
        "hold_job", "Stops upstream changes, for the sensor and the command line alike.", urgent=True
    )
    def hold(context: dg.OpExecutionContext, config: HoldConfig) -> None:
        with pipeline_for(context, region, wait_for_turn=False) as pipeline:
            context.log.info(pipeline.hold(**config.keywords()).describe())
            show_holds(context, pipeline.session.home)

    @region.single_op_job(
        "preview_job", "Shows what the next sequence would do, held or not. Changes nothing."
    )
    def preview(context: dg.OpExecutionContext) -> None:
        with pipeline_for(context, region) as pipeline:
            found = _preview(pipeline)
        show(context, region, "A dry run. Nothing has changed.", found)

    @region.single_op_job(
        "release_job",
        "Lifts the holds on the earliest held sequence. The sensor then goes on.",
        urgent=True,
        signed=True,
    )
    def release(context: dg.OpExecutionContext, config: ReleaseConfig) -> None:
        with pipeline_for(context, region, wait_for_turn=False) as pipeline:
            lifted = "; ".join(each.summary() for each in pipeline.resume(**config.model_dump()))
            context.log.info(f"Lifted {lifted}." if lifted else "Nothing was on hold.")
            show_holds(context, pipeline.session.home)

    return [hold, preview, release]
