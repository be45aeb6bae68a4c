"""Applies a feed's pending sequences in order."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from osm_pipeline._util.checksums import DamagedFile
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.ingest.apply import apply_sequence
from osm_pipeline.ingest.compaction import compact_if_due
from osm_pipeline.ingest.diff_reader import read_diffs
from osm_pipeline.ingest.guards.findings import NewSuspects, until_no_new_suspects
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.shared_reads import SharedReads
from osm_pipeline.ingest.store_feed import Polled, checked_head, feed_of
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Source
from osm_pipeline.sources.files.change_file_process import Parser
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.store.diff_threads import DiffThreads
from osm_pipeline.store.writer import Store

_ELEMENTS_BETWEEN_CHECKS = 200_000  # for a due compaction, within a long catch-up


@dataclass(frozen=True)
class Updated:
    applied: list[ChangeSet]
    sequence: int
    head: int


class _Commits:
    """Reports each change set once it has committed, and always before the next one does."""

    def __init__(self, store: Store, on_applied: Callable[[ChangeSet], None]) -> None:
        self._store, self._on_applied = store, on_applied
        self._last: Callable[[], ChangeSet] | None = None
        self.reported: list[ChangeSet] = []

    def add(self, change_set: ChangeSet) -> None:
        self._last = self._store.meanwhile(lambda: change_set)  # it is reached only after the commit

    def report(self) -> None:
        if last := self._last:
            self._last = None
            self.reported.append(last())
            self._on_applied(self.reported[-1])

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *details: object) -> None:
        with suppress(Exception) if failure else nullcontext():  # its own commit may be what failed
            self.report()


def update(
    store: Store,
    *,
    until: int | None = None,
    author: Author = SERVICE,
    allow_reuse: bool = False,
    on_applied: Callable[[ChangeSet], None] = lambda change_set: None,
    polled: Polled | None = None,
    child: Parser | None = None,
) -> Updated:
    """Catches up to the feed's head, or to `until`. After a failure, the sequences before it stay applied.

    `allow_reuse` covers the next sequence only. `polled` spares asking the feed for its head again.
    `child` parses the diffs, if the caller has started one.
    """
    home, position = store.home, store.position()
    feed = feed_of(home, position)
    assert position.sequence is not None
    sequence = position.sequence
    mapping = mapping_in_force(store)
    head = polled.head if polled and polled.position == position else checked_head(home, position, until)
    last = head.sequence if until is None else min(until, head.sequence)
    commits, has_met_damage = _Commits(store, on_applied), False
    applied = commits.reported
    while sequence < last and (sequence == position.sequence or not store.lock.is_wanted()):
        reuse = allow_reuse and sequence == position.sequence
        try:
            _apply_run(store, mapping, feed, range(sequence + 1, last + 1), author, reuse, commits, child)
        except DamagedFile:
            if has_met_damage:
                raise
            has_met_damage = True
            store.discard_index()
        # A run that stopped early may have left the child in the middle of a diff.
        sequence, child = (applied[-1] if applied else position).sequence or 0, None
    if sequence >= last:
        return Updated(applied, sequence, head.sequence)
    store.step_aside_if_wanted()
    # Another writer may have had the store, and moved it anywhere.
    rest = update(store, until=until, author=author, on_applied=on_applied)
    return Updated(applied + rest.applied, rest.sequence, rest.head)


def _apply_run(
    store: Store,
    mapping: Mapping,
    feed: Feed,
    sequences: range,
    author: Author,
    allow_reuse: bool,
    commits: _Commits,
    child: Parser | None,
) -> None:
    """Overlaps the diffs' steps. It stops after one that needs a quarantine, or when another writer waits."""
    unchecked = 0
    try:
        with (
            commits,
            DiffThreads(store) as threads,
            store.overlapping(),
            SharedReads(store) as shared_reads,
            read_diffs(store.home, feed, sequences, commits.report, child) as diffs,
        ):
            for each in diffs:
                diff, is_first = each.diff, each.diff.sequence == sequences[0]
                source = Source(diff.source, diff.sha256, diff.timestamp)
                if run := shared_reads.run_from(each):
                    threads.use_all()
                    shared_reads.read_for(run)
                if not is_first:  # changing the threads costs more than a single diff gains
                    threads.fit(len(each.changes))
                reuse = allow_reuse and is_first
                attempt = partial(
                    apply_sequence, store, mapping, each.changes, source, diff.sequence, author, reuse
                )
                attempt(before_commit=commits.report, on_commit_queued=commits.add)
                unchecked += len(each.changes)
                if diff.sequence < sequences[-1] and unchecked >= _ELEMENTS_BETWEEN_CHECKS:
                    threads.use_all()
                    compact_if_due(store)
                    unchecked = 0
                store.checkpoint_if_due()
                if store.lock.is_wanted():
                    break
    except NewSuspects as found:  # a rollback ends the overlapping, so the next attempts are made outside it
        until_no_new_suspects(partial(attempt, on_commit_queued=commits.add), found.findings)
        commits.report()
