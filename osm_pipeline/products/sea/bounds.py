"""Where the store knows the coast, and the cells into which that place is divided.

That is the region, or else the box in the extract's header. Without such a box, or if it is wider than 180°,
it is the box of the extract's nodes, as far as that lies within about 3° of them.
"""

from functools import lru_cache

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints
from osm_pipeline.ingest.extent import cells_in
from osm_pipeline.products.tiles import grid
from osm_pipeline.store.database import Database

ZOOM, SIDE = 10, 1024
NORTH, EAST, SOUTH, WEST = range(4)
_STEPS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0), (1, -1), (1, 1), (-1, 1), (-1, -1)])
_NEAR_DEGREES = 3
_WORLD = shapely.box(-180, -grid.MAX_LATITUDE, 180, grid.MAX_LATITUDE)
_GIVEN = (
    "SELECT (SELECT outline FROM internal.region_zones), stated_box, extent, coverage FROM internal.store"
)


def bounds_of(db: Database) -> BaseGeometry:
    """The region, or else the box in the extract's header, or else the box of its nodes."""
    outline, stated, extent, coverage = db.rows(_GIVEN)[0]
    return _bounds(outline, tuple(stated or ()), tuple(extent or ()), coverage)


@lru_cache(maxsize=4)
def _bounds(
    outline: bytes | None, stated: tuple[float, ...], extent: tuple[float, ...], coverage: bytes
) -> BaseGeometry:
    if outline:
        return shapely.from_wkb(outline) & _WORLD
    if not np.isfinite(box := stated or extent or (np.nan,)).all() or box[0] >= box[2] or box[1] >= box[3]:
        return shapely.Polygon()
    west, south, east, north = box
    if stated and east - west <= 180:
        return shapely.box(west, south, east, north) & _WORLD
    # A few stray nodes stretch a box, and 180° stretches it round the world.
    near = cells_in(coverage)
    for axis in (0, 1):
        near = np.logical_or.reduce(
            [np.roll(near, by, axis) for by in range(-_NEAR_DEGREES, _NEAR_DEGREES + 1)]
        )
    x, y = np.nonzero(np.diff(near, prepend=False, append=False))
    strips = shapely.union_all(shapely.box(x[::2] - 180, y[::2] - 90, x[::2] - 179, y[1::2] - 90))
    west, east = (-180, 180) if east - west > 180 else (west, east)
    parts = shapely.get_parts(strips.simplify(0) & shapely.box(west, south, east, north) & _WORLD)
    return shapely.MultiPolygon([*parts[shapely.area(parts) > 0]]).normalize()


def cells_within(bounds: BaseGeometry) -> Ints:
    """Ascending."""
    cells = arrays.distinct(
        cells_meeting(shapely.bounds(shapely.get_parts(bounds)[: None if bounds else 0]))[1]
    )
    shapely.prepare(bounds)
    return cells[shapely.intersects(bounds, shapely.box(*boxes_of(cells).T))]


def cells_meeting(boxes: Floats) -> tuple[Ints, Ints]:
    """Each pair of a box's position and a cell."""
    corners = grid.projected_points(boxes[:, [0, 3, 2, 1]].reshape(-1, 2)).reshape(-1, 4)
    windows = grid.windows_of(corners, ZOOM, 1e-6)
    windows[boxes[:, 2] - boxes[:, 0] > 180, ::2] = 0, SIDE - 1  # it may step over 180°
    sizes = grid.sizes_of(windows)
    owners, nth = np.repeat(np.arange(len(boxes)), sizes), arrays.spans(np.zeros_like(sizes), sizes)
    across, down = np.divmod(nth, (windows[:, 3] - windows[:, 1] + 1)[owners])
    return owners, (windows[owners, 0] + across) * SIDE + windows[owners, 1] + down


def boxes_of(cells: Ints) -> Floats:
    """In degrees."""
    x, y = np.divmod(cells, SIDE)
    return grid.in_degrees(np.stack([x, y, x + 1, y + 1], axis=1) / SIDE)


def neighbours_of(cells: Ints) -> Ints:
    """Eight for each, first those that share a side. Beyond a pole, it is the cell itself."""
    x, y = np.divmod(cells[:, None], SIDE)
    neighbours: Ints = (x + _STEPS[:, 0]) % SIDE * SIDE + np.clip(y + _STEPS[:, 1], 0, SIDE - 1)
    return neighbours


def with_neighbours(cells: Ints) -> Ints:
    return arrays.distinct(cells, neighbours_of(cells).ravel())
