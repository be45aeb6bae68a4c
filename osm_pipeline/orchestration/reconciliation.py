"""The reconciliation report, its check, and the repair."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from osm_pipeline.operations.finish import finish
from osm_pipeline.operations.reconcile import Report, reconcile
from osm_pipeline.orchestration import columns, markdown, reporting
from osm_pipeline.orchestration.authors import AuthorConfig
from osm_pipeline.orchestration.checks import verdict
from osm_pipeline.orchestration.facts import Metadata
from osm_pipeline.orchestration.feature_assets import Materialized
from osm_pipeline.orchestration.names import FEATURES, LINEAGE, REPORT
from osm_pipeline.orchestration.publishing import publish_if_due
from osm_pipeline.orchestration.resources import StoreResource, explained

_SHOWN = 50
_CLEAN = dg.AssetCheckSpec(
    "no_discrepancies",
    asset=REPORT,
    description="The rows are what the change sets imply, intervals abut, and sequences are contiguous.",
)


class ReconcileConfig(AuthorConfig):
    deep: bool = Field(False, description="Also compare the table and the products with a rebuild.")
    against: str | None = Field(None, description="Absolute path or URL of an extract at this sequence.")
    repair: bool = Field(False, description="Mend what is found, in new change sets.")


@dg.asset(
    name=REPORT,
    deps=[FEATURES, LINEAGE],
    group_name="audit",
    kinds={"duckdb"},
    check_specs=[_CLEAN],
    metadata=columns.table_metadata("reconciliation", columns.RECONCILIATION_COLUMNS),
    description="Whether the record is still true: the whole table, checked against its own history.",
)
def reconciliation_report(
    context: dg.AssetExecutionContext, config: ReconcileConfig, store: StoreResource
) -> Iterator[Materialized | dg.AssetCheckResult]:
    with explained(context, store), store.open() as live:
        report = reconcile(
            live,
            deep=config.deep or live.home.settings.checks.reconcile_deep,
            against=config.against,
            repair=config.repair,
            author=config.author(context),
        )
        if report.repaired_by:
            finish(live, run_id=context.run.run_id)
            reporting.report_all(context, live)
        publish_if_due(live)
    yield dg.MaterializeResult(metadata=_facts(report))
    if _CLEAN.key in context.selected_asset_check_keys:
        yield verdict(_CLEAN, report.remaining, report.rollback)


def _facts(report: Report) -> Metadata:
    facts: Metadata = {
        "discrepancies": report.discrepancies,
        "acknowledged": len(report.acknowledged),
        "mode": report.mode,
        "change_set": str(report.change_set_id),
        "sequence": str(report.sequence),
    }
    if report.details:
        rows = [
            (
                "" if each.feature_key is None else markdown.element_link(each.feature_key),
                markdown.text(each.kind),
                markdown.text(each.detail),
            )
            for each in report.details[:_SHOWN]
        ]
        facts["kinds"] = dict(report.kinds)
        facts["details"] = dg.MetadataValue.md(markdown.table(("feature", "kind", "detail"), rows))
    if report.repaired_by:
        facts["repaired_by"] = ", ".join(map(str, report.repaired_by))
    return facts


reconciliation_job = dg.define_asset_job(
    "reconciliation_job", [REPORT], description="Checks the whole table against its history."
)
repair_job = dg.define_asset_job(
    "repair_job",
    [REPORT],
    config={"ops": {REPORT: {"config": {"repair": True}}}},
    description="Reconciles, and mends what it finds in new change sets. History is never edited.",
)
