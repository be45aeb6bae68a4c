"""Reading a feed's diffs ahead of their use, and joining a feed by time."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta

import pyarrow as pa

from osm_pipeline._util.read_ahead import read_ahead
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, DiffsExpired
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.upstream import write_diff
from osm_pipeline.lineage.removal_list import has_text_to_keep_out
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.sources.files.change_file_process import DIFFS_WORTH_A_PROCESS, Parser, reading_in_a_child
from osm_pipeline.sources.replication.feed import Diff, Feed
from osm_pipeline.sources.replication.sequence_search import find_sequence
from osm_pipeline.sources.replication.state import FeedState

# An edit can reach a diff some time after its own timestamp, as its upload has to finish first.
_OVERLAP = timedelta(hours=1)
SMALL_DIFFS_AHEAD, _LARGE_DIFFS_AHEAD = 30, 3  # how many parsed diffs of each size may wait for their turn
_SMALL_DIFF_ELEMENTS = 300


@dataclass
class ReadDiff:
    diff: Diff
    changes: pa.Table
    next: "ReadDiff | None" = None  # once that has been read

    def is_small(self) -> bool:
        return len(self.changes) <= _SMALL_DIFF_ELEMENTS

    def and_later_ones(self) -> Iterator["ReadDiff"]:
        """As far as they have been read by now."""
        each: ReadDiff | None = self
        while each:
            yield each
            each = each.next


@contextmanager
def read_diffs(
    home: Home,
    feed: Feed,
    sequences: range,
    before_waiting: Callable[[], None] = lambda: None,
    child: Parser | None = None,
) -> Iterator[Iterator[ReadDiff]]:
    """Fetches and parses these sequences in order, ahead of their use. `child` is running already."""
    needs_child = len(sequences) >= DIFFS_WORTH_A_PROCESS and not child
    with reading_in_a_child() if needs_child else nullcontext(child or read_changes) as read_later_ones:

        def read(sequence: int) -> ReadDiff:
            diff = feed.fetch(sequence)
            # The first is read here, while the child starts.
            parse = read_changes if needs_child and sequence == sequences[0] else read_later_ones
            try:
                return ReadDiff(diff, parse(diff.path, diff.source, home.settings.limits))
            except BadInput:
                feed.forget(sequence)
                raise
            finally:
                if has_text_to_keep_out(home):
                    feed.forget(sequence)

        linked = _linked(map(read, sequences))
        with closing(read_ahead(linked, SMALL_DIFFS_AHEAD, before_waiting, _places_taken)) as diffs:
            yield diffs


def _linked(diffs: Iterator[ReadDiff]) -> Iterator[ReadDiff]:
    last = None
    for each in diffs:
        if last:
            last.next = each
        yield (last := each)


def _places_taken(each: ReadDiff) -> int:
    return 1 if each.is_small() else SMALL_DIFFS_AHEAD // _LARGE_DIFFS_AHEAD


def start_of_overlap(feed: Feed, moment: datetime) -> FeedState:
    """A state whose later diffs hold every edit that data of this moment may lack."""
    try:
        return find_sequence(feed, moment - _OVERLAP)
    except DiffsExpired:
        return find_sequence(feed, moment)


def fold_overlap(writer: ElementWriter, feed: Feed, moment: datetime) -> FeedState:
    """Applies the diffs around `moment` to elements that are current to it. Returns the state reached.

    All go into the caller's one change set: a replayed diff can revive what a later one deletes.
    """
    reached = find_sequence(feed, moment)
    last = (
        reached.sequence if reached.timestamp == moment else min(reached.sequence + 1, feed.head().sequence)
    )
    sequences = range(start_of_overlap(feed, moment).sequence + 1, last + 1)
    with read_diffs(writer.tables.store.home, feed, sequences) as diffs:
        for each in diffs:
            write_diff(writer, each.changes, each.diff.source, feed.name, each.diff.sequence, replayed=True)
            reached = FeedState(each.diff.sequence, each.diff.timestamp)
    return reached
