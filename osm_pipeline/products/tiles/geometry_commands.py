"""Turns clipped geometries into the drawing commands of a vector tile, whole arrays at a time."""

from functools import cache

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects
from osm_pipeline.products.tiles.style import EXTENT

POINT, LINE, POLYGON = 1, 2, 3  # the format's geometry types
_MOVE_TO, _LINE_TO, _CLOSE_PATH = 1, 2, 15
_SINGLE = {
    POINT: shapely.GeometryType.POINT,
    LINE: shapely.GeometryType.LINESTRING,
    POLYGON: shapely.GeometryType.POLYGON,
}


def draw(
    shapes: Objects, kind: int, zoom: int, corners: Ints, *, snaps: bool = False
) -> tuple[Ints, pa.Array]:
    """Which shapes survive rounding to whole units, and the commands of each of those.

    `shapes` are all of one kind, in the world's square. `corners` has the x and y of each one's tile.
    """
    scales = np.full(len(shapes), scale := float(EXTENT << zoom))
    if kind == POLYGON:
        shapes, doubtful = shapes.copy(), ~_round_to_convex(shapes, scale)
        shapes[doubtful], scales[doubtful] = _rounded_and_valid(shapes[doubtful], scale, snaps), 1
    paths, owners, outer = _paths_of(shapes, kind)
    counts = shapely.get_num_coordinates(paths).astype(np.int64)
    points = np.rint(shapely.get_coordinates(paths) * np.repeat(scales[owners], counts)[:, None]).astype(
        np.int64
    )
    x = points[:, 0] - np.repeat(corners[owners, 0] * EXTENT, counts)
    y = points[:, 1] - np.repeat(corners[owners, 1] * EXTENT, counts)

    starts = arrays.offsets_of(counts)[:-1]
    moved = arrays.starts_of_runs(x) | arrays.starts_of_runs(y)
    moved[starts] = True
    distinct = np.add.reduceat(moved, starts, dtype=np.int64)
    drawn = distinct >= (1, 2, 4)[kind - 1]
    moved &= np.repeat(drawn, counts)
    x, y, counts, owners = x[moved], y[moved], distinct[drawn], owners[drawn]
    if kind == POLYGON:
        order = _wound(x, y, counts, outer[drawn])
        x, y, counts = x[order], y[order], counts - 1
    return _commands(x, y, counts, owners, kind)


@cache
def whole_tile(buffer: int, *, as_clipped: bool) -> bytes:
    """The commands of a polygon that covers a tile and its buffer. Clipping starts at another corner."""
    box = np.array([-buffer, -buffer, EXTENT + buffer, EXTENT + buffer]) / EXTENT
    square = [
        shapely.clip_by_rect(shapely.box(*box * 2 + (-1, -1, 0, 0)), *box)
        if as_clipped
        else shapely.box(*box)
    ]
    commands: bytes = draw(np.asarray(square), POLYGON, 0, np.zeros((1, 2), np.int64))[1][0].as_py()
    return commands


def _round_to_convex(polygons: Objects, scale: float) -> Flags:
    """Those that become a triangle or a convex quadrangle. Most do, and GEOS need not check them."""
    counts, are_convex = shapely.get_num_coordinates(polygons), np.zeros(len(polygons), bool)
    for count in (4, 5):  # too few for a hole or a second part
        corners = np.rint(shapely.get_coordinates(polygons[counts == count]) * scale).astype(np.int64)
        x, y = np.diff(corners.reshape(-1, count, 2), axis=1).T
        turns = x * np.roll(y, 1, axis=0) - y * np.roll(x, 1, axis=0)
        are_convex[counts == count] = (turns > 0).all(axis=0) | (turns < 0).all(axis=0)
    return are_convex


def _rounded_and_valid(polygons: Objects, scale: float, snaps: bool) -> Objects:
    """Rounding can make a ring cross itself, which the format forbids.

    `snaps` mends that in half the time, but with other bytes than the files of `vector_tiles` have.
    """
    points: Floats = np.rint(shapely.get_coordinates(polygons) * scale)
    rounded: Objects = shapely.set_coordinates(polygons.copy(), points)
    broken = ~shapely.is_valid(rounded)
    if snaps and len(sound := np.flatnonzero(broken)[shapely.is_valid(polygons[broken])]):
        scaled = shapely.transform(polygons[sound], lambda each: each * scale)
        rounded[sound], broken[sound] = shapely.set_precision(scaled, 1), False
    mended = shapely.make_valid(rounded[broken], method="structure", keep_collapsed=False)
    rounded[broken] = shapely.set_precision(mended, 1)
    return rounded


def _paths_of(shapes: Objects, kind: int) -> tuple[Objects, Ints, Flags]:
    """Every point, line or ring, in order, with its shape and whether it is an outer ring."""
    # Taking a shape apart copies it, and most need none of that.
    whole = (shapely.get_type_id(shapes) == _SINGLE[kind]) & (shapely.get_num_interior_rings(shapes) == 0)
    parts, part_owners = shapely.get_parts(shapes[~whole], return_index=True)
    wanted = shapely.get_type_id(parts) == _SINGLE[kind]
    parts, part_owners = parts[wanted], np.flatnonzero(~whole)[part_owners[wanted]]
    part_outer = np.ones(len(parts), bool)
    if kind == POLYGON:
        parts, polygons = shapely.get_rings(parts, return_index=True)
        part_owners, part_outer = part_owners[polygons], arrays.starts_of_runs(polygons)
    paths = np.concatenate([shapes[whole], parts])
    owners = np.concatenate([np.flatnonzero(whole), part_owners])
    outer = np.concatenate([np.ones(whole.sum(), bool), part_outer])
    order = np.argsort(owners, kind="stable")
    order = order[~shapely.is_empty(paths[order])]
    return paths[order], owners[order], outer[order]


def _wound(x: Ints, y: Ints, counts: Ints, outer: Flags) -> Ints:
    """The closed rings' points without the last, in the order that gives outer rings a positive area."""
    offsets = arrays.offsets_of(counts)
    running = arrays.offsets_of(x[:-1] * y[1:] - x[1:] * y[:-1])
    backwards = (running[offsets[1:] - 1] > running[offsets[:-1]]) != outer
    steps = arrays.spans(np.zeros_like(counts), counts - 1)
    firsts = np.where(backwards, offsets[1:] - 1, offsets[:-1])
    order: Ints = np.repeat(firsts, counts - 1) + steps * np.repeat(np.where(backwards, -1, 1), counts - 1)
    return order


def _commands(x: Ints, y: Ints, counts: Ints, owners: Ints, kind: int) -> tuple[Ints, pa.Array]:
    """Each path is MoveTo and a point, then LineTo and the other points, then ClosePath if it is a ring."""
    first_paths = np.flatnonzero(arrays.starts_of_runs(owners))
    if kind == POINT:  # all of a shape's points follow one MoveTo
        counts, owners = np.diff(first_paths, append=len(owners)), owners[first_paths]
        first_paths = np.arange(len(owners))
    point_starts = arrays.offsets_of(counts)[:-1]
    offsets = arrays.offsets_of(2 * counts + kind)
    values = np.empty(offsets[-1], np.int64)
    values[offsets[:-1]] = (counts if kind == POINT else 1) << 3 | _MOVE_TO
    if kind != POINT:
        values[offsets[:-1] + 3] = (counts - 1) << 3 | _LINE_TO
    if kind == POLYGON:
        values[offsets[1:] - 1] = _CLOSE_PATH
    positions = 2 * np.arange(len(x)) + np.repeat(offsets[:-1] + 2 - 2 * point_starts, counts)
    positions[slice(None) if kind == POINT else point_starts] -= 1
    from_corner = point_starts[first_paths]
    for axis, along in enumerate((x, y)):
        steps = np.diff(along, prepend=0)
        steps[from_corner] = along[from_corner]
        values[positions + axis] = varints.zigzag(steps)
    return owners[first_paths], varints.encode(values, np.append(offsets[first_paths], offsets[-1]))
