"""Bounding boxes of features, as arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from osm_pipeline._util.arrays import Floats, Ints, Objects, to_numpy

BBOX = ("west", "south", "east", "north")


def boxes_of(rows: pa.Table) -> Floats:
    """A row of west, south, east, north for each row."""
    return np.stack([to_numpy(rows[side], np.nan) for side in BBOX], axis=1)


def box_tree_of(boxes: Floats) -> shapely.STRtree:
    return shapely.STRtree(shapes_of(boxes))


def shapes_of(boxes: Floats) -> Objects:
    shapes: Objects = shapely.box(boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3])
    return shapes


def boxes_around(boxes: NDArray[Any], offsets: Ints) -> Floats:
    """One box round each run of boxes, or of points. NaN stands for none."""
    filled = np.diff(offsets) > 0
    around, starts = np.full((len(filled), 4), np.nan), offsets[:-1][filled]
    if len(starts):
        around[filled, :2] = np.fmin.reduceat(boxes[:, :2], starts)
        around[filled, 2:] = np.fmax.reduceat(boxes[:, -2:], starts)
    return around
