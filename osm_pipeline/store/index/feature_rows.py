"""Finds rows of `fact_feature` by key or by bounding box, and reads them by row id.

A row keeps its id until a checkpoint drops deleted rows before it, which moves it and all later rows down. So
if one row is still where the index has it, every row before it is too. The index is trusted up to such a row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, to_numpy
from osm_pipeline._util.checked_arrays import Arrays
from osm_pipeline.errors import TryLater
from osm_pipeline.store.arrow_views import among_keys
from osm_pipeline.store.boxes import BBOX, box_tree_of, boxes_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.index import box_tree
from osm_pipeline.store.index.files import IndexFiles, Part, left_unmerged
from osm_pipeline.store.live import Store

TAIL_ROWS = 4096  # up to so many new rows are read from the store each time, and more go into a file
PART_ROWS = 1 << 21
PROBED_ROWS = 512
_NAME = "features"
_ROWS = f"""
    SELECT rowid AS row, feature_key, snapshot_key, admin_level IS NOT NULL AS is_area, {", ".join(BBOX)}
    FROM fact_feature WHERE rowid >= {{}}
"""

_Content = dict[str, NDArray[Any]]


class FeatureRows:
    """Knows the rows that the table had when it was made. Make a new one after a commit."""

    def __init__(self, index: IndexFiles) -> None:
        self.db, self._index = index.db, index
        parts = index.parts(_NAME)
        probe = max(parts[-1].first, parts[-1].end - PROBED_ROWS) if parts else 0
        rows = self.db.arrow(f"{_ROWS.format(probe)} LIMIT {PROBED_ROWS + TAIL_ROWS}")
        end = self._confirmed_end(parts[-1], rows) if parts else 0
        if end is None or len(rows) == PROBED_ROWS + TAIL_ROWS:
            with index.committed() as committed:
                parts, end = self._catch_up(committed)
            rows = self.db.arrow(_ROWS.format(end))
        tail = rows.slice(np.searchsorted(to_numpy(rows["row"]), end))
        ends = [*(part.first for part in parts[1:]), end] if parts else []
        # The arrays are mapped now, since a later catching up may remove their files.
        self._parts = [
            (_for_look_ups(index.arrays(part)), part.first, end)
            for part, end in zip(parts, ends, strict=True)
        ]
        if len(tail):
            self._parts.append((_for_look_ups(_content(tail, end)), end, tail["row"][-1].as_py() + 1))

    @staticmethod
    def of(store: Store) -> "FeatureRows":
        """For the products, which share one."""
        return store.shared(_read)

    def of_keys(self, keys: Ints) -> Ints:
        """The ids of the rows of these ascending, unique keys, and of some deleted rows."""
        return self._row_ids(lambda content: content["places"][arrays.matches(keys, content["keys"])])

    def near(self, boxes: Floats, most: int | None = None) -> Ints:
        """The ids of at least all the rows whose bounding box meets one of `boxes`.

        With `most`, each part of the index gives only so many, and prefers large ones.
        """

        def places(content: _Content) -> NDArray[Any]:
            return content["box_places"][
                box_tree.search(content["box_tree"], len(content["keys"]), boxes, most)
            ]

        return self._row_ids(places)

    def areas(self, boxes: Floats, keys: Ints) -> Ints:
        """The ascending keys of at least all the areas that meet these boxes or have these keys."""
        found = [arrays.NO_KEYS]
        for content, _, _ in self._parts:
            if len(leaves := content["area_leaves"]):
                found.append(leaves[box_tree.search(content["area_tree"], len(leaves), boxes)])
                found.append(keys[arrays.among(keys, content["area_keys"])])
        return arrays.distinct(*found)

    def read(self, columns: str, row_ids: Ints, condition: str = "true") -> pa.Table:
        """A join on row ids skips every row group, and every vector, that has none of them."""
        wanted, tables = among_keys("rowid", row_ids, as_join=True)
        return self.db.arrow(f"SELECT {columns} FROM fact_feature WHERE {wanted} AND ({condition})", **tables)

    def read_keys(self, columns: str, keys: Ints, condition: str = "true") -> pa.Table:
        """`columns`, among them `feature_key`, of the rows of these ascending, unique keys."""
        rows = self.read(columns, self.of_keys(keys), condition)
        if not arrays.among(to_numpy(rows["feature_key"]), keys).all():
            self._index.discard()
            raise TryLater(
                "The index did not fit fact_feature, so it was removed. Nothing was changed.",
                "Run the command again. `osm-pipeline reconcile` finds rows that were edited by hand.",
            )
        return rows

    def within(self, boxes: Floats, columns: str = "feature_key", condition: str = "true") -> pa.Table:
        """`columns` and the bounding box of each feature whose box meets one of `boxes`."""
        rows = self.read(f"{columns}, {', '.join(BBOX)}", self.near(boxes), condition)
        return rows.take(arrays.distinct(box_tree_of(boxes).query(shapely.box(*boxes_of(rows).T))[0]))

    def _row_ids(self, places_in: Callable[[_Content], NDArray[Any]]) -> Ints:
        found = [arrays.NO_KEYS]
        for content, first, end in self._parts:
            row_ids = places_in(content).astype(np.int64) + first
            found.append(row_ids[row_ids < end])
        return np.concatenate(found)

    def _confirmed_end(self, part: Part, rows: pa.Table) -> int | None:
        """The id after the last of these rows that is still where `part` has it.

        The key alone proves nothing, since a feature's newer row may have moved into its old row's place.
        """
        content, row_ids = self._index.arrays(part), to_numpy(rows["row"])
        rows = rows.slice(0, np.searchsorted(row_ids, part.end))
        found, positions = arrays.look_up(to_numpy(rows["feature_key"]), content.numbers("keys"))
        row_ids = row_ids[: len(rows)]
        found &= content.numbers("places")[positions] == row_ids - part.first
        found &= to_numpy(rows["snapshot_key"]) <= part.change_set_id
        return int(row_ids[found].max()) + 1 if found.any() else None

    def _catch_up(self, db: Database) -> tuple[list[Part], int]:
        """Indexes the committed rows that are new or have moved. Returns the parts, and where they end."""
        parts, end = self._unmoved_parts(db)
        while len(rows := db.arrow(f"{_ROWS.format(end)} LIMIT {PART_ROWS}")):
            kept = parts[: left_unmerged([part.rows for part in parts], len(rows))]
            span = range(parts[len(kept)].first if kept != parts else end, rows["row"][-1].as_py() + 1)
            if kept != parts:
                rows = db.arrow(f"{_ROWS.format(span.start)} AND rowid < {span.stop}")
            self._index.put(_NAME, kept, span, len(rows), _content(rows, span.start))
            parts, end = self._index.parts(_NAME), span.stop
        return parts, end

    def _unmoved_parts(self, db: Database) -> tuple[list[Part], int]:
        """Probes backwards in widening steps, so it costs little where only the newest rows have moved."""
        parts, step = self._index.parts(_NAME), PROBED_ROWS
        start = parts[-1].end if parts else 0
        while parts:
            start, step = max(parts[-1].first, start - step), step * 2
            if end := self._confirmed_end(parts[-1], db.arrow(f"{_ROWS.format(start)} LIMIT {PROBED_ROWS}")):
                return parts, end
            if start == parts[-1].first:
                parts, step = parts[:-1], PROBED_ROWS
        return [], 0


def _read(store: Store) -> FeatureRows:
    return FeatureRows(store.index)


def _for_look_ups(content: Arrays) -> _Content:
    return {name: content.numbers(name) for name in content}


def _content(rows: pa.Table, first: int) -> Arrays:
    keys, places = to_numpy(rows["feature_key"]), arrays.narrowed(to_numpy(rows["row"]) - first)
    by_key, boxes, is_area = np.argsort(keys), boxes_of(rows), to_numpy(rows["is_area"])
    by_box, all_boxes = box_tree.build(boxes)
    by_area_box, area_boxes = box_tree.build(boxes[is_area])
    content = {
        "keys": keys[by_key],
        "places": places[by_key],  # row ids, counted from the part's first
        "box_tree": all_boxes,
        "box_places": places[by_box],
        "area_keys": np.sort(keys[is_area]),
        "area_tree": area_boxes,
        "area_leaves": keys[is_area][by_area_box],
    }
    return Arrays({name: pa.array(values) for name, values in content.items()})
