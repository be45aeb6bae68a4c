"""The table `internal.known_area`: where the store lacks nothing, so that a gap there is real.

An extract does not say how it was cut. Its header has a box at most, and its ways trail beyond the cut.
"""

from functools import lru_cache

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.region.zones import Zones
from osm_pipeline.store.live import Store

_NEARLY_ALL, _ENOUGH_BUILDINGS = 0.9, 1000
_WORLD = shapely.box(-180, -90, 180, 90)
_LAST_LOAD = "SELECT max(change_set_id) FROM change_set WHERE reason IN ('initial_load', 'reload', 'history')"
_COUNTS = """
    SELECT count(area_key) >= $share * count(*), count(*) FILTER (class_key = 'building'), count(area_key)
    FROM fact_feature WHERE admin_level IS NULL
"""
# The two outermost buildings in each strip of about 100 m give the same hull as all of them.
_OUTERMOST = """
    SELECT unnest([min(point_lon), max(point_lon)]) AS lon,
           unnest([arg_min(point_lat, point_lon), arg_max(point_lat, point_lon)]) AS lat
    FROM fact_feature WHERE class_key = 'building' GROUP BY round(point_lat, 3)
"""


def known_area(store: Store) -> BaseGeometry:
    """It is worked out once for each load, so that an edit of a boundary moves no finding."""
    loaded_in = store.value(_LAST_LOAD) or 0
    if not (
        outline := store.value("SELECT outline FROM internal.known_area WHERE loaded_in = ?", [loaded_in])
    ):
        outline = (_cut_along(store) & _stated_box(store)).wkb
        store.execute("DELETE FROM internal.known_area")
        store.execute("INSERT INTO internal.known_area VALUES (?, ?)", [loaded_in, outline])
    return _prepared(outline)


@lru_cache(maxsize=1)
def _prepared(outline: bytes) -> BaseGeometry:
    shapely.prepare(shape := shapely.from_wkb(outline))
    return shape


def _stated_box(store: Store) -> BaseGeometry:
    box = store.value("SELECT stated_box FROM internal.store")
    return shapely.box(*box) if box and box[0] < box[2] and box[1] < box[3] else _WORLD


def _cut_along(store: Store) -> BaseGeometry:
    """The region, or the outermost areas if they hold nearly everything, or the hull of the buildings."""
    if zones := Zones.read(store):
        return zones.outline
    is_in_areas, buildings, in_areas = store.rows(_COUNTS, {"share": _NEARLY_ALL})[0]
    if is_in_areas and in_areas:
        outermost = store.arrow("SELECT ST_AsWKB(geom) AS wkb FROM dim_area WHERE parent_key IS NULL")
        return shapely.union_all(shapely.make_valid(shapely.from_wkb(outermost["wkb"].to_pylist())))
    if buildings < _ENOUGH_BUILDINGS:
        return _WORLD
    points = store.arrow(_OUTERMOST)
    return shapely.MultiPoint(
        np.stack([to_numpy(points["lon"]), to_numpy(points["lat"])], axis=1)
    ).convex_hull
