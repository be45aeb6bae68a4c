"""Reading a feed's diffs ahead of their use, and joining a feed by time."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta

import pyarrow as pa

from osm_pipeline._util.read_ahead import read_ahead
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, DiffsExpired
from osm_pipeline.ingest import extract_extent
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.sources.replication.feed import Diff, Feed
from osm_pipeline.sources.replication.sequence_search import find_sequence
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.writer import Store

# An edit can reach a diff some time after its own timestamp, as its upload has to finish first.
_OVERLAP = timedelta(hours=1)


@dataclass(frozen=True)
class ReadDiff:
    diff: Diff
    changes: pa.Table


def read_diffs(home: Home, feed: Feed, sequences: range) -> closing[Generator[ReadDiff, None, None]]:
    """Fetches and parses these sequences in order, ahead of their use."""

    def read(sequence: int) -> ReadDiff:
        diff = feed.fetch(sequence)
        try:
            return ReadDiff(diff, read_changes(diff.path, diff.source, home.settings.limits))
        except BadInput:
            feed.forget(sequence)
            raise

    return closing(read_ahead(map(read, sequences)))


def fold_overlap(store: Store, writer: ElementWriter, feed: Feed, moment: datetime) -> FeedState:
    """Applies the diffs around `moment` to elements that are current to it. Returns the state reached.

    All go into the caller's one change set: a replayed diff can revive what a later one deletes.
    """
    reached = find_sequence(feed, moment)
    try:
        start = find_sequence(feed, moment - _OVERLAP)
    except DiffsExpired:
        start = reached
    last = (
        reached.sequence if reached.timestamp == moment else min(reached.sequence + 1, feed.head().sequence)
    )
    with read_diffs(store.home, feed, range(start.sequence + 1, last + 1)) as diffs:
        for each in diffs:
            if store.home.settings.feed.check_extent:
                extract_extent.refuse_if_far_outside(store, each.changes, each.diff.source)
            writer.apply_diff(each.changes, each.diff.source, replayed=True)
            reached = FeedState(each.diff.sequence, each.diff.timestamp)
    return reached
