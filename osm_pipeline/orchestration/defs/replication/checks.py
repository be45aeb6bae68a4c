"""The checks of every run. Each costs in proportion to the run's change, not to the store."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg

from osm_pipeline._util.plurals import counted
from osm_pipeline.config.home import Home
from osm_pipeline.lineage.change_sets import change_sets_of_sequences
from osm_pipeline.lineage.checks import Discrepancy, recent_faults, recent_sequence_faults
from osm_pipeline.operations.status import Status, status
from osm_pipeline.orchestration import metadata
from osm_pipeline.orchestration.names import FEATURES, GUARDS, LINEAGE
from osm_pipeline.orchestration.partitions import span_of
from osm_pipeline.orchestration.region import Region
from osm_pipeline.orchestration.step import incident_of_hold, pipeline_for
from osm_pipeline.stewardship.cases import cases_in
from osm_pipeline.stewardship.holds import active_hold
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import current_state

INTERVALS, AGREEMENT = "interval_continuity", "sequence_agreement"
LAG, UNBUILDABLE = "replication_lag", "unbuildable_features"
REGION = "region_complete"
_CHECKS = {
    INTERVALS: (LINEAGE, "Each touched feature's versions abut, and a live one has one open row."),
    AGREEMENT: (LINEAGE, "Each epoch's sequences are contiguous, and end at `replication_state`."),
    LAG: (FEATURES, "The store is within `checks.max_lag_minutes` of the feed's head, and nothing stops it."),
    UNBUILDABLE: (FEATURES, "No diff added more than `checks.max_new_problems` rows to `feature_problem`."),
    GUARDS: (FEATURES, "No guard quarantined anything or raised an alert in this run, and no case is open."),
    REGION: (
        FEATURES,
        "A regional store lists at most `checks.max_unknown_features` as unknown and gets mended, "
        "and any other store's feed is no wider than its extract.",
    ),
}
_EXAMPLES = 5
_LARGEST_JUMP = """
    SELECT coalesce(max(now.problems_total - before.problems_total), 0),
           arg_max(now.change_set_id, now.problems_total - before.problems_total)
    FROM change_set AS now JOIN change_set AS before ON before.change_set_id = now.change_set_id - 1
    WHERE now.change_set_id BETWEEN ? AND ?
"""


def store_checks(region: Region) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(name, asset=region.key(asset), description=text)
        for name, (asset, text) in _CHECKS.items()
    ]
    keys = {spec.name: spec.key for spec in specs}

    @dg.multi_asset_check(specs=specs, can_subset=True, **region.step("store_checks"))
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with pipeline_for(context, region) as pipeline:
            with pipeline.session.holding() as writer:
                store = writer.store
                first, last = _change_sets_of(context.run, store)
                results = [
                    verdict(keys[INTERVALS], recent_faults(store, first, last)),
                    verdict(
                        keys[AGREEMENT],
                        recent_sequence_faults(store, first),
                        current_state(store.home).rollback,
                    ),
                    _unbuildable(keys[UNBUILDABLE], store, first, last),
                    _guards(keys[GUARDS], store, first, last),
                ]
            now = status(pipeline.session.home, with_changesets=False)  # no run waits for their feed
            results += [_lag(keys[LAG], now, pipeline.session.home), _region(keys[REGION], now)]
        selected = {check.name for check in context.selected_asset_check_keys}
        yield from (each for each in results if each.check_name in selected)

    return checks


def verdict(
    check: dg.AssetCheckKey, faults: Sequence[Discrepancy], rollback: str | None = None
) -> dg.AssetCheckResult:
    finding = f"{'; '.join(map(str, faults[:_EXAMPLES]))}. repair_job mends the record." if faults else None
    finding = " ".join(filter(None, [rollback, finding])) or None
    return _result(check, finding, dg.AssetCheckSeverity.ERROR, discrepancies=len(faults))


def _change_sets_of(run: dg.DagsterRun, store: Store) -> tuple[int, int]:
    """Those of the run's sequences, or else the newest."""
    span = span_of(run)
    ids = [each.change_set_id for each in change_sets_of_sequences(store, *span)] if span else []
    ids = ids or [store.position().change_set_id]
    return min(ids), max(ids)


def _unbuildable(check: dg.AssetCheckKey, store: Store, first: int, last: int) -> dg.AssetCheckResult:
    jump, change_set_id = store.rows(_LARGEST_JUMP, [first, last])[0]
    finding = None
    if jump > store.home.settings.checks.max_new_problems:
        finding = f"Change set {change_set_id} left {jump:,} more features unbuildable. See feature_problem."
    return _result(check, finding, dg.AssetCheckSeverity.WARN, largest_jump=jump)


def _guards(check: dg.AssetCheckKey, store: Store, first: int, last: int) -> dg.AssetCheckResult:
    """Each new finding is an incident of its own, so that it is announced even while older cases are open."""
    sql = "SELECT sequence, unnest(guard_findings) FROM change_set WHERE change_set_id BETWEEN ? AND ?"
    said = [f"Sequence {sequence}: {finding}." for sequence, finding in store.rows(sql, [first, last])]
    state, details = current_state(store.home), dict[str, Any]()
    if state.open_cases:
        # Listing them reads the whole table, so a run that added none only counts them.
        details = metadata.of_cases(cases_in(store)) if said else {"open_cases": state.open_cases}
        said = [
            *said[:_EXAMPLES],
            f"The quarantine has {counted(state.open_cases, 'open case')}; see quarantine_job.",
        ]
    newest = (
        store.value("SELECT max(change_set_id) FROM change_set WHERE guard_findings NOT NULL") if said else 0
    )
    details |= {"incident": f"guards/{state.store_id[:8]}/{newest}"} if said else {}
    return _result(check, " ".join(said[: _EXAMPLES + 1]) or None, dg.AssetCheckSeverity.WARN, **details)


def _region(check: dg.AssetCheckKey, now: Status) -> dg.AssetCheckResult:
    return _result(check, now.region_alert, dg.AssetCheckSeverity.WARN, unknown_features=now.unknown_features)


def _lag(check: dg.AssetCheckKey, now: Status, home: Home) -> dg.AssetCheckResult:
    finding = now.lag_alert(timedelta(minutes=home.settings.checks.max_lag_minutes)) or now.outgoing_error
    details: dict[str, Any] = {"sequences": now.lag, "seconds": now.lag_seconds}
    if hold := active_hold(home, (now.sequence or 0) + 1):
        finding, details["incident"] = hold.describe(), incident_of_hold(hold)
    return _result(check, finding, dg.AssetCheckSeverity.WARN, **details)


def _result(
    check: dg.AssetCheckKey, finding: str | None, severity: dg.AssetCheckSeverity, **figures: Any
) -> dg.AssetCheckResult:
    values = {name: value for name, value in {"finding": finding, **figures}.items() if value is not None}
    return dg.AssetCheckResult(
        asset_key=check.asset_key,
        check_name=check.name,
        passed=not finding,
        severity=severity,
        metadata=values,
    )
