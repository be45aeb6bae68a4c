"""Finds the small pieces of the road network, and follows those that grow without being joined to it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline import product

ACROSS_M = 1000
_METRES_A_DEGREE = 111_700  # the longest, so that no piece is larger than it is taken to be
_NO_ROADS = "'proposed', 'planned', 'abandoned', 'razed', 'platform', 'bus_stop', 'rest_area', 'services'"
# These and squares join roads, but are no findings themselves.
_NOT_ORDINARY = "'construction', 'disused', 'raceway', 'corridor', 'elevator', 'via_ferrata'"


def _roads_in(features: str) -> str:
    return f"""
        SELECT feature_key, osm_id AS way_id, west, south, east, north, geom,
               subclasses[list_position(classes, 'highway')] AS highway,
               area_m2 IS NULL AND highway NOT IN ({_NOT_ORDINARY}) AS is_ordinary
        FROM {features} WHERE osm_type = 'way' AND highway NOT IN ({_NO_ROADS})
    """


_ROADS = _roads_in("scope_feature")
# A way that lacks a node may go on anywhere.
_BOXES = f"""
    SELECT way_id, west, south, east, north, is_ordinary, ST_NPoints(geom) < nodes AS is_cut
    FROM ({_ROADS}) JOIN (SELECT way_id, count(*) AS nodes FROM scope_way_node GROUP BY way_id) USING (way_id)
    ORDER BY way_id
"""
_LINKS = f"""
    WITH road_node AS (SELECT way_id, node_id FROM scope_way_node SEMI JOIN ({_ROADS}) USING (way_id)),
    junction AS (SELECT node_id, min(way_id) AS other FROM road_node GROUP BY node_id HAVING count(*) > 1)
    SELECT DISTINCT way_id AS one, other FROM road_node JOIN junction USING (node_id) WHERE way_id <> other
"""
_SHAPES = f"""
    SELECT ST_AsWKB(geom) AS wkb FROM ({_ROADS}) WHERE way_id IN (SELECT unnest(?::BIGINT[])) ORDER BY way_id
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
    east, north, is_cut = (_most(pieces, roads[name]) for name in ("east", "north", "is_cut"))
    widest = np.cos(np.radians(np.clip(0, south, north)))
    across = _METRES_A_DEGREE * np.hypot((east - west) * widest, north - south)
    small = np.flatnonzero((across <= ACROSS_M) & (is_cut == 0))
    found = connection.sql(_SHAPES, params=[ids[small].tolist()]).to_arrow_table()
    shapes = np.asarray(shapely.from_wkb(found["wkb"].to_pylist()), dtype=object)
    parts, owners = shapely.get_parts(_lines_of(shapes), return_index=True)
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


_ALL_ROADS = _roads_in("fact_feature")
# A road is sound if it was an ordinary one before the change too, and no finding.
_AROUND = f"""
    WITH road AS (
        FROM (FROM ({_ALL_ROADS}) WHERE east >= $1 AND north >= $2 AND west <= $3 AND south <= $4)
        SEMI JOIN box ON west <= e AND east >= w AND south <= n AND north >= s),
    recent AS (
        SELECT feature_key FROM feature_change
        WHERE change_set_id >= (SELECT min(since) FROM dropped)
          AND coalesce(old_subclasses[list_position(old_classes, 'highway')]
                       IN ({_NO_ROADS}, {_NOT_ORDINARY}), true))
    SELECT way_id, ST_AsWKB(geom), is_ordinary,
           is_ordinary AND feature_key NOT IN (FROM recent UNION SELECT feature_key FROM dropped),
           feature_key IN (SELECT feature_key FROM small_road_piece)
    FROM road
"""
# A list of constants is quicker here than a join.
_NODES = "SELECT way_id, list(node_id) FROM way_node WHERE way_id IN ({ways}) GROUP BY way_id"
_OLD_SHAPES = "SELECT DISTINCT ST_AsWKB(geom) FROM dropped WHERE geom NOT NULL"
_NEW_BOXES = "SELECT west, south, east, north FROM fact_feature WHERE feature_key IN ({keys})"
_BY_THE_SEA = "SELECT feature_key // 10 FROM dropped WHERE (content ->> 'is_by_the_sea') = 'true'"
_BESIDE_M = 50
_ISLAND = pa.schema(
    {
        "feature_key": pa.int64(),
        "piece": pa.int64(),
        "is_by_the_sea": pa.bool_(),
        "detail": pa.string(),
        "geom": pa.binary(),
    }
)


class _Road(NamedTuple):
    nodes: list[int]
    shape: BaseGeometry
    is_ordinary: bool
    is_sound: bool
    is_in_a_small_piece: bool


def still_cut_off(dropped: pa.Table, connection: Any) -> pa.Table:
    """The roads of the pieces that have become too large for `road_island`, but meet no sound road."""
    network, rows = _Network(connection), []
    old = [shapely.from_wkb(wkb) for (wkb,) in connection.sql(_OLD_SHAPES).fetchall()]
    new = connection.sql(_NEW_BOXES.format(keys=_listed(dropped["feature_key"].to_pylist()))).fetchall()
    network.read_around([*old, *(shapely.box(*each) for each in new)])
    by_the_sea = {way for (way,) in connection.sql(_BY_THE_SEA).fetchall()}
    # An island's roads may have been split, merged or redrawn, so the walk starts from new ones too.
    starts = {way for way, road in network.roads.items() if not (road.is_sound or road.is_in_a_small_piece)}
    for piece in network.pieces_from(starts):
        is_by_the_sea = bool(piece & by_the_sea)
        is_joined = any(network.roads[way].is_sound for way in piece)
        if is_joined or (is_by_the_sea and not network.is_beside_a_large_piece(piece)):
            continue
        detail = "It meets no other road" if len(piece) == 1 else f"Its {len(piece)} ways meet no other road"
        shapes = {way: network.roads[way].shape for way in sorted(piece) if network.roads[way].is_ordinary}
        # One row has the whole piece, so that a change at any part of it has this function asked again.
        shapes |= dict.fromkeys([*shapes][:1], network.shape_of(piece))
        rows += [
            (way * 10 + 2, min(piece) * 10 + 2, is_by_the_sea, f"{detail}.", shape.wkb)
            for way, shape in shapes.items()
        ]
    return pa.Table.from_pylist([dict(zip(_ISLAND.names, row, strict=True)) for row in rows], _ISLAND)


class _Network:
    """The part of it that has been read. The walk stops at sound roads, so that part stays small."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.roads: dict[int, _Road] = {}

    def read_around(self, shapes: list[BaseGeometry]) -> None:
        own = np.array(shapes, object)
        boxes = shapely.bounds(own) + np.outer(_beside_in_degrees(own), [-1, -1, 1, 1])
        self._connection.register("box", pa.table([*boxes.T], ["w", "s", "e", "n"]))
        extent = [*boxes[:, :2].min(axis=0, initial=180), *boxes[:, 2:].max(axis=0, initial=-180)]
        found = {way: rest for way, *rest in self._connection.execute(_AROUND, extent).fetchall()}
        if unread := found.keys() - self.roads:
            for way, nodes in self._connection.sql(_NODES.format(ways=_listed(unread))).fetchall():
                wkb, *flags = found[way]
                self.roads[way] = _Road(nodes, shapely.from_wkb(wkb), *flags)

    def pieces_from(self, ways: set[int]) -> list[set[int]]:
        """Each as far as its first sound roads."""
        reached, links, waiting = {*ways}, list[tuple[int, int]](), ways
        while waiting:
            self.read_around([self.roads[way].shape for way in waiting])
            at = defaultdict(list)
            for way, road in self.roads.items():
                for node in road.nodes:
                    at[node].append(way)
            found = {(way, other) for way in waiting for node in self.roads[way].nodes for other in at[node]}
            links += found
            further = {other for _, other in found} - reached
            reached |= further
            waiting = {way for way in further if not self.roads[way].is_sound}
        ids, pieces = sorted(reached), defaultdict(set)
        one, other = np.searchsorted(ids, np.reshape(links, (-1, 2))).T
        for way, first in zip(ids, _pieces(len(ids), one, other), strict=True):
            pieces[first].add(way)
        return [*pieces.values()]

    def shape_of(self, piece: set[int]) -> BaseGeometry:
        lines = _lines_of(np.array([self.roads[way].shape for way in sorted(piece)], object))
        return shapely.MultiLineString([*shapely.get_parts(lines)])

    def is_beside_a_large_piece(self, piece: set[int]) -> bool:
        own = self.shape_of(piece)
        large = [
            road.shape for way, road in self.roads.items() if not (road.is_in_a_small_piece or way in piece)
        ]
        return bool(shapely.dwithin(np.array(large, object), own, _beside_in_degrees(own)).any())


def _beside_in_degrees(shapes: Any) -> Any:
    """In those of longitude, which are the shorter ones."""
    return _BESIDE_M / _METRES_A_DEGREE / np.cos(np.radians(shapely.bounds(shapes)[..., 1]))


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _lines_of(shapes: Any) -> Any:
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
