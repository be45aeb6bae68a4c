"""What the last poll learnt of the feed. It is kept, so that a scrape can give the lag without asking."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from osm_pipeline.config.home import Home
from osm_pipeline.errors import FeedUnreachable, OutOfStep, PipelineError
from osm_pipeline.ingest.store_feed import check_fit
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.state_file import Position
from osm_pipeline.store.tallies import read_tally, write_tally


class FeedWatch(msgspec.Struct, frozen=True):
    feed: str | None = None  # the one whose head this is
    head: FeedState | None = None
    is_up: bool | None = None
    polled_at: datetime | None = None  # by a follower, whatever came of it

    def head_for(self, position: Position) -> FeedState | None:
        """A feed has had at least what the store has of it."""
        if not self.head or self.feed != position.feed or position.sequence is None:
            return None
        own = FeedState(position.sequence, position.feed_time)
        return self.head if self.head.sequence > own.sequence else own


def note_feed(home: Home, **fields: object) -> None:
    """Writes nothing unless it is news."""
    before = read_tally(home, FeedWatch)
    if (now := replace(before, **fields)) != before:
        write_tally(home, now)


def note_failure(home: Home, error: PipelineError) -> None:
    if isinstance(error, FeedUnreachable | OutOfStep):
        note_feed(home, is_up=False)


def fitting_head(home: Home, feed: Feed, position: Position) -> FeedState:
    """Asks for the head, and notes it. Raises WrongFeed."""
    head = feed.head()
    check_fit(feed, position, head)
    note_feed(home, feed=position.feed, head=head)
    return head
