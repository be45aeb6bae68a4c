"""Explores the roads and coasts around a place, and reads only as much of the store as that takes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from .road_pieces import METRES_A_DEGREE, NO_ROADS, NOT_ORDINARY, ROADS, lines_of, metres_across

_NETWORK_WAYS = 200  # a piece with more sound roads than this counts as the network
_STRIDE_M = 500
_A_HAIR = 1e-5  # as a share of a segment's length
# A road is sound if it has no finding, and no edit has just made it an ordinary road.
_IN_SCOPE = f"""
    WITH recent AS (
        SELECT feature_key FROM feature_change JOIN change_set USING (change_set_id)
        WHERE change_set_id >= (SELECT min(since) FROM dropped) AND reason <> 'reload'
          AND coalesce(old_subclasses[list_position(old_classes, 'highway')]
                       IN ({NO_ROADS}, {NOT_ORDINARY}), true)),
    listed AS (SELECT way_id, list(node_id) AS nodes FROM scope_way_node GROUP BY way_id)
    SELECT way_id, nodes, ST_AsWKB(geom), ST_NPoints(geom) < len(nodes), is_ordinary,
           is_ordinary AND feature_key NOT IN (FROM recent UNION SELECT feature_key FROM dropped)
    FROM ({ROADS}) JOIN listed USING (way_id) ORDER BY way_id
"""
_COASTS = """
    SELECT ST_AsWKB(geom) FROM scope_feature WHERE osm_type = 'way' AND tags['natural'] = 'coastline'
"""


class Road(NamedTuple):
    nodes: list[int]
    line: BaseGeometry
    lacks_a_node: bool  # so it may go on anywhere
    is_ordinary: bool
    is_sound: bool


@dataclass(frozen=True, eq=False)
class Piece:
    """Roads that are connected, by their ids. Of the network, it has only some."""

    roads: dict[int, Road]
    is_network: bool

    @property
    def shape(self) -> BaseGeometry:
        return shapely.MultiLineString([*shapely.get_parts(self.lines)])

    @property
    def lines(self) -> list[BaseGeometry]:
        return [self.roads[way].line for way in sorted(self.roads)]

    @property
    def across_m(self) -> float:
        return np.inf if self.is_network else float(metres_across(*shapely.total_bounds(self.lines)).round())


class Walk:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._roads: dict[int, Road] = {}
        self._at = defaultdict[int, list[int]](list)
        self._surrounded = set[int]()  # every road that meets one of these has been read
        self._pieces: dict[int, Piece] = {}

    def read_around(self, shapes: list[BaseGeometry], metres: float = _STRIDE_M) -> dict[int, Road]:
        boxes = _boxes_around(shapes, metres)
        self._connection.look_around(boxes, classes=["highway"])
        rows = self._connection.sql(_IN_SCOPE).fetchall()
        lines = lines_of(shapely.from_wkb([row[2] for row in rows]))
        for (way, nodes, _, *flags), line in zip(rows, lines, strict=True):
            if way not in self._roads:
                self._roads[way] = Road(nodes, line, *flags)
                for node in nodes:
                    self._at[node].append(way)
        self._surrounded.update(rows[n][0] for n in shapely.STRtree(lines).query(boxes, "covers")[1])
        return {way: self._roads[way] for way, *_ in rows}

    def coasts_near(self, shape: BaseGeometry, metres: float) -> Any:
        self._connection.look_around([shape], radius_m=metres, classes=["natural"])
        coasts = lines_of(shapely.from_wkb([wkb for (wkb,) in self._connection.sql(_COASTS).fetchall()]))
        return coasts[within(metres, shape, coasts)]

    def land_near(self, shape: BaseGeometry, metres: float, as_far_as_m: float) -> BaseGeometry:
        """Each island or mainland that comes within `metres` of it, but only as far as the other distance."""
        (box,) = _boxes_around([shape], as_far_as_m)
        coasts = self.coasts_near(box, 0)
        faces = shapely.get_parts(shapely.polygonize([shapely.union_all([box.boundary, *coasts])]))
        if len(faces) > 1:
            faces = faces[np.unique(shapely.STRtree(faces).query(_ashore(coasts, box), "within")[1])]
        shapely.prepare(land := shapely.union_all(faces[within(metres, shape, faces)]))
        return land

    def piece_of(self, start: int) -> Piece:
        if start not in self._pieces:
            reached, waiting, sound = {start}, {start}, 0
            while waiting and sound <= _NETWORK_WAYS:
                if not (ways := waiting & self._surrounded):
                    self.read_around([self._roads[way].line for way in waiting])
                    ways = waiting
                nodes = (node for way in ways for node in self._roads[way].nodes)
                further = {way for node in nodes for way in self._at[node]} - reached
                reached, waiting = reached | further, waiting - ways | further
                sound += sum(self._roads[way].is_sound for way in ways)
            piece = Piece({way: self._roads[way] for way in reached}, sound > _NETWORK_WAYS)
            self._pieces |= dict.fromkeys(reached, piece)
        return self._pieces[start]


def _boxes_around(shapes: list[BaseGeometry], metres: float) -> Any:
    bounds = shapely.bounds(np.array(shapes, object))
    up = np.full(len(bounds), metres / METRES_A_DEGREE)
    across = up / np.cos(np.radians(bounds[:, 1]))
    return shapely.box(*(bounds + np.stack([-across, -up, across, up], axis=1)).T)


def _ashore(coasts: Any, box: BaseGeometry) -> Any:
    """A point on the land, which is to the left, for each stretch of these in the box."""
    stretches = shapely.remove_repeated_points(shapely.get_parts(shapely.clip_by_rect(coasts, *box.bounds)))
    start, end = (shapely.get_coordinates(shapely.get_point(stretches, n)) for n in (0, 1))
    return shapely.points((start + end) / 2 + (end - start)[:, ::-1] * [-_A_HAIR, _A_HAIR])


def within(metres: float, shape: BaseGeometry, others: Any) -> Any:
    """For each of `others`, whether it lies so near to `shape`."""
    scale = METRES_A_DEGREE * np.array([np.cos(np.radians(shape.bounds[1])), 1])
    flat = shapely.transform(np.array([shape, *others], object), lambda places: places * scale)
    shapely.prepare(flat[0])
    return shapely.dwithin(flat[0], flat[1:], metres)
