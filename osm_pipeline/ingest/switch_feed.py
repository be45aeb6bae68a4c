"""Moves a store to another feed, as a recorded change set that starts a new epoch."""

import hashlib

from osm_pipeline.errors import BadInput, TryLater
from osm_pipeline.ingest.corrections.keep_whole import keep_whole
from osm_pipeline.ingest.diff_reader import fold_overlap
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.guards.gate import Gate
from osm_pipeline.ingest.hold_file import forget, recording_releases, refuse_if_held, released_holds
from osm_pipeline.ingest.rebuild_features import propagate
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.region import recent_diffs
from osm_pipeline.ingest.store_feed import feed_at
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Draft, Move, Source
from osm_pipeline.sources.replication import credentials
from osm_pipeline.sources.replication.state import FeedState
from osm_pipeline.store.writer import Store


def switch_feed(
    store: Store, location: str, sequence: int | None = None, author: Author = SERVICE
) -> ChangeSet:
    """Finds the store's place in the feed by time, unless `sequence` gives it."""
    refuse_if_held(store.home)
    released = released_holds(store.home)
    mapping = mapping_in_force(store)
    feed = feed_at(store.home, location)
    head = feed.head()
    recent_diffs.forget(store.home)
    gate = Gate(store, "the switch of the feed", hashlib.sha256(feed.name.encode()).hexdigest())

    @store.transaction()
    def attempt() -> ChangeSet:
        draft, signed = Draft(store), recording_releases(author, released)
        before = draft.before
        same_place = feed.state(before.sequence) if before.sequence is not None else None
        if sequence is not None:
            reached = feed.state(sequence) or FeedState(sequence, None)
        elif same_place and before.feed_time and same_place.timestamp == before.feed_time:
            reached = same_place  # a mirror
        elif not before.source_time:
            raise BadInput(
                "The store's data has no timestamp, so its place in the feed cannot be found.",
                "Give the sequence that it is current to with --sequence.",
            )
        elif head.timestamp and head.timestamp < before.source_time:
            raise TryLater(
                f"{feed.name} ends at {head.timestamp:%Y-%m-%d %H:%M} UTC, "
                f"before the store's {before.source_time:%Y-%m-%d %H:%M} UTC.",
                "Switch when the feed has passed the store, or check that it is the right feed.",
            )
        else:
            gate.begin(writer := ElementWriter(draft))
            reached = fold_overlap(writer, feed, before.source_time)
            keep_whole(writer, mapping)
            signed = gate.judge(propagate(writer, mapping), signed)
        credentials.remember(store.home.credentials_file, location)
        source = Source(feed.name, None, reached.timestamp or before.source_time)
        move = Move(feed.name, reached.sequence, reached.timestamp, new_epoch=True)
        return draft.close("feed_switch", signed, source, move)

    change_set = gate.run(attempt)
    forget(store.home, released)
    store.save_state()
    return change_set
