"""What all of `Pipeline`'s methods share: opening the store, finishing a write, and checking arguments."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.lineage.removal_list import unfinished_removal
from osm_pipeline.operations.results import Notice, RemovalResult, Upgraded, WriteResult

if TYPE_CHECKING:
    from osm_pipeline.lineage.change_sets import Author, ChangeSet
    from osm_pipeline.store.writer import Store

Location = str | os.PathLike[str]
MAX_SEQUENCE = 999_999_999


class PipelineBase:
    _run_id: str | None = None
    _is_by_hand = True

    def __init__(
        self,
        home: Location | None = None,
        *,
        on_event: Callable[[object], None] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._path = Home.at(home).path
        self._report = on_event or (lambda event: None)
        self._progress = progress or silent

    @property
    def _home(self) -> Home:
        """A new one each time, so that edited settings take effect."""
        return Home(self._path)

    def _author(self, actor: str | None, note: str | None) -> Author:
        from osm_pipeline.lineage.change_sets import Author

        return Author(valid_actor(actor), note, self._run_id)

    @contextmanager
    def _open(self, *, upgrade: bool = True) -> Iterator[Store]:
        """The store, once it is up to this release and has had every removal."""
        from osm_pipeline.ingest.reclassify import reclassify_if_due
        from osm_pipeline.operations import removal
        from osm_pipeline.store.writer import open_locked, open_store

        with open_store(home := self._home) as store, ExitStack() as stack:
            stack.callback(removal.clean_cache, store)
            if upgrade and (change_set := reclassify_if_due(store, self._progress)):
                self._report(Upgraded(change_set))
            if upgrade and removal.is_due(store):
                self._carry_out_removals(store)
                store = stack.enter_context(open_locked(home, store.lock))
            yield store
            if not upgrade and removal.is_due(store):  # it may need the mapping that was just installed
                self._carry_out_removals(store)

    def _remove(self, request: Callable[[Store], list[str]]) -> RemovalResult:
        with self._open() as store:
            warnings = request(store)
            result = self._carry_out_removals(store, is_asked_for=True)
        result.warnings.extend(self._noticed(warnings))
        return result

    def _finish_removals(self) -> None:
        """For a method that opens the store by itself, and must not pass the text on."""
        if unfinished_removal(self._home):
            with self._open():
                pass

    def _carry_out_removals(self, store: Store, *, is_asked_for: bool = False) -> RemovalResult:
        from osm_pipeline.operations.removal import carry_out

        finish = partial(self._committed, store, no_refresh=False, no_publish=True)
        return carry_out(
            store, finish, self._noticed, self._progress, self._run_id, is_asked_for=is_asked_for
        )

    def _noticed(self, warnings: list[str]) -> list[str]:
        for text in warnings:
            self._report(Notice(text))
        return warnings

    def _committed(
        self, store: Store, change_set: ChangeSet | None, no_refresh: bool, no_publish: bool
    ) -> WriteResult:
        if change_set:
            self._report(change_set)
        return self._finish(store, [change_set] if change_set else [], no_refresh, no_publish)

    def _finish(
        self,
        store: Store,
        change_sets: Sequence[ChangeSet],
        no_refresh: bool,
        no_publish: bool,
        *,
        full: bool = False,
        products: Collection[str] | None = None,
    ) -> WriteResult:
        from osm_pipeline.operations.after_write import finish

        finished = finish(
            store,
            refresh=not no_refresh,
            publish=not no_publish,
            full=full,
            products=products,
            run_id=self._run_id,
            progress=self._progress,
        )
        self._report(finished)
        now = store.position()
        return WriteResult(
            **vars(finished),
            change_sets=list(change_sets),
            change_set_id=now.change_set_id,
            sequence=now.sequence,
            feed=now.feed,
        )


def listed(texts: str | Collection[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else [*texts]


def valid_actor(actor: str | None) -> str | None:
    if actor is not None and not (isinstance(actor, str) and actor.strip()):
        raise UsageError(f"{actor!r} cannot be an actor.", "Give --actor a name, or leave it out.")
    return actor


def valid_region(region: Location | None) -> str | None:
    if region is not None and not isinstance(region, str | os.PathLike):
        raise UsageError(
            f"{region!r} cannot be a region.", 'Give a path or a text, such as "7.40,43.72,7.44,43.75".'
        )
    return None if region is None else os.fspath(region)


def valid_sequence(sequence: int | None) -> int | None:
    if sequence is not None and not (isinstance(sequence, Integral) and 0 <= sequence <= MAX_SEQUENCE):
        raise UsageError(f"{sequence!r} is no sequence.", f"Give a whole number from 0 to {MAX_SEQUENCE:,}.")
    return None if sequence is None else int(sequence)  # it may be NumPy's, from a Reader's DataFrame
