"""Bounding boxes of features, as arrays."""

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util.arrays import Floats, to_numpy

BBOX = ("west", "south", "east", "north")


def boxes_of(rows: pa.Table) -> Floats:
    """A row of west, south, east, north for each row."""
    return np.stack([to_numpy(rows[side], np.nan) for side in BBOX], axis=1)


def box_tree_of(boxes: Floats) -> shapely.STRtree:
    return shapely.STRtree(shapely.box(boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3]))
