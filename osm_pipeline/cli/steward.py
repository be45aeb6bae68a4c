"""The commands with which a steward undoes, corrects, decides and removes."""

from dataclasses import asdict
from typing import Any

import click

from osm_pipeline._util.plurals import counted
from osm_pipeline.cli.formatting import one_line, print_json, say
from osm_pipeline.cli.options import (
    SEQUENCE,
    Command,
    as_json,
    no_publish,
    no_refresh,
    recorded_write,
    with_actor,
    with_pipeline,
)
from osm_pipeline.operations.results import RemovalResult
from osm_pipeline.pipeline import Pipeline

_FEATURES_SHOWN = 40


@click.command()
@click.option("--sequence", type=SEQUENCE, multiple=True, help="Undo this sequence. May be repeated.")
@click.option(
    "--osm-changeset",
    type=click.IntRange(1, 2**62),
    multiple=True,
    help="Undo this OSM changeset. May be repeated.",
)
@click.option("--mapper", multiple=True, help="Undo every recorded edit by this mapper. May be repeated.")
@click.option("--feature", multiple=True, help="Only this feature, such as way/123. May be repeated.")
@click.option("--class", "classes", multiple=True, help="Only the features of this class. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Show what it would do, and change nothing.")
@as_json
@recorded_write
def revert(pipeline: Pipeline, as_json: bool, **options: Any) -> None:
    """Put back what some edits changed, as one correction.

    An element that someone else has edited since is listed as a conflict, and left alone. So are the edits
    that belong with it, such as the other half of a split.

    \b
    Example:
      osm-pipeline revert --sequence 25 --class natural --dry-run
      osm-pipeline revert --osm-changeset 41306709 --actor data-team --note "Vandalism"
    """
    result = pipeline.revert(**options)
    if as_json:
        print_json(result)
        return
    what = f"{counted(result.elements, 'element')}, which {'would change' if result.dry_run else 'changed'}"
    if not result.elements:
        say("There is nothing to put back.")
    else:
        start = "Dry run. It would put" if result.dry_run else "It put"
        say(f"{start} back {what} {counted(len(result.features), 'feature')}.")
    for each in result.features[:_FEATURES_SHOWN]:
        say(one_line(f"  {each.action} {each.feature} ({each.class_key}) {each.name or ''}").rstrip())
    if len(result.features) > _FEATURES_SHOWN:
        say(f"  and {len(result.features) - _FEATURES_SHOWN:,} more, which --json lists")
    for conflict in result.conflicts:
        say(one_line(f"Conflict: {conflict.element} is left alone, because {conflict.why}."))


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if lacking := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{lacking[0]!r} has no value. Write it as KEY=VALUE.")
    tags: dict[str, str] = {}
    for key, value in (map(str.strip, text.split("=", 1)) for text in texts):
        if tags.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given more than once, and takes one value. Choose one.")
    return tags


@click.command()
@click.argument("element")
@click.option(
    "--set", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="Set a tag. May be repeated."
)
@click.option("--unset", multiple=True, metavar="KEY", help="Remove a tag. May be repeated.")
@click.option("--delete", is_flag=True, help="Delete the element.")
@recorded_write
def edit(pipeline: Pipeline, **options: Any) -> None:
    """Correct one element's tags, or delete it.

    \b
    Example:
      osm-pipeline edit way/123 --set name="High Street" --unset fixme --actor data-team
    """
    if not pipeline.edit(**options).change_sets:
        say("It has those tags already.")


@click.command()
@click.argument("correction", type=click.IntRange(1, 2**62))
@recorded_write
def withdraw(pipeline: Pipeline, **options: Any) -> None:
    """Take a correction back, and show what it replaced.

    CORRECTION is the change_set_id that `osm-pipeline corrections` shows.

    \b
    Example:
      osm-pipeline withdraw 27 --actor data-team --note "Upstream was right"
    """
    pipeline.withdraw(**options)


@click.command()
@click.option("--closed", is_flag=True, help="List the closed cases too.")
@as_json
@with_pipeline
def quarantine(pipeline: Pipeline, closed: bool, as_json: bool) -> None:
    """List the features whose upstream edits a guard holds back.

    \b
    Example:
      osm-pipeline quarantine
    """
    cases = pipeline.quarantine(closed=closed)
    if as_json:
        print_json([*map(asdict, cases)])
        return
    for case in cases:
        title = " ".join(filter(None, [case.feature, case.name, case.class_key and f"({case.class_key})"]))
        lines = [
            f"held by {case.guard}" + ("" if case.sequence is None else f" since sequence {case.sequence}"),
            case.change and f"upstream: {case.change}",
        ]
        authors = [
            case.mappers and f"by {', '.join(case.mappers)}",
            case.osm_changesets and f"in OSM changeset {', '.join(map(str, case.osm_changesets))}",
        ]
        lines += [
            " ".join(map(str, filter(None, authors))),
            *(f'comment: "{each}"' for each in case.comments),
        ]
        lines += [case.actor and f"{case.status} ({case.actor}{f': {case.note}' if case.note else ''})"]
        say(
            "\n  ".join(map(one_line, [f"Case {case.case_id}, {case.status}: {title}", *filter(None, lines)]))
        )
    is_open = any(case.status == "open" for case in cases)
    say(
        "Decide with `osm-pipeline accept ID --actor NAME`, or with `reject`."
        if is_open
        else "No case is open."
    )


def _choice_of_cases(command: Command) -> Command:
    cases = click.argument("cases", nargs=-1, type=int)
    sequence = click.option("--sequence", type=SEQUENCE, help="Every open case that this sequence opened.")
    every = click.option("--all", is_flag=True, help="Every open case.")
    return cases(sequence(every(recorded_write(command))))


@click.command()
@_choice_of_cases
def accept(pipeline: Pipeline, **options: Any) -> None:
    """Let the edits of some cases in quarantine through.

    \b
    Example:
      osm-pipeline accept 3 4 --actor data-team --note "They were duplicates"
    """
    pipeline.accept(**options)


@click.command()
@_choice_of_cases
def reject(pipeline: Pipeline, **options: Any) -> None:
    """Keep the last good state of some cases, as a correction.

    \b
    Example:
      osm-pipeline reject --sequence 25 --actor data-team --note "Vandalism"
    """
    pipeline.reject(**options)
    say("Rejected. The last good state stays, as a correction.")


@click.command()
@click.argument("findings", nargs=-1, type=int, required=True)
@click.option("--undo", is_flag=True, help="Open them again.")
@recorded_write
def dismiss(pipeline: Pipeline, **options: Any) -> None:
    """Mark findings as no fault.

    \b
    Example:
      osm-pipeline dismiss 12 13 --actor data-team --note "The path starts at the lift"
    """
    pipeline.dismiss(**options)


@click.command()
@click.argument("file", required=False)
@no_refresh
@no_publish
@with_pipeline
def changesets(pipeline: Pipeline, **options: Any) -> None:
    """Read the comments of OSM changesets.

    FILE is the path or URL of a dump, or of any XML file of changesets. Without it, the command catches up
    with the setting changesets.feed, as `update` does.

    \b
    Example:
      osm-pipeline changesets changesets-latest.osm.bz2
    """
    result = pipeline.changesets(**options)
    say(
        f"The store has the details of {result.described:,} of its "
        f"{counted(result.touching, 'OSM changeset')}."
    )


@click.command()
@click.argument("element")
@click.option(
    "--version", type=click.IntRange(1, 2**31 - 1), multiple=True, required=True, help="May be repeated."
)
@with_actor
@with_pipeline
def redact(pipeline: Pipeline, **options: Any) -> None:
    """Remove the contents of old versions for good.

    It writes the whole store anew, and cannot be undone.

    \b
    Example:
      osm-pipeline redact way/123 --version 4 --actor data-team --note "OSM redaction 152"
    """
    _say_what_is_left(pipeline.redact(**options))


@click.command()
@click.option(
    "--mapper", multiple=True, required=True, help="As `changes --by mapper` shows it. May be repeated."
)
@with_actor
@with_pipeline
def forget(pipeline: Pipeline, **options: Any) -> None:
    """Remove a mapper's name for good.

    Their edits stay. It writes the whole store anew, and cannot be undone.

    \b
    Example:
      osm-pipeline forget --mapper NAME --actor data-team
    """
    _say_what_is_left(pipeline.forget(**options))


def _say_what_is_left(result: RemovalResult) -> None:
    say("The text is gone from the store and the other files of the home, and from the outgoing diffs.")
    say(
        "These backups may still hold it:"
        if result.backups
        else "No backup that the pipeline knows of holds it."
    )
    for folder in result.backups:
        say(f"  {folder}")
    say("Exports, copies that you made, and the records of earlier Dagster runs were not changed.")
