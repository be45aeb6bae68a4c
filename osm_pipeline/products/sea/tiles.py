"""One tile of the sea, cut when the steward's map asks for it."""

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.products.sea.bounds import SIDE, ZOOM
from osm_pipeline.products.sea.product import SEA
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.cut import Block, cut
from osm_pipeline.products.tiles.geometry_commands import POLYGON
from osm_pipeline.products.tiles.pack import pack_tiles
from osm_pipeline.products.tiles.rows import ROWS
from osm_pipeline.products.tiles.style import EXTENT, Layer, Style
from osm_pipeline.store.database import Database

LAYER, MAX_ZOOM = "sea", 14
_STYLE = Style((Layer(LAYER, 0, {}),), 0, MAX_ZOOM, 0, 1, (), np.inf)
_ROWS = f"""
    SELECT 0 AS layer, cell AS key, 0 AS sort_key, 0 AS digest, 0 AS min_zoom, 0 AS max_zoom,
           ''::BLOB AS properties, ST_AsWKB(geom) AS wkb
    FROM {SEA} WHERE cell BETWEEN ? AND ? AND cell % {SIDE} BETWEEN ? AND ? ORDER BY cell
"""


def has_sea(db: Database) -> bool:
    return db.has_table(SEA) and bool(db.rows(f"SELECT cell FROM {SEA} LIMIT 1"))


def sea_tile(db: Database, zoom: int, x: int, y: int) -> bytes | None:
    (west, east), (north, south) = ((n << ZOOM >> zoom, ((n + 1 << ZOOM) - 1) >> zoom) for n in (x, y))
    rows = db.arrow(_ROWS, [west * SIDE, east * SIDE + SIDE - 1, north, south]).cast(ROWS)
    shapes = grid.projected(np.asarray(shapely.from_wkb(to_numpy(rows["wkb"])), object))
    if zoom < MAX_ZOOM:
        shapes = shapely.simplify(shapes, _STYLE.simplify / (EXTENT << zoom), preserve_topology=False)
    rows = arrays.with_columns(rows, wkb=pa.array(shapely.to_wkb(shapes), pa.large_binary()))
    block = Block(_STYLE, rows, zoom, np.tile([x, y], (len(rows), 2)), np.full(len(rows), POLYGON))
    return next(iter(pack_tiles(cut(block).pieces, _STYLE).tiles.values()), None)
