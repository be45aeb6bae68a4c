"""Lets the guards judge what upstream changes without a diff: a reload, a repair or a switch of the feed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from osm_pipeline._util.arrays import Ints
from osm_pipeline.errors import OnHold
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.guards.findings import Finding, until_no_new_suspects
from osm_pipeline.ingest.guards.limits import large_removals
from osm_pipeline.ingest.guards.verdict import Screening
from osm_pipeline.ingest.hold_file import Hold, editing_holds, read_holds, recording_releases
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.store.writer import Store

T = TypeVar("T")


class Gate:
    """Its hold stops only this one request, so the diffs go on meanwhile.

    `what` names the request, such as "the reload". A release covers it only with the same `sha256`.
    """

    def __init__(self, store: Store, what: str, sha256: str | None) -> None:
        self._store, self._home, self._what, self._sha256 = store, store.home, what, sha256
        self._suspects: Sequence[Finding] = ()
        self._removals: list[str] = []

    def run(self, attempt: Callable[[], T]) -> T:
        """`attempt` is one transaction. It calls `begin` before it writes, and `judge` before it commits."""

        def with_suspects(suspects: Sequence[Finding]) -> T:
            self._suspects = suspects
            return attempt()

        result = until_no_new_suspects(with_suspects)
        if any(hold.request == self._what for hold in read_holds(self._home.hold_file)):
            with editing_holds(self._home) as holds:
                holds[:] = [hold for hold in holds if hold.request != self._what]
        return result

    def begin(self, writer: ElementWriter) -> None:
        self._writer, self._screening = writer, Screening(writer, self._suspects)

    def judge(self, lost_areas: Ints, author: Author) -> Author:
        """Raises OnHold, or returns the author with the record of who has let the request through."""
        # A wrong extract must not look harmless because a quarantine has kept some of what it lacks.
        self._removals = self._removals or [*large_removals(self._writer)]
        if not (findings := (*self._removals, *self._screening.reasons_to_hold(lost_areas))):
            return author
        with editing_holds(self._home) as holds:
            ours = [hold for hold in holds if hold.request == self._what]
            if released := [hold for hold in ours if hold.released_by and hold.source_sha256 == self._sha256]:
                return recording_releases(author, released)
            now, actor = datetime.now(UTC), self._home.settings.actor
            hold = Hold(now, actor, findings=findings, source_sha256=self._sha256, request=self._what)
            holds[:] = [*(each for each in holds if each not in ours), hold]
        raise OnHold(
            f"{hold.describe()} Nothing was changed.",
            "Check that it is the right source, and that a file is whole. If it is, run "
            "`osm-pipeline resume --actor NAME --note WHY`, and then this command again.",
        )
