"""Draws the sea in one cell."""

from typing import NamedTuple, cast

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects
from osm_pipeline.products.sea.coast import Coast, Fault

_ASIDE = 1e-8  # degrees, a tenth of a coordinate's last digit
_SAMPLES = (np.arange(32) + 0.5) / 32


class Rings(NamedTuple):
    """Closed coastlines."""

    keys: Ints
    polygons: Objects
    are_clockwise: Flags
    may_be_lakes: Flags  # a way that is tagged as an area is an island, whichever way it runs

    def take(self, rows: Ints | Flags) -> "Rings":
        return Rings(self.keys[rows], self.polygons[rows], self.are_clockwise[rows], self.may_be_lakes[rows])


def split_by(coast: Coast, frame: BaseGeometry, box: Floats) -> BaseGeometry | None:
    """The part of `frame` that lies to the right of the coast. None if no coast runs through it."""
    if not coast.lines:
        return None
    around = box + np.array([-1, -1, 1, 1]) * 1e-3
    lines = shapely.clip_by_rect([*map(shapely.LineString, coast.lines)], *around)
    points, owners = shapely.get_coordinates(
        shapely.get_parts(shapely.intersection(lines, frame)), return_index=True
    )
    is_a_step = (owners[1:] == owners[:-1]) & (points[1:] != points[:-1]).any(axis=1)
    steps, middles = np.diff(points, axis=0)[is_a_step], ((points[1:] + points[:-1]) / 2)[is_a_step]
    if not len(steps):
        return None
    # A loose end goes straight on, out of its cell.
    onwards = [
        shapely.LineString([end, end + heading])
        for end, heading in coast.loose_ends
        if heading.any() and shapely.intersects_xy(frame, *end)
    ]
    faces = shapely.get_parts(shapely.polygonize([shapely.union_all([frame.boundary, *lines, *onwards])]))
    faces = faces[shapely.contains(frame, shapely.point_on_surface(faces))]
    lengths, votes = np.hypot(*steps.T), np.zeros(len(faces))
    to_the_right = steps[:, ::-1] * (1, -1) / lengths[:, None] * _ASIDE
    for sign in (1, -1):
        tree = shapely.STRtree(np.asarray(shapely.points(middles + sign * to_the_right)))
        face, step = tree.query(faces, predicate="contains")
        votes += sign * np.bincount(face, lengths[step], len(faces))
    return shapely.union_all(faces[votes > _ASIDE]) if (np.abs(votes) > _ASIDE).any() else None


def shares_of(sea: BaseGeometry, frame: BaseGeometry, box: Floats) -> list[float | None]:
    """How much of the cell's north, east, south and west side is sea."""
    west, south, east, north = box + np.array([1, 1, -1, -1]) * 10 * _ASIDE
    x, y = west + (east - west) * _SAMPLES, south + (north - south) * _SAMPLES
    shapely.prepare(sea)
    counts = [
        [int(shapely.contains_xy(shape, *side).sum()) for shape in (sea, frame)]
        for side in ((x, north), (east, y), (x, south), (west, y))
    ]
    return [wet / known if known else None for wet, known in counts]


def with_rings(sea: BaseGeometry, rings: Rings) -> tuple[BaseGeometry, list[Fault]]:
    """A ring in water is an island, whichever way it runs. One on land is a lake if it runs clockwise."""
    if not len(rings.keys):
        return sea, []
    polygons, areas = rings.polygons, shapely.area(rings.polygons)
    pairs = shapely.STRtree(polygons).query(polygons)
    pairs = pairs[:, areas[pairs[0]] > areas[pairs[1]]]
    shapely.prepare(polygons[pairs[0]])
    outer, inner = pairs[:, shapely.contains(*polygons[pairs])]
    depths, parents, by_size = (
        np.bincount(inner, minlength=len(areas)),
        np.zeros(len(areas), int),
        np.argsort(-areas[outer]),
    )
    parents[inner[by_size]] = outer[by_size]
    shapely.prepare(sea)
    in_water, are_lakes = shapely.intersects(sea, polygons), np.zeros(len(areas), bool)
    for depth in arrays.distinct(depths).tolist():
        at = depths == depth
        if depth:
            in_water[at] = are_lakes[parents[at]]
        are_lakes |= at & ~in_water & rings.are_clockwise & rings.may_be_lakes
        for chosen, combine in ((at & in_water, shapely.difference), (at & are_lakes, shapely.union)):
            if chosen.any():
                together = cast(BaseGeometry, shapely.multipolygons(shapely.get_parts(polygons[chosen])))
                sea = combine(sea, together if together.is_valid else shapely.union_all(polygons[chosen]))
    wrong = np.flatnonzero(~are_lakes & (rings.are_clockwise | ~in_water)).tolist()
    places = (shapely.get_coordinates(polygons[row])[0] for row in wrong)
    problems = ("reversed" if in_water[row] else "on_land" for row in wrong)
    return sea, [
        Fault(problem, int(rings.keys[row]), *place)
        for problem, row, place in zip(problems, wrong, places, strict=True)
    ]
