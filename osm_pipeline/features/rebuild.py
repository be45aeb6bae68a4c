"""Rebuilds chosen features, or all of them, in bounded batches with their area keys."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.mapped_arrays import MappedArray
from osm_pipeline._util.progress import Progress, silent
from osm_pipeline._util.z_order import z_order
from osm_pipeline.features.areas import Areas, OtherAreas
from osm_pipeline.features.classify import are_closed_ways
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.members import members_of
from osm_pipeline.features.row_inputs import gather, portions
from osm_pipeline.features.rows import FEATURES, build
from osm_pipeline.features.tags import Tags
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, type_of
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows

_BATCH_ELEMENTS = 32_768
_BUILDERS = 2
_FEW_ELEMENTS = 1500
_MANY_BYTES = 8 << 20
_ALL_KEYS = """
    SELECT key FROM internal.current_element
    UNION SELECT feature_key FROM fact_feature
    UNION SELECT feature_key FROM feature_problem WHERE feature_key IS NOT NULL
    UNION {of_the_clipper}
    ORDER BY key
"""

NO_MOVES = pa.schema(dict.fromkeys(("feature_key", "old_area", "new_area"), pa.int64())).empty_table()


@dataclass(frozen=True)
class Batch:
    """What the store should hold for `keys`, which ascend. A key without a row has no feature."""

    keys: Ints
    features: pa.Table
    problems: pa.Table
    outside: Ints  # the features that were built, and that the clipper has left out
    outside_areas: pa.Table  # the administrative areas among them that may give a feature its `area_key`


class RowClipper(Protocol):
    """Chooses which of the built rows the table gets."""

    @property
    def outside_areas(self) -> OtherAreas: ...

    @property
    def listed_keys(self) -> str:
        """A query for the keys that its own tables hold."""

    def clip(self, batch: Batch) -> Batch: ...


class Rebuild:
    """Uses the caller's connection only between batches, so the caller may write each batch as it comes."""

    def __init__(self, tables: ElementTables, mapping: Mapping, clipper: RowClipper) -> None:
        self._tables, self._mapping, self._clipper = tables, mapping, clipper
        self._limits = tables.store.home.settings.limits
        self.all_keys = _ALL_KEYS.format(of_the_clipper=clipper.listed_keys)
        """A query for the keys that `everything` builds."""
        self.rekeyed = NO_MOVES
        """The features that `some` found in another area than before."""
        self.lost_areas = arrays.NO_KEYS
        """The keys among those given to `some` that were areas, and are no longer."""

    def some(self, keys: Ints, stored: FeatureRows, areas: Areas) -> Iterator[Batch]:
        """These ascending, unique keys, and then the features whose area they change."""
        first = keys
        if len(keys) > _BATCH_ELEMENTS:
            were_areas = stored.areas(np.empty((0, 4)), keys)
            boundaries = (_may_be_areas(self._tables.fetch(chunk)) for chunk in _chunks(keys))
            outside = self._clipper.outside_areas.find(np.empty((0, 4)), keys)
            first = arrays.distinct(were_areas, outside, *boundaries)
        held = []
        for batch in self._built(first):
            held.append(batch)
            if sum(each.features.nbytes for each in held) > _MANY_BYTES:
                self._tables.store.index.release_pages()  # these rows, and writing them, need the memory
        areas.read_from(stored, self._clipper.outside_areas)
        boxes = areas.replace(first, _with_outside_areas(held))
        self.lost_areas = areas.lost
        if len(boxes):
            self.rekeyed = areas.rekeyed_within(boxes)
        rest = arrays.distinct(keys, to_numpy(self.rekeyed["feature_key"]))
        held += self._built(rest[~arrays.among(rest, first)]) if len(rest) <= _BATCH_ELEMENTS else []
        done = arrays.distinct(arrays.NO_KEYS, *(batch.keys for batch in held))
        if held:
            held = [_merged(held)]  # which frees the parts
            yield _located(held.pop(), areas)
        for batch in self._built(rest[~arrays.among(rest, done)]):
            yield _located(batch, areas)

    def everything(self, scratch: Path, progress: Progress = silent) -> Iterator[Batch]:
        """Every stored element, and every key that has a row now. No stored feature is trusted.

        Neighbours come together, so that a batch reads few nodes, and a load stores them side by side.
        """
        first, keys = self._keys_by_place(scratch)
        progress("Building features", 0, len(keys))
        areas, done = Areas(), 0
        areas.replace(first, _with_outside_areas(list(self._built(first))))
        for batch in self._built(keys):  # builds the areas again, so that they too come in their place
            yield _located(batch, areas)
            done += len(batch.keys)
            progress("Building features", done, len(keys))
        progress("Building features", len(keys), len(keys))

    def _keys_by_place(self, scratch: Path) -> tuple[Ints, Ints]:
        """The elements that may be areas, which every other row needs. Then all keys, in spatial order."""
        keys, ranks, ordered = (
            MappedArray(scratch / f"{n}.bin", np.int64) for n in ("keys", "ranks", "order")
        )
        for rows in self._tables.store.connection.sql(self.all_keys).to_arrow_reader(_BATCH_ELEMENTS):
            keys.add(to_numpy(rows["key"]))
        all_keys = keys.mapped()
        with ThreadPoolExecutor(_BUILDERS) as pool:
            areas = [arrays.NO_KEYS]
            for places, may_be_areas in pool.map(partial(self._places, all_keys), _chunks(all_keys)):
                ranks.add(places << 31 | np.arange(ranks.size, ranks.size + len(places)))
                areas.append(may_be_areas)
        (all_ranks := ranks.mapped()).sort()
        for chunk in _chunks(all_ranks):
            ordered.add(all_keys[chunk & (1 << 31) - 1])
        return np.concatenate(areas), ordered.mapped()

    def _places(self, all_keys: Ints, keys: Ints) -> tuple[Ints, Ints]:
        """For each key, a place on a Z curve. Also those of the keys that may be areas."""
        tables = self._tables
        elements = tables.fetch(keys)
        kinds = type_of(to_numpy(elements["key"]))
        # A way goes with one of its nodes, and a relation with one of its ways that the store has.
        node_ids = np.where(kinds == NODE, id_of(to_numpy(elements["key"])), _middle_refs(elements))
        ways = self._one_way_of_each(elements.filter(kinds == RELATION), all_keys)
        chosen = arrays.aligned(tables.fetch_refs(arrays.distinct(ways[ways > 0])), "key", ways)[1]
        node_ids[kinds == RELATION] = _middle_refs(chosen)
        located, records = tables.locate(node_ids)
        places = np.zeros(len(keys), np.int64)
        degrees = records[:, :2] * located[:, None] / UNITS_PER_DEGREE
        places[np.searchsorted(keys, to_numpy(elements["key"]))] = z_order(degrees[:, 0], degrees[:, 1], 16)
        return places, _may_be_areas(elements)

    def _one_way_of_each(self, relations: pa.Table, all_keys: Ints) -> Ints:
        """The key of a stored way in each relation or in those below it, or 0.

        Without a place, all routes of routes would be stored together. They are the largest rows, and
        DuckDB would unpack 2,048 of them to read one.
        """
        found = np.zeros(len(relations), np.int64)

        def choose(members: Ints, owners: Ints) -> None:
            usable = np.flatnonzero((type_of(members) == WAY) & arrays.among(members, all_keys))
            first = usable[arrays.starts_of_runs(owners[usable])]
            found[owners[first]] = members[first]

        offsets, members = arrays.ragged(relations["refs"])
        choose(to_numpy(members), arrays.owners_of(offsets))
        rest = np.flatnonzero(found == 0)
        below = members_of(self._tables, relations.take(rest), found[rest] == 0, self._limits.relation_depth)
        choose(below.ways, rest[below.way_owners])
        return found

    def _built(self, keys: Ints) -> Iterator[Batch]:
        return map(self._clipper.clip, self._built_whole(keys))

    def _built_whole(self, keys: Ints) -> Iterator[Batch]:
        work = self._portions(_chunks(keys))
        if len(keys) <= _FEW_ELEMENTS:  # too little work to be worth a thread
            yield from starmap(self._batch, work)
            return
        pending: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(_BUILDERS) as builders:
            for portion in work:
                pending.append(builders.submit(self._batch, *portion))
                if len(pending) > _BUILDERS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _batch(self, keys: Ints, elements: pa.Table) -> Batch:
        rows = build(gather(self._tables, elements, self._mapping, self._limits))
        return Batch(keys, rows.features, rows.problems, arrays.NO_KEYS, rows.features.slice(0, 0))

    def _portions(self, chunks: Iterable[Ints]) -> Iterator[tuple[Ints, pa.Table]]:
        for chunk in map(np.sort, filter(len, chunks)):
            slices = portions(self._tables.fetch(chunk))
            cuts = np.searchsorted(chunk, [each["key"][0].as_py() for each in slices[1:]])
            yield from zip(np.split(chunk, cuts), slices, strict=True)


def _chunks(keys: Ints) -> Iterator[Ints]:
    return (keys[start : start + _BATCH_ELEMENTS] for start in range(0, len(keys), _BATCH_ELEMENTS))


def _may_be_areas(elements: pa.Table) -> Ints:
    keys = to_numpy(elements["key"])
    has_outline = (type_of(keys) == RELATION) | are_closed_ways(elements)
    found: Ints = keys[has_outline & Tags(elements["tags"]).has("boundary", "administrative")]
    return found


def _middle_refs(elements: pa.Table) -> Ints:
    """One reference of each element, or 0 if it has none."""
    offsets, refs = arrays.ragged(elements["refs"])
    middles = np.where(np.diff(offsets) > 0, (offsets[:-1] + offsets[1:]) // 2, -1)
    return np.append(to_numpy(refs), 0)[middles]


def _features_of(batches: list[Batch]) -> pa.Table:
    return pa.concat_tables([FEATURES.empty_table(), *(batch.features for batch in batches)])


def _with_outside_areas(batches: list[Batch]) -> pa.Table:
    return pa.concat_tables([_features_of(batches), *(each.outside_areas for each in batches)])


def _merged(batches: list[Batch]) -> Batch:
    """One batch, since each costs the writer the same few statements however small it is."""
    if len(batches) == 1:
        return batches[0]
    return Batch(
        arrays.distinct(*(batch.keys for batch in batches)),
        _features_of(batches).sort_by("feature_key"),
        pa.concat_tables([batch.problems for batch in batches]).sort_by("feature_key"),
        arrays.distinct(*(batch.outside for batch in batches)),
        pa.concat_tables([batch.outside_areas for batch in batches]),
    )


def _located(batch: Batch, areas: Areas) -> Batch:
    return replace(
        batch, features=arrays.with_columns(batch.features, area_key=areas.covering(batch.features))
    )
