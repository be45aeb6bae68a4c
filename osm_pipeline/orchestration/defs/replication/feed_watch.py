"""What the sensor asks of the feed, without reading a diff."""

from datetime import datetime, timedelta

from osm_pipeline.config.home import Home
from osm_pipeline.ingest.store_feed import check_fit
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.poll_interval import PollInterval
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.state_file import Position

_SHORTEST_STALL = timedelta(minutes=15)
_STALL_OF_AN_UNKNOWN_FEED = timedelta(days=3)


def fitting_head(feed: Feed, position: Position) -> FeedState:
    head = feed.head()
    check_fit(feed, position, head)
    return head


def require_diff(feed: Feed, sequence: int) -> None:
    """Raises the error that says why the diff is missing: late, lost or expired."""
    if not feed.has_diff(sequence):
        feed.fetch(sequence)


def stalls_at(home: Home, head: FeedState, pace: PollInterval) -> datetime | None:
    """The moment from which a feed that still ends at `head` counts as stalled."""
    if head.timestamp is None:
        return None
    if minutes := home.settings.sensor.stalled_after_minutes:
        return head.timestamp + timedelta(minutes=minutes)
    if not pace.intervals:
        return head.timestamp + _STALL_OF_AN_UNKNOWN_FEED
    return head.timestamp + max(_SHORTEST_STALL, timedelta(seconds=3 * max(pace.intervals)))
