"""The checks of every run. Each costs in proportion to the run's change, not to the store."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import dagster as dg

from osm_pipeline.home import Home
from osm_pipeline.lineage.change_sets import change_sets_of_sequences
from osm_pipeline.lineage.checks import Discrepancy, recent_faults, sequence_faults
from osm_pipeline.operations.status import current_state, status
from osm_pipeline.orchestration.names import FEATURES, LINEAGE
from osm_pipeline.orchestration.partitions import span_of
from osm_pipeline.orchestration.resources import StoreResource, explained
from osm_pipeline.store.live import Store

INTERVALS = dg.AssetCheckSpec(
    "interval_continuity",
    asset=LINEAGE,
    description="The versions of each feature that the run touched abut, and a live one has one open row.",
)
AGREEMENT = dg.AssetCheckSpec(
    "sequence_agreement",
    asset=LINEAGE,
    description="Each epoch's sequences are contiguous, and end at `replication_state`.",
)
LAG = dg.AssetCheckSpec(
    "replication_lag",
    asset=FEATURES,
    description="The store is within `checks.max_lag_minutes` of the feed's head, and nothing stops it.",
)
UNBUILDABLE = dg.AssetCheckSpec(
    "unbuildable_features",
    asset=FEATURES,
    description="No diff added more than `checks.max_new_problems` rows to `feature_problem`.",
)
_EXAMPLES = 5
_LARGEST_JUMP = """
    SELECT coalesce(max(now.problems_total - before.problems_total), 0),
           arg_max(now.change_set_id, now.problems_total - before.problems_total)
    FROM change_set AS now JOIN change_set AS before ON before.change_set_id = now.change_set_id - 1
    WHERE now.change_set_id BETWEEN ? AND ?
"""


@dg.multi_asset_check(specs=[INTERVALS, AGREEMENT, LAG, UNBUILDABLE], can_subset=True)
def store_checks(
    context: dg.AssetCheckExecutionContext, store: StoreResource
) -> Iterator[dg.AssetCheckResult]:
    with explained(context, store):
        with store.open() as live:
            first, last = _change_sets_of(context.run, live)
            results = {
                INTERVALS.key: verdict(INTERVALS, recent_faults(live, first, last)),
                AGREEMENT.key: verdict(AGREEMENT, sequence_faults(live), current_state(live.home).rollback),
                UNBUILDABLE.key: _unbuildable(live, first, last),
            }
        results[LAG.key] = _lag(store.home())
    yield from (result for key, result in results.items() if key in context.selected_asset_check_keys)


def verdict(
    spec: dg.AssetCheckSpec, faults: Sequence[Discrepancy], rollback: str | None = None
) -> dg.AssetCheckResult:
    finding = f"{'; '.join(map(str, faults[:_EXAMPLES]))}. repair_job mends the record." if faults else None
    finding = " ".join(filter(None, [rollback, finding])) or None
    return _result(spec, finding, dg.AssetCheckSeverity.ERROR, discrepancies=len(faults))


def _change_sets_of(run: dg.DagsterRun, store: Store) -> tuple[int, int]:
    """Those of the run's sequences, or else the newest."""
    span = span_of(run)
    ids = [each.change_set_id for each in change_sets_of_sequences(store, *span)] if span else []
    ids = ids or [store.position().change_set_id]
    return min(ids), max(ids)


def _unbuildable(store: Store, first: int, last: int) -> dg.AssetCheckResult:
    jump, change_set_id = store.rows(_LARGEST_JUMP, [first, last])[0]
    finding = None
    if jump > store.home.settings.checks.max_new_problems:
        finding = f"Change set {change_set_id} left {jump:,} more features unbuildable. See feature_problem."
    return _result(UNBUILDABLE, finding, dg.AssetCheckSeverity.WARN, largest_jump=jump)


def _lag(home: Home) -> dg.AssetCheckResult:
    now = status(home)
    finding = now.lag_alert(timedelta(minutes=home.settings.checks.max_lag_minutes))
    return _result(LAG, finding, dg.AssetCheckSeverity.WARN, sequences=now.lag, seconds=now.lag_seconds)


def _result(
    spec: dg.AssetCheckSpec, finding: str | None, severity: dg.AssetCheckSeverity, **figures: float | None
) -> dg.AssetCheckResult:
    metadata = {name: value for name, value in {"finding": finding, **figures}.items() if value is not None}
    return dg.AssetCheckResult(
        asset_key=spec.asset_key,
        check_name=spec.name,
        passed=not finding,
        severity=severity,
        metadata=metadata,
    )
