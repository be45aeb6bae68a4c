"""`Pipeline.update`, which opens the store only if the feed or a product gives it something to do."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from osm_pipeline.errors import DiskFull, PipelineError, StoreBusy
from osm_pipeline.operations.results import Finished, UpdateResult
from osm_pipeline.pipeline.base import MAX_SEQUENCE, valid_actor, valid_sequence
from osm_pipeline.pipeline.stewardship import Stewardship
from osm_pipeline.sources.files.change_file_process import DIFFS_WORTH_A_PROCESS, Parser, reading_in_a_child

if TYPE_CHECKING:
    from osm_pipeline.ingest.store_feed import Polled
    from osm_pipeline.lineage.change_sets import Author


class Updating(Stewardship):  # an update also polls the changeset feed
    def update(
        self,
        *,
        until: int | None = None,
        follow: bool = False,
        allow_reuse: bool = False,
        actor: str | None = None,
        note: str | None = None,
        no_refresh: bool = False,
        no_publish: bool = False,
    ) -> UpdateResult:
        """Applies the feed's pending sequences in order, each as one change set.

        Args:
            until: The last sequence to apply.
            follow: Keep applying sequences as they appear, and wait out holds and outages. Without `until`,
                the call never returns.
            allow_reuse: Let the next sequence reuse a deleted id. It needs `actor`.

        Raises:
            PipelineError: At a hold, a gap, a bad diff or an unreachable feed. The sequences before it are
                applied, refreshed and published.
        """
        from osm_pipeline.ingest.store_feed import forget_retry_after
        from osm_pipeline.operations.follow import follow_feed

        valid_actor(actor)

        def update_once() -> UpdateResult:
            nonlocal allow_reuse
            reuse, allow_reuse = allow_reuse, False  # it covers one sequence, not one for each poll
            last = valid_sequence(until)
            polled, result = self._poll(last, no_refresh, no_publish, follow)
            if not result:
                # The child gets ready on another core, while this process makes its slow imports.
                with reading_in_a_child() if _is_far_behind(polled, last) else nullcontext() as child:
                    result = self._update(
                        last, self._author(actor, note), reuse, no_refresh, no_publish, polled, child
                    )
            if self._is_by_hand and self._home.settings.changesets.feed:  # under Dagster, a sensor does it
                return replace(
                    result, warnings=[*result.warnings, *self._poll_changesets(no_refresh, no_publish)]
                )
            return result

        if follow:
            return follow_feed(self._path, update_once, until, self._report)
        if self._is_by_hand:  # that is the way out of a Retry-After that a server sent by mistake
            forget_retry_after(self._home)
        return update_once()

    def _poll(
        self, until: int | None, no_refresh: bool, no_publish: bool, follow: bool
    ) -> tuple[Polled | None, UpdateResult | None]:
        """Asks the feed without opening the store. There is a result if that leaves nothing to do."""
        from osm_pipeline.ingest.store_feed import Polled, checked_head
        from osm_pipeline.operations.idle import nothing_refreshed, settled_state

        home = self._home
        if not (
            state := settled_state(home, refresh=not no_refresh, publish=not no_publish, is_following=follow)
        ):
            return None, None
        now, head = state.position, checked_head(home, state.position, until)
        if min(head.sequence, MAX_SEQUENCE if until is None else until) > (now.sequence or 0):
            return Polled(now, head), None
        self._report(finished := Finished() if no_refresh else nothing_refreshed(home, state))
        result = UpdateResult(
            **vars(finished),
            change_sets=[],
            change_set_id=now.change_set_id,
            sequence=now.sequence,
            feed=now.feed,
            head=head.sequence,
        )
        self._report(result)
        return None, result

    def _update(
        self,
        until: int | None,
        author: Author,
        allow_reuse: bool,
        no_refresh: bool,
        no_publish: bool,
        polled: Polled | None,
        child: Parser | None,
    ) -> UpdateResult:
        from osm_pipeline.ingest.update import update

        with self._open() as store:
            before = store.position().change_set_id
            try:
                updated = update(
                    store,
                    until=until,
                    author=author,
                    allow_reuse=allow_reuse,
                    on_applied=self._report,
                    polled=polled,
                    child=child,
                )
            except PipelineError as error:
                # Good sequences must not stay unpublished behind a bad one.
                if not isinstance(error, DiskFull | StoreBusy) and store.position().change_set_id > before:
                    with suppress(PipelineError):  # the first failure is the one to report
                        self._finish(store, [], no_refresh, no_publish)
                raise
            written = self._finish(store, updated.applied, no_refresh, no_publish)
        result = UpdateResult(**vars(written), head=updated.head)
        self._report(result)
        return result


def _is_far_behind(polled: Polled | None, until: int | None) -> bool:
    if not polled:
        return False
    last = polled.head.sequence if until is None else min(until, polled.head.sequence)
    return last - (polled.position.sequence or 0) >= DIFFS_WORTH_A_PROCESS
