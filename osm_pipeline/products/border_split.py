"""Cuts lines and polygons at the borders of areas, for `feature_in_area`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, Objects, to_numpy
from osm_pipeline.features.areas import box_of_changed_edges
from osm_pipeline.spatial import metres
from osm_pipeline.store.boxes import BBOX, boxes_of
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_ROWS_AT_ONCE = 16_384
_COLUMNS = f"feature_key, class_key, length_m, area_m2, {', '.join(BBOX)}, ST_AsWKB(geom) AS wkb"
_MEASURED = "admin_level IS NULL AND class_key <> 'boundary' AND coalesce(length_m, area_m2) IS NOT NULL"


def all_rows(store: Store) -> Iterator[pa.Table]:
    """A load stores neighbours together, so a range of rows meets few areas."""
    stored, end = (
        FeatureRows.of(store),
        store.value("SELECT coalesce(max(rowid), 0) + 1 FROM fact_feature"),
    )
    sql = f"SELECT {_COLUMNS} FROM fact_feature WHERE rowid >= {{}} AND rowid < {{}} AND {_MEASURED}"
    return _split(
        stored,
        (store.arrow(sql.format(start, start + _ROWS_AT_ONCE)) for start in range(0, end, _ROWS_AT_ONCE)),
    )


def rows_for(store: Store, keys: Ints) -> Iterator[pa.Table]:
    stored, chunks = FeatureRows.of(store), np.split(keys, range(_ROWS_AT_ONCE, len(keys), _ROWS_AT_ONCE))
    return _split(stored, (stored.read_keys(_COLUMNS, chunk, _MEASURED) for chunk in chunks))


def where_borders_moved(sides: pa.Table) -> pa.Table:
    """Of an area that had and has an outline, only a box round the edges that differ."""
    changes = defaultdict(list)
    for row, change in enumerate(
        zip(*(sides[name].to_pylist() for name in ("change_set_id", "feature_key")), strict=True)
    ):
        changes[change].append(row)
    outlines, boxes = shapely.from_wkb(sides["wkb"].to_numpy()), boxes_of(sides)
    for rows in changes.values():
        if len(rows) == 2 and not shapely.is_missing(outlines[rows]).any():
            boxes[rows] = next(iter(box_of_changed_edges(*outlines[rows])), np.nan)
    narrowed = arrays.with_columns(sides, wkb=pa.nulls(len(sides)), **dict(zip(BBOX, boxes.T, strict=True)))
    return narrowed.filter(~np.isnan(boxes[:, 0]))


def _split(stored: FeatureRows, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for features in filter(len, batches):
        keys = stored.areas(boxes_of(features), arrays.NO_KEYS)
        areas = stored.read_keys("feature_key, ST_AsWKB(geom) AS wkb", keys, "admin_level IS NOT NULL")
        outlines, shapes = _shapes(areas), _shapes(features)
        shapely.prepare(outlines)
        of_areas, rows = shapely.STRtree(shapes).query(outlines, predicate="intersects")
        pairs = features.select(["feature_key", "class_key", "length_m", "area_m2"]).take(rows)
        is_line = to_numpy(pairs["length_m"].is_valid())
        sizes = to_numpy(pairs["length_m"]) + to_numpy(pairs["area_m2"])
        crossing = ~shapely.covers(outlines[of_areas], shapes[rows])
        inside = shapely.intersection(shapes[rows[crossing]], outlines[of_areas[crossing]])
        sizes[crossing] = np.where(is_line[crossing], metres.lengths(inside), metres.areas(inside))
        sizes = np.round(sizes, 3)
        yield arrays.with_columns(
            pairs,
            area_key=to_numpy(areas["feature_key"])[of_areas],
            length_m=pa.array(sizes, mask=~is_line),
            area_m2=pa.array(sizes, mask=is_line),
        ).filter(sizes > 0)


def _shapes(rows: pa.Table) -> Objects:
    return np.asarray(shapely.from_wkb(rows["wkb"].to_numpy()), object)
