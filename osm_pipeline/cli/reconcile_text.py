"""A reconciliation's result as text or JSON."""

from dataclasses import asdict
from typing import Any

from osm_pipeline.cli.formatting import one_line, say
from osm_pipeline.lineage.checks import Discrepancy
from osm_pipeline.operations.results import ReconcileResult

_LISTED, _LISTED_IN_JSON = 20, 10_000


def report_data(report: ReconcileResult) -> dict[str, Any]:
    def listed(found: list[Discrepancy]) -> list[dict[str, Any]]:
        return [{"feature": each.feature, **asdict(each)} for each in found[:_LISTED_IN_JSON]]

    return {
        "discrepancies": report.discrepancies,
        "kinds": report.kinds,
        "passed": report.passed,
        **{name: value for name, value in vars(report).items() if name != "failures"},
        **{name: listed(getattr(report, name)) for name in ("details", "remaining", "acknowledged")},
    }


def print_report(report: ReconcileResult) -> None:
    def listed(title: str, found: list[Any]) -> None:
        if found:
            more = [f"and {len(found) - _LISTED:,} more"] if len(found) > _LISTED else []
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
