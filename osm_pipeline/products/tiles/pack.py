"""Packs pieces into layers, and layers into compressed tiles."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.style import EXTENT, Style

PIECES = pa.schema(
    {
        "slot": pa.int64(),
        "sort_key": pa.float64(),
        "key": pa.int64(),
        "digest": pa.int64(),
        "kind": pa.int8(),
        "level": pa.int8(),  # above 0, it stands for a square of 2^level tiles a side; see fills.py
        "commands": pa.large_binary(),
        "properties": pa.large_binary(),
    }
)
ORDER = PIECES.names[:5]

# The format's field numbers, each with its wire type.
LAYER = 0x1A
NAME, FEATURE, KEY, VALUE, LAYER_EXTENT, VERSION = 0x0A, 0x12, 0x1A, 0x22, 0x28, 0x78
_ID, _TAGS, _TYPE, _GEOMETRY = 0x08, 0x12, 0x18, 0x22

GZIP = 31  # zlib's word for it
NOTHING = pa.scalar(b"", pa.large_binary())
_ENDING = pa.scalar(bytes([LAYER_EXTENT, *varints.encode_one(EXTENT), VERSION, 2]), pa.large_binary())


class Packed(NamedTuple):
    tiles: dict[int, bytes]
    keys: Mapping[int, bytes]  # by slot, unless the tiles have ids
    levels: Mapping[int, int] = {}  # by tile, if these are fills


def pack_tiles(pieces: pa.Table, style: Style) -> Packed:
    """`pieces` are in their order, and make up whole tiles."""
    tiles, contents = contents_of(pieces)
    # Tiles with the same content, as inside a large polygon, are packed once.
    same_as = to_numpy(contents.dictionary_encode().indices)
    firsts = tiles[np.diff(np.maximum.accumulate(same_as), prepend=-1) > 0]
    slots, layers = _layers(arrays.only(pieces, arrays.among(tiles_of(pieces), firsts)), style)
    messages = _in_runs(field(LAYER, layers), slots >> grid.LAYER_BITS).to_pylist()
    packed = np.array([isal_zlib.compress(each, wbits=GZIP) for each in messages], object)
    return Packed(dict(zip(tiles.tolist(), packed[same_as].tolist(), strict=True)), pack_keys(pieces, style))


def tiles_of(pieces: pa.Table) -> Ints:
    tiles: Ints = to_numpy(pieces["slot"]) >> grid.LAYER_BITS
    return tiles


def contents_of(pieces: pa.Table) -> tuple[Ints, pa.Array]:
    """The tiles of these ordered pieces, and for each some bytes that only the same pieces give."""
    commands, properties = (
        arrays.contiguous(pieces[name]).cast(pa.large_binary()) for name in PIECES.names[-2:]
    )
    numbers = [to_numpy(pieces["slot"]) & grid.LAYER_MASK, to_numpy(pieces["sort_key"]).view(np.int64)]
    numbers += map(to_numpy, (pieces["key"], pieces["kind"], *map(pc.binary_length, (commands, properties))))
    heads = arrays.binary_of(
        np.stack(numbers, axis=1).view(np.uint8), np.arange(len(pieces) + 1) * 8 * len(numbers)
    )
    tiles = tiles_of(pieces)
    return tiles[arrays.starts_of_runs(tiles)], _in_runs(joined(heads, commands, properties), tiles)


def compressed(layers: Iterable[bytes]) -> bytes:
    message = b"".join([heading(LAYER, len(layer)) + layer for layer in layers])
    return isal_zlib.compress(message, wbits=GZIP)


def pack_keys(pieces: pa.Table, style: Style) -> dict[int, bytes]:
    """For each slot, its pieces' keys and then their sort keys."""
    if style.has_ids:
        return {}
    slots = to_numpy(pieces["slot"])
    offsets = np.append(np.flatnonzero(arrays.starts_of_runs(slots)), len(slots))
    values, places = np.empty(2 * len(slots), np.int64), arrays.spans(2 * offsets[:-1], np.diff(offsets))
    values[places] = to_numpy(pieces["key"])
    values[places + np.repeat(np.diff(offsets), np.diff(offsets))] = to_numpy(pieces["sort_key"]).view(
        np.int64
    )
    return dict(
        zip(slots[offsets[:-1]].tolist(), varints.encode_steps(values, 2 * offsets).to_pylist(), strict=True)
    )


def pack_layers(pieces: pa.Table, style: Style) -> dict[int, bytes]:
    """Each slot's layer. `pieces` are in their order."""
    if not len(pieces):
        return {}
    slots, layers = _layers(pieces, style)
    return dict(zip(slots.tolist(), layers.to_pylist(), strict=True))


def _layers(pieces: pa.Table, style: Style) -> tuple[Ints, pa.Array]:
    slots = to_numpy(pieces["slot"])
    starts = arrays.starts_of_runs(slots)
    word_offsets, codes, words = _words_of(pieces["properties"])
    layer_of_pair, layers = (np.cumsum(starts) - 1)[arrays.owners_of(word_offsets // 2)], int(starts.sum())
    tags, tables = np.empty(len(codes), np.int64), []
    for half in (0, 1):  # keys, and then values
        tags[half::2], listed, offsets = _lookup_tables(codes[half::2], layer_of_pair, layers)
        tables.append(_joined_between(words.take(listed), offsets))
    features = _features(pieces, varints.encode(tags, word_offsets), style)
    openings = field(NAME, pa.array(style.names, pa.large_string()).cast(pa.large_binary()))
    opened = openings.take(slots[starts] & grid.LAYER_MASK)
    return slots[starts], joined(opened, _in_runs(features, slots), *tables, _ENDING)


def _words_of(properties: pa.ChunkedArray) -> tuple[Ints, Ints, pa.Array]:
    """Each piece's keys and values as a run of codes: the runs' offsets, the codes, and their words."""
    coded = arrays.contiguous(properties).dictionary_encode()
    data, offsets = arrays.bytes_of(coded.dictionary)
    found, positions, ends = [offsets[-1:]], offsets[:-1], offsets[1:]
    while (going_on := positions < ends).any():
        found.append(positions := positions[going_on])
        sizes, contents = varints.read(data, positions + 1)
        positions, ends = contents + sizes, ends[going_on]
    cuts = np.sort(np.concatenate(found))
    words = arrays.binary_of(data, cuts).dictionary_encode()
    firsts, which = np.searchsorted(cuts, offsets), to_numpy(coded.indices)
    counts = np.diff(firsts)[which]
    codes = to_numpy(words.indices).astype(np.int64)[arrays.spans(firsts[which], counts)]
    return arrays.offsets_of(counts), codes, words.dictionary


def _features(pieces: pa.Table, tags: pa.Array, style: Style) -> pa.Array:
    ids = (_ID, to_numpy(pieces["key"])) if style.has_ids else ()
    identity = varints.encode_rows(*ids, _TYPE, to_numpy(pieces["kind"]))
    commands = field(_GEOMETRY, arrays.contiguous(pieces["commands"].cast(pa.large_binary())))
    return field(FEATURE, joined(identity, field(_TAGS, tags), commands))


def _lookup_tables(codes: Ints, layers: Ints, count: int) -> tuple[Ints, Ints, Ints]:
    """Each word's place in its layer's table, the tables, and their offsets.

    A table lists words as they first appear, so it owes nothing to the other layers of the batch.
    """
    coded = pa.array(layers << 32 | codes).dictionary_encode()
    listed = to_numpy(coded.dictionary)
    offsets = np.searchsorted(listed >> 32, np.arange(count + 1))
    return to_numpy(coded.indices) - offsets[layers], listed & 0xFFFFFFFF, offsets


def _joined_between(rows: pa.Array, offsets: Ints) -> pa.Array:
    data, row_offsets = arrays.bytes_of(rows)
    return arrays.binary_of(data, row_offsets[offsets])


def _in_runs(rows: pa.Array, values: Ints) -> pa.Array:
    """The rows of each run of equal values, joined."""
    return _joined_between(rows, np.append(np.flatnonzero(arrays.starts_of_runs(values)), len(values)))


def field(number: int, contents: pa.Array) -> pa.Array:
    return joined(varints.encode_rows(number, to_numpy(pc.binary_length(contents))), contents)


@lru_cache(maxsize=4096)
def heading(number: int, size: int) -> bytes:
    return bytes([number]) + varints.encode_one(size)


def joined(*columns: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*columns, NOTHING)
