"""`update`: asks the feed, applies what is pending, and with `follow` does so again and again.

It imports the writer only once there is something to write.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from osm_pipeline.config.home import Home
from osm_pipeline.errors import DiskFull, PipelineError, StoreBusy, TryLater
from osm_pipeline.ingest.store_feed import feed_of, forget_retry_after
from osm_pipeline.operations.feed_watch import fitting_head, note_failure, note_feed
from osm_pipeline.operations.idle import nothing_refreshed, settled_state
from osm_pipeline.operations.lookout import Lookout
from osm_pipeline.operations.outside_changes import changed_files
from osm_pipeline.operations.polling import Poll
from osm_pipeline.operations.results import Finished, UpdateResult
from osm_pipeline.operations.session import Session
from osm_pipeline.region import mend_schedule
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.stewardship.holds import active_holds, refuse_if_held
from osm_pipeline.store.state_file import Position, current_state, read_state


@dataclass
class Update:
    session: Session
    until: int | None
    allow_reuse: bool
    actor: str | None
    note: str | None
    no_refresh: bool
    no_publish: bool

    def run(self, *, follow: bool) -> UpdateResult:
        with Lookout(self.session, is_following=follow) as lookout:
            if follow:
                with self.session.keeping_open():
                    result = self._follow(lookout)
                self._mend_if_due()
            else:
                if self.session.is_by_hand:  # the way out of a Retry-After that a server sent by mistake
                    forget_retry_after(self.session.home)
                result = self._once(is_following=False)
                lookout.found(result.head)
            warnings = self._poll_changesets(math.inf)  # to the end, as the next update may be a day away
        return replace(result, warnings=[*result.warnings, *warnings])

    def _follow(self, lookout: Lookout) -> UpdateResult:
        """Returns only once `until` is reached. It waits out passing failures, and reports each one once."""
        applied, last_cause, poll = [], None, Poll()
        while True:
            home = self.session.home
            poll.begin(home, read_state(home))
            try:
                result = self._once(is_following=True)
                lookout.found(result.head)
                state, sequence = read_state(home) or current_state(home), result.sequence or 0
                if self.until is not None:
                    applied += result.change_sets
                    if sequence >= self.until:
                        return replace(result, change_sets=applied)
                newest = FeedState(sequence, state.position.feed_time)
                poll.found(home, state, feed_of(home, state.position, quick=True), newest)
                self._poll_changesets(poll.seconds_left(home, state))
                self._mend_if_due()
                last_cause = None
            except TryLater as error:
                if error.cause != last_cause:
                    self.session.report(error)
                last_cause = error.cause
                lookout.failed(error)
                poll.failed(home, error)
            poll.sleep(home)

    def _once(self, *, is_following: bool) -> UpdateResult:
        try:
            result = self._apply_pending(is_following)
        except PipelineError as error:
            note_failure(self.session.home, error)
            raise
        note_feed(self.session.home, is_up=True)
        self.session.report(result)
        return result

    def _apply_pending(self, is_following: bool) -> UpdateResult:
        """If the last writer has left nothing to do, it asks the feed without opening the store."""
        session, home = self.session, self.session.home
        allow_reuse, self.allow_reuse = self.allow_reuse, False  # for one sequence, not one in each poll

        state = settled_state(
            home, refresh=not self.no_refresh, publish=not self.no_publish, is_following=is_following
        )
        head = checked_head(home, state.position, self.until) if state else None
        wanted = math.inf if self.until is None else self.until
        if state and head and min(head.sequence, wanted) <= (state.position.sequence or 0):
            session.report(finished := Finished() if self.no_refresh else nothing_refreshed(home, state))
            now = {name: getattr(state.position, name) for name in ("change_set_id", "sequence", "feed")}
            return UpdateResult(**vars(finished), **now, change_sets=[], head=head.sequence)

        def head_for(position: Position) -> FeedState:
            is_known = state and state.position == position
            return head if head and is_known else checked_head(home, position, self.until)

        return self._catch_up(head_for, allow_reuse)

    def _catch_up(self, head_for: Callable[[Position], FeedState], allow_reuse: bool) -> UpdateResult:
        from osm_pipeline.ingest.update import catch_up
        from osm_pipeline.operations.inputs import read_inputs
        from osm_pipeline.products.history.between_diffs import BetweenDiffs

        session, author = self.session, self.session.author(self.actor, self.note)
        with session.open() as writer:
            read_inputs(writer, author)  # first, since a guard may watch their zones
            # Dagster refreshes in later steps, which would be too late for these.
            is_refreshed = not (self.no_refresh and session.is_by_hand)
            between = BetweenDiffs(writer.store, writer.run_id) if is_refreshed else lambda: None
            try:
                head = catch_up(writer, head_for, self.until, author, allow_reuse, between)
            except PipelineError as error:
                # Good sequences and changed files must not stay unpublished behind a bad sequence.
                has_news = writer.reported or ((state := read_state(session.home)) and changed_files(state))
                if has_news and not isinstance(error, DiskFull | StoreBusy):
                    with suppress(PipelineError):  # the first failure is the one to report
                        session.finish(writer, self.no_refresh, self.no_publish)
                raise
            return UpdateResult(
                **vars(session.finish(writer, self.no_refresh, self.no_publish)), head=head.sequence
            )

    def _poll_changesets(self, seconds: float) -> list[str]:
        """After the diffs are published, so that they never wait for it. It returns warnings."""
        session, home = self.session, self.session.home
        if not (session.is_by_hand and home.settings.changesets.feed):
            return []
        from osm_pipeline.ingest.changesets.fetch import poll_briefly
        from osm_pipeline.ingest.changesets.inbox import has_news

        warnings = poll_briefly(home, seconds, session.progress)
        if has_news(home):
            from osm_pipeline.operations.after_write import finish

            with session.open() as writer:
                finish(writer, refresh=not self.no_refresh, publish=not self.no_publish)
        return session.notice(warnings)

    def _mend_if_due(self) -> None:
        home = self.session.home
        try:
            if mend_schedule.is_due(home, read_state(home), is_held=bool(active_holds(home))):
                from osm_pipeline.operations.mend import mend

                mend(self.session, self.no_refresh, self.no_publish)
        except PipelineError as error:
            self.session.notice(
                [f"The region was not mended, which holds up no diff: {error.cause} {error.remedy}"]
            )


def checked_head(home: Home, position: Position, until: int | None) -> FeedState:
    """The head of the store's feed. Raises OnHold if the next sequence is wanted and held, or WrongFeed."""
    feed, sequence = feed_of(home, position), position.sequence or 0
    if until is None or until > sequence:
        refuse_if_held(home, sequence + 1)
    return fitting_head(home, feed, position)
