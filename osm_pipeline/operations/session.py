"""What every operation on a home shares: opening its writer, and finishing a write.

Each method imports what it needs, so that `status` and an idle `update` start fast.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home
from osm_pipeline.operations.arguments import valid_actor
from osm_pipeline.operations.results import Notice, Upgraded, WriteResult

if TYPE_CHECKING:
    from osm_pipeline.ingest.writer import Writer
    from osm_pipeline.lineage.change_sets import Author
    from osm_pipeline.operations.kept_writer import KeptWriter
    from osm_pipeline.store.live import Store


@dataclass
class Session:
    path: Path
    report: Callable[[object], None] = lambda event: None
    progress: Progress = silent
    run_id: str | None = None
    is_by_hand: bool = True  # or under Dagster, whose sensors do the polling
    kept: KeptWriter | None = None
    posts_alerts: bool = True  # after each write by hand; `update` sees to that itself
    _held: Writer | None = None
    _has_finished: bool = False

    @property
    def home(self) -> Home:
        """A new one each time, so that edited settings take effect."""
        return Home(self.path)

    def author(self, actor: str | None, note: str | None) -> Author:
        from osm_pipeline.lineage.change_sets import Author

        return Author(valid_actor(actor), note)

    def writer_of(self, store: Store) -> Writer:
        """This is where the core is given its stages."""
        from osm_pipeline.ingest.stages import Stages
        from osm_pipeline.ingest.writer import Writer
        from osm_pipeline.region.stage import Region
        from osm_pipeline.stewardship.corrections import covered_by_corrections
        from osm_pipeline.stewardship.guards.judges import SequenceJudge

        return Writer(store, Stages(Region, SequenceJudge, covered_by_corrections), self.run_id, self.report)

    def open(self, *, upgrade: bool = True) -> AbstractContextManager[Writer]:
        """The live store's writer, once the store is up to this release and has had every removal."""
        if self._held:
            return nullcontext(self._held)
        if self.kept and upgrade:
            return self.kept.use(self.home, self._opened)
        return self._opened_once(upgrade)

    @contextmanager
    def keeping_open(self) -> Iterator[None]:
        """Within the block, the store stays open between writes, until someone else wants it."""
        from osm_pipeline.operations.kept_writer import KeptWriter

        self.kept = kept = KeptWriter()
        try:
            yield
        finally:
            self.kept = None
            kept.close()

    @contextmanager
    def _opened_once(self, upgrade: bool) -> Iterator[Writer]:
        """Alerts are posted once the lock is free, so that no other writer waits for the webhook."""
        from osm_pipeline.alerts.courier import post_briefly

        self._has_finished = False
        with self._opened(upgrade) as writer:
            yield writer
        if self._has_finished and self.is_by_hand and self.posts_alerts:
            self.notice(post_briefly(writer.store.home))

    @contextmanager
    def _opened(self, upgrade: bool = True) -> Iterator[Writer]:
        from osm_pipeline.alerts.collect import collect
        from osm_pipeline.operations import removal
        from osm_pipeline.store.live import open_locked, open_store
        from osm_pipeline.store.published import renew_if_older

        with open_store(home := self.home) as store, ExitStack() as stack:
            stack.callback(removal.clean_cache, store)
            writer = self.writer_of(store)
            stack.callback(lambda: writer.forget())  # or the index would stay mapped
            self.notice(collect(store))
            if upgrade:
                self.reclassify_if_due(writer)
            if upgrade and removal.is_due(store):
                removal.carry_out(self, writer)
                writer = self.writer_of(stack.enter_context(open_locked(home, store.lock)))
            elif upgrade and store.was_migrated:
                renew_if_older(store)
            yield writer
            if not upgrade and removal.is_due(store):  # it may need the mapping that was just installed
                removal.carry_out(self, writer)

    @contextmanager
    def holding(self) -> Iterator[Writer]:
        """Keeps the writer for the whole block, so that a step describes just what it has done."""
        with self.open() as writer:
            self._held = writer
            try:
                yield writer
            finally:
                self._held = None

    def reclassify_if_due(self, writer: Writer) -> None:
        from osm_pipeline.ingest.reclassify import reclassify_if_due

        if change_set := reclassify_if_due(writer, self.progress):
            self.report(Upgraded(change_set))

    def finish(
        self,
        writer: Writer,
        no_refresh: bool = False,
        no_publish: bool = False,
        *,
        full: bool = False,
        products: Collection[str] | None = None,
    ) -> WriteResult:
        """Does what follows a write, and gives all that the writer has reported since the last time."""
        from osm_pipeline.operations.after_write import finish

        change_sets, warnings, writer.reported, writer.warnings = writer.reported, writer.warnings, [], []
        finished = finish(
            writer,
            refresh=not no_refresh,
            publish=not no_publish,
            full=full,
            products=products,
            progress=self.progress,
        )
        change_sets, writer.reported = change_sets + writer.reported, []  # those of the inputs
        self._has_finished = True
        self.report(finished)
        now = writer.store.position()
        return WriteResult(
            refreshed=finished.refreshed,
            warnings=[*finished.warnings, *self.notice(warnings)],
            change_sets=change_sets,
            change_set_id=now.change_set_id,
            sequence=now.sequence,
            feed=now.feed,
        )

    def notice(self, warnings: list[str]) -> list[str]:
        for text in warnings:
            self.report(Notice(text))
        return warnings
