"""Whether the sequence in an extract's header counts in the feed that the user chose."""

from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.errors import WrongFeed
from osm_pipeline.ingest.store_feed import check_fit, feed_at
from osm_pipeline.sources.files.extract import Extract
from osm_pipeline.sources.location import feed_root
from osm_pipeline.store.state_file import Position


def has_other_numbers(home: Home, extract: Extract, location: str | None) -> bool:
    """Raises FeedUnreachable if the feed cannot say: a guess would give the store a wrong place for good."""
    if not location or location == extract.feed:
        return False
    if isinstance(root := feed_root(location), Path) and root.is_dir() and not any(root.iterdir()):
        return False  # the user's own feed, which is yet to begin
    feed, sequence = feed_at(home, location), extract.sequence or 0
    head = feed.head()
    try:
        check_fit(feed, Position(feed.name, sequence, None, extract.timestamp, 0, 0, None), head)
    except WrongFeed:
        return True
    if head.sequence <= sequence:
        return False
    if not feed.has_diff(sequence + 1):
        return True
    if extract.timestamp and (own := feed.state(sequence)) and own.timestamp:
        return False
    # No times were compared. The number is believed only if the feed begins there, or has no times.
    return bool(head.timestamp) and feed.has_diff(sequence)
