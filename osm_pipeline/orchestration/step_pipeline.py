"""The `Pipeline` that Dagster's steps work with."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from osm_pipeline.config.home import Home
from osm_pipeline.ingest.changesets.deliver import deliver
from osm_pipeline.ingest.compaction import compact_if_due
from osm_pipeline.lineage.change_sets import ChangeSet
from osm_pipeline.lineage.retention import prune_if_due
from osm_pipeline.operations.outgoing_feed import extend_outgoing_feed
from osm_pipeline.operations.publish_policy import is_due
from osm_pipeline.pipeline import Pipeline
from osm_pipeline.refresh.runner import refresh
from osm_pipeline.store.published import publish
from osm_pipeline.store.writer import Store


class StepPipeline(Pipeline):
    """It records the run on what it writes, and can keep the store open. It is no part of the public API."""

    def __init__(self, home: Path, run_id: str | None = None) -> None:
        super().__init__(home)
        self._run_id, self._is_by_hand = run_id, False
        self._store: Store | None = None

    @property
    def home(self) -> Home:
        return self._home

    @contextmanager
    def open_store(self) -> Iterator[Store]:
        """Holds the lock across several calls, so that a step describes exactly what it has done."""
        with super()._open() as store:
            self._store = store
            try:
                yield store
            finally:
                self._store = None

    def refresh_products(
        self, products: Collection[str], *, full: bool, redo: tuple[int, int] | None = None
    ) -> None:
        """Neither prunes nor publishes. `redo` is a range of change sets whose scopes are built again."""
        with self._open() as store:
            deliver(store)
            refresh(store, products=products, full=full, redo=redo, run_id=self._run_id)

    def publish(self, *, only_if_due: bool) -> None:
        with self._open() as store:
            deliver(store)
            if not only_if_due or is_due(store.save_state(), store.home.settings.publish, datetime.now(UTC)):
                publish(store)
            extend_outgoing_feed(store)
            compact_if_due(store)

    def mend(self) -> list[ChangeSet]:
        return self._mend(no_refresh=False, no_publish=False)

    def prune_if_due(self) -> None:
        if self._home.settings.history.keep_days is not None:
            with self._open() as store:
                prune_if_due(store, self._author(None, None))

    @contextmanager
    def _open(self, *, upgrade: bool = True) -> Iterator[Store]:
        with nullcontext(self._store) if self._store else super()._open(upgrade=upgrade) as store:
            yield store
