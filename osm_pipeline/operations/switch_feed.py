"""Moves a store to another feed, as a recorded change set that starts a new epoch."""

import hashlib
from contextlib import suppress
from datetime import datetime

from osm_pipeline.errors import BadInput, TryLater
from osm_pipeline.ingest.join_feed import fold_overlap
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.store_feed import feed_at
from osm_pipeline.ingest.writer import Redo, Writer
from osm_pipeline.lineage.change_sets import Author, Move, Source
from osm_pipeline.region import recent_diffs
from osm_pipeline.sources.replication import credentials
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.stewardship.guards.judges import RequestJudge, pass_holds
from osm_pipeline.stewardship.holds import refuse_if_held
from osm_pipeline.store.state_file import Position


def switch_feed(writer: Writer, location: str, sequence: int | None, author: Author) -> None:
    """Finds the store's place in the feed by time, unless `sequence` gives it."""
    home = writer.store.home
    refuse_if_held(home)
    writer.require_mapping()
    feed = feed_at(home, location)
    head = feed.head()
    recent_diffs.forget(home)
    writer.forget()
    judge = RequestJudge("the switch of the feed", hashlib.sha256(feed.name.encode()).hexdigest())
    while True:
        with suppress(Redo), writer.change_set("feed_switch", author) as change:
            pass_holds(change)
            before = change.draft.before
            if not (reached := _known_place(feed, before, sequence)):
                reached = fold_overlap(
                    change, judge.begin(change), feed, _time_to_join_at(feed, head, before)
                )
                judge.keep_whole()
                judge.judge(rebuild(change))
            judge.end_its_holds(change)
            credentials.remember(home.credentials_file, location)
            change.source = Source(feed.name, None, reached.timestamp or before.source_time)
            change.move = Move(feed.name, reached.sequence, reached.timestamp, new_epoch=True)
            return


def _known_place(feed: Feed, before: Position, sequence: int | None) -> FeedState | None:
    """The given one, or the store's own if the feed is a mirror."""
    if sequence is not None:
        return feed.state(sequence) or FeedState(sequence, None)
    same = feed.state(before.sequence) if before.sequence is not None else None
    return same if same and before.feed_time and same.timestamp == before.feed_time else None


def _time_to_join_at(feed: Feed, head: FeedState, before: Position) -> datetime:
    if not before.source_time:
        raise BadInput(
            "The store's data has no timestamp, so its place in the feed cannot be found.",
            "Give the sequence that it is current to with --sequence.",
        )
    if head.timestamp and head.timestamp < before.source_time:
        raise TryLater(
            f"{feed.name} ends at {head.timestamp:%Y-%m-%d %H:%M} UTC, "
            f"before the store's {before.source_time:%Y-%m-%d %H:%M} UTC.",
            "Switch when the feed has passed the store, or check that it is the right feed.",
        )
    return before.source_time
