"""Takes shapes apart and puts them together, with PostGIS's results where nothing or little is left."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import shapely
from shapely import GeometryType as Kind

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Objects
from osm_pipeline.spatial.metres import simple_parts

_MULTI: dict[Kind, Callable[..., Any]] = {
    Kind.POINT: shapely.multipoints,
    Kind.LINESTRING: shapely.multilinestrings,
    Kind.POLYGON: shapely.multipolygons,
}


def dumped(shape: shapely.Geometry, path: tuple[int, ...] = ()) -> Iterator[dict[str, Any]]:
    if shapely.get_type_id(shape) >= Kind.MULTIPOINT:
        for number, part in enumerate(shapely.get_parts(shape), start=1):
            yield from dumped(part, (*path, number))
    elif path or not shapely.is_empty(shape):
        yield {"path": path, "wkb": shapely.to_wkb(shape, byte_order=1, flavor="iso")}


def collected(shapes: Objects) -> shapely.Geometry | None:
    shapes = shapes[~shapely.is_missing(shapes)]
    first, *others = {*shapely.get_type_id(shapes).tolist()} or [None]
    if first is None:
        return None
    make = shapely.geometrycollections if others or first not in _MULTI else _MULTI[first]
    return cast(shapely.Geometry, make(shapes))


def envelopes(shapes: Objects) -> Objects:
    """A box without width or height is a line or a point."""
    result, rows = shapes.copy(), ~shapely.is_empty(shapes)
    corners = shapely.bounds(shapes[rows]).reshape(-1, 2, 2)
    sides = (corners[:, 0] < corners[:, 1]).sum(axis=1)
    rings = np.stack([corners[:, [0, 0, 1, 1, 0], 0], corners[:, [0, 1, 1, 0, 0], 1]], axis=2)
    result[rows] = np.choose(
        sides, [shapely.points(corners[:, 0]), shapely.linestrings(corners), shapely.polygons(rings)]
    )
    return result


def hulls(shapes: Objects) -> Objects:
    return np.where(shapely.is_empty(shapes), shapes, shapely.convex_hull(shapes))


def simplified(shapes: Objects, tolerances: Floats) -> Objects:
    """Each line and ring by itself, which GEOS does not do. What collapses goes, and may leave NULL."""
    result, kinds = np.where(shapely.is_empty(shapes), shapes, np.array(None)), shapely.get_type_id(shapes)
    for kind, make_multi in _MULTI.items():
        rows = np.flatnonzero(np.isin(kinds, (kind, Kind[f"MULTI{kind.name}"])))
        parts, owners = simple_parts(shapes[rows])
        parts, owners = _simplified_parts(kind, parts, tolerances[rows[owners]]), rows[owners]
        is_left = ~shapely.is_missing(parts)
        is_single = is_left & (kinds[owners] == kind)
        result[owners[is_single]] = parts[is_single]
        if (of_many := is_left & ~is_single).any():
            make_multi(parts[of_many], indices=owners[of_many], out=result)
    for row in np.flatnonzero((kinds == Kind.GEOMETRYCOLLECTION) & shapely.is_missing(result)):
        members = shapely.get_parts(shapes[row])
        members = simplified(members, np.full(len(members), tolerances[row]))
        if (is_left := ~(shapely.is_missing(members) | shapely.is_empty(members))).any():
            result[row] = shapely.geometrycollections(members[is_left])
    return result


def _simplified_parts(kind: Kind, parts: Objects, tolerances: Floats) -> Objects:
    if kind == Kind.POINT or not len(parts):
        return parts
    if kind == Kind.LINESTRING:
        lines = shapely.simplify(parts, tolerances, preserve_topology=False)
        return np.where(
            (shapely.length(lines) > 0) | (shapely.get_num_points(parts) == 2), lines, np.array(None)
        )
    rings, owners = shapely.get_rings(parts, return_index=True)
    lines = shapely.simplify(_as(shapely.linestrings, rings), tolerances[owners], preserve_topology=False)
    is_left = shapely.get_num_coordinates(lines) >= 4
    is_left &= is_left[arrays.starts_of_runs(owners)][owners]  # a hole goes with its shell
    result = np.full(len(parts), None)
    if is_left.any():
        shapely.polygons(_as(shapely.linearrings, lines[is_left]), indices=owners[is_left], out=result)
    return result


def _as(make: Any, shapes: Objects) -> Objects:
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    result: Objects = make(points, indices=owners)
    return result
