"""Commands that explain and check: `impact` and `reconcile`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from osm_pipeline.cli.common import SEQUENCE, as_json, with_home
from osm_pipeline.cli.finishing import Afterwards, describe, opened, recorded_write
from osm_pipeline.cli.output import one_line, print_json, print_table, say
from osm_pipeline.errors import UsageError
from osm_pipeline.home import Home
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.lineage.checks import Discrepancy

if TYPE_CHECKING:
    from osm_pipeline.operations.reconcile import Report

_LISTED, _LISTED_IN_JSON = 20, 10_000


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--sequence", type=SEQUENCE, help="An applied sequence, or the feed's next as a dry run.")
@as_json
@with_home
def impact(home: Home, file: Path | None, sequence: int | None, as_json: bool) -> None:
    """Show what a change refreshes, and why. Changes nothing.

    With FILE, a dry run of that change file. With neither argument, what `refresh` would do now.

    \b
    Example:
      osm-pipeline impact --sequence 3050
    """
    from osm_pipeline.operations.impact import impact as impact_of

    if file and sequence is not None:
        raise UsageError("Both a file and a sequence were given.", "Give one of them.")
    with opened(home) as (store, _):
        found = impact_of(store, file, sequence)
    if as_json:
        facts = {name: getattr(found, name) for name in ("dry_run", "change_set", "examples", "findings")}
        print_json({**found.plan.to_data(), **facts})
        return
    if found.change_set:
        say(f"{'Dry run. ' * found.dry_run}{describe(found.change_set)}")
        for each in found.examples:
            say(one_line(f"  {each.action} {each.feature} ({each.class_key}) {each.name or ''}").rstrip())
        for finding in found.findings:
            say(f"A guard would hold it: {finding}.")
        say()
    steps = [(s.product, s.scope, f"{s.size:,} {s.unit}" * bool(s.size), s.why) for s in found.plan.steps]
    print_table(("product", "scope", "size", "why"), steps)
    for warning in found.plan.warnings:
        say(f"Warning: {warning}", err=True)


@click.command()
@click.option("--deep", is_flag=True, help="Also compare the table and the products with a full rebuild.")
@click.option("--against", metavar="EXTRACT", help="Also compare with an extract at the store's sequence.")
@click.option("--repair", is_flag=True, help="Mend what is found, with new change sets.")
@as_json
@recorded_write
def reconcile(
    home: Home,
    deep: bool,
    against: str | None,
    repair: bool,
    as_json: bool,
    author: Author,
    afterwards: Afterwards,
) -> None:
    """Check that the table is what its history says.

    Exits 1 if discrepancies remain. Every run is recorded in the table `reconciliation`.

    \b
    Example:
      osm-pipeline reconcile --deep --repair
    """
    from osm_pipeline.operations.finish import finish
    from osm_pipeline.operations.reconcile import reconcile as check

    with opened(home) as (store, progress):
        report = check(store, deep=deep, against=against, repair=repair, author=author, progress=progress)
        if as_json:
            print_json(_as_data(report))
        else:
            _print(report)
        # Products must not take up rows that are known to be wrong.
        refresh = afterwards.refresh and report.passed
        failures = finish(store, refresh=refresh, publish=afterwards.publish, progress=progress).failures
    for each in failures:
        say(f"Error: the product {each.product} failed: {each.error}", err=True)
    if failures or not report.passed:
        raise click.exceptions.Exit(1)


def _as_data(report: "Report") -> dict[str, Any]:
    def listed(found: list[Discrepancy]) -> list[dict[str, Any]]:
        return [{"feature": each.feature, **asdict(each)} for each in found[:_LISTED_IN_JSON]]

    return {
        "discrepancies": report.discrepancies,
        "kinds": report.kinds,
        "passed": report.passed,
        **vars(report),
        **{name: listed(getattr(report, name)) for name in ("details", "remaining", "acknowledged")},
    }


def _print(report: "Report") -> None:
    def listed(title: str, found: list[Any]) -> None:
        if found:
            more = [f"and {len(found) - _LISTED:,} more"] * (len(found) > _LISTED)
            say("\n  ".join([title, *(one_line(str(each)) for each in found[:_LISTED]), *more]))

    kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.kinds.items())
    say(
        f"Checked {report.features:,} features at sequence {report.sequence} "
        f"({report.mode}) in {report.seconds:.1f} s."
    )
    listed(f"{report.discrepancies:,} discrepancies ({kinds}):", report.details)
    if not report.details:
        say("0 discrepancies.")
    elif report.remaining is report.details:
        say(
            "To mend them, run the same command with --repair. To keep a hand edit, apply it as a correction."
        )
    else:
        by = " and ".join(map(str, report.repaired_by))
        say(f"Repaired by change sets {by}." if by else "Rebuilt the products.")
        listed("Still wrong after the repair:", report.remaining)
    if report.rollback:
        say(f"{report.rollback} This run acknowledges that, so `status` no longer reports it.")
    listed("Acknowledged by a repair, and not counted:", report.acknowledged)
    listed("Standing local corrections, which are no faults:", report.corrections)
    listed("Not compared, as they lag; `osm-pipeline refresh` catches them up:", report.unchecked_products)
