"""Rebuilds chosen features, or all of them, in bounded batches with their area keys."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.mapped_arrays import MappedArray
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline.config.settings import Limits
from osm_pipeline.features.areas import Areas
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.row_inputs import gather
from osm_pipeline.features.rows import FEATURES, Rows, build
from osm_pipeline.model.keys import RELATION, type_of, type_sql
from osm_pipeline.store.elements.tables import ElementTables

_BATCH_ELEMENTS = 32_768
_BATCH_VERTICES = 500_000
_VERTICES_PER_MEMBER = 40
_BUILDERS = 2
# By type, then id: the order in which a load stores elements, so that each read skips most of the table.
_ALL_KEYS = f"""
    FROM (SELECT key FROM internal.element
          UNION SELECT feature_key FROM fact_feature
          UNION SELECT feature_key FROM feature_problem WHERE feature_key IS NOT NULL)
    ORDER BY {type_sql("key")}, key
"""

NO_MOVES = pa.schema(dict.fromkeys(("feature_key", "old_area", "new_area"), pa.int64())).empty_table()


@dataclass(frozen=True)
class Batch:
    """What the store should hold for `keys`, which ascend. A key without a row has no feature."""

    keys: Ints
    features: pa.Table
    problems: pa.Table


class Rebuild:
    """Reads on the caller's connection between batches, so the caller may write each batch as it comes."""

    def __init__(self, tables: ElementTables, mapping: Mapping, limits: Limits) -> None:
        self._tables, self._mapping, self._limits = tables, mapping, limits
        self.rekeyed = NO_MOVES
        """The features that `some` found in another area than before."""

    def some(self, keys: Ints) -> Iterator[Batch]:
        """These ascending, unique keys, and then the features whose area they change."""
        if not len(keys):
            return
        areas = Areas(self._tables.db, stored=True)
        first = keys
        if len(keys) > _BATCH_ELEMENTS:
            first = keys[arrays.among(keys, arrays.distinct(self._boundary_keys(), areas.keys))]
        held = list(self._built(first))
        boxes = areas.replace(first, _features_of(held))
        if len(boxes):
            self.rekeyed = areas.rekeyed_within(boxes)
        rest = arrays.distinct(keys, to_numpy(self.rekeyed["feature_key"]))
        held += self._built(rest[~arrays.among(rest, first)]) if len(rest) <= _BATCH_ELEMENTS else []
        done = arrays.distinct(arrays.NO_KEYS, *(batch.keys for batch in held))
        if held:
            yield _located(_merged(held), areas)
        for batch in self._built(rest[~arrays.among(rest, done)]):
            yield _located(batch, areas)

    def everything(self, scratch: Path, progress: Progress = silent) -> Iterator[Batch]:
        """Every stored element, and every key that has a row now. No stored feature is trusted."""
        self._tables.map_to_files(scratch)
        spool = MappedArray(scratch / "keys.bin", np.int64)
        for rows in self._tables.db.connection.sql(_ALL_KEYS).to_arrow_reader(_BATCH_ELEMENTS):
            spool.add(to_numpy(rows["key"]))
        keys = spool.mapped()
        first = self._boundary_keys()
        progress("Building features", 0, len(keys))
        held = list(self._built(first))
        areas = Areas(self._tables.db, stored=False)
        areas.replace(first, _features_of(held))
        done = len(first)
        while held:
            yield _located(held.pop(0), areas)
        for batch in self._built_in_order(part[~arrays.among(part, first)] for part in _chunks(keys)):
            yield _located(batch, areas)
            done += len(batch.keys)
            progress("Building features", done, len(keys))
        progress("Building features", len(keys), len(keys))

    def _boundary_keys(self) -> Ints:
        """Elements that may be areas. They are built first, as every other row needs them."""
        sql = """SELECT key FROM internal.element
                 WHERE kind > 1 AND tags['boundary'] = 'administrative'
                   AND (kind = 3 OR ref_places[1] = ref_places[-1])"""
        return arrays.distinct(to_numpy(self._tables.db.arrow(sql)["key"]))

    def _built(self, keys: Ints) -> Iterator[Batch]:
        return self._built_in_order(_chunks(keys[np.argsort(type_of(keys), kind="stable")]))

    def _built_in_order(self, chunks: Iterable[Ints]) -> Iterator[Batch]:
        pending: deque[tuple[Ints, Future[Rows]]] = deque()
        with ThreadPoolExecutor(_BUILDERS) as builders:
            for batch_keys, elements in self._portions(chunks):
                inputs = gather(self._tables, elements, self._mapping, self._limits)
                pending.append((batch_keys, builders.submit(build, inputs)))
                if len(pending) > _BUILDERS:
                    yield _finished(*pending.popleft())
            while pending:
                yield _finished(*pending.popleft())

    def _portions(self, chunks: Iterable[Ints]) -> Iterator[tuple[Ints, pa.Table]]:
        for chunk in map(np.sort, filter(len, chunks)):
            elements = self._tables.fetch(chunk)
            present = to_numpy(elements["key"])
            weights = np.diff(arrays.ragged(elements["refs"])[0])
            weights[type_of(present) == RELATION] *= _VERTICES_PER_MEMBER
            cuts = np.flatnonzero(arrays.starts_of_runs(np.cumsum(weights) // _BATCH_VERTICES))[1:]
            parts = np.split(chunk, np.searchsorted(chunk, present[cuts]))
            for part, first, after in zip(parts, [0, *cuts], [*cuts, len(present)], strict=True):
                yield part, elements.slice(first, after - first)


def _chunks(keys: Ints) -> Iterator[Ints]:
    return (keys[start : start + _BATCH_ELEMENTS] for start in range(0, len(keys), _BATCH_ELEMENTS))


def _finished(keys: Ints, building: Future[Rows]) -> Batch:
    rows = building.result()
    return Batch(keys, rows.features, rows.problems)


def _features_of(batches: list[Batch]) -> pa.Table:
    return pa.concat_tables([FEATURES.empty_table(), *(batch.features for batch in batches)])


def _merged(batches: list[Batch]) -> Batch:
    """One batch, since each costs the writer the same few statements however small it is."""
    if len(batches) == 1:
        return batches[0]
    return Batch(
        arrays.distinct(*(batch.keys for batch in batches)),
        _features_of(batches).sort_by("feature_key"),
        pa.concat_tables([batch.problems for batch in batches]).sort_by("feature_key"),
    )


def _located(batch: Batch, areas: Areas) -> Batch:
    return replace(
        batch, features=arrays.with_columns(batch.features, area_key=areas.covering(batch.features))
    )
