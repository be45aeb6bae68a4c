"""Replaces the changed rows' pieces in existing tiles. No other row is read or cut again."""

import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.products.tiles import grid, pack, unpack
from osm_pipeline.products.tiles.style import Style
from osm_pipeline.products.tiles.tile_file import Damaged, TileFile
from osm_pipeline.products.tiles.twins import Twins
from osm_pipeline.products.tiles.workers import Workers

_TILES_AT_ONCE, _BYTES_IN_A_BATCH = 2048, 1 << 19


class _Batch(NamedTuple):
    slots: Ints
    stored: pack.Packed
    pieces: pa.Table  # the new ones


def splice(
    file: TileFile, style: Style, slots: Ints, keys: Mapping[int, Ints], pieces: pa.Table, workers: Workers
) -> tuple[Ints, int]:
    """Takes each layer's `keys` out of `slots`, and puts `pieces` in.

    `slots` and `keys` are sorted, and every piece is for one of `slots`. Returns the tiles that came out
    different, and how many more tiles there are now.
    """
    pieces = pieces.sort_by([(name, "ascending") for name in pack.ORDER])
    piece_slots, altered, added = to_numpy(pieces["slot"]), list[int](), 0
    tile_starts = np.flatnonzero(arrays.starts_of_runs(slots >> grid.LAYER_BITS))
    # The file is read and written while no worker runs, since each of its rows would wait for Python's lock.
    for share in np.split(slots, tile_starts[_TILES_AT_ONCE::_TILES_AT_ONCE]) if len(slots) else ():
        start, end = np.searchsorted(piece_slots, [share[0], share[-1] + 1])
        tiles = file.read(arrays.distinct(share >> grid.LAYER_BITS).tolist())
        stored = pack.Packed(tiles, {} if style.has_ids else file.read_keys(share.tolist()))
        twins = _twins_in(whole := _Batch(share, stored, pieces[start:end]))
        batches = _batches(whole, twins.firsts, workers.count)
        results = [*workers.run(partial(_spliced, style, keys), partial(next, batches, None))]
        new = twins.by_tile({tile: data for each in results for tile, data in each.tiles.items()})
        new_keys = twins.by_slot({slot: data for each in results for slot, data in each.keys.items()})
        file.write(pack.Packed({tile: data for tile, data in new.items() if data}, new_keys))
        added += len(new.keys() - tiles.keys()) - file.remove(
            [tile for tile, data in new.items() if not data]
        )
        altered += new
    return np.array(altered, np.int64), added


def _twins_in(batch: _Batch) -> Twins:
    dirty: dict[int, list[object]] = {}
    for slot in batch.slots.tolist():
        dirty.setdefault(slot >> grid.LAYER_BITS, []).append(
            (slot & grid.LAYER_MASK, batch.stored.keys.get(slot))
        )
    tiles, contents = pack.contents_of(batch.pieces)
    old, new = batch.stored.tiles, dict(zip(tiles.tolist(), contents.to_pylist(), strict=True))
    return Twins({tile: (old.get(tile), new.get(tile), *layers) for tile, layers in dirty.items()})


def _batches(whole: _Batch, tiles: Ints, fewest: int) -> Iterator[_Batch]:
    """The work on these tiles, in parts of about equal size."""
    sizes = np.cumsum([len(whole.stored.tiles.get(tile, b"")) for tile in tiles.tolist()])
    count = max(fewest, sizes[-1] // _BYTES_IN_A_BATCH)
    for some in filter(len, np.split(tiles, np.searchsorted(sizes, np.arange(1, count) * sizes[-1] / count))):
        stored = {tile: whole.stored.tiles[tile] for tile in some.tolist() if tile in whole.stored.tiles}
        yield _Batch(
            whole.slots[arrays.among(whole.slots >> grid.LAYER_BITS, some)],
            whole.stored._replace(tiles=stored),
            whole.pieces.filter(arrays.among(pack.tiles_of(whole.pieces), some)),
        )


def _spliced(style: Style, keys: Mapping[int, Ints], batch: _Batch) -> pack.Packed:
    """What comes out different, empty if nothing is left of it."""
    slots, stored, names = batch.slots.tolist(), batch.stored, style.names
    try:
        old = {
            tile << grid.LAYER_BITS | names.index(name): layer
            for tile, data in stored.tiles.items()
            for name, layer in unpack.layers_of(data).items()
        }
        dirty = {slot: old[slot] for slot in slots if slot in old}
        others = unpack.pieces_of(dirty, None if style.has_ids else [stored.keys[slot] for slot in dirty])
    except (zlib.error, ValueError, LookupError) as error:
        raise Damaged from error
    layers, is_kept = to_numpy(others["slot"]) & grid.LAYER_MASK, np.ones(len(others), bool)
    for number in arrays.distinct(layers).tolist():
        is_kept[layers == number] = ~arrays.among(to_numpy(others["key"])[layers == number], keys[number])
    merged = pa.concat_tables([others.filter(is_kept), batch.pieces])
    merged = merged.sort_by([(name, "ascending") for name in pack.ORDER[:3]])  # it is stable
    new, new_keys = pack.pack_layers(merged, style), pack.pack_keys(merged, style)

    # A long route touches many tiles, and a moved node alters few of them.
    altered = {slot: new.get(slot) for slot in slots if new.get(slot) != old.get(slot)}
    by_tile: dict[int, list[bytes]] = {slot >> grid.LAYER_BITS: [] for slot in altered}
    for slot, layer in sorted((old | altered).items()):
        if layer and slot >> grid.LAYER_BITS in by_tile:
            by_tile[slot >> grid.LAYER_BITS].append(layer)
    tiles = {tile: pack.compressed(each) if each else b"" for tile, each in by_tile.items()}
    rekeyed = {slot: new_keys.get(slot, b"") for slot in slots if new_keys.get(slot) != stored.keys.get(slot)}
    return pack.Packed(tiles, rekeyed)
