"""Reads once what a run of small diffs will need, since a query for a few rows costs nearly as much."""

from itertools import accumulate, islice, takewhile
from typing import Self

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.features.areas import Areas
from osm_pipeline.features.dependents import likely_dependents
from osm_pipeline.features.stored_rows import SharedRows, read_stored
from osm_pipeline.ingest.diff_reader import SMALL_DIFFS_AHEAD, ReadDiff
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.file_layout import read_iteration
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.writer import Store

_FEWEST_DIFFS = 4
_MOST_ELEMENTS = 2000  # in one run
_MOST_KEYS = 5000


class SharedReads:
    """For the time of one `Store.overlapping`. A diff reads by itself whatever was not foreseen here."""

    def __init__(self, store: Store) -> None:
        self._store, self._last_sequence = store, -1

    def run_from(self, first: ReadDiff) -> list[ReadDiff]:
        """The diffs from this one on that should now share a read, or none if no new run starts here."""
        if first.diff.sequence <= self._last_sequence:
            return []
        run = list(islice(takewhile(ReadDiff.is_small, first.and_later_ones()), SMALL_DIFFS_AHEAD))
        sizes = accumulate(len(each.changes) for each in run)
        run = run[: sum(size <= _MOST_ELEMENTS for size in sizes)]
        return run if len(run) >= _FEWEST_DIFFS else []

    def read_for(self, run: list[ReadDiff]) -> None:
        """Call it between transactions. It reads nothing if the run would touch too many features."""
        store, self._last_sequence = self._store, run[-1].diff.sequence
        store.kept.pop(SharedRows, None)
        edited = arrays.distinct(*(to_numpy(each.changes["key"]) for each in run))
        keys = likely_dependents(ElementTables(store), edited, store.home.settings.limits.relation_depth)
        if len(keys) <= _MOST_KEYS:
            store.wait()
            checkpoint, rows = read_iteration(store.raw), FeatureRows(store.index)
            shared = store.kept[SharedRows] = SharedRows(keys, read_stored(rows, keys), checkpoint)
            Areas.of(store, rows).read_around(shared.stored[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._store.kept.pop(SharedRows, None)
