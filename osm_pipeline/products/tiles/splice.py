"""Replaces the changed features' pieces in existing tiles. No other feature is read or cut again."""

import zlib
from functools import partial

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.products.tiles import grid, pack, unpack
from osm_pipeline.products.tiles.mbtiles import Damaged, TileFile
from osm_pipeline.products.tiles.workers import Workers

_TILES_AT_ONCE = 64

_Batch = tuple[Ints, dict[int, bytes], pa.Table]  # slots, their tiles as stored, and their new pieces


def splice(
    file: TileFile, names: list[str], slots: Ints, keys: Ints, pieces: pa.Table, workers: Workers
) -> int:
    """Takes the features `keys` out of `slots`, and puts `pieces` in. Returns how many tiles that adds.

    `slots` and `keys` are sorted, every piece is for one of `slots`, and `names` are the layers' names.
    """
    pieces = pieces.sort_by("slot")
    piece_slots = to_numpy(pieces["slot"])
    tile_starts = np.flatnonzero(arrays.starts_of_runs(slots >> grid.LAYER_BITS))
    shares = iter(np.split(slots, tile_starts[_TILES_AT_ONCE::_TILES_AT_ONCE]) if len(slots) else ())

    def next_batch() -> _Batch | None:
        if (share := next(shares, None)) is None:
            return None
        start, end = np.searchsorted(piece_slots, [share[0], share[-1] + 1])
        return share, file.read(arrays.distinct(share >> grid.LAYER_BITS).tolist()), pieces[start:end]

    added = 0
    for tiles, created in workers.run(partial(_spliced, names, keys), next_batch):
        file.write({tile: data for tile, data in tiles.items() if data})
        added += created - file.remove(tile for tile, data in tiles.items() if not data)
    return added


def _spliced(names: list[str], keys: Ints, batch: _Batch) -> tuple[dict[int, bytes], int]:
    """The tiles that come out different, empty if nothing is left of them, and how many of those are new."""
    slots, stored, pieces = batch
    try:
        old = {
            tile << grid.LAYER_BITS | names.index(name): layer
            for tile, data in stored.items()
            for name, layer in unpack.layers_of(data).items()
        }
        others = unpack.pieces_of({slot: old[slot] for slot in slots.tolist() if slot in old})
    except (zlib.error, ValueError, IndexError) as error:
        raise Damaged from error
    others = others.filter(~arrays.among(to_numpy(others["feature_key"]), keys))
    merged = pa.concat_tables([others, pieces]).sort_by([("slot", "ascending"), ("feature_key", "ascending")])
    new = pack.pack_layers(merged, names)

    # A long route touches many tiles, and a moved node alters few of them.
    altered = {slot: new.get(slot) for slot in slots.tolist() if new.get(slot) != old.get(slot)}
    by_tile: dict[int, list[bytes]] = {slot >> grid.LAYER_BITS: [] for slot in altered}
    for slot, layer in sorted((old | altered).items()):
        if layer and slot >> grid.LAYER_BITS in by_tile:
            by_tile[slot >> grid.LAYER_BITS].append(layer)
    tiles = {tile: pack.compressed(layers) if layers else b"" for tile, layers in by_tile.items()}
    return tiles, len(tiles.keys() - stored.keys())
