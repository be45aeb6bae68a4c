"""Runs the checks that are asked for, repairs if asked, and records the run."""

import time
from contextlib import nullcontext

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.ingest.writer import Writer
from osm_pipeline.lineage import checks
from osm_pipeline.lineage.change_sets import SERVICE, Author
from osm_pipeline.lineage.checks import Discrepancy
from osm_pipeline.operations import compare_rebuild
from osm_pipeline.operations.repair import repair as repair_table
from osm_pipeline.operations.results import ReconcileResult
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.refresh.runner import refresh
from osm_pipeline.stewardship.breaks import features_left_broken
from osm_pipeline.store.live import Store
from osm_pipeline.store.rollback_detection import acknowledge_rollbacks


def reconcile(
    writer: Writer,
    *,
    deep: bool = False,
    against: str | None = None,
    repair: bool = False,
    author: Author = SERVICE,
    progress: Progress = silent,
) -> ReconcileResult:
    store, started = writer.store, time.monotonic()
    store.verify()
    if deep or repair:  # their rebuild must start from the store's own tables
        writer.discard_index()
    state = store.save_state()
    repaired_by: list[int] = []
    with (
        compare_rebuild.reference_extract(writer, against, progress)
        if against
        else nullcontext() as reference
    ):

        def table_faults() -> list[Discrepancy]:
            rebuilt = compare_rebuild.against_elements(writer, progress) if deep else []
            rebuilt += compare_rebuild.against_extract(writer, reference[0], progress) if reference else []
            broken = features_left_broken(writer)
            return _one_for_each_feature(checks.row_faults(store) + rebuilt + broken) + checks.history_faults(
                store
            )

        unchecked = ProductStates(store).lagging() if deep else []
        of_table = table_faults()
        of_products = _product_faults(store) if deep else {}
        remaining = details = [*of_table, *of_products.values()]
        if repair and of_table:
            repaired_by = [
                each.change_set_id for each in repair_table(writer, of_table, reference, author, progress)
            ]
        if repair and of_products:
            refresh(store, products=list(of_products), full=True, run_id=writer.run_id, progress=progress)
        if repair and details:
            remaining = [*table_faults(), *(_product_faults(store) if of_products else {}).values()]
    corrections = store.rows("SELECT osm_type || '/' || osm_id FROM correction WHERE standing ORDER BY 1")
    report = ReconcileResult(
        mode="+".join(name for name, asked in (("deep", deep), ("against", against)) if asked) or "default",
        change_set_id=state.position.change_set_id,
        sequence=state.position.sequence,
        features=state.features,
        details=details,
        remaining=remaining,
        acknowledged=checks.acknowledged(store),
        corrections=[name for (name,) in corrections],
        unchecked_products=unchecked,
        repaired_by=repaired_by,
        seconds=time.monotonic() - started,
        rollback=state.rollback,
    )
    _record(store, report, reference[1].name if reference else None, writer.run_id)
    return report


def _product_faults(store: Store) -> dict[str, Discrepancy]:
    found = ProductStates(store).differences()
    return {name: Discrepancy("product_differs", f"{name}: {detail}") for name, (_, detail) in found.items()}


def _one_for_each_feature(found: list[Discrepancy]) -> list[Discrepancy]:
    """A hand edit fails every comparison, and is still one fault."""
    first: dict[int | None, Discrepancy] = {}
    for each in found:
        first.setdefault(each.feature_key, each)
    return list(first.values())


def _record(store: Store, report: ReconcileResult, against: str | None, run_id: str | None) -> None:
    store.execute(
        """
        INSERT INTO reconciliation BY NAME
        SELECT (SELECT coalesce(max(reconciliation_id), 0) + 1 FROM reconciliation) AS reconciliation_id,
               now() AS checked_at, $change_set_id AS change_set_id, $sequence AS sequence, $mode AS mode,
               $against AS against, $discrepancies AS discrepancies, $remaining AS remaining,
               map($kinds::VARCHAR[], $counts::BIGINT[]) AS kinds, $acknowledged AS acknowledged,
               $repaired_by::BIGINT[] AS repaired_by, $seconds AS seconds, $run_id AS run_id
        """,
        {
            **{
                name: getattr(report, name) for name in ("change_set_id", "sequence", "mode", "discrepancies")
            },
            "against": against,
            "remaining": len(report.remaining),
            "kinds": list(report.kinds),
            "counts": list(report.kinds.values()),
            "acknowledged": len(report.acknowledged),
            "repaired_by": report.repaired_by,
            "seconds": report.seconds,
            "run_id": run_id,
        },
    )
    if report.rollback:
        acknowledge_rollbacks(store)
    store.save_state()
