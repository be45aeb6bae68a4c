"""The threads and the memory that DuckDB gets for the diffs of a catch-up."""

from contextlib import suppress
from typing import Self

import duckdb

from osm_pipeline.store.writer import Store

_FEW_ELEMENTS = 100
_LEAST_MB = 256  # as in the setting


class DiffResources:
    """Call its methods between transactions. At the end of a `with` block, DuckDB has all of them again."""

    def __init__(self, store: Store) -> None:
        self._store, self._limit_mb = store, store.home.settings.store.memory_limit_mb
        self._now = self._all = {"threads": "RESET threads", "memory": _limit(self._limit_mb)}

    def fit(self, elements: int) -> None:
        """Half the memory does, since most of it would only fill up with the rows of earlier diffs.

        For a few rows, waking other threads costs more than they save.
        """
        threads = "SET threads = 1" if elements <= _FEW_ELEMENTS else self._all["threads"]
        megabytes = max(self._limit_mb // 2, _LEAST_MB)
        self._set({"threads": threads, "memory": _limit(megabytes)})

    def restore(self) -> None:
        self._set(self._all)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._now = {}  # a failure may have dropped a statement that was waiting its turn
        with suppress(duckdb.Error):  # must not hide a failure that left the database unusable
            self.restore()

    def _set(self, statements: dict[str, str]) -> None:
        for name, sql in statements.items():
            if sql != self._now.get(name):
                self._store.write(sql)
        self._now = statements


def _limit(megabytes: int) -> str:
    return f"SET memory_limit = '{megabytes}MiB'"
