"""The `impact` and `reconcile` commands, which explain and check."""

from pathlib import Path
from typing import Any

import click

from osm_pipeline.cli.event_printer import describe
from osm_pipeline.cli.formatting import one_line, print_json, print_table, say, size_of_work
from osm_pipeline.cli.options import SEQUENCE, as_json, recorded_write, with_pipeline
from osm_pipeline.pipeline import Pipeline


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
