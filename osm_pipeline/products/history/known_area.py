"""The table `internal.known_area`: where the store lacks nothing, so that a gap there is real.

An extract does not say how it was cut. Its header has a box at most, and its ways trail beyond the cut.

So it is taken to cover its outermost administrative areas, within that box. If those hold fewer than nine in
ten buildings and roads, an outline round the buildings is added. The outermost 60 m or so are in doubt,
except along a coast, and where the store has houses or roads beyond them. With under 1,000 buildings there is
no such margin, and a store that its areas do not cover counts as whole everywhere.
"""

from functools import lru_cache

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.lineage.change_sets import last_load
from osm_pipeline.region.zones import Zones
from osm_pipeline.store.live import Store

_NEARLY_ALL, _ENOUGH_BUILDINGS = 0.9, 1000
_TIGHTNESS = 0.1  # with 1 the hull is convex, and takes in what lies between two arms of an extract
_MARGIN_DEGREES = 0.0006  # areas and buildings reach over the cut too
_SEEN_DEGREES = 4 * _MARGIN_DEGREES  # how far along the outline a house beyond it vouches for the data
_WORLD = shapely.box(-180, -90, 180, 90)
# Other things trail far beyond the cut, as the pylons of a power line do.
_COUNTS = """
    SELECT count(area_key) > $share * count(*), count(*) FILTER (class_key = 'building')
    FROM fact_feature WHERE class_key IN ('building', 'highway')
"""
# One for each cell of a grid that has about 300 a side.
_SOME_BUILDINGS = """
    WITH building AS (
        SELECT point_lon AS lon, point_lat AS lat FROM fact_feature WHERE class_key = 'building'),
    grid AS (SELECT greatest(stddev_pop(lon), stddev_pop(lat), 0.001) / 80 AS step FROM building)
    SELECT round(avg(lon), 7) AS lon, round(avg(lat), 7) AS lat FROM building, grid
    GROUP BY floor(lon / step), floor(lat / step) ORDER BY ALL
"""
# An extract has a way only if one of its nodes lies within the cut, so a short one shows where that reaches.
_SHORT_WAYS = """
    SELECT DISTINCT round(point_lon, 4) AS lon, round(point_lat, 4) AS lat FROM fact_feature
    WHERE class_key IN ('building', 'highway') AND osm_type = 'way' AND area_key IS NULL
      AND greatest(east - west, north - south) <= $size
"""
_COASTS = """
    SELECT ST_AsWKB(geom) AS wkb FROM fact_feature WHERE osm_type = 'way' AND tags['natural'] = 'coastline'
"""


def known_area(store: Store) -> BaseGeometry:
    """It is worked out once for each load, so that an edit of a boundary moves no finding."""
    loaded_in = last_load(store)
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
    """The region, or else the outermost areas, with the hull of the buildings if those leave much out."""
    if zones := Zones.read(store):
        return zones.outline
    is_in_areas, buildings = store.rows(_COUNTS, {"share": _NEARLY_ALL})[0]
    if not is_in_areas and buildings < _ENOUGH_BUILDINGS:
        return _WORLD
    outermost = store.arrow("SELECT ST_AsWKB(geom) AS wkb FROM dim_area WHERE parent_key IS NULL")
    parts = [*shapely.make_valid(shapely.from_wkb(to_numpy(outermost["wkb"])))]
    if not is_in_areas:
        points = shapely.MultiPoint(np.stack([*map(to_numpy, store.arrow(_SOME_BUILDINGS).columns)], axis=1))
        parts.append(shapely.concave_hull(points, _TIGHTNESS))
    whole = shapely.union_all(parts)
    if buildings < _ENOUGH_BUILDINGS:  # it would lose too much to the margin
        return whole
    pieces = shapely.get_parts(whole)
    whole = shapely.union_all(pieces[shapely.area(pieces) > 0])
    in_doubt = whole and _in_doubt(store, whole.simplify(_MARGIN_DEGREES / 4))
    return whole - in_doubt.buffer(_MARGIN_DEGREES)


def _in_doubt(store: Store, whole: BaseGeometry) -> BaseGeometry:
    """The stretches of the outline beyond which the store has no houses or roads, and which are no coast."""
    lon, lat = map(to_numpy, store.arrow(_SHORT_WAYS, {"size": _MARGIN_DEGREES}).columns)
    shapely.prepare(beyond := whole.buffer(_SEEN_DEGREES) - whole.buffer(_MARGIN_DEGREES))
    is_beyond = shapely.intersects_xy(beyond, lon, lat)
    seen = shapely.buffer(shapely.points(lon[is_beyond], lat[is_beyond]), _SEEN_DEGREES, quad_segs=3)
    coasts = shapely.from_wkb(to_numpy(store.arrow(_COASTS)["wkb"]))
    coasts = np.where(shapely.area(coasts) > 0, shapely.boundary(coasts), coasts)
    shapely.prepare(outline := whole.boundary)
    near = shapely.simplify(coasts[shapely.dwithin(outline, coasts, _MARGIN_DEGREES)], _MARGIN_DEGREES / 8)
    shores = shapely.buffer(np.asarray(near), _MARGIN_DEGREES / 2, quad_segs=3)
    return outline - shapely.union_all(np.concatenate([seen, shores]))
