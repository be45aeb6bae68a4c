"""Packs pieces into layers, and layers into compressed tiles."""

import zlib
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.style import EXTENT

# The format's field numbers, each with its wire type.
LAYER = 0x1A
NAME, FEATURE, KEY, VALUE, LAYER_EXTENT, VERSION = 0x0A, 0x12, 0x1A, 0x22, 0x28, 0x78
_ID, _TAGS, _TYPE, _GEOMETRY = 0x08, 0x12, 0x18, 0x22
_STRING = 0x0A

GZIP = 31  # zlib's word for it
_COMPRESSION_LEVEL = 3
_NOTHING = pa.scalar(b"", pa.large_binary())
_ENDING = bytes([LAYER_EXTENT]) + varints.encode_one(EXTENT) + bytes([VERSION, 2])


def pack_tiles(pieces: pa.Table, names: Sequence[str]) -> list[tuple[int, bytes]]:
    """The id and bytes of each tile. `pieces` are sorted by slot and key, and make up whole tiles."""
    by_tile = groupby(pack_layers(pieces, names).items(), lambda item: item[0] >> grid.LAYER_BITS)
    return [(tile, compressed(layer for _, layer in layers)) for tile, layers in by_tile]


def compressed(layers: Iterable[bytes]) -> bytes:
    message = b"".join(part for layer in layers for part in (_heading(LAYER, len(layer)), layer))
    return zlib.compress(message, _COMPRESSION_LEVEL, GZIP)


def pack_layers(pieces: pa.Table, names: Sequence[str]) -> dict[int, bytes]:
    """Each slot's layer. `pieces` are sorted by slot and key; `names` are the layers' names."""
    if not len(pieces):
        return {}
    slots = to_numpy(pieces["slot"])
    starts = arrays.starts_of_runs(slots)
    word_offsets, words = arrays.ragged(pc.split_pattern(_binary(pieces["properties"]), b"\0"))
    layer_of_pair = (np.cumsum(starts) - 1)[arrays.owners_of(word_offsets // 2)]
    tags = np.empty(len(words), np.int64)
    tags[0::2], keys, key_offsets = _lookup_tables(words.take(np.arange(0, len(words), 2)), layer_of_pair)
    tags[1::2], values, value_offsets = _lookup_tables(words.take(np.arange(1, len(words), 2)), layer_of_pair)

    sections = (
        _by_layer(
            _features(pieces, varints.encode(tags, word_offsets)),
            np.append(np.flatnonzero(starts), len(slots)),
        ),
        _by_layer(_field(KEY, keys), key_offsets),
        _by_layer(_field(VALUE, _field(_STRING, values)), value_offsets),
    )
    openings = [_heading(NAME, len(name.encode())) + name.encode() for name in names]
    return {
        slot: b"".join((openings[slot & grid.LAYER_MASK], *parts, _ENDING))
        for slot, *parts in zip(slots[starts].tolist(), *sections, strict=True)
    }


def _features(pieces: pa.Table, tags: pa.Array) -> pa.Array:
    identity = varints.encode_rows(_ID, to_numpy(pieces["feature_key"]), _TYPE, to_numpy(pieces["kind"]))
    return _field(
        FEATURE, _joined(identity, _field(_TAGS, tags), _field(_GEOMETRY, _binary(pieces["commands"])))
    )


def _lookup_tables(words: pa.Array, layers: Ints) -> tuple[Ints, pa.Array, Ints]:
    """Each word's place in its layer's table, the tables, and their offsets.

    A table lists words as they first appear, so it owes nothing to the other layers of the batch.
    """
    codes = layers << 32 | to_numpy(words.dictionary_encode().indices)
    entries = to_numpy(pa.array(codes).dictionary_encode().indices).astype(np.int64)
    firsts = np.flatnonzero(arrays.starts_of_runs(np.maximum.accumulate(entries)))
    offsets = np.searchsorted(layers[firsts], np.arange(layers[-1] + 2))
    return entries - offsets[layers], words.take(firsts), offsets


def _by_layer(rows: pa.Array, offsets: Ints) -> list[memoryview]:
    data, row_offsets = arrays.bytes_of(rows)
    cuts = row_offsets[offsets].tolist()
    return [data.data[start:end] for start, end in pairwise(cuts)]


def _field(number: int, contents: pa.Array) -> pa.Array:
    return _joined(varints.encode_rows(number, to_numpy(pc.binary_length(contents))), contents)


def _heading(number: int, size: int) -> bytes:
    return bytes([number]) + varints.encode_one(size)


def _joined(*columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, _NOTHING)


def _binary(column: pa.ChunkedArray) -> pa.Array:
    return arrays.contiguous(column.cast(pa.large_binary()))
