"""Weighs the guards' findings on one attempt at a diff."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from osm_pipeline.ingest.guards.findings import Finding, NewSuspects
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.model.keys import key_sql

_BOUNDARIES = f"""
    SELECT DISTINCT {key_sql("cause_type", "cause_id")}
    FROM (FROM feature_change_cause WHERE change_set_id = ? AND feature_key IN (SELECT unnest(?))
          QUALIFY bool_and(effect = 'boundary_changed') OVER (PARTITION BY feature_key))
    ORDER BY 1
"""


def suspects_in(findings: Sequence[Finding]) -> dict[int, str]:
    """Each feature's key, with the first guard that suspected it."""
    return {key: each.guard for each in reversed(findings) for key in each.features}


def raise_new_suspects(
    draft: Draft, findings: Sequence[Finding], quarantined: Sequence[Finding], accepted: Collection[int] = ()
) -> None:
    known, news = {*suspects_in(quarantined), *accepted}, []
    for each in findings:
        if each.action == "quarantine":
            # A feature that only changed its area is held by holding the boundary that moved.
            boundaries = [key for (key,) in draft.store.rows(_BOUNDARIES, [draft.id, each.features])]
            if keys := [key for key in dict.fromkeys([*each.features, *boundaries]) if key not in known]:
                news.append(replace(each, features=keys))
    if news:
        raise NewSuspects([*quarantined, *news])


def reasons_to_hold(draft: Draft, findings: Sequence[Finding], quarantined: Sequence[Finding]) -> list[str]:
    """Notes the other findings on the change set. Raises NewSuspects if more must go into quarantine."""
    raise_new_suspects(draft, findings, quarantined)
    opened = "SELECT feature_key FROM internal.quarantine_case WHERE change_set_id = ?"
    cases = {key for (key,) in draft.store.rows(opened, [draft.id])} if quarantined else set()
    draft.guard_findings += [
        f"Quarantined: {each}" for each in quarantined if not cases.isdisjoint(each.features)
    ]
    draft.guard_findings += [f"Alert: {each}" for each in findings if each.action == "alert"]
    return [str(each) for each in findings if each.action == "hold"]
