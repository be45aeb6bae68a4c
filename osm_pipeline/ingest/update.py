"""One diff, from the feed to the commit."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from osm_pipeline._util.checksums import DamagedFile
from osm_pipeline._util.files import sha256_of
from osm_pipeline._util.threads import read_ahead
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, SequenceGap, UsageError
from osm_pipeline.ingest.rebuild import rebuild
from osm_pipeline.ingest.stage_times import Stopwatch
from osm_pipeline.ingest.stages import Diff, Overlay, Steward
from osm_pipeline.ingest.store_feed import feed_of
from osm_pipeline.ingest.versions import DiffVersions
from osm_pipeline.ingest.writer import Change, Redo, Writer
from osm_pipeline.lineage.change_sets import Author, Move, Source
from osm_pipeline.lineage.removal_list import has_text_to_keep_out
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.sources.files.change_file_process import parser_for
from osm_pipeline.sources.replication.feed import Feed
from osm_pipeline.sources.replication.state import FeedState, parse_state
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import Position

_DIFFS_AHEAD = 3
_ELEMENTS_BETWEEN_CHECKS = 200_000  # for a due compaction, within a long catch-up


def catch_up(
    writer: Writer,
    head_for: Callable[[Position], FeedState],
    until: int | None,
    author: Author,
    allow_reuse: bool,
    before_each: Callable[[], None] = lambda: None,
) -> FeedState:
    """Applies the feed's diffs up to its head, or to `until`, and returns that head.

    After a failure, the sequences before it stay applied. `allow_reuse` covers the next sequence only.
    """
    store = writer.store
    while True:
        position = store.position()
        feed = feed_of(store.home, position)
        writer.require_mapping()  # even if no diff is pending
        head = head_for(position)
        last = head.sequence if until is None else min(until, head.sequence)
        sequences, unchecked = range((position.sequence or 0) + 1, last + 1), 0
        with (
            Stopwatch(store.home) as watch,
            read_diffs(store.home, feed, sequences, watch) as diffs,
            writer.catching_up(),
        ):
            for diff in diffs:
                if len(diff.changes):
                    before_each()
                with watch.timing("apply"):
                    apply_sequence(writer, replace(diff, allow_reuse=allow_reuse), author)
                watch.save_if_due()
                allow_reuse, unchecked = False, unchecked + len(diff.changes)
                if diff.sequence == last:
                    continue
                if unchecked >= _ELEMENTS_BETWEEN_CHECKS:
                    writer.compact_if_due()
                    unchecked = 0
                if store.lock.is_wanted():
                    break
            else:
                return head
        writer.step_aside()


@contextmanager
def read_diffs(
    home: Home, feed: Feed, sequences: range, watch: Stopwatch | None = None
) -> Iterator[Iterator[Diff]]:
    """Fetches and parses these sequences in order, a few ahead of their use."""
    timing = watch.timing if watch else nullcontext

    def read(sequence: int) -> Diff:
        with timing("fetch"):
            file = feed.fetch(sequence)
        try:
            with timing("parse"):
                changes = parse(file.path, file.source, home.settings.limits)
        except BadInput:
            feed.forget(sequence)
            raise
        finally:
            if has_text_to_keep_out(home):
                feed.forget(sequence)
        return Diff(changes, Source(file.source, file.sha256, file.timestamp), feed.name, sequence)

    with (
        parser_for(len(sequences)) as parse,
        closing(read_ahead(map(read, sequences), _DIFFS_AHEAD)) as diffs,
    ):
        yield diffs


def apply_sequence(writer: Writer, diff: Diff, author: Author) -> None:
    """The store's next sequence, as one change set. If the steward refuses it, nothing has changed."""
    if diff.allow_reuse and not author.actor:
        raise UsageError(
            "--allow-reuse needs --actor, which is recorded on the change set.", "Add --actor NAME."
        )
    writer.require_mapping()
    steward, has_met_damage = writer.stages.steward(diff), False
    while True:
        try:
            with writer.change_set("replication", author, diff.source) as change:
                assert is_pending(change.draft.before, diff.sequence or 0)
                run_stages(change, steward, diff)
            return
        except Redo:  # a guard wants more in quarantine
            pass
        except DamagedFile:
            if has_met_damage:
                raise
            has_met_damage = True
            writer.discard_index()


def run_stages(change: Change, steward: Steward, diff: Diff) -> None:
    overlay = steward.begin(change)
    if write_elements(change, overlay, diff):
        change.reason = "reuse_override"
    steward.keep_whole()
    lost_areas = rebuild(change)
    steward.judge(lost_areas)
    change.move = Move(diff.feed, diff.sequence, diff.source.time, new_epoch=False)


def write_elements(change: Change, overlay: Overlay, diff: Diff) -> bool:
    """Clip, version rules, overlay. Returns whether the diff reuses an identifier."""
    diff = replace(diff, changes=overlay.without_removed(diff.changes))
    diff = replace(diff, changes=change.clipper.clip(diff, overlay))
    if not len(diff.changes):
        return False
    versions = DiffVersions(change.elements, diff, overlay)
    written, replaced = overlay.write(versions)
    versions.record(written, replaced)
    change.clipper.note_written(diff, versions)
    return versions.reuses_an_id


def is_pending(position: Position, sequence: int) -> bool:
    """True for the store's next sequence, false for an applied one. Raises SequenceGap for any other."""
    if position.sequence is None:
        raise SequenceGap(
            f"The store has no sequence, so it cannot tell whether {sequence} comes next.",
            "Load the extract again with --sequence N, "
            "or find its place with `osm-pipeline switch-feed FEED`.",
        )
    if sequence > position.sequence + 1:
        raise SequenceGap(
            f"Sequence {sequence} would leave a gap: the store is at {position.sequence}, "
            f"so {position.sequence + 1} comes next.",
            "Apply the sequences between first, as `osm-pipeline update` does.",
        )
    return sequence > position.sequence


def read_file(store: Store, path: Path, sequence: int | None = None, *, strict: bool = False) -> Diff:
    """A change file, dated by the state file beside it if that names this sequence."""
    changes = read_changes(path, str(path), store.home.settings.limits, strict=strict)
    time = None
    beside = path.with_name(path.name.partition(".")[0] + ".state.txt")
    with suppress(OSError, BadInput):
        state = parse_state(beside.read_bytes(), str(beside))
        time = state.timestamp if state.sequence == sequence else None
    return Diff(changes, Source(str(path.absolute()), sha256_of(path), time), store.position().feed, sequence)
