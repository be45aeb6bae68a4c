"""`Pipeline.update`, which opens the store only if the feed or a product gives it something to do."""

from __future__ import annotations

import math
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
    from osm_pipeline.lineage.change_sets import Author, ChangeSet


class Updating(Stewardship):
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
            return result

        def between_polls(seconds: float) -> None:
            self._poll_changesets(seconds, no_refresh, no_publish)
            self._mend_if_due(no_refresh, no_publish)

        if follow:
            result = follow_feed(self._path, update_once, until, self._report, between_polls)
            self._mend_if_due(no_refresh, no_publish)
        else:
            if self._is_by_hand:  # that is the way out of a Retry-After that a server sent by mistake
                forget_retry_after(self._home)
            result = update_once()
        # It reads to the end, as the next update may be a day away.
        warnings = self._poll_changesets(math.inf, no_refresh, no_publish)
        return replace(result, warnings=[*result.warnings, *warnings]) if warnings else result

    def _poll_changesets(self, seconds: float, no_refresh: bool, no_publish: bool) -> list[str]:
        """After the diffs are published, so that they never wait for it. It returns warnings."""
        if not (self._is_by_hand and self._home.settings.changesets.feed):  # under Dagster, a sensor does it
            return []
        from osm_pipeline.ingest.changesets.fetch import poll_briefly
        from osm_pipeline.ingest.changesets.inbox import has_news

        warnings = poll_briefly(self._home, seconds, self._progress)
        if has_news(self._home):
            from osm_pipeline.operations.after_write import finish

            with self._open() as store:
                finish(store, refresh=not no_refresh, publish=not no_publish)
        return self._noticed(warnings)

    def _mend_if_due(self, no_refresh: bool, no_publish: bool) -> None:
        from osm_pipeline.ingest.region.mend_schedule import is_due
        from osm_pipeline.store.state_file import read_state

        try:
            if is_due(self._home, read_state(self._home)):
                self._mend(no_refresh, no_publish)
        except PipelineError as error:
            self._noticed(
                [f"The region was not mended, which holds up no diff: {error.cause} {error.remedy}"]
            )

    def _mend(self, no_refresh: bool, no_publish: bool) -> list[ChangeSet]:
        from osm_pipeline.operations.mend import attempt_to_mend, mend
        from osm_pipeline.operations.status import current_state

        home, author = self._home, self._author(None, "Mending the region from its extract")
        with attempt_to_mend(home, current_state(home), self._progress) as extract, self._open() as store:
            change_sets = mend(store, extract, author, self._progress)
            for each in change_sets[-1:]:  # the first records what was found, and changes nothing
                self._report(each)
            self._finish(store, change_sets, no_refresh, no_publish)
        return change_sets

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
