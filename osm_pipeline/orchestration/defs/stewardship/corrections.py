"""Reverts, edits, withdrawals and decisions on cases and findings, from the UI."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import dagster as dg
from pydantic import Field

from osm_pipeline._util import markdown
from osm_pipeline._util.plurals import counted
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.operations.results import RevertResult
from osm_pipeline.orchestration import metadata
from osm_pipeline.orchestration.findings import finding_table
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import AuthorConfig, StepPipeline, pipeline_for, show
from osm_pipeline.stewardship.findings import checks_of

_ROWS_SHOWN = 200


class RevertConfig(AuthorConfig):
    actor: str | None = Field(None, description="Who is responsible. Only a dry run needs none.")
    sequence: int | None = Field(None, description="Undo this sequence of the feed.")
    osm_changeset: int | None = Field(None, description="Or undo this OSM changeset.")
    mapper: str | None = Field(None, description="Or undo every recorded edit by this mapper.")
    sequences: list[int] = Field([], description="Or undo several sequences at once.")
    osm_changesets: list[int] = Field([], description="Or several OSM changesets.")
    mappers: list[str] = Field([], description="Or the edits of several mappers.")
    feature: list[str] = Field([], description="Only these features, such as way/123.")
    classes: list[str] = Field([], description="Only the features of these classes.")
    dry_run: bool = Field(False, description="Show what it would do, and change nothing.")

    def keywords(self) -> dict[str, Any]:
        """Dagster's configuration has no field that takes either one value or a list."""
        given = super().keywords()
        for name in ("sequence", "osm_changeset", "mapper"):
            given[name] = [each for each in (given.get(name), *given.pop(f"{name}s")) if each is not None]
        return given


class SignedConfig(AuthorConfig):
    actor: str = Field(description="Who is responsible. It goes on the change set.")


class EditConfig(SignedConfig):
    element: str = Field(description="Such as way/123.")
    set: dict[str, str] = Field({}, description="The tags to set.")
    unset: list[str] = Field([], description="The keys of the tags to remove.")
    delete: bool = Field(False, description="Delete the element instead.")


class WithdrawConfig(SignedConfig):
    correction: int = Field(description="The id of the correction's change set.")


class DecisionConfig(SignedConfig):
    cases: list[int] = Field([], description="The ids that quarantine_job lists.")
    sequence: int | None = Field(None, description="Or every open case that this sequence opened.")
    all: bool = Field(False, description="Or every open case.")


class FindingsConfig(dg.Config):
    kind: list[str] = Field([], description="Only these checks, such as road_island.")
    status: list[str] = Field([], description="Only those that are new, open, unknown, mended or dismissed.")
    area: list[str] = Field([], description="Only in these areas, by name or as relation/123.")
    since: str | None = Field(None, description='Only those that a change brought since a day: "2024-05-01".')
    until: str | None = Field(None, description="Only those found on this day or earlier.")


class DismissConfig(SignedConfig):
    findings: list[int] = Field(description="The ids that findings_job lists.")
    undo: bool = Field(False, description="Open them again.")


def correction_jobs(region: Region) -> list[dg.JobDefinition]:
    signed_job = partial(region.single_op_job, signed=True)

    def run(context: dg.OpExecutionContext, method: Callable[..., Any], config: AuthorConfig) -> Any:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            store = writer.store
            result = method(pipeline, **config.keywords())
            Reporter(context, region, store).everything()
        for warning in result.warnings:
            context.log.warning(region.worded(warning))
        return result

    @signed_job("revert_job", "Puts back what sequences, OSM changesets or mappers changed.")
    def revert(context: dg.OpExecutionContext, config: RevertConfig) -> None:
        result = run(context, StepPipeline.revert, config)
        features = [(each.feature, each.action, each.class_key, each.name) for each in result.features]
        conflicts = [(each.element, each.why) for each in result.conflicts]
        found: metadata.Metadata = {
            "features_changed": len(features),
            "conflicts_left": len(conflicts),
            "features": _table(("feature", "action", "class", "name"), features),
            "conflicts": _table(("element", "is left alone because"), conflicts),
        }
        show(context, region, _outcome(result), found)

    @signed_job("edit_job", "Corrects one element's tags, or deletes it.")
    def edit(context: dg.OpExecutionContext, config: EditConfig) -> None:
        if not run(context, StepPipeline.edit, config).change_sets:
            show(context, region, "There was nothing to do: the element is like that already.", {})

    @signed_job("withdraw_job", "Takes a correction back, and shows what it replaced.")
    def withdraw(context: dg.OpExecutionContext, config: WithdrawConfig) -> None:
        run(context, StepPipeline.withdraw, config)

    @region.single_op_job("quarantine_job", "Lists the open cases in quarantine. Changes nothing.")
    def quarantine(context: dg.OpExecutionContext) -> None:
        with pipeline_for(context, region) as pipeline:
            found = metadata.of_cases(region.home, pipeline.quarantine())
        show(context, region, f"The quarantine has {counted(found['open_cases'], 'open case')}.", found)

    @signed_job("accept_job", "Lets the edits of some cases in quarantine through.")
    def accept(context: dg.OpExecutionContext, config: DecisionConfig) -> None:
        run(context, StepPipeline.accept, config)

    @signed_job("reject_job", "Keeps the last good state of some cases, as a correction.")
    def reject(context: dg.OpExecutionContext, config: DecisionConfig) -> None:
        run(context, StepPipeline.reject, config)

    @region.single_op_job("findings_job", "Lists what the checks have found, and why. Changes nothing.")
    def findings(context: dg.OpExecutionContext, config: FindingsConfig) -> None:
        with pipeline_for(context, region) as pipeline:
            given = {name: value for name, value in config.model_dump().items() if value}
            found, home = pipeline.findings(**given), region.home
        outcome = f"That is {counted(len(found), 'finding')}."
        if not checks_of(home):
            outcome = f'No check is switched on. Set presets = ["quality"] in {home.settings_file}.'
        details = {"findings": finding_table(region, found[:_ROWS_SHOWN], len(found))} if found else {}
        show(context, region, outcome, {**Counter(each.status for each in found), **details})

    @signed_job("dismiss_job", "Marks findings as no fault, or opens them again.")
    def dismiss(context: dg.OpExecutionContext, config: DismissConfig) -> None:
        run(context, StepPipeline.dismiss, config)

    return [revert, edit, withdraw, quarantine, accept, reject, findings, dismiss]


def _outcome(result: RevertResult) -> str:
    elements = counted(result.elements, "element")
    if result.dry_run:
        return f"A dry run. Nothing has changed; the revert would put back {elements}."
    if result.elements:
        return f"The revert put back {elements}."
    why = "every edit is in conflict" if result.conflicts else "no edit is left to undo"
    return f"There was nothing to do: {why}."


def _table(headings: tuple[str, ...], rows: list[Any]) -> dg.MarkdownMetadataValue:
    """Each row starts with an element."""
    cells = (
        (metadata.element_link(parse_reference(first)), *map(markdown.escape, rest))
        for first, *rest in rows[:_ROWS_SHOWN]
    )
    return dg.MetadataValue.md(markdown.table(headings, cells))
