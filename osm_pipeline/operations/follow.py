"""Updates a store again and again, asking the feed only as often as it publishes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.errors import TryLater
from osm_pipeline.ingest.polling import Poll
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.operations.results import UpdateResult
from osm_pipeline.operations.status import current_state
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.state_file import read_state


def follow_feed(
    path: Path,
    update: Callable[[], UpdateResult],
    until: int | None,
    on_waiting: Callable[[TryLater], None],
    between_polls: Callable[[float], None],
) -> UpdateResult:
    """Returns only once `until` is reached. It waits out passing failures, and reports each one once.

    `between_polls` is given the seconds until the next one, whenever the store is up to date.
    """
    applied, last_cause, poll = [], None, Poll()
    while True:
        home = Home(path)  # a new one picks up edited settings
        poll.begin(home, read_state(home))
        try:
            result = update()
            state = read_state(home) or current_state(home)
            sequence = result.sequence or 0
            if until is not None:
                applied += result.change_sets
                if sequence >= until:
                    return replace(result, change_sets=applied)
            newest = FeedState(sequence, state.position.feed_time)
            poll.found(home, state, feed_of(home, state.position, quick=True), newest)
            between_polls(poll.seconds_left(home, state))
            last_cause = None
        except TryLater as error:
            if error.cause != last_cause:
                on_waiting(error)
            last_cause = error.cause
            poll.failed(home, error)
        poll.sleep(home)
