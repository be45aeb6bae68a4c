"""Measures and buffers in metres, for arrays of shapes in longitude and latitude."""

import numpy as np
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, Objects
from osm_pipeline._util.world import within_the_world
from osm_pipeline.features import geometry, measures
from osm_pipeline.spatial.local_plane import LocalPlanes, refuse_other_coordinates, with_short_edges

_SEGMENTS_IN_A_QUARTER = 32  # of a buffer's circle, whose radius is then right within 0.03 %


def lengths(shapes: Objects) -> Floats:
    """Of the lines in each."""
    refuse_other_coordinates(shapes)
    lines, owners = simple_parts(shapes, 1)
    offsets = arrays.offsets_of(shapely.get_num_coordinates(lines))
    sizes = measures.lengths(shapely.get_coordinates(lines), offsets)
    return np.bincount(owners, sizes, len(shapes)).astype(np.float64)


def areas(shapes: Objects) -> Floats:
    """Of the polygons in each."""
    refuse_other_coordinates(shapes)
    polygons, owners = simple_parts(shapes, 2)
    return np.bincount(owners, geometry.areas_of(polygons), len(shapes)).astype(np.float64)


def distances(a: Objects, b: Objects) -> Floats:
    """NaN where either is empty. The nearest points are found on a plane, and measured on the ellipsoid."""
    refuse_other_coordinates(np.concatenate([a, b]))
    result = np.where(shapely.is_empty(a) | shapely.is_empty(b), np.nan, 0)
    rows = np.flatnonzero((result == 0) & ~shapely.intersects(a, b))
    a, b = a[rows], b[rows]
    planes = LocalPlanes.around(np.where(shapely.length(a) <= shapely.length(b), a, b))
    links = shapely.shortest_line(*(planes.in_metres(_outlines(side)) for side in (a, b)))
    ends = shapely.get_coordinates(planes.in_degrees(links))
    result[rows] = measures.lengths(ends, np.arange(0, len(ends) + 1, 2))
    return result


def buffers(shapes: Objects, metres: Floats) -> Objects:
    refuse_other_coordinates(shapes)
    planes = LocalPlanes.around(shapes)
    flat = planes.in_metres(with_short_edges(shapes))
    result = planes.in_degrees(shapely.buffer(flat, metres, quad_segs=_SEGMENTS_IN_A_QUARTER))
    for row in np.flatnonzero((np.abs(shapely.bounds(result)[:, ::2]) > 180).any(axis=1)):
        result[row] = within_the_world(shapely.make_valid(result[row]))
    return result


def simplified(shapes: Objects, metres: Floats) -> Objects:
    """Longitudes are stretched to metres and back, so the vertices that stay are not moved."""
    refuse_other_coordinates(shapes)
    squeeze = np.maximum(
        np.cos(np.radians(np.nan_to_num(shapely.bounds(shapes)[:, 1::2].mean(axis=1)))), 1e-6
    )

    def stretched(each: Objects, factors: Floats) -> Objects:
        points, owners = shapely.get_coordinates(each, return_index=True)
        points[:, 0] *= factors[owners]
        moved: Objects = shapely.set_coordinates(each.copy(), points)
        return moved

    degrees = np.degrees(metres / measures.RADIUS_M)
    return stretched(shapely.simplify(stretched(shapes, squeeze), degrees), 1 / squeeze)


def simple_parts(shapes: Objects, dimension: int | None = None) -> tuple[Objects, Ints]:
    """The points, lines and polygons that the shapes consist of, each with the position of its shape."""
    parts, owners = shapes, np.arange(len(shapes))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, of_parts = shapely.get_parts(parts, return_index=True)
        owners = owners[of_parts]
    wanted = ~shapely.is_empty(parts) & (dimension is None or shapely.get_dimensions(parts) == dimension)
    return parts[wanted], owners[wanted]


def _outlines(shapes: Objects) -> Objects:
    """A polygon that holds the far side of the world would be turned inside out on the plane."""
    is_area = np.isin(
        shapely.get_type_id(shapes), (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
    )
    result = shapes.copy()
    result[is_area] = shapely.boundary(shapes[is_area])
    return with_short_edges(result)
