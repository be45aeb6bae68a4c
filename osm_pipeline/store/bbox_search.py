"""Finds features by bounding box in one narrow scan, however many boxes there are."""

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints, to_numpy
from osm_pipeline.store.database import Database

BBOX = ("west", "south", "east", "north")
_MAX_CELLS = 50_000


def boxes_of(rows: pa.Table) -> Floats:
    """A row of west, south, east, north for each row."""
    return np.stack([to_numpy(rows[side], np.nan) for side in BBOX], axis=1)


def box_tree(boxes: Floats) -> shapely.STRtree:
    return shapely.STRtree(shapely.box(boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3]))


def features_in(
    db: Database, boxes: Floats, columns: str = "feature_key", condition: str = "true"
) -> pa.Table:
    """`columns` and the bounding box of each current feature whose box meets one of `boxes`.

    Ask for narrow columns only: they are read for more rows than are returned.
    """
    size, cells = _grid_cells(boxes)
    # A feature no larger than a cell has its south-west corner in a listed cell. The others are few.
    rows = db.arrow(
        f"""
        SELECT {columns}, west, south, east, north FROM fact_feature
        WHERE ({condition}) AND east >= $west AND west <= $east AND north >= $south AND south <= $north
          AND if(east - west > $size OR north - south > $size, -1,
                 floor((west + 360) / $size) * 1e6 + floor((south + 360) / $size)) IN (FROM cells)
        """,
        {
            "size": size,
            "west": float(boxes[:, 0].min(initial=999)),
            "south": float(boxes[:, 1].min(initial=999)),
            "east": float(boxes[:, 2].max(initial=-999)),
            "north": float(boxes[:, 3].max(initial=-999)),
        },
        cells=pa.table({"cell": np.append(cells, -1).astype(np.float64)}),
    )
    hits = box_tree(boxes).query(shapely.box(*boxes_of(rows).T))[0]
    return rows.take(arrays.distinct(hits))


def _grid_cells(boxes: Floats) -> tuple[float, Ints]:
    """The cells that `boxes` meet, and those just west and south, on a grid that keeps them few."""
    size = 1 / 128
    while True:
        corners = np.floor((boxes + 360) / size).astype(np.int64)
        corners[:, :2] -= 1
        columns, lines = corners[:, 2] - corners[:, 0] + 1, corners[:, 3] - corners[:, 1] + 1
        if (columns * lines).sum() <= _MAX_CELLS + 9 * len(boxes):
            break
        size *= 2
    strips = arrays.spans(corners[:, 0], columns) * 1_000_000 + np.repeat(corners[:, 1], columns)
    return size, arrays.distinct(arrays.spans(strips, np.repeat(lines, columns)))
