"""The reconciliation report, its check, and the repair."""

import dagster as dg
from pydantic import Field

from osm_pipeline._util import markdown
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.results import ReconcileResult
from osm_pipeline.orchestration import column_schemas, metadata
from osm_pipeline.orchestration.materializations import Reporter
from osm_pipeline.orchestration.names import FEATURES, LINEAGE, REPORT
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import AuthorConfig, Results, pipeline_for
from osm_pipeline.orchestration.store_checks import RECONCILED, verdict

_REPAIR_JOB = "repair_job"
_SHOWN = 50


class ReconcileConfig(AuthorConfig):
    deep: bool = Field(False, description="Also compare the table and the products with a rebuild.")
    against: str | None = Field(None, description="Absolute path or URL of an extract at this sequence.")
    repair: bool | None = Field(None, description="Mend what is found. Default: only in repair_job.")


def reconciliation_definitions(region: Region) -> dg.Definitions:
    spec = dg.AssetSpec(
        region.key(REPORT),
        deps=[region.key(FEATURES), region.key(LINEAGE)],
        description="Whether the record is still true: the whole table, checked against its own history.",
        metadata=column_schemas.table_metadata(
            region, "reconciliation", column_schemas.RECONCILIATION_COLUMNS
        ),
        group_name=region.named("audit"),
        kinds={"duckdb"},
    )
    description = "The rows are what the change sets imply, intervals abut, and sequences are contiguous."
    check = dg.AssetCheckSpec(RECONCILED, asset=spec.key, description=description)

    @dg.multi_asset(specs=[spec], check_specs=[check], **region.step(REPORT))
    def report(context: dg.AssetExecutionContext, config: ReconcileConfig) -> Results:
        with pipeline_for(context, region) as pipeline, pipeline.session.holding() as writer:
            store = writer.store
            options = config.keywords()
            options["deep"] |= store.home.settings.checks.reconcile_deep
            if config.repair is None:  # a job's default configuration would be lost to any that is pasted in
                options["repair"] = context.run.job_name == region.named(_REPAIR_JOB)
            result = pipeline.reconcile(**options, no_refresh=not options["repair"], no_publish=True)
            finish(writer, refresh=False, publish=bool(result.repaired_by) or "if due")
            reporter = Reporter(context, region, store)
            if result.repaired_by:
                reporter.everything()
            reporter.published_copy()
        yield dg.MaterializeResult(asset_key=spec.key, metadata=_metadata(result))
        if check.key in context.selected_asset_check_keys:
            yield verdict(region, check.key, result.remaining, result.rollback)

    checking = region.job("reconciliation_job", "Checks the whole table against its history.")
    repairing = region.job(_REPAIR_JOB, "Reconciles, and mends what it finds in new change sets.")
    jobs = [dg.define_asset_job(selection=[report], **options) for options in (checking, repairing)]
    daily = region.schedule(
        "reconciliation", "checks.reconcile_cron", region.home.settings.checks.reconcile_cron
    )
    return dg.Definitions(assets=[report], jobs=jobs, schedules=[daily])


def _metadata(report: ReconcileResult) -> metadata.Metadata:
    values: metadata.Metadata = {
        "discrepancies": report.discrepancies,
        "acknowledged": len(report.acknowledged),
        "mode": report.mode,
        "change_set": str(report.change_set_id),
        "sequence": str(report.sequence),
    }
    if report.details:
        rows = [
            (
                "" if each.feature_key is None else metadata.element_link(each.feature_key),
                markdown.escape(each.kind),
                markdown.escape(each.detail),
            )
            for each in report.details[:_SHOWN]
        ]
        values["kinds"] = dict(report.kinds)
        values["details"] = dg.MetadataValue.md(markdown.table(("feature", "kind", "detail"), rows))
    if report.repaired_by:
        values["repaired_by"] = ", ".join(map(str, report.repaired_by))
    return values
