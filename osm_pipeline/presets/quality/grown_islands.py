"""An island is not mended by growing past the check's limit, nor by reaching roads that are cut off too."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from .road_walk import Piece, Walk, within

_BESIDE_M, _BY_THE_SEA_M = 50, 500  # as in road_island.sql
_STEPS_M = 500, 5000  # how far off a larger piece is looked for. The first step spares reading a whole city.
_REDRAWN_DEGREES = 0.0005
_FINDINGS = """
    SELECT feature_key // 10, ST_AsWKB(dropped.geom), ST_AsWKB(own.geom), undone, content ->> 'piece',
           coalesce(content ->> 'found_across_m', content ->> 'across_m')::DOUBLE
    FROM dropped LEFT JOIN scope_feature AS own USING (feature_key)
"""
_ISLAND = pa.schema(
    {
        "feature_key": pa.int64(),
        "piece": pa.int64(),
        "found_across_m": pa.float64(),
        "is_unknown": pa.bool_(),
        "detail": pa.string(),
        "geom": pa.binary(),
    }
)


class _Finding(NamedTuple):
    last_shape: BaseGeometry | None
    road: BaseGeometry | None
    undone: list[int]
    piece: str | None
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
            island = _Island(piece, {way: findings[way] for way in piece.roads if way in findings}, walk)
            rows += island.rows() if island.is_cut_off() else []
    return pa.Table.from_pylist(rows, _ISLAND)


class _Island:
    """A piece that is not the network, with the findings on its roads."""

    def __init__(self, piece: Piece, findings: dict[int, _Finding], walk: Walk) -> None:
        self._piece, self._walk, self._shape = piece, walk, piece.shape
        self._sound = sum(road.is_sound for road in piece.roads.values())
        # A road that has its old connection back is mended, even if that leads only to cut-off roads.
        keys = {way * 10 + 2 for way in piece.roads}
        back = {way for way, each in findings.items() if not keys.isdisjoint(each.undone)}
        self._findings = [each for way, each in findings.items() if way not in back]
        mended = back | {key // 10 for way in back for key in keys.intersection(findings[way].undone)}
        unsound = {way for way, road in piece.roads.items() if road.is_ordinary and not road.is_sound}
        self._at_fault = set() if back and not self._findings else unsound - mended
        sizes = [each.found_across_m for each in self._findings if each.found_across_m is not None]
        self._found_across_m = min(max(sizes, default=piece.across_m), piece.across_m)

    def is_cut_off(self) -> bool:
        if not self._at_fault:
            return False
        is_inland = not len(self._walk.coasts_near(self._shape, _BY_THE_SEA_M))
        if is_inland and not self._sound and len({each.piece for each in self._findings}) <= 1:
            return True  # it has met nothing
        if not is_inland and any(each.undone for each in self._findings):
            # The coast is back, or the road beside it has gone again.
            return self._has_a_larger_neighbour([_BESIDE_M], self._piece.across_m)
        # To outgrow a neighbour is not to join it.
        across_m = self._piece.across_m if self._sound else self._found_across_m
        return self._has_a_larger_neighbour(_STEPS_M, across_m)

    def rows(self) -> list[dict[str, Any]]:
        """Its sound roads get none, since no edit has cut them off."""
        roads = self._piece.roads
        subject = "It meets" if len(roads) == 1 else f"Its {len(roads)} ways meet"
        shapes = {way: roads[way].line for way in sorted(self._at_fault)}
        # One row has the whole piece, so that a change at any part of it has this function asked again.
        shapes[min(shapes)] = self._shape
        common = {
            "piece": min(roads) * 10 + 2,
            "found_across_m": self._found_across_m,
            "is_unknown": any(road.lacks_a_node for road in roads.values()),
            "detail": f"{subject} no other road.",
        }
        return [{"feature_key": way * 10 + 2, **common, "geom": shape.wkb} for way, shape in shapes.items()]

    def _has_a_larger_neighbour(self, steps_m: Iterable[float], across_m: float) -> bool:
        """One that is wider than that, and has more roads than this has sound ones."""
        for metres in steps_m:
            around = self._walk.read_around([self._shape], metres)
            others = {way: road.line for way, road in around.items() if way not in self._piece.roads}
            if not others:
                continue
            ways, lines = np.array([*others]), np.array([*others.values()], object)
            land = self._walk.land_near(self._shape, _BESIDE_M, metres)
            is_near = within(metres, self._shape, lines) & shapely.intersects(land, lines)
            near = map(self._walk.piece_of, ways[is_near | within(_BESIDE_M, self._shape, lines)].tolist())
            if any(each.across_m > across_m and len(each.roads) > self._sound for each in near):
                return True
        return False
