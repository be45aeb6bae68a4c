"""Where a row lies that has no shape of its own, and in which area."""

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, Objects, to_numpy
from osm_pipeline.features.members import with_all_parts
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, WAY, id_of, type_of
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store


def placed(store: Store, rows: pa.Table) -> pa.Table:
    """With a point and an area for each. One whose `wkb` is NULL borrows the shape of its `feature_key`."""
    shapes = np.asarray(shapely.from_wkb(to_numpy(rows["wkb"], None)), dtype=object)
    lacking = shapely.is_missing(shapes) | shapely.is_empty(shapes)
    shapes[lacking] = shapes_of_elements(store, to_numpy(rows["feature_key"])[lacking])
    points = shapely.point_on_surface(shapes)
    return arrays.with_columns(
        rows,
        wkb=pa.array(shapely.to_wkb(shapes), pa.binary()),
        is_borrowed=lacking,
        area_key=_areas_at(store, points),
        lon=pa.array(shapely.get_x(points), from_pandas=True),
        lat=pa.array(shapely.get_y(points), from_pandas=True),
    )


def shapes_of_elements(store: Store, keys: Ints) -> Objects:
    """Each one's feature, or else as much of its ways as the store has, or else None."""
    wanted = arrays.distinct(keys[keys > 0])
    rows = FeatureRows.of(store).read_keys("feature_key, ST_AsWKB(geom) AS wkb", wanted)
    found = dict(zip(rows["feature_key"].to_pylist(), shapely.from_wkb(rows["wkb"].to_pylist()), strict=True))
    if len(others := wanted[[key not in found for key in wanted.tolist()]]):
        found |= _outlines(store.shared(ElementTables), others)
    shapes = np.full(len(keys), None, object)
    shapes[:] = [found.get(key) for key in keys.tolist()]
    return shapes


def node_points(tables: ElementTables, keys: Ints) -> dict[int, tuple[float, float]]:
    """By id, for the nodes among these that have a location."""
    rows = tables.current(arrays.distinct(keys[type_of(keys) == NODE]))
    rows = rows.filter(to_numpy(rows["visible"]) & to_numpy(rows["x"].is_valid()))
    x, y = ((to_numpy(rows[axis]) / UNITS_PER_DEGREE).tolist() for axis in "xy")
    return dict(zip(id_of(to_numpy(rows["key"])).tolist(), zip(x, y, strict=True), strict=True))


def _outlines(tables: ElementTables, keys: Ints) -> dict[int, shapely.Geometry]:
    parts, wholes = with_all_parts(tables, keys)
    points, is_way = node_points(tables, parts), type_of(parts) == WAY
    ways = tables.fetch_refs(arrays.distinct(parts[is_way])).to_pydict()
    lines = {
        key: [points[id] for id in refs if id in points] for key, refs in zip(*ways.values(), strict=True)
    }
    outlines: dict[int, shapely.Geometry] = {}
    for number, key in enumerate(keys.tolist()):
        own = [
            line for way in parts[is_way & (wholes == number)].tolist() if len(line := lines.get(way, [])) > 1
        ]
        if own:
            outlines[key] = shapely.MultiLineString(own)
        elif type_of(key) == NODE and id_of(key) in points:
            outlines[key] = shapely.Point(points[id_of(key)])
    return outlines


def _areas_at(store: Store, points: Objects) -> pa.Array:
    """The key of the smallest administrative area at each."""
    features, placed = FeatureRows.of(store), ~shapely.is_missing(points)
    keys = features.areas(shapely.bounds(points[placed]).reshape(-1, 4), arrays.NO_KEYS)
    columns = "feature_key, admin_level, area_m2, ST_AsWKB(geom) AS wkb"
    areas = features.read_keys(columns, keys, "admin_level NOT NULL").sort_by(
        [("admin_level", "ascending"), ("area_m2", "descending"), ("feature_key", "descending")]
    )
    found, tree = np.zeros(len(points), np.int64), shapely.STRtree(points)
    for key, wkb in zip(areas["feature_key"].to_pylist(), areas["wkb"].to_pylist(), strict=True):
        found[tree.query(shapely.from_wkb(wkb), "covers")] = key  # so the last one wins
    return pa.array(found, mask=found == 0)
