"""The Web Mercator tile grid. The world is the unit square, with y counted from the north."""

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, Objects

Bounds = tuple[float, float, float, float]  # west, south, east and north
MAX_LATITUDE = 85.0511287798066
LAYER_BITS = 16  # a slot, one layer of one tile, is `tile << LAYER_BITS | layer`
LAYER_MASK = (1 << LAYER_BITS) - 1
OUTWARDS = np.array([-1, -1, 1, 1])  # for the four sides of a box
_AXIS_BITS = 20
_AXIS_MASK = (1 << _AXIS_BITS) - 1
_STEPS = 2.0**36  # far finer than OSM's coordinates, and coarse enough to hide a machine's last bits


def tile_ids(zoom: int | Ints, x: Ints, y: Ints) -> Ints:
    """One number for each tile, ordered by zoom, x and y."""
    return (zoom << _AXIS_BITS | x) << _AXIS_BITS | y


def zxy(tiles: Ints) -> tuple[Ints, Ints, Ints]:
    return tiles >> 2 * _AXIS_BITS, tiles >> _AXIS_BITS & _AXIS_MASK, tiles & _AXIS_MASK


def label(tile: int) -> str:
    return "/".join(str(axis[0]) for axis in zxy(np.array([tile])))


def runs_of(tiles: Ints) -> pa.Table:
    """Sorted tiles as runs down a column."""
    starts = arrays.starts_of_runs(tiles - np.arange(len(tiles)))
    zoom, x, first_y = zxy(tiles[starts])
    return pa.table({"z": zoom, "x": x, "first_y": first_y, "last_y": zxy(tiles[np.roll(starts, -1)])[2]})


def projected(shapes: Objects) -> Objects:
    moved: Objects = shapely.set_coordinates(shapes.copy(), projected_points(shapely.get_coordinates(shapes)))
    return moved


def projected_points(degrees: Floats) -> Floats:
    """Longitude and latitude to the world's square. The polar caps fall outside it."""
    latitude = np.radians(np.clip(degrees[:, 1], -89.999, 89.999))
    points = np.stack([degrees[:, 0] / 360 + 0.5, 0.5 - np.arcsinh(np.tan(latitude)) / (2 * np.pi)], axis=1)
    rounded: Floats = np.rint(points * _STEPS) / _STEPS
    return rounded


def in_degrees(boxes: Floats) -> Floats:
    """Boxes in the world's square as west, south, east, north."""
    degrees = np.empty_like(boxes)
    degrees[:, ::2] = (boxes[:, ::2] - 0.5) * 360
    degrees[:, 1::2] = np.degrees(np.arctan(np.sinh((0.5 - boxes[:, 3::-2]) * 2 * np.pi)))
    return degrees


def windows_of(bounds: Floats, zoom: int, margin: float | Floats) -> Ints:
    """The first x, first y, last x and last y of the tiles that come within `margin` tiles of each box."""
    reach = np.floor(bounds * 2**zoom + np.multiply.outer(margin, OUTWARDS))
    windows: Ints = np.clip(reach, 0, 2**zoom - 1).astype(np.int64)
    return windows


def boxes_around(windows: Ints, zoom: int, margin: float | Floats) -> Floats:
    """The box of each window of tiles, with a margin."""
    boxes: Floats = (windows + (np.multiply.outer(margin, OUTWARDS) + (OUTWARDS > 0))) / 2**zoom
    return boxes


def sizes_of(windows: Ints) -> Ints:
    sizes: Ints = (windows[:, 2] - windows[:, 0] + 1) * (windows[:, 3] - windows[:, 1] + 1)
    return sizes
