"""Holds from the UI: place one, see what the next sequence would do, release it."""

import dagster as dg
from pydantic import Field

from osm_pipeline.errors import PipelineError, UsageError
from osm_pipeline.ingest.feed_fit import feed_of
from osm_pipeline.ingest.hold import describe_holds, standing_holds
from osm_pipeline.keys import parse_reference
from osm_pipeline.operations.holds import place_hold, resume
from osm_pipeline.operations.impact import impact
from osm_pipeline.orchestration import markdown
from osm_pipeline.orchestration.authors import AuthorConfig
from osm_pipeline.orchestration.facts import Metadata
from osm_pipeline.orchestration.names import FEATURES
from osm_pipeline.orchestration.resources import StoreResource, explained
from osm_pipeline.store.live import Store


class HoldConfig(AuthorConfig):
    sequence: int | None = Field(None, description="The first sequence to hold. Default: all.")


class ReleaseConfig(dg.Config):
    actor: str = Field(description="Who releases it. It goes on the held sequence's change set.")
    note: str | None = Field(None, description="Why it may go through.")
    sequence: int | None = Field(None, description="Lift the holds on this sequence. Default: the earliest.")
    held_by: str | None = Field(None, description="Lift only a hold that this actor placed.")


def preview(store: Store) -> Metadata:
    """A dry run of the store's next sequence."""
    position = store.position()
    feed_of(store.home, position)  # says so if there is no next sequence to speak of
    sequence = (position.sequence or 0) + 1
    found = impact(store, sequence=sequence)
    assert found.change_set
    features = [
        (
            markdown.element_link(parse_reference(each.feature)),
            *map(markdown.text, (each.action, each.class_key, each.name)),
        )
        for each in found.examples
    ]
    products = [
        (markdown.text(step.product), step.scope, f"{step.size:,} {step.unit}", markdown.text(step.why))
        for step in found.plan.steps
    ]
    return {
        "next_sequence": str(sequence),
        "guards": "; ".join(found.findings) or "No guard objects.",
        "would_change": ", ".join(
            f"{count:,} {action}" for action, count in found.change_set.by_action.items()
        ),
        "features": dg.MetadataValue.md(markdown.table(("feature", "action", "class", "name"), features)),
        "products": dg.MetadataValue.md(markdown.table(("product", "scope", "size", "why"), products)),
    }


def preview_if_possible(store: Store) -> Metadata:
    """For a run that a hold has stopped, whose failure must still be the hold."""
    try:
        found = preview(store)
    except PipelineError as error:
        found = {"no_preview": error.cause}
    return {**found, "to_release": "Launch release_job with your name and a note."}


@dg.op(name="hold")
def _hold(context: dg.OpExecutionContext, config: HoldConfig, store: StoreResource) -> None:
    with explained(context, store):
        context.log.info(place_hold(store.home(), config.actor, config.note, config.sequence).describe())


@dg.op(name="preview")
def _preview(context: dg.OpExecutionContext, store: StoreResource) -> None:
    with explained(context, store), store.open() as live:
        context.log_event(dg.AssetObservation(FEATURES, "A dry run. Nothing has changed.", preview(live)))


@dg.op(name="release")
def _release(context: dg.OpExecutionContext, config: ReleaseConfig, store: StoreResource) -> None:
    with explained(context, store):
        if not config.actor.strip():
            raise UsageError("A release needs someone who answers for it.", "Give your name as `actor`.")
        lifted = resume(store.home(), config.actor, config.note, config.sequence, config.held_by)
        context.log.info(f"Released. {describe_holds(lifted)}" if lifted else "Nothing was on hold.")
        if standing := standing_holds(store.home()):
            context.log.info(f"Still standing: {describe_holds(standing)}")


@dg.job(description="Stops upstream changes, for the sensor and the command line alike.")
def hold_job() -> None:
    _hold()


@dg.job(description="Shows what the next sequence would do, held or not. Changes nothing.")
def preview_job() -> None:
    _preview()


@dg.job(description="Lifts the holds on the earliest held sequence. The sensor then goes on.")
def release_job() -> None:
    _release()
