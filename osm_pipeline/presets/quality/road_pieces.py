"""Finds the small pieces of the road network."""

from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline import product

ACROSS_M = 1000
METRES_A_DEGREE = 111_700  # the longest, so that no piece is larger than it is taken to be
NO_ROADS = "'proposed', 'planned', 'abandoned', 'razed', 'platform', 'bus_stop', 'rest_area', 'services'"
# These and squares join roads, but are no findings themselves.
NOT_ORDINARY = "'construction', 'disused', 'raceway', 'corridor', 'elevator', 'via_ferrata'"
ROADS = f"""
    SELECT feature_key, osm_id AS way_id, west, south, east, north, geom,
           subclasses[list_position(classes, 'highway')] AS highway,
           area_m2 IS NULL AND highway NOT IN ({NOT_ORDINARY}) AS is_ordinary
    FROM scope_feature WHERE osm_type = 'way' AND highway NOT IN ({NO_ROADS})
"""
# A way that lacks a node may go on anywhere.
_BOXES = f"""
    SELECT way_id, west, south, east, north, is_ordinary, ST_NPoints(geom) < nodes AS lacks_a_node
    FROM ({ROADS}) JOIN (SELECT way_id, count(*) AS nodes FROM scope_way_node GROUP BY way_id) USING (way_id)
    ORDER BY way_id
"""
_LINKS = f"""
    WITH road_node AS (SELECT way_id, node_id FROM scope_way_node SEMI JOIN ({ROADS}) USING (way_id)),
    junction AS (SELECT node_id, min(way_id) AS other FROM road_node GROUP BY node_id HAVING count(*) > 1)
    SELECT DISTINCT way_id AS one, other FROM road_node JOIN junction USING (node_id) WHERE way_id <> other
"""
_SHAPES = f"""
    SELECT ST_AsWKB(geom) AS wkb FROM ({ROADS}) WHERE way_id IN (SELECT unnest(?::BIGINT[])) ORDER BY way_id
"""
_NEAR = {"rule": "halo", "radius_m": ACROSS_M, "classes": ["highway"]}


@product(edges=[{**_NEAR, "columns": ["geom", "subclass"]}, {**_NEAR, "upstream": "way_node"}])
def small_road_piece(scope: pa.Table | None, connection: Any) -> pa.Table:
    """Each road or path whose piece of the network is at most 1 km across.

    `piece` is the key of the piece's first road, which alone has its whole shape in `geom`.
    """
    roads, links = connection.sql(_BOXES).fetchnumpy(), connection.sql(_LINKS).fetchnumpy()
    ids = roads["way_id"]
    pieces = _pieces(len(ids), np.searchsorted(ids, links["one"]), np.searchsorted(ids, links["other"]))
    west, south = (-_most(pieces, -roads[side]) for side in ("west", "south"))
    east, north, lacks_a_node = (_most(pieces, roads[name]) for name in ("east", "north", "lacks_a_node"))
    across = metres_across(west, south, east, north)
    small = np.flatnonzero((across <= ACROSS_M) & (lacks_a_node == 0))
    found = connection.sql(_SHAPES, params=[ids[small].tolist()]).to_arrow_table()
    shapes = np.asarray(shapely.from_wkb(found["wkb"].to_pylist()), dtype=object)
    parts, owners = shapely.get_parts(lines_of(shapes), return_index=True)
    _, numbers, counts = np.unique(pieces[small], return_inverse=True, return_counts=True)
    order = np.argsort(numbers[owners], kind="stable")
    wholes = shapely.multilinestrings(parts[order], indices=numbers[owners][order]) if len(small) else parts
    return pa.table(
        {
            "feature_key": pa.array(ids[small] * 10 + 2, pa.int64()),
            "piece": pa.array(ids[pieces[small]] * 10 + 2, pa.int64()),
            "ways": pa.array(counts[numbers], pa.int64()),
            "is_ordinary": pa.array(roads["is_ordinary"][small], pa.bool_()),
            "across_m": pa.array(across[small].round(), pa.float64()),
            "geom": pa.array(shapely.to_wkb(wholes)[numbers], pa.binary(), mask=pieces[small] != small),
        }
    )


def metres_across(west: Any, south: Any, east: Any, north: Any) -> Any:
    widest = np.cos(np.radians(np.clip(0, south, north)))
    return METRES_A_DEGREE * np.hypot((east - west) * widest, north - south)


def lines_of(shapes: Any) -> Any:
    return np.where(shapely.get_dimensions(shapes) == 2, shapely.boundary(shapes), shapes)


def _pieces(count: int, one: Any, other: Any) -> Any:
    """For each road, the first of those that it is connected to."""
    first = np.arange(count)
    while (apart := first[one] != first[other]).any():
        one, other = one[apart], other[apart]
        np.minimum.at(first, np.maximum(first[one], first[other]), np.minimum(first[one], first[other]))
        while (first[first] != first).any():
            first = first[first]
    return first


def _most(pieces: Any, values: Any) -> Any:
    """For each road, the greatest value in its piece."""
    most = np.full(len(pieces), -np.inf)
    np.maximum.at(most, pieces, values)
    return most[pieces]
