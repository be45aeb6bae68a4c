"""Lines and polygons from node locations, with their measures. None stands for no geometry."""

import numpy as np
import shapely
from shapely import GeometryType

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, Objects
from osm_pipeline.features import measures
from osm_pipeline.features.node_paths import Paths
from osm_pipeline.features.polygon_assembler import assemble


def lines(ways: Paths, offsets: Ints, *, always_multi: bool) -> tuple[Objects, Floats]:
    """The known runs of each group of ways, and their length. No segment crosses a missing node."""
    groups = len(offsets) - 1
    geometries = np.full(groups, None, object)
    runs, run_ways = ways.runs()
    if not len(runs):
        return geometries, np.zeros(groups)
    owners = arrays.owners_of(offsets)[run_ways]
    pieces = shapely.from_ragged_array(GeometryType.LINESTRING, runs.degrees, (runs.offsets,))
    multi = always_multi | (np.bincount(owners, minlength=groups)[owners] > 1)
    geometries[owners[~multi]] = pieces[~multi]
    if multi.any():
        shapely.multilinestrings(pieces[multi], indices=owners[multi], out=geometries)
    return geometries, _sums(measures.lengths(runs.degrees, runs.offsets), owners, groups)


def rings(ways: Paths) -> tuple[Objects, Floats]:
    """A polygon from each closed way, and its area. An invalid ring gets a second chance in the assembler."""
    geometries, sizes = np.full(len(ways), None, object), np.zeros(len(ways))
    rows = np.flatnonzero((ways.missing == 0) & (ways.counts >= 4))
    if not len(rows):
        return geometries, sizes
    whole = ways.take(rows)
    offsets = (whole.offsets, np.arange(len(rows) + 1))
    polygons = shapely.from_ragged_array(GeometryType.POLYGON, whole.degrees, offsets)
    geometries[rows], sizes[rows] = (
        shapely.orient_polygons(polygons),
        measures.areas(whole.degrees, whole.offsets),
    )
    invalid = rows[~shapely.is_valid(polygons)]
    if len(invalid):
        mended, sizes[invalid] = multipolygons(ways, invalid, np.arange(len(invalid) + 1))
        single = shapely.get_num_geometries(mended) == 1
        geometries[invalid] = np.where(single, shapely.get_geometry(mended, 0), mended)
    return geometries, sizes


def multipolygons(ways: Paths, members: Ints, offsets: Ints) -> tuple[Objects, Floats]:
    """The area that each group of complete ways encloses, and its size."""
    geometries = assemble(ways, members, offsets)
    return geometries, areas_of(geometries)


def areas_of(geometries: Objects) -> Floats:
    """Of polygons and multipolygons, in square metres."""
    parts, part_owners = shapely.get_parts(geometries, return_index=True)
    outlines, ring_parts = shapely.get_rings(parts, return_index=True)
    sizes = measures.areas(
        shapely.get_coordinates(outlines), arrays.offsets_of(shapely.get_num_coordinates(outlines))
    )
    signs = np.where(arrays.starts_of_runs(ring_parts), 1, -1)
    return _sums(sizes * signs, part_owners[ring_parts], len(geometries))


def _sums(values: Floats, owners: Ints, groups: int) -> Floats:
    return np.bincount(owners, values, groups).astype(np.float64)
