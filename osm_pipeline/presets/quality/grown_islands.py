"""An island is not mended by growing past the check's limit, nor by reaching roads that are cut off too."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from .road_pieces import NO_ROADS, lines_of
from .road_walk import Piece, Walk, within

_BESIDE_M, _BY_THE_SEA_M = 50, 500  # as in road_island.sql
# How far off a larger piece is looked for, in steps. By the sea, a far one may be another island's pier.
_STEPS_INLAND_M, _STEPS_BY_THE_SEA_M = (1000, 5000), (1000,)
_TOUCHING_M, _REDRAWN_DEGREES = 5, 0.0005
_FINDINGS = """
    SELECT feature_key // 10, ST_AsWKB(dropped.geom), ST_AsWKB(own.geom), found_from, found_in,
           (content ->> 'is_by_the_sea')::BOOLEAN, (content ->> 'found_across_m')::DOUBLE
    FROM dropped LEFT JOIN scope_feature AS own USING (feature_key)
"""
_REPLACED_ROADS = f"""
    SELECT ST_AsWKB(geom) FROM feature_history
    WHERE closed_by BETWEEN ? AND ? AND osm_type = 'way' AND geom && ST_GeomFromWKB(?)
      AND subclasses[list_position(classes, 'highway')] NOT IN ({NO_ROADS})
"""
_ISLAND = pa.schema(
    {
        "feature_key": pa.int64(),
        "piece": pa.int64(),
        "is_by_the_sea": pa.bool_(),
        "found_across_m": pa.float64(),
        "is_unknown": pa.bool_(),
        "detail": pa.string(),
        "geom": pa.binary(),
    }
)


class _Finding(NamedTuple):
    """A removal empties its last shape and its values."""

    last_shape: BaseGeometry | None
    road: BaseGeometry | None
    found_from: int | None
    found_in: int
    was_by_the_sea: bool | None
    found_across_m: float | None


def still_cut_off(dropped: pa.Table, connection: Any) -> pa.Table:
    findings = {
        way: _Finding(shapely.from_wkb(last), shapely.from_wkb(road), *rest)
        for way, last, road, *rest in connection.sql(_FINDINGS).fetchall()
    }
    places = [*{shape for each in findings.values() for shape in (each.last_shape, each.road) if shape}]
    walk, tree, rows = Walk(connection), shapely.STRtree(places), []
    # An island's roads may have been split, merged or redrawn, so the walk starts from new ones too.
    starts = [
        way
        for way, road in walk.read_around(places).items()
        if road.is_ordinary and not road.is_sound and len(tree.query(road.line, "dwithin", _REDRAWN_DEGREES))
    ]
    for piece in dict.fromkeys(map(walk.piece_of, starts)):
        if not piece.is_network:
            island = _Island(piece, [findings[way] for way in piece.roads if way in findings], walk)
            rows += island.rows() if island.is_cut_off(connection) else []
    return pa.Table.from_pylist(rows, _ISLAND)


class _Island:
    def __init__(self, piece: Piece, findings: list[_Finding], walk: Walk) -> None:
        self._piece, self._findings, self._walk, self._shape = piece, findings, walk, piece.shape
        self._sound = [road.line for road in piece.roads.values() if road.is_sound]
        self._coasts = walk.coasts_near(self._shape, _BY_THE_SEA_M)
        sizes = [each.found_across_m for each in findings if each.found_across_m is not None]
        self._found_across_m = min(max(sizes, default=piece.across_m), piece.across_m)

    def is_cut_off(self, connection: Any) -> bool:
        if self._sound and self._has_its_roads_back(connection):
            return False
        if not len(self._coasts):
            return not self._sound or self._has_a_neighbour(_STEPS_INLAND_M, self._piece.across_m)
        if self._has_the_coast_come():  # so the check now takes it for a real island
            return self._has_a_neighbour([_BESIDE_M], self._piece.across_m)
        # To outgrow the piece beside it is not to join it.
        across_m = self._piece.across_m if self._sound else self._found_across_m
        return self._has_a_neighbour(_STEPS_BY_THE_SEA_M, across_m)

    def rows(self) -> list[dict[str, Any]]:
        """None for a sound road, which no edit has cut off."""
        roads = self._piece.roads
        detail = (
            "It meets no other road." if len(roads) == 1 else f"Its {len(roads)} ways meet no other road."
        )
        shapes = {
            way: road.line for way, road in sorted(roads.items()) if road.is_ordinary and not road.is_sound
        }
        # One row has the whole piece, so that a change at any part of it has this function asked again.
        shapes[min(shapes)] = self._shape
        common = {
            "piece": min(roads) * 10 + 2,
            "is_by_the_sea": bool(len(self._coasts)),
            "found_across_m": self._found_across_m,
            "is_unknown": any(road.is_cut for road in roads.values()),
            "detail": detail,
        }
        return [{"feature_key": way * 10 + 2, **common, "geom": shape.wkb} for way, shape in shapes.items()]

    def _has_its_roads_back(self, connection: Any) -> bool:
        """Whether it is joined as before it was found, if only to roads that are cut off themselves."""
        spans = {(each.found_from, each.found_in) for each in self._findings if each.found_from}
        found = [connection.execute(_REPLACED_ROADS, [*span, self._shape.wkb]).fetchall() for span in spans]
        replaced = lines_of(shapely.from_wkb([wkb for rows in found for (wkb,) in rows]))
        own = shapely.GeometryCollection(
            [each.line for each in self._piece.roads.values() if not each.is_sound]
        )
        lost = shapely.GeometryCollection([*replaced[within(_TOUCHING_M, own, replaced)]])
        if lost.is_empty or not within(_TOUCHING_M, lost, self._sound).any():
            return False
        return bool(within(_TOUCHING_M, self._shape, shapely.points(shapely.get_coordinates(lost))).all())

    def _has_the_coast_come(self) -> bool:
        inland = {each.last_shape for each in self._findings if each.last_shape and not each.was_by_the_sea}
        return any(within(_BY_THE_SEA_M, shape, self._coasts).any() for shape in inland)

    def _has_a_neighbour(self, steps_m: Iterable[float], across_m: float) -> bool:
        """Whether a piece that is wider than that lies beside it, or farther off on the same land."""
        middle = shapely.get_point(shapely.shortest_line(self._shape, self._shape.centroid), 0)
        for metres in steps_m:
            around = self._walk.read_around([self._shape], metres)
            lines = {way: road.line for way, road in around.items() if way not in self._piece.roads}
            ways, shapes = np.array([*lines], int), np.array([*lines.values()], object)
            coasts = shapely.STRtree(self._walk.coasts_near(self._shape.envelope, metres))
            is_near = within(metres, self._shape, shapes)
            is_near[coasts.query(shapely.shortest_line(middle, shapes), "intersects")[0]] = False
            is_near |= within(_BESIDE_M, self._shape, shapes)
            if any(self._walk.piece_of(way).across_m > across_m for way in ways[is_near].tolist()):
                return True
        return False
