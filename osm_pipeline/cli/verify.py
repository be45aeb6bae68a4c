"""The commands that check a change before it is applied, and the store afterwards."""

from pathlib import Path
from typing import Any

import click

from osm_pipeline.cli.event_printer import describe
from osm_pipeline.cli.formatting import one_line, print_json, print_table, say, size_of_work
from osm_pipeline.cli.options import SEQUENCE, as_json, recorded_write, with_actor, with_home, with_pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.stewardship.holds import active_holds


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--sequence", type=SEQUENCE, help="An applied sequence, or the feed's next as a dry run.")
@as_json
@with_pipeline
def impact(pipeline: Pipeline, as_json: bool, **options: Any) -> None:
    """Show what a change refreshes, and why. Changes nothing.

    With FILE, a dry run of that change file. With neither argument, what `refresh` would do now.

    \b
    Example:
      osm-pipeline impact --sequence 3050
    """
    found = pipeline.impact(**options)
    if as_json:
        fields = {name: getattr(found, name) for name in ("dry_run", "change_set", "examples", "findings")}
        print_json({**found.plan.to_data(), **fields})
        return
    if found.change_set:
        say(f"{'Dry run. ' if found.dry_run else ''}{describe(found.change_set)}")
        for each in found.examples:
            say(one_line(f"  {each.action} {each.feature} ({each.class_key}) {each.name or ''}").rstrip())
        for finding in found.findings:
            say(f"A guard would hold it: {finding}.")
        for finding in found.change_set.guard_findings or ():
            say(f"{finding}.")
        say()
    steps = [
        (s.product, s.scope, size_of_work(s.size, s.unit) if s.size else "", s.why) for s in found.plan.steps
    ]
    print_table(("product", "scope", "size", "why"), steps)
    if edges := [edge for edge in found.plan.edges if edge.origin != "declared"]:
        say()
        rows = [
            (
                ".".join(filter(None, [each.downstream, each.layer])),
                each.upstream,
                each.rule_in_words,
                each.origin,
                each.reason or "",
            )
            for each in edges
        ]
        print_table(("product", "reads", "rule", "origin", "because"), rows)
    for warning in found.plan.warnings:
        say(f"Warning: {warning}", err=True)


@click.command()
@click.option("--deep", is_flag=True, help="Also compare the table and the products with a full rebuild.")
@click.option("--against", metavar="EXTRACT", help="Also compare with an extract at the store's sequence.")
@click.option("--repair", is_flag=True, help="Mend what is found, with new change sets.")
@as_json
@recorded_write
def reconcile(pipeline: Pipeline, as_json: bool, **options: Any) -> None:
    """Check that the table is what its history says.

    Exits 1 if discrepancies remain. Every run is recorded in the table `reconciliation`.

    \b
    Example:
      osm-pipeline reconcile --deep --repair
    """
    if not pipeline.reconcile(**options).passed:
        raise click.exceptions.Exit(1)


@click.command()
@click.option("--sequence", type=SEQUENCE, help="Let earlier sequences through, and stop before this one.")
@with_actor
@with_home
def hold(home: Home, **options: Any) -> None:
    """Stop applying upstream changes until `resume`.

    It binds the sensor and the command line alike, and stands beside any other hold. Local corrections
    still apply.

    \b
    Example:
      osm-pipeline hold --note "Vandalism reported"
    """
    say(Pipeline(home.path).hold(**options).describe())


@click.command()
@click.option("--sequence", type=SEQUENCE, help="Lift the holds on this sequence.  [default: the earliest]")
@click.option("--held-by", metavar="NAME", help="Lift only a hold that this actor placed.")
@with_actor
@with_home
def resume(home: Home, **options: Any) -> None:
    """Lift the holds on the earliest held sequence.

    Holds on later sequences stand. The actor and note go on the change set of the sequence that was held.
    If no sequence is held, it lifts the hold on a reload, a repair or a switch of the feed.

    \b
    Example:
      osm-pipeline resume --actor data-team --note "The peaks were duplicates"
    """
    lifted, active = Pipeline(home.path).resume(**options), active_holds(home)
    for each in lifted:
        say(f"Lifted {each.summary()}" + (f": {each.note}" if each.note else "."))
    for each in active:
        say(f"Still standing: {each.describe()}")
    if any(each.request for each in lifted):
        say("Run that command again, and it goes through.")
    elif not active:
        say(
            "Resumed. The sensor, or the next `osm-pipeline update`, goes on."
            if lifted
            else "Nothing was on hold."
        )
