"""Weighs the guards' findings on a change from upstream: it passes, some of it is quarantined, or it is held.

A new guard gets a setting in `config/guards.py`, and yields its findings in `limits.py` or `watches.py`.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from osm_pipeline._util.arrays import Ints
from osm_pipeline.config.home import Home
from osm_pipeline.errors import OnHold
from osm_pipeline.ingest.stages import Diff
from osm_pipeline.ingest.writer import Change, Redo
from osm_pipeline.lineage.watched_changes import record_watched
from osm_pipeline.model.keys import key_sql
from osm_pipeline.stewardship.guards.limits import Finding, large_removals, limit_findings
from osm_pipeline.stewardship.guards.watches import Watches
from osm_pipeline.stewardship.holds import (
    Hold,
    editing_holds,
    forget,
    read_holds,
    recording_releases,
    refuse_if_held,
    released_holds,
)
from osm_pipeline.stewardship.keep_whole import keep_whole
from osm_pipeline.stewardship.overlay import Overlay

QUARANTINED = "Quarantined"  # how such a finding begins
_BOUNDARIES = f"""
    SELECT DISTINCT {key_sql("cause_type", "cause_id")}
    FROM (FROM feature_change_cause WHERE change_set_id = ? AND feature_key IN (SELECT unnest(?))
          QUALIFY bool_and(effect = 'boundary_changed') OVER (PARTITION BY feature_key))
    ORDER BY 1
"""


class Judge:
    """Each attempt begins with at least one more feature in quarantine than the last, so they end."""

    def __init__(self) -> None:
        self._suspects: list[Finding] = []
        self.reasons_to_hold: list[str] = []

    def begin(self, change: Change) -> Overlay:
        self._change, self._overlay, self._watches = change, Overlay(change), Watches(change)
        if self._suspects:
            guards = {key: each.guard for each in reversed(self._suspects) for key in each.features}
            self._overlay.quarantine.open(self._overlay.tables, guards)
        return self._overlay

    def keep_whole(self) -> None:
        keep_whole(self._overlay)

    def findings(self, lost_areas: Ints, accepted: Collection[int] = ()) -> list[Finding]:
        """Raises Redo if more must go into quarantine."""
        change = self._change
        findings = [*limit_findings(change, lost_areas.tolist()), *self._watches.findings()]
        known, news = {*accepted, *(key for each in self._suspects for key in each.features)}, []
        for each in findings:
            if each.action == "quarantine":
                # A feature that only changed its area is held by holding the boundary that moved.
                boundaries = [
                    key for (key,) in change.store.rows(_BOUNDARIES, [change.draft.id, each.features])
                ]
                if keys := [key for key in dict.fromkeys([*each.features, *boundaries]) if key not in known]:
                    news.append(replace(each, features=keys))
        if news:
            self._suspects += news
            raise Redo
        return findings

    def judge(self, lost_areas: Ints) -> None:
        """Notes the findings that stop nothing on the change set, and the others in `reasons_to_hold`."""
        draft, findings = self._change.draft, self.findings(lost_areas)
        opened = "SELECT feature_key FROM internal.quarantine_case WHERE change_set_id = ?"
        cases = {key for (key,) in draft.store.rows(opened, [draft.id])} if self._suspects else set()
        draft.guard_findings += [
            f"{QUARANTINED}: {each}" for each in self._suspects if not cases.isdisjoint(each.features)
        ]
        draft.guard_findings += [f"Alert: {each}" for each in findings if each.action == "alert"]
        for each in findings:
            if each.is_watch and each.action == "alert":
                record_watched(draft, each.guard, each.features)
        self.reasons_to_hold = [str(each) for each in findings if each.action == "hold"]


class SequenceJudge(Judge):
    """For a diff of the feed. Its hold stops this sequence and all later ones."""

    def __init__(self, diff: Diff) -> None:
        super().__init__()
        self._sequence, self._sha256 = diff.sequence, diff.source.sha256

    def begin(self, change: Change) -> Overlay:
        self._released = pass_holds(change, self._sequence)
        return super().begin(change)

    def judge(self, lost_areas: Ints) -> None:
        super().judge(lost_areas)
        home, findings = self._change.store.home, (*self.reasons_to_hold,)
        # A guard's release covers only the diff that it saw.
        if findings and not any(hold.source_sha256 == self._sha256 for hold in self._released):
            with editing_holds(home) as holds:
                holds.append(
                    Hold(datetime.now(UTC), home.settings.actor, None, self._sequence, findings, self._sha256)
                )
        refuse_if_held(home, self._sequence)  # also by a steward, while the diff was being applied


class RequestJudge(Judge):
    """For a reload, a repair or a switch of the feed. Its hold stops only that, so the diffs go on meanwhile.

    `what` names the request, such as "the reload". A release covers it only with the same `sha256`.
    """

    def __init__(self, what: str, sha256: str | None) -> None:
        super().__init__()
        self._what, self._sha256 = what, sha256
        self._removals: list[str] = []

    def judge(self, lost_areas: Ints) -> None:
        change, home = self._change, self._change.store.home
        # A wrong extract must not look harmless because a quarantine has kept some of what it lacks.
        self._removals = self._removals or [*large_removals(change)]
        super().judge(lost_areas)
        ours = [hold for hold in read_holds(home.hold_file) if hold.request == self._what]
        if findings := (*self._removals, *self.reasons_to_hold):
            released = [hold for hold in ours if hold.released_by and hold.source_sha256 == self._sha256]
            if not released:
                self._hold(home, findings)
            change.author = recording_releases(change.author, released)

    def end_its_holds(self, change: Change) -> None:
        """Once the request is carried out in any way, what held up an earlier try no longer counts."""
        home = change.store.home
        ours = [hold for hold in read_holds(home.hold_file) if hold.request == self._what]
        change.after_commit.append(partial(forget, home, ours))

    def _hold(self, home: Home, findings: tuple[str, ...]) -> None:
        now, actor = datetime.now(UTC), home.settings.actor
        hold = Hold(now, actor, findings=findings, source_sha256=self._sha256, request=self._what)
        with editing_holds(home) as holds:
            holds[:] = [*(each for each in holds if each.request != self._what), hold]
        raise OnHold(
            f"{hold.describe()} Nothing was changed.",
            "Check that it is the right source, and that a file is whole. If it is, run "
            "`osm-pipeline resume --actor NAME --note WHY`, and then this command again.",
        )


def pass_holds(change: Change, sequence: int | None = None) -> list[Hold]:
    """Raises OnHold, or records on the change set the lifted holds that had stopped it, and returns them."""
    home = change.store.home
    refuse_if_held(home, sequence)
    released = released_holds(home, sequence)
    change.author = recording_releases(change.author, released)
    change.after_commit.append(partial(forget, home, released))
    return released
