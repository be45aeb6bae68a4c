"""What the checks say of the store as it is now. Each costs what the newest change costs."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg
import msgspec

from osm_pipeline._util.plurals import counted
from osm_pipeline.alerts.incidents import incident_of_guards, incident_of_hold, incident_of_product
from osm_pipeline.alerts.recent_changes import guards_said, jump_in_problems, last_guarded
from osm_pipeline.errors import OnHold
from osm_pipeline.lineage.checks import Discrepancy, recent_faults, recent_sequence_faults
from osm_pipeline.operations.status import Status, status
from osm_pipeline.orchestration import metadata, private_api
from osm_pipeline.orchestration.names import FEATURES, GUARDS, INPUT_READ, LINEAGE, REPORT
from osm_pipeline.orchestration.region import Region
from osm_pipeline.stewardship.cases import cases_in
from osm_pipeline.stewardship.holds import active_hold
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import State

INTERVALS, AGREEMENT = "interval_continuity", "sequence_agreement"
LAG, UNBUILDABLE = "replication_lag", "unbuildable_features"
REGION, PRODUCT_LAG, RECONCILED = "region_complete", "product_lag", "no_discrepancies"
STORE_CHECKS = {
    INTERVALS: (LINEAGE, "Each touched feature's versions abut, and a live one has one open row."),
    AGREEMENT: (LINEAGE, "Each epoch's sequences are contiguous, and end at `replication_state`."),
    LAG: (FEATURES, "The store is within `checks.max_lag_minutes` of the feed's head, and nothing stops it."),
    UNBUILDABLE: (FEATURES, "No diff added more than `checks.max_new_problems` rows to `feature_problem`."),
    GUARDS: (FEATURES, "No case is open, and no guard raised an alert on the newest diffs."),
    REGION: (
        FEATURES,
        "A regional store lists at most `checks.max_unknown_features` as unknown and gets mended, "
        "and any other store's feed is no wider than its extract.",
    ),
}
_EXAMPLES, _MOST_CHANGE_SETS = 5, 2000


class _Checked(msgspec.Struct):
    """The change sets from `first` on are the newest diffs, and what has followed them."""

    place: tuple[str, int, int | None] | None = None  # the store, its epoch and its sequence
    first: int = 0
    last: int = 0


class StoreChecks:
    def __init__(self, instance: dg.DagsterInstance, region: Region, store: Store) -> None:
        self._instance, self._region, self._store = instance, region, store
        self._state = store.save_state()

    def results(self) -> list[dg.AssetCheckResult]:
        store, region, position = self._store, self._region, self._state.position
        before = msgspec.json.decode(region.recall(self._instance, "checked") or "{}", type=_Checked)
        head, place = position.change_set_id, (self._state.store_id, position.epoch, position.sequence)
        has_moved = place != before.place
        is_loaded = not before.place or place[:2] != before.place[:2]
        first = min(max(before.last + 1 if has_moved else before.first, head - _MOST_CHANGE_SETS), head)
        if first == 1 < head:  # the load is no change, and may be very large
            first = 2
        region.remember(self._instance, "checked", msgspec.json.encode(_Checked(place, first, head)).decode())
        now = status(store.home, state=self._state, with_changesets=False)  # no run waits for their feed
        return [
            verdict(region, self._key(INTERVALS), recent_faults(store, first, head) if first > 1 else []),
            verdict(region, self._key(AGREEMENT), recent_sequence_faults(store, first), self._state.rollback),
            self._unbuildable(first),
            self._guards(first),
            self._lag(now, has_moved, is_loaded),
            self._warning(REGION, now.region_alert, unknown_features=now.unknown_features),
        ]

    def _unbuildable(self, first: int) -> dg.AssetCheckResult:
        jump, finding = jump_in_problems(self._store, self._state, first)
        link = metadata.map_link(self._store.home, "problems") if finding else None
        return self._warning(UNBUILDABLE, finding, largest_jump=jump, map=link)

    def _guards(self, first: int) -> dg.AssetCheckResult:
        store, cases = self._store, self._state.open_cases
        said = guards_said(store, self._state, first)
        if not (said or cases):
            return self._warning(GUARDS, None)
        newest = last_guarded(store)
        details: dict[str, Any] = {"map": metadata.map_link(store.home, f"change-sets/{newest}")}
        if cases:
            said.append(f"The quarantine has {counted(cases, 'open case')}; see quarantine_job.")
            details = metadata.of_cases(store.home, cases_in(store))
        incident = incident_of_guards(self._state, newest)
        return self._warning(GUARDS, " ".join(said), **details, incident=incident)

    def _lag(self, now: Status, has_moved: bool, is_loaded: bool) -> dg.AssetCheckResult:
        home = self._store.home
        # A daily diff is a day ahead as soon as it appears. If its run fails, that is the alert.
        is_just_due = now.lag == 1 and (is_loaded or not has_moved)
        max_lag = timedelta(minutes=home.settings.checks.max_lag_minutes)
        finding = (None if is_just_due else now.lag_alert(max_lag)) or now.outgoing_error
        details: dict[str, Any] = {"sequences": now.lag, "seconds": now.lag_seconds}
        last = {} if has_moved else private_api.last_check_metadata(self._instance, self._key(LAG))
        if hold := active_hold(home, (now.sequence or 0) + 1):
            finding, details["incident"] = hold.describe(), incident_of_hold(hold)
        elif not last.get("incident", OnHold.__name__).startswith(OnHold.__name__):
            # Only the sensor knows why it is stuck, and it says so when that ends.
            finding, details["incident"] = last["finding"], last["incident"]
        return self._warning(LAG, finding, **details)

    def _warning(self, name: str, finding: str | None, **figures: Any) -> dg.AssetCheckResult:
        return _result(self._region, self._key(name), finding, dg.AssetCheckSeverity.WARN, figures)

    def _key(self, name: str) -> dg.AssetCheckKey:
        return dg.AssetCheckKey(self._region.key(STORE_CHECKS[name][0]), name)


def verdict(
    region: Region, check: dg.AssetCheckKey, faults: Sequence[Discrepancy], rollback: str | None = None
) -> dg.AssetCheckResult:
    finding = f"{'; '.join(map(str, faults[:_EXAMPLES]))}. repair_job mends the record." if faults else None
    finding = " ".join(filter(None, [rollback, finding])) or None
    return _result(region, check, finding, dg.AssetCheckSeverity.ERROR, {"discrepancies": len(faults)})


def product_lag(region: Region, state: State, product: str) -> dg.AssetCheckResult:
    behind = state.position.change_set_id - state.watermarks.get(product, 0)
    error = state.failures.get(product)
    finding = error or state.audit_findings.get(product)
    finding = finding or (f"It is {counted(behind, 'change set')} behind." if behind else None)
    figures = {
        "change_sets_behind": behind,
        "incident": incident_of_product(state, product) if error else None,
    }
    severity = dg.AssetCheckSeverity.ERROR if error else dg.AssetCheckSeverity.WARN
    return _result(region, dg.AssetCheckKey(region.key(product), PRODUCT_LAG), finding, severity, figures)


def input_read(region: Region, state: State, name: str) -> dg.AssetCheckResult:
    error = state.inputs[name].error if name in state.inputs else None
    return _result(
        region, dg.AssetCheckKey(region.key(name), INPUT_READ), error, dg.AssetCheckSeverity.ERROR, {}
    )


def last_reconciliation(instance: dg.DagsterInstance, region: Region, state: State) -> dg.AssetCheckResult:
    """It may have run outside Dagster, where only its count is known."""
    check, count = dg.AssetCheckKey(region.key(REPORT), RECONCILED), state.discrepancies
    last, finding = private_api.last_check_metadata(instance, check), None
    if count:
        finding = f"The last reconciliation left {count:,} discrepancies. repair_job mends the record."
        finding = last.get("finding", finding) if last.get("discrepancies") == count else finding
    return _result(region, check, finding, dg.AssetCheckSeverity.ERROR, {"discrepancies": count})


def lacks_a_result(instance: dg.DagsterInstance, region: Region, state: State) -> bool:
    """A run leaves checks without one if it fails, is canceled, or was launched without them."""
    checks = [(asset, name) for name, (asset, _) in STORE_CHECKS.items()]
    checks += [(each, PRODUCT_LAG) for each in state.watermarks] + [
        (each, INPUT_READ) for each in state.inputs
    ]
    checks += [] if state.discrepancies is None else [(REPORT, RECONCILED)]
    return not private_api.all_have_results(
        instance, [dg.AssetCheckKey(region.key(asset), name) for asset, name in checks]
    )


def _result(
    region: Region,
    check: dg.AssetCheckKey,
    finding: str | None,
    severity: dg.AssetCheckSeverity,
    figures: Mapping[str, Any],
) -> dg.AssetCheckResult:
    values = {"finding": finding and region.worded(finding), **figures}
    return dg.AssetCheckResult(
        asset_key=check.asset_key,
        check_name=check.name,
        passed=not finding,
        severity=severity,
        metadata={name: value for name, value in values.items() if value is not None},
    )
