"""The rows of `fact_feature` that a change set may replace.

In a catch-up, a second connection reads them while the previous change set is still being written. That is
safe as long as the two touch different features, and no checkpoint moves rows to other ids in between.
"""

from collections.abc import Callable
from dataclasses import dataclass

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints
from osm_pipeline.errors import TryLater
from osm_pipeline.store.database import Database
from osm_pipeline.store.file_layout import read_iteration
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.writer import Store

_FEW_KEYS = 500  # small diffs go on with the rows that an earlier one found, until they have written so many


@dataclass(frozen=True)
class _Left:
    """What one change set leaves for the next."""

    transaction: int
    written: Ints
    db: Database  # which `rows` read through
    rows: Callable[[], FeatureRows] | None
    unsure: Ints  # all that has been written since those rows were found
    checkpoints: set[int]


class RowsBefore:
    """For one transaction. Make it before that writes to the table."""

    def __init__(self, store: Store) -> None:
        self.store, self.db = store, store.second_connection or store
        self._wait_for_previous_commit = store.meanwhile(lambda: None)
        self._checkpoints: set[int] = set()  # those after which row ids were read; two threads add to it
        self._rows: Callable[[], FeatureRows] | None = None
        self._unsure: Ints | None = None  # the keys for which `_rows` may be out of date
        left: _Left | None = store.kept.pop(RowsBefore, None)
        if left and store.second_connection and left.transaction == store.transactions - 1:
            are_usable = left.db is self.db and left.checkpoints == {read_iteration(store.raw)}
            if are_usable and len(left.unsure) <= _FEW_KEYS:
                self._rows, self._unsure, self._checkpoints = left.rows, left.unsure, {*left.checkpoints}
            else:
                self._rows, self._unsure = self.db.meanwhile(self._find), left.written

    def right_for(self, keys: Ints | None = None) -> FeatureRows:
        """Rows that are right for these keys and for the areas. Without keys, they are right for all."""
        return self.start_finding(keys)()

    def start_finding(self, keys: Ints | None) -> Callable[[], FeatureRows]:
        """Like `right_for`, in the background."""
        if self._unsure is not None and (keys is None or arrays.among(keys, self._unsure).any()):
            self._rows = self._unsure = None
        self._rows = self._rows or self.db.meanwhile(self._find_after_previous_commit)
        return self._rows

    def adopt_ids_from(self, checkpoint: int) -> bool:
        """Whether row ids that were read after that checkpoint still hold. If so, `confirm` covers them."""
        if holds := checkpoint == read_iteration(self.store.raw):
            self._checkpoints.add(checkpoint)
        return holds

    def let_the_next_read_early(self, written: Ints) -> None:
        """Takes the ascending keys that this change set wrote. None of them may be an area, or have been."""
        unsure = written if self._unsure is None else arrays.distinct(self._unsure, written)
        self.store.kept[RowsBefore] = _Left(
            self.store.transactions, written, self.db, self._rows, unsure, self._checkpoints
        )

    def confirm(self) -> None:
        """Call it before the commit. Raises TryLater if the row ids that were read may have gone stale."""
        if second := self.store.second_connection:
            self._wait_for_previous_commit()
            second.wait()
        if self._checkpoints - {read_iteration(self.store.raw)}:
            raise TryLater(
                "DuckDB made a checkpoint while a diff was being applied, so the diff was rolled back.",
                "Run the command again.",
            )

    def _find(self) -> FeatureRows:
        if self.db is not self.store:
            self._checkpoints.add(read_iteration(self.store.raw))
        return FeatureRows(self.store.index, self.db, self._wait_for_previous_commit)

    def _find_after_previous_commit(self) -> FeatureRows:
        self._wait_for_previous_commit()
        return self._find()
