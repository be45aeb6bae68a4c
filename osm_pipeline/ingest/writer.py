"""The unit of work. Every write that changes a feature or its history is a `Writer.change_set`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property

import duckdb

from osm_pipeline._util.checksums import DamagedFile
from osm_pipeline.features.areas import Areas
from osm_pipeline.features.class_views import mapping_in_force
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.row_differences import Differences
from osm_pipeline.ingest.element_writer import ElementWriter
from osm_pipeline.ingest.stages import Clipper, Region, Stages
from osm_pipeline.lineage.change_sets import (
    NO_SOURCE,
    SERVICE,
    Author,
    ChangeSet,
    Draft,
    Move,
    Reason,
    Source,
)
from osm_pipeline.lineage.feature_changes import Deletions
from osm_pipeline.store.elements import compaction
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

# These tell the memory of all that they write. After any other change set, it starts afresh.
_INCREMENTAL = ("replication", "reuse_override", "history")


class Redo(Exception):
    """Rolls a change set back, to be written again. Its raiser has learnt something, so the rounds end."""


class Memory:
    """What a writer keeps from one change set to the next. Each part is read when it is first needed."""

    def __init__(self, store: Store, stages: Stages) -> None:
        self.store, self._stages = store, stages
        self.areas, self.deletions = Areas(), Deletions(store)

    @cached_property
    def tables(self) -> ElementTables:
        return ElementTables(self.store)

    @cached_property
    def region(self) -> Region:
        return self._stages.region(self.store)

    @cached_property
    def mapping(self) -> Mapping:
        return mapping_in_force(self.store)


class Change:
    """One change set while it is being written. Its reason, author, source and move may change until then."""

    recorded: ChangeSet  # after the block that wrote it

    def __init__(
        self, memory: Memory, draft: Draft, reason: Reason, author: Author, source: Source, run_id: str | None
    ) -> None:
        self.memory, self.store, self.draft, self._run_id = memory, memory.store, draft, run_id
        self.reason, self.author, self.source = reason, author, source
        self.move: Move | None = None
        self.differences: list[Differences] | None = None  # whoever needs the changed rows makes it a list
        self.warnings: list[str] = []
        self.after_commit: list[Callable[[], None]] = []

    @cached_property
    def elements(self) -> ElementWriter:
        return ElementWriter(self.draft, self.memory.tables)

    @cached_property
    def clipper(self) -> Clipper:
        return self.memory.region.clipper(self)

    @cached_property
    def old_rows(self) -> FeatureRows:
        """The rows of `fact_feature` that it may replace. They are asked for before the first is written."""
        return FeatureRows(self.store.index)

    def let_go(self) -> None:
        """The clipper refers back to it, so all their rows would stay in memory until the next collection."""
        vars(self).pop("clipper", None)

    def record(self) -> ChangeSet:
        """Writes its row of `change_set`, and the store's new position. Nothing may change after that."""
        self.recorded = self.draft.close(self.reason, self.author, self.source, self.move, self._run_id)
        return self.recorded


class Writer:
    def __init__(
        self,
        store: Store,
        stages: Stages,
        run_id: str | None = None,
        report: Callable[[ChangeSet], None] = lambda change_set: None,
    ) -> None:
        self.store, self.stages, self.run_id, self._report = store, stages, run_id, report
        self.memory = Memory(store, stages)
        self._is_catching_up = False
        # For the result of a command, which takes them away.
        self.reported: list[ChangeSet] = []
        self.warnings: list[str] = []
        self._uncommitted: list[tuple[Change, bool]] | None = None  # within a transaction

    @contextmanager
    def change_set(
        self,
        reason: Reason,
        author: Author = SERVICE,
        source: Source = NO_SOURCE,
        *,
        started_at: datetime | None = None,
        dry_run: bool = False,
        is_reported: bool = True,
    ) -> Iterator[Change]:
        """After the block, the change set is recorded, committed and reported. A failure rolls it back."""
        with self.transaction(commit=not dry_run) as uncommitted:
            change = Change(self.memory, Draft(self.store, started_at), reason, author, source, self.run_id)
            try:
                yield change
            finally:
                change.let_go()
            if not dry_run:
                change.record()
                uncommitted.append((change, is_reported))
            if change.reason not in _INCREMENTAL or self.memory.areas.is_large or self.memory.tables.is_large:
                self.forget()

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[list[tuple[Change, bool]]]:
        """The change sets in this block commit together."""
        if self._uncommitted is not None:
            assert commit, "a dry run cannot be part of a transaction"
            yield self._uncommitted
            return
        changes: list[tuple[Change, bool]] = []
        self._uncommitted = changes
        is_committed = False
        self.store.forget_shared()
        try:
            with self.store.transaction(commit=commit):
                yield changes
            is_committed = commit
        finally:
            self._uncommitted = None
            self.store.forget_shared()
            if not is_committed:
                self.forget()
        if is_committed and self.store.is_live:
            self._announce(changes)

    def _announce(self, changes: list[tuple[Change, bool]]) -> None:
        reported = [change.recorded for change, is_reported in changes if is_reported]
        self.reported += reported
        try:
            for change, _ in changes:
                self.warnings += change.warnings
                for action in change.after_commit:
                    action()
            self.store.checkpoints.note()  # the commit may have made one
            if self._is_catching_up and reported and not reported[-1].guard_findings:
                self.store.save_position(reported[-1].features_total, reported[-1].problems_total)
            else:
                self.store.save_state()
        finally:  # they are committed, whatever has failed since
            for each in reported:
                self._report(each)

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """For a run of diffs. The state file follows their position, and gets the rest from `finish`."""
        self._is_catching_up = True
        try:
            yield
        except BaseException:
            with suppress(duckdb.Error):  # it must not hide a failure that has closed the store
                self.store.save_state()
            raise
        finally:
            self._is_catching_up = False

    def require_mapping(self) -> Mapping:
        """Raises BadInput if the user has changed it, and not yet reclassified."""
        return self.memory.mapping

    def forget(self) -> None:
        self.memory = Memory(self.store, self.stages)

    def discard_index(self) -> None:
        self.store.index.discard()
        self.forget()

    def compact_if_due(self) -> None:
        """Between change sets. No feature changes."""
        if compaction.is_due(self.store):
            try:
                self.compact()
            except DamagedFile:
                self.discard_index()
                self.compact()

    def compact(self) -> None:
        memory = self.memory
        self.forget()
        memory.region.compact(memory.tables, self.stages.covered(self.store))

    def step_aside(self) -> None:
        """Gives a waiting writer its turn. That one may move the store anywhere."""
        self.forget()
        self.store.step_aside_if_wanted()
