"""The rows of `fact_feature` that a change set may replace.

In a catch-up, a second connection reads them while the change set before is still being written. That is safe
as long as the two touch different features, and no checkpoint moves rows to other ids in between.
"""

from collections.abc import Callable

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints
from osm_pipeline.errors import TryLater
from osm_pipeline.store.file_layout import read_iteration
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.writer import Store


class RowsBefore:
    """For one transaction. Make it before that writes to the table."""

    def __init__(self, store: Store) -> None:
        self._store, self.db = store, store.second_connection or store
        self._wait_for_the_last = store.meanwhile(lambda: None)
        self._checkpoint: int | None = None
        self._rows: Callable[[], FeatureRows] | None = None
        self._unsure: Ints | None = None  # the keys for which `_rows` may be out of date
        transaction, written = store.kept.pop(RowsBefore, (None, None))
        if store.second_connection and transaction == store.transactions - 1 and written is not None:
            self._rows, self._unsure = self.db.meanwhile(self._found), written

    def of(self, keys: Ints | None = None) -> Callable[[], FeatureRows]:
        """Finds in the background rows that are right for these keys and for the areas. None asks for all."""
        if self._unsure is not None and (keys is None or arrays.among(keys, self._unsure).any()):
            self._rows = self._unsure = None
        self._rows = self._rows or self.db.meanwhile(self._found_after_the_last)
        return self._rows

    def finish(self, written: Ints | None) -> None:
        """Lets the next change set read ahead, given the ascending keys that this one wrote.

        Give None if any of them is or was an area, since that bears on other features.
        """
        self._wait_for_the_last()
        if self._store.second_connection:
            self._store.second_connection.wait()
        if self._checkpoint not in (None, read_iteration(self._store.raw)):
            raise TryLater(
                "DuckDB made a checkpoint while a diff was being applied, so the diff was rolled back.",
                "Run the command again.",
            )
        self._store.kept[RowsBefore] = self._store.transactions, written

    def _found(self) -> FeatureRows:
        if self._checkpoint is None and self.db is not self._store:
            self._checkpoint = read_iteration(self._store.raw)
        return FeatureRows(self._store.index, self.db, self._wait_for_the_last)

    def _found_after_the_last(self) -> FeatureRows:
        self._wait_for_the_last()
        return self._found()
