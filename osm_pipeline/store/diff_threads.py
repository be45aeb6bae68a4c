"""Fits the number of DuckDB's threads to the diffs of a catch-up."""

from contextlib import suppress
from typing import Self

import duckdb

from osm_pipeline.store.writer import Store

_FEW_ELEMENTS = 100


class DiffThreads:
    """Call its methods between transactions. When its `with` block ends, DuckDB's setting is as before."""

    def __init__(self, store: Store) -> None:
        self._store, self._has_one = store, False
        self._was_changed = False

    def fit(self, elements: int) -> None:
        """For a diff of a few elements, waking other threads costs more than they save."""
        self._use_one(elements <= _FEW_ELEMENTS)

    def use_all(self) -> None:
        self._use_one(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if self._was_changed:
            with suppress(duckdb.Error):  # must not hide a failure that left the database unusable
                self._store.execute("RESET threads")

    def _use_one(self, wanted: bool) -> None:
        if wanted != self._has_one:
            self._has_one, self._was_changed = wanted, True
            self._store.write("SET threads = 1" if wanted else "RESET threads")
