"""One change file, one transaction: a sequence of the feed, or a dry run of one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from osm_pipeline._util.files import sha256_of
from osm_pipeline.errors import BadInput, SequenceGap, UsageError
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.ingest.corrections.keep_whole import keep_whole
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.guards.findings import Finding, NewSuspects, until_no_new_suspects
from osm_pipeline.ingest.guards.verdict import Screening
from osm_pipeline.ingest.hold_file import (
    Hold,
    editing_holds,
    forget,
    recording_releases,
    refuse_if_held,
    released_holds,
)
from osm_pipeline.ingest.rebuild_features import propagate
from osm_pipeline.ingest.reclassify import mapping_in_force
from osm_pipeline.ingest.upstream import write_diff
from osm_pipeline.lineage.change_sets import SERVICE, Author, ChangeSet, Draft, Move, Source
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.sources.replication.state import parse_state
from osm_pipeline.store.state_file import Position
from osm_pipeline.store.writer import UNKNOWN_FEATURES, Store


@dataclass(frozen=True)
class Trial:
    """A change set as it would be, and why the guards would hold it."""

    change_set: ChangeSet
    findings: list[str]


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


def apply_file(
    store: Store, path: Path, sequence: int, author: Author = SERVICE, allow_reuse: bool = False
) -> ChangeSet | None:
    """Applies a file as this sequence. None if the store already has it."""
    if not is_pending(store.position(), sequence):
        return None
    changes, source = read_file(store, path, sequence)
    mapping = mapping_in_force(store)
    return until_no_new_suspects(
        partial(apply_sequence, store, mapping, changes, source, sequence, author, allow_reuse)
    )


def apply_sequence(
    store: Store,
    mapping: Mapping,
    changes: pa.Table,
    source: Source,
    sequence: int,
    author: Author,
    allow_reuse: bool = False,
    suspects: Sequence[Finding] = (),
    before_commit: Callable[[], None] = lambda: None,
    on_commit_queued: Callable[[ChangeSet], None] = lambda change_set: None,
) -> ChangeSet | None:
    """None if the store already has the sequence. Raises OnHold, with nothing changed, if it is held.

    It raises NewSuspects, also with nothing changed, if a guard wants more in quarantine than `suspects`.
    Within `Store.overlapping`, it returns while the commit is still running. `on_commit_queued` is called
    before anything else is queued, so work that it queues runs straight after a successful commit.
    """
    home = store.home
    if allow_reuse and not author.actor:
        raise UsageError(
            "--allow-reuse needs --actor, which is recorded on the change set.", "Add --actor NAME."
        )
    with store.transaction():
        draft = Draft(store)
        if not is_pending(draft.before, sequence):
            return None
        refuse_if_held(home, sequence)
        released = released_holds(home, sequence)
        author = recording_releases(author, released)
        trial = _write(draft, mapping, changes, source, sequence, author, allow_reuse, suspects)
        done = trial.change_set
        unknown = store.value(UNKNOWN_FEATURES) if done.problems_changed and Zones.of(store) else None
        before_commit()
        # A guard's release covers only the diff that it saw.
        if trial.findings and not any(hold.source_sha256 == source.sha256 for hold in released):
            with editing_holds(home) as holds:
                holds.append(
                    Hold(
                        datetime.now(UTC),
                        home.settings.actor,
                        None,
                        sequence,
                        (*trial.findings,),
                        source.sha256,
                    )
                )
        refuse_if_held(home, sequence)  # also by a steward, while the diff was being applied

    def after_commit() -> None:
        forget(home, released)
        totals = done.features_total, done.problems_total, unknown
        store.save_position(draft.after, *totals, done.stray_elements or 0, done.elements_changed)
        if draft.touches_cases:
            store.save_state()

    on_commit_queued(done)
    store.meanwhile(after_commit)
    if released:  # or the next sequence would find them, and record them too
        store.wait()
    return done


@contextmanager
def dry_run(store: Store, changes: pa.Table, source: Source) -> Iterator[Trial]:
    """Applies the changes as the next sequence, and rolls them back after the `with` block."""
    mapping = mapping_in_force(store)
    suspects: Sequence[Finding] = ()
    while True:
        try:
            with store.transaction(commit=False):
                draft = Draft(store)
                sequence = None if draft.before.sequence is None else draft.before.sequence + 1
                yield _write(draft, mapping, changes, source, sequence, SERVICE, False, suspects)
                return
        except NewSuspects as more:
            suspects = more.findings


def read_file(
    store: Store, path: Path, sequence: int | None = None, *, strict: bool = False
) -> tuple[pa.Table, Source]:
    """A change file, dated by the state file beside it if that names this sequence."""
    changes = read_changes(path, str(path), store.home.settings.limits, strict=strict)
    time = None
    beside = path.with_name(path.name.partition(".")[0] + ".state.txt")
    with suppress(OSError, BadInput):
        state = parse_state(beside.read_bytes(), str(beside))
        time = state.timestamp if state.sequence == sequence else None
    return changes, Source(str(path.absolute()), sha256_of(path), time)


def _write(
    draft: Draft,
    mapping: Mapping,
    changes: pa.Table,
    source: Source,
    sequence: int | None,
    author: Author,
    allow_reuse: bool,
    suspects: Sequence[Finding],
) -> Trial:
    writer = ElementWriter(draft)
    screening = Screening(writer, suspects)
    reused = write_diff(writer, changes, str(source.name), draft.before.feed, sequence or 0, allow_reuse)
    keep_whole(writer, mapping)
    holding = screening.reasons_to_hold(propagate(writer, mapping))
    move = Move(draft.before.feed, sequence, source.time, new_epoch=False)
    return Trial(draft.close("reuse_override" if reused else "replication", author, source, move), holding)
