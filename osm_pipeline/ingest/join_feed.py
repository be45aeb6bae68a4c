"""Finds the place in a feed of data that comes from elsewhere: by its number, or else by its time."""

from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.errors import DiffsExpired, WrongFeed
from osm_pipeline.ingest.stages import Overlay
from osm_pipeline.ingest.store_feed import check_fit, feed_at
from osm_pipeline.ingest.update import read_diffs, write_elements
from osm_pipeline.ingest.writer import Change
from osm_pipeline.sources.files.extract import Extract
from osm_pipeline.sources.location import feed_root
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.sequence_search import find_sequence
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.state_file import Position

# An edit can reach a diff some time after its own timestamp, as its upload has to finish first.
_OVERLAP = timedelta(hours=1)


def has_other_numbers(home: Home, extract: Extract, location: str | None) -> bool:
    """Whether the header's sequence belongs to another feed than the chosen one.

    Raises FeedUnreachable if the feed cannot say: a guess would give the store a wrong place for good.
    """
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


def start_of_overlap(feed: Feed, moment: datetime) -> FeedState:
    """A state whose later diffs hold every edit that data of this moment may lack."""
    try:
        return find_sequence(feed, moment - _OVERLAP)
    except DiffsExpired:
        return find_sequence(feed, moment)


def fold_overlap(change: Change, overlay: Overlay, feed: Feed, moment: datetime) -> FeedState:
    """Applies the diffs around `moment` to elements that are current to it. Returns the state reached.

    All go into the caller's one change set: a replayed diff can revive what a later one deletes.
    """
    reached = find_sequence(feed, moment)
    last = (
        reached.sequence if reached.timestamp == moment else min(reached.sequence + 1, feed.head().sequence)
    )
    sequences = range(start_of_overlap(feed, moment).sequence + 1, last + 1)
    with read_diffs(change.store.home, feed, sequences) as diffs:
        for sequence, diff in zip(sequences, diffs, strict=True):
            write_elements(change, overlay, replace(diff, is_replayed=True))
            reached = FeedState(sequence, diff.source.time)
    return reached
