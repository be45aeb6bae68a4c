"""Fits DuckDB's threads and its cache to the diffs of a catch-up."""

from contextlib import suppress
from typing import Self

import duckdb

from osm_pipeline.store.writer import Store

_FEW_ELEMENTS = 100
_MEGABYTES_IN_USE = "SELECT sum(memory_usage_bytes) >> 20 FROM duckdb_memory()"


class DiffResources:
    """Call its methods between transactions. When its `with` block ends, DuckDB's settings are as before."""

    def __init__(self, store: Store) -> None:
        self._store, self._has_one_thread = store, False
        self._was_used = False

    def fit(self, elements: int) -> None:
        """Prepares for a diff of this size."""
        self._was_used = True
        # For a few rows, waking other threads costs more than they save.
        self.use_one_thread(elements <= _FEW_ELEMENTS)
        if elements > _FEW_ELEMENTS:
            self._shrink_a_full_cache()

    def use_one_thread(self, wanted: bool) -> None:
        if wanted != self._has_one_thread:
            self._has_one_thread = wanted
            self._store.write("SET threads = 1" if wanted else "RESET threads")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if self._was_used:
            with suppress(duckdb.Error):  # must not hide a failure that left the database unusable
                self._store.execute("RESET threads")

    def _shrink_a_full_cache(self) -> None:
        """The rows of earlier diffs are seldom read again. Lowering the limit for a moment drops them."""
        store, limit = self._store, self._store.home.settings.store.memory_limit_mb
        if (store.second_connection or store).value(_MEGABYTES_IN_USE) > limit * 3 // 8:
            store.wait()
            try:
                with suppress(duckdb.OutOfMemoryException):  # what cannot be dropped stays
                    store.execute(f"SET memory_limit = '{limit // 8}MiB'")
            finally:
                store.execute(f"SET memory_limit = '{limit}MiB'")
