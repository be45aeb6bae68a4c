"""Applies a feed's pending sequences in order."""

from collections.abc import Callable
from dataclasses import dataclass

from osm_pipeline.ingest.apply import apply_sequence
from osm_pipeline.ingest.diff_reader import read_diffs
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.store_feed import Polled, checked_head, feed_of
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Source
from osm_pipeline.store.elements.compaction import compact_if_due
from osm_pipeline.store.writer import Store

_ELEMENTS_BETWEEN_CHECKS = 20_000  # for a due compaction, within a long catch-up


@dataclass(frozen=True)
class Updated:
    applied: list[ChangeSet]
    sequence: int
    head: int


def update(
    store: Store,
    *,
    until: int | None = None,
    author: Author = SERVICE,
    allow_reuse: bool = False,
    on_applied: Callable[[ChangeSet], None] = lambda change_set: None,
    polled: Polled | None = None,
) -> Updated:
    """Catches up to the feed's head, or to `until`. After a failure, the sequences before it stay applied.

    `allow_reuse` covers the next sequence only. `polled` spares asking the feed for its head again.
    """
    home, position = store.home, store.position()
    feed = feed_of(home, position)
    assert position.sequence is not None
    sequence = position.sequence
    mapping = mapping_in_force(store)
    head = polled.head if polled and polled.position == position else checked_head(home, position, until)
    last = head.sequence if until is None else min(until, head.sequence)
    applied: list[ChangeSet] = []
    unchecked = 0
    with read_diffs(home, feed, range(sequence + 1, last + 1)) as diffs:
        for each in diffs:
            diff = each.diff
            source = Source(diff.source, diff.sha256, diff.timestamp)
            reuse = allow_reuse and diff.sequence == position.sequence + 1
            if change_set := apply_sequence(
                store, mapping, each.changes, source, diff.sequence, author, reuse
            ):
                applied.append(change_set)
                on_applied(change_set)
            sequence = diff.sequence
            unchecked += len(each.changes)
            if sequence < last and unchecked >= _ELEMENTS_BETWEEN_CHECKS:
                compact_if_due(store)
                unchecked = 0
            if sequence < last and store.step_aside_if_wanted():
                break
        else:
            return Updated(applied, sequence, head.sequence)
    # Another writer has had the store, and may have moved it anywhere.
    rest = update(store, until=until, author=author, on_applied=on_applied)
    return Updated(applied + rest.applied, rest.sequence, rest.head)
