"""The table macro `nearby`, a spatial join.

Each side is cut into pieces, which DuckDB groups by the cells of a grid. Python then joins one cell at a
time. A pair's distance depends on its two shapes alone, so a part of the data gives the same rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, Objects, to_numpy
from osm_pipeline.spatial.local_plane import LocalPlanes, refuse_other_coordinates, with_short_edges
from osm_pipeline.spatial.metres import simple_parts

MOST_METRES = 100_000
_SMALLEST_CELL = 0.1  # degrees
_METRES_A_DEGREE = 110_000  # a little under the shortest
_OVERLAP = 1e-5  # degrees by which the pieces of a polygon overlap, so that no crack opens between them

_CELLS = """
    SELECT piece.cell, list({{'key': feature_key, 'wkb': piece.wkb}}) AS pieces
    FROM (SELECT feature_key, unnest(_nearby_pieces(geom, metres, {is_widened})) AS piece
          FROM (SELECT nearby_input.feature_key::BIGINT AS feature_key, nearby_input.geom
                FROM query_table("{side}") AS nearby_input)
          WHERE feature_key IS NOT NULL)
    GROUP BY piece.cell
"""
MACRO = f"""nearby("left", "right", metres) AS TABLE
    SELECT pair.left_key, pair.right_key, min(pair.distance_m) AS distance_m
    FROM (SELECT unnest(_nearby_pairs(cell, metres, _left_cell.pieces, _right_cell.pieces)) AS pair
          FROM ({_CELLS.format(side="left", is_widened=False)})
               AS _left_cell
          JOIN ({_CELLS.format(side="right", is_widened=True)})
               AS _right_cell USING (cell))
    GROUP BY pair.left_key, pair.right_key
"""


class _Grid:
    """Rows of equal height, with fewer columns towards the poles. A cell is its row × 2³² plus its column."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        metres = to_numpy(column)
        if not ((metres == metres[0]) & (metres >= 0) & (metres <= MOST_METRES)).all():
            raise ValueError(
                f"The last argument of nearby must be one distance, from 0 to {MOST_METRES:,} metres."
            )
        self.metres = float(metres[0])
        self.size = max(_SMALLEST_CELL, self.metres / _METRES_A_DEGREE)

    def cells_of(self, boxes: Floats, is_widened: bool) -> tuple[Ints, Ints]:
        """Each cell that a box meets, or comes within the distance of, and the position of that box."""
        up = is_widened * self.metres / _METRES_A_DEGREE + _OVERLAP  # an edge bows a little on the plane
        south, north = np.clip(boxes[:, 1] - up, -90, 90), np.clip(boxes[:, 3] + up, -90, 90)
        first, last = (((side + 90) // self.size).astype(np.int64) for side in (south, north))
        owners, rows = (
            np.repeat(np.arange(len(boxes)), last - first + 1),
            arrays.spans(first, last - first + 1),
        )
        across = np.minimum(up / np.cos(np.radians(np.maximum(-south, north))), 180)[owners]
        columns = self._columns(rows)
        west, east = boxes[owners, 0] - across, boxes[owners, 2] + across
        first, last = (np.floor((side + 180) / 360 * columns).astype(np.int64) for side in (west, east))
        counts = np.minimum(last - first + 1, columns)
        return rows.repeat(counts) << 32 | arrays.spans(first, counts) % columns.repeat(
            counts
        ), owners.repeat(counts)

    def centres_of(self, cells: Ints) -> Floats:
        rows = cells >> 32
        lon = ((cells & 0xFFFFFFFF) + 0.5) * 360 / self._columns(rows) - 180
        return np.stack([lon, np.minimum((rows + 0.5) * self.size - 90, 90)], axis=1)

    def _columns(self, rows: Ints) -> Ints:
        circle = 360 * np.cos(np.radians((rows + 0.5) * self.size - 90))
        columns: Ints = np.maximum(circle // self.size, 1).astype(np.int64)
        return columns


def _pieces(geom: pa.ChunkedArray, metres: pa.ChunkedArray, is_widened: pa.ChunkedArray) -> pa.Array:
    grid, wkb = _Grid(metres), arrays.contiguous(geom).cast(pa.large_binary())
    shapes = shapely.from_wkb(wkb.to_numpy(zero_copy_only=False))
    refuse_other_coordinates(shapes)
    boxes = shapely.bounds(shapes)
    extents = _extents(boxes)
    is_collection = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    small, large = (
        np.flatnonzero((extents <= grid.size) & ~is_collection),
        np.flatnonzero((extents > grid.size) | is_collection),
    )
    pieces, of_large = _cut(shapes[large], grid)
    cells, rows = grid.cells_of(np.concatenate([boxes[small], shapely.bounds(pieces)]), is_widened[0].as_py())
    owners = np.concatenate([small, large[of_large]])[rows]
    order = np.argsort(owners, kind="stable")
    all_wkb = pa.concat_arrays([wkb.take(small), pa.array(shapely.to_wkb(pieces), pa.large_binary())])
    items = pa.StructArray.from_arrays([cells[order], all_wkb.take(rows[order])], ["cell", "wkb"])
    return arrays.lists_of(arrays.offsets_of(np.bincount(owners, minlength=len(shapes))), items)


def _cut(shapes: Objects, grid: _Grid) -> tuple[Objects, Ints]:
    """Pieces of about a cell's size, and the position of each one's shape."""
    is_invalid = (shapely.get_dimensions(shapes) == 2) & ~shapely.is_valid(shapes)  # GEOS could not cut those
    shapes = shapes.copy()
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid])
    parts, owners = simple_parts(shapes)
    is_line = shapely.get_dimensions(parts) == 1
    # To find what intersects, a line keeps its own vertices, as a new one would lie a hair beside it.
    lines, of_lines = _cut_lines(
        with_short_edges(parts[is_line]) if grid.metres else parts[is_line], grid.size
    )
    found = [(lines, owners[is_line][of_lines])]
    parts, owners = parts[~is_line], owners[~is_line]
    while len(parts):
        boxes = shapely.bounds(parts)
        is_small = _extents(boxes) <= grid.size
        found.append((parts[is_small], owners[is_small]))
        halves = shapely.intersection(np.tile(parts[~is_small], 2), _halves(boxes[~is_small]))
        parts, of_halves = simple_parts(halves, 2)
        owners = np.tile(owners[~is_small], 2)[of_halves]
    return np.concatenate([each for each, _ in found]), np.concatenate([each for _, each in found])


def _cut_lines(lines: Objects, size: float) -> tuple[Objects, Ints]:
    """At each vertex that lies in another square than the one before."""
    points, owners = shapely.get_coordinates(lines, return_index=True)
    is_first = arrays.starts_of_runs(owners)
    is_last = np.roll(is_first, -1)
    x, y = (points // size).T
    starts = np.flatnonzero((is_first | arrays.starts_of_runs(x) | arrays.starts_of_runs(y)) & ~is_last)
    stops = arrays.distinct(starts, np.flatnonzero(is_last))
    counts = stops[np.searchsorted(stops, starts) + 1] - starts + 1
    pieces = shapely.linestrings(
        points[arrays.spans(starts, counts)], indices=np.arange(len(starts)).repeat(counts)
    )
    return np.asarray(pieces, object), owners[starts]


def _halves(boxes: Floats) -> Objects:
    """The first half of each box, and then the second half of each."""
    rows, axis = np.arange(len(boxes)), (boxes[:, 2:] - boxes[:, :2]).argmax(axis=1)
    middle = (boxes[rows, axis] + boxes[rows, axis + 2]) / 2
    first, second = boxes + np.array([-1, -1, 1, 1]), boxes + np.array([-1, -1, 1, 1])
    first[rows, axis + 2], second[rows, axis] = middle + _OVERLAP, middle - _OVERLAP
    halves: Objects = shapely.box(*np.concatenate([first, second]).T)
    return halves


def _extents(boxes: Floats) -> Floats:
    extents: Floats = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    return extents


def _pairs(
    cell: pa.ChunkedArray, metres: pa.ChunkedArray, left: pa.ChunkedArray, right: pa.ChunkedArray
) -> pa.Array:
    grid, found = _Grid(metres), []
    for centre, *sides in zip(grid.centres_of(to_numpy(cell)), left, right, strict=True):
        keys = [to_numpy(side.values.field("key")) for side in sides]
        ours, theirs = (
            shapely.from_wkb(side.values.field("wkb").to_numpy(zero_copy_only=False)) for side in sides
        )
        rows, other_rows, distances = _within(ours, theirs, centre, grid.metres)
        found.append((keys[0][rows], keys[1][other_rows], distances))
    columns = map(np.concatenate, zip(*found, strict=True))
    items = pa.StructArray.from_arrays([*columns], ["left_key", "right_key", "distance_m"])
    return arrays.lists_of(arrays.offsets_of(np.array([len(each[0]) for each in found])), items)


def _within(ours: Objects, theirs: Objects, centre: Floats, metres: float) -> tuple[Ints, Ints, Floats]:
    if metres:
        plane = LocalPlanes(centre[None])
        ours, theirs = (plane.in_metres(with_short_edges(side)) for side in (ours, theirs))
    # GEOS prepares the shapes that ask, which pays for the few and large ones.
    asking, asked = (ours, theirs) if (we_ask := len(ours) < len(theirs)) else (theirs, ours)
    test: dict[str, Any] = (
        {"predicate": "dwithin", "distance": metres + 1e-3} if metres else {"predicate": "intersects"}
    )
    rows, other_rows = shapely.STRtree(asked).query(asking, **test)[:: 1 if we_ask else -1]
    # Rounded, since the last bits must not depend on which side asked, nor on the machine.
    distances = (
        np.round(shapely.distance(ours[rows], theirs[other_rows]), 6) if metres else np.zeros(len(rows))
    )
    near = distances <= metres
    return rows[near], other_rows[near], distances[near]


_PIECES = "STRUCT(key BIGINT, wkb BLOB)[]"
ARROW_FUNCTIONS: dict[str, tuple[Callable[..., pa.Array], list[str], str]] = {
    "_nearby_pieces": (_pieces, ["GEOMETRY", "DOUBLE", "BOOLEAN"], "STRUCT(cell BIGINT, wkb BLOB)[]"),
    "_nearby_pairs": (
        _pairs,
        ["BIGINT", "DOUBLE", _PIECES, _PIECES],
        "STRUCT(left_key BIGINT, right_key BIGINT, distance_m DOUBLE)[]",
    ),
}
