"""Weighs the guards' findings on one attempt at a change from upstream."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from osm_pipeline._util.arrays import Ints
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.guards.findings import Finding, NewSuspects
from osm_pipeline.ingest.guards.limits import limit_findings
from osm_pipeline.ingest.guards.watches import Watches
from osm_pipeline.model.keys import key_sql

_BOUNDARIES = f"""
    SELECT DISTINCT {key_sql("cause_type", "cause_id")}
    FROM (FROM feature_change_cause WHERE change_set_id = ? AND feature_key IN (SELECT unnest(?))
          QUALIFY bool_and(effect = 'boundary_changed') OVER (PARTITION BY feature_key))
    ORDER BY 1
"""


class Screening:
    """Make it before the elements are written. The features of `suspects` go into quarantine at once."""

    def __init__(self, writer: ElementWriter, suspects: Sequence[Finding]) -> None:
        self._writer, self._draft, self._suspects = writer, writer.draft, suspects
        self._watches = Watches(writer.draft)
        # Each feature's key, with the first guard that suspected it.
        self._guards = {key: each.guard for each in reversed(suspects) for key in each.features}
        if suspects:
            writer.quarantine.open(writer.tables, self._guards)

    def raise_new_suspects(self, lost_areas: Ints, accepted: Collection[int] = ()) -> list[Finding]:
        """Call it once the rows are written. If no more must go into quarantine, it returns all findings."""
        draft, writer = self._draft, self._writer
        findings = [
            *limit_findings(writer, lost_areas.tolist()),
            *self._watches.findings(writer),
        ]
        known, news = {*self._guards, *accepted}, []
        for each in findings:
            if each.action == "quarantine":
                # A feature that only changed its area is held by holding the boundary that moved.
                boundaries = [key for (key,) in draft.store.rows(_BOUNDARIES, [draft.id, each.features])]
                if keys := [key for key in dict.fromkeys([*each.features, *boundaries]) if key not in known]:
                    news.append(replace(each, features=keys))
        if news:
            raise NewSuspects([*self._suspects, *news])
        return findings

    def reasons_to_hold(self, lost_areas: Ints) -> list[str]:
        """The same, but it notes the findings that stop nothing on the change set, and returns the others."""
        draft, findings = self._draft, self.raise_new_suspects(lost_areas)
        opened = "SELECT feature_key FROM internal.quarantine_case WHERE change_set_id = ?"
        cases = {key for (key,) in draft.store.rows(opened, [draft.id])} if self._suspects else set()
        draft.guard_findings += [
            f"Quarantined: {each}" for each in self._suspects if not cases.isdisjoint(each.features)
        ]
        draft.guard_findings += [f"Alert: {each}" for each in findings if each.action == "alert"]
        return [str(each) for each in findings if each.action == "hold"]
