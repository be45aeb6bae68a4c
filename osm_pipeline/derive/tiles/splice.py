"""Replaces the changed features' pieces in existing tiles. No other feature is read or cut again."""

import zlib

import numpy as np
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.arrays import Ints, numbers
from osm_pipeline.derive.tiles import grid, pack, unpack
from osm_pipeline.derive.tiles.mbtiles import Damaged, TileFile
from osm_pipeline.derive.tiles.style import Style

_TILES_AT_ONCE = 256


def splice(file: TileFile, style: Style, slots: Ints, keys: Ints, pieces: pa.Table) -> int:
    """Takes the features `keys` out of `slots`, and puts `pieces` in. Returns how many tiles that adds.

    `slots` and `keys` are sorted, and every piece is for one of `slots`.
    """
    pieces = pieces.sort_by("slot")
    piece_slots = numbers(pieces["slot"])
    tile_starts = np.flatnonzero(arrays.starts_of_runs(slots >> grid.LAYER_BITS))
    added = 0
    for batch in np.split(slots, tile_starts[_TILES_AT_ONCE::_TILES_AT_ONCE]) if len(slots) else ():
        start, end = np.searchsorted(piece_slots, [batch[0], batch[-1] + 1])
        added += _splice_batch(file, style, batch, keys, pieces[start:end])
    return added


def _splice_batch(file: TileFile, style: Style, slots: Ints, keys: Ints, pieces: pa.Table) -> int:
    names = style.names
    stored = file.read(arrays.distinct(slots >> grid.LAYER_BITS).tolist())
    try:
        old = {
            tile << grid.LAYER_BITS | names.index(name): layer
            for tile, data in stored.items()
            for name, layer in unpack.layers_of(data).items()
        }
        others = unpack.pieces_of({slot: old[slot] for slot in slots.tolist() if slot in old})
    except (zlib.error, ValueError, IndexError) as error:
        raise Damaged from error
    others = others.filter(~arrays.among(numbers(others["feature_key"]), keys))
    merged = pa.concat_tables([others, pieces]).sort_by([("slot", "ascending"), ("feature_key", "ascending")])
    new = pack.pack_layers(merged, names)

    # A long route touches many tiles, and a moved node alters few of them.
    altered = {slot: new.get(slot) for slot in slots.tolist() if new.get(slot) != old.get(slot)}
    tiles: dict[int, list[bytes]] = {slot >> grid.LAYER_BITS: [] for slot in altered}
    for slot, layer in sorted((old | altered).items()):
        if layer and slot >> grid.LAYER_BITS in tiles:
            tiles[slot >> grid.LAYER_BITS].append(layer)
    file.write({tile: pack.compressed(layers) for tile, layers in tiles.items() if layers})
    return len(tiles.keys() - stored.keys()) - file.remove(
        tile for tile, layers in tiles.items() if not layers
    )
