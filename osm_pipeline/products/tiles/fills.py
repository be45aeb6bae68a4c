"""A *fill* is one piece for a whole square of tiles that a polygon covers, so that open sea costs little.

Its slot names the square's first tile, and the square is one that a tile of a lower zoom would cover.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.products.tiles import grid

LEVELS = range(1, 7)


def slots_under(slots: Ints, levels: Ints) -> tuple[Ints, Ints]:
    """Every slot that these stand for, each with the position of its own."""
    levels = levels.astype(np.int64)
    owners = np.repeat(np.arange(len(slots)), 1 << 2 * levels)
    nth, levels = arrays.spans(np.zeros_like(levels), 1 << 2 * levels), levels[owners]
    steps = grid.tile_ids(0, nth >> levels, nth & (1 << levels) - 1)
    return owners, slots[owners] + (steps << grid.LAYER_BITS)


def spelt_out(pieces: pa.Table) -> pa.Table:
    """With a piece for each tile in place of each fill."""
    if not to_numpy(pieces["level"]).any():
        return pieces
    return _placed(pieces, *slots_under(to_numpy(pieces["slot"]), to_numpy(pieces["level"])))


def apart_from(tiles: Ints, fills: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The fills that can be stored as they are, and their pieces for the tiles that hold something else too.

    `tiles` are those with other pieces.
    """
    corners, levels = to_numpy(fills["slot"]) >> grid.LAYER_BITS, to_numpy(fills["level"])
    within = np.zeros(len(fills), np.int64)  # how many squares hold each, counting its own
    for level in LEVELS:
        inner = arrays.joined(_corners(corners, level), np.sort(corners[levels == level]))[0]
        within += np.bincount(inner, minlength=len(fills)) * (levels <= level)
    pieces, alone = [spelt_out(fills.filter(within > 1))], []
    tiles = arrays.distinct(tiles, to_numpy(pieces[0]["slot"]) >> grid.LAYER_BITS)
    for level in LEVELS:
        own = fills.filter((within == 1) & (levels == level)).sort_by("slot")
        slots = to_numpy(own["slot"])
        shared, owners = arrays.joined(_corners(tiles, level), slots >> grid.LAYER_BITS)
        pieces.append(
            _placed(own, owners, tiles[shared] << grid.LAYER_BITS | slots[owners] & grid.LAYER_MASK)
        )
        alone.append(own.filter(np.bincount(owners, minlength=len(own)) < 4**level))
    return pa.concat_tables(alone).sort_by("slot"), pa.concat_tables(pieces)


def _corners(tiles: Ints, level: int) -> Ints:
    zoom, x, y = grid.zxy(tiles)
    return grid.tile_ids(zoom, x >> level << level, y >> level << level)


def _placed(pieces: pa.Table, owners: Ints, slots: Ints) -> pa.Table:
    return arrays.with_columns(pieces.take(owners), slot=slots, level=np.zeros(len(slots), np.int8))
