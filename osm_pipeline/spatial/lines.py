"""The vertices of lines, and places along them. As in PostGIS, fractions go by the length in degrees."""

import numpy as np
import shapely
from shapely import GeometryType as Kind
from shapely.ops import substring

from osm_pipeline._util.arrays import Floats, Ints, Objects

_NULL = np.array(None)


def vertices(lines: Objects, numbers: Ints) -> Objects:
    """They count from 1, or back from -1."""
    places = np.clip(numbers - (numbers > 0), -(1 << 30), 1 << 30)
    is_there = (shapely.get_type_id(lines) == Kind.LINESTRING) & (numbers != 0)
    return np.where(is_there, shapely.get_point(lines, places), _NULL)


def first_vertices(shapes: Objects) -> Objects:
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    found, firsts = np.unique(owners, return_index=True)
    result = np.full(len(shapes), None)
    result[found] = shapely.points(points[firsts])
    return result


def line_through(shapes: Objects) -> shapely.Geometry | None:
    """Of the points and lines among them. A line's first vertex is not repeated."""
    points: list[list[float]] = []
    usable = shapes[np.isin(shapely.get_type_id(shapes), (Kind.POINT, Kind.LINESTRING, Kind.MULTIPOINT))]
    for shape in usable:
        more = shapely.get_coordinates(shape).tolist()
        points += more[shape.geom_type == "LineString" and points[-1:] == more[:1] :]
    # GEOS has no line of one vertex.
    return shapely.LineString(points * 2 if len(points) == 1 else points) if len(usable) else None


def lines_between(a: Objects, b: Objects) -> list[shapely.Geometry | None]:
    _require("ST_MakeLine", np.concatenate([a, b]), Kind.POINT, Kind.LINESTRING)
    return [*map(line_through, np.stack([a, b], axis=1))]


def substrings(lines: Objects, starts: Floats, ends: Floats) -> list[shapely.Geometry | None]:
    _require("ST_LineSubstring", lines, Kind.LINESTRING)
    if not ((starts >= 0) & (starts <= ends) & (ends <= 1)).all():
        raise ValueError("ST_LineSubstring takes two fractions from 0 to 1, the smaller one first.")
    return [
        None if line.is_empty else substring(line, start, end if line.length else start, normalized=True)
        for line, start, end in zip(lines, starts, ends, strict=True)
    ]


def points_along(lines: Objects, fractions: Floats) -> Objects:
    _require("ST_LineInterpolatePoint", lines, Kind.LINESTRING)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError("ST_LineInterpolatePoint takes a fraction from 0 to 1.")
    result: Objects = shapely.line_interpolate_point(lines, fractions, normalized=True)
    return result


def fractions_along(lines: Objects, points: Objects) -> Floats:
    _require("ST_LineLocatePoint", lines, Kind.LINESTRING)
    _require("The second argument of ST_LineLocatePoint", points, Kind.POINT)
    lengths, is_known = shapely.length(lines), ~(shapely.is_empty(lines) | shapely.is_empty(points))
    along = shapely.line_locate_point(np.where(is_known, lines, _NULL), points)
    result: Floats = (along + (lengths == 0)) / np.where(lengths > 0, lengths, 1)
    return result


def closest_points(a: Objects, b: Objects) -> Objects:
    result: Objects = shapely.get_point(shapely.shortest_line(a, b), 0)
    return result


def merged(shapes: Objects) -> Objects:
    are_lines = np.isin(shapely.get_type_id(shapes), (Kind.LINESTRING, Kind.MULTILINESTRING))
    joined = shapely.line_merge(np.where(are_lines, shapes, np.array(shapely.Point())))
    return np.where(shapely.is_empty(shapes), shapes, joined)


def _require(function: str, shapes: Objects, *kinds: Kind) -> None:
    if len(wrong := shapes[~np.isin(shapely.get_type_id(shapes), kinds)]):
        names = " or ".join(each.name for each in kinds)
        raise ValueError(
            f"{function} takes a {names}, not a {wrong[0].geom_type.upper()}. "
            "Choose the rows by ST_GeometryType, or take the parts with ST_Dump."
        )
