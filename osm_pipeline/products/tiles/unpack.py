"""Takes our own tiles apart again, into the pieces that they were packed from."""

import zlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Ints
from osm_pipeline._util.varints import Bytes
from osm_pipeline.products.tiles import pack
from osm_pipeline.products.tiles.cut import PIECES


def layers_of(tile: bytes) -> dict[str, bytes]:
    """A compressed tile's layers, by name."""
    data, layers, end = zlib.decompress(tile, pack.GZIP), {}, 0
    while end < len(data):
        size, start = varints.read_one(data, end + 1)
        name_size, name_start = varints.read_one(data, start + 1)
        end = start + size
        layers[data[name_start : name_start + name_size].decode()] = data[start:end]
    return layers


def pieces_of(layers: Mapping[int, bytes]) -> pa.Table:
    """The pieces in these layers, which are given by slot."""
    if not layers:
        return PIECES.empty_table()
    joined = b"".join(layers.values())
    data = np.frombuffer(joined, np.uint8)
    layer_offsets = arrays.offsets_of(np.array([len(layer) for layer in layers.values()]))
    fields = _fields(joined, layer_offsets)
    features, keys, values = (
        fields[data[fields] == number] for number in (pack.FEATURE, pack.KEY, pack.VALUE)
    )
    layer = np.searchsorted(layer_offsets, features, side="right") - 1

    feature_keys, position = varints.read(data, _contents(data, features)[0] + 1)
    kinds, position = varints.read(data, position + 1)
    tag_starts, tag_sizes = _contents(data, position)
    tags, tag_offsets = _numbers(data, tag_starts, tag_sizes)
    layer_of_pair = layer[arrays.owners_of(tag_offsets // 2)]
    tags[0::2] += np.searchsorted(keys, layer_offsets)[layer_of_pair]
    tags[1::2] += np.searchsorted(values, layer_offsets)[layer_of_pair] + len(keys)
    words = _slices(data, *_contents(data, np.concatenate([keys, _contents(data, values)[0]])))
    columns = [
        np.fromiter(layers, np.int64)[layer],
        feature_keys,
        kinds.astype(np.int8),
        _slices(data, *_contents(data, tag_starts + tag_sizes)),
        pc.binary_join(arrays.lists_of(tag_offsets, words.take(tags)), pa.scalar(b"\0", pa.large_binary())),
    ]
    return pa.table(columns, schema=PIECES)


def _fields(data: bytes, layer_offsets: Ints) -> Ints:
    """Where each layer's name, features, keys and values start. Only this walk is not done in arrays."""
    starts = []
    for position in layer_offsets[:-1].tolist():
        while data[position] != pack.LAYER_EXTENT:
            starts.append(position)
            if (size := data[position + 1]) < 0x80:
                position += 2 + size
            else:
                position = sum(varints.read_one(data, position + 1))
    return np.array(starts, np.int64)


def _contents(data: Bytes, fields: Ints) -> tuple[Ints, Ints]:
    """The start and size of what each field holds."""
    sizes, starts = varints.read(data, fields + 1)
    return starts, sizes


def _slices(data: Bytes, starts: Ints, sizes: Ints) -> pa.Array:
    return arrays.binary_of(data[arrays.spans(starts, sizes)], arrays.offsets_of(sizes))


def _numbers(data: Bytes, starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """The values in each run of bytes, and their offsets."""
    run = data[arrays.spans(starts, sizes)]
    firsts = np.flatnonzero(np.append(True, run[:-1] < 0x80))
    return varints.read(run, firsts)[0], np.searchsorted(firsts, arrays.offsets_of(sizes))
