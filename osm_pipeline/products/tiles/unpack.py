"""Takes our own tiles apart again, into the pieces that they were packed from."""

import zlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Ints
from osm_pipeline._util.varints import Bytes
from osm_pipeline.products.tiles import pack


def layers_of(tile: bytes) -> dict[str, bytes]:
    """A compressed tile's layers, by name."""
    data, layers, end = zlib.decompress(tile, pack.GZIP), {}, 0
    while end < len(data):
        size, start = varints.read_one(data, end + 1)
        name_size, name_start = varints.read_one(data, start + 1)
        end = start + size
        layers[data[name_start : name_start + name_size].decode()] = data[start:end]
    return layers


def pieces_of(layers: Mapping[int, bytes], packed_keys: list[bytes] | None) -> pa.Table:
    """The pieces in these layers, which are given by slot. Without `packed_keys` for each, they have ids."""
    if not layers:
        return pack.PIECES.empty_table()
    joined = b"".join(layers.values())
    data = np.frombuffer(joined, np.uint8)
    layer_offsets = arrays.offsets_of(np.array([len(layer) for layer in layers.values()]))
    fields = _fields(joined, layer_offsets)
    features, names, values = (
        fields[data[fields] == number] for number in (pack.FEATURE, pack.KEY, pack.VALUE)
    )
    layer = np.searchsorted(layer_offsets, features, side="right") - 1

    position, zeros = _contents(data, features)[0], np.zeros(len(features), np.int64)
    if packed_keys is None:
        (keys, position), sort_keys = varints.read(data, position + 1), zeros
    else:
        keys, sort_keys = _keys_in(packed_keys, np.bincount(layer, minlength=len(layers)))
    kinds, position = varints.read(data, position + 1)
    tag_starts, tag_sizes = _contents(data, position)
    tags, tag_offsets = varints.decode(
        data[arrays.spans(tag_starts, tag_sizes)], arrays.offsets_of(tag_sizes)
    )
    layer_of_pair = layer[arrays.owners_of(tag_offsets // 2)]
    tags[0::2] += np.searchsorted(names, layer_offsets)[layer_of_pair]
    tags[1::2] += np.searchsorted(values, layer_offsets)[layer_of_pair] + len(names)
    starts = np.concatenate([names, values])
    words, ends = arrays.bytes_of(_slices(data, starts, np.add(*_contents(data, starts)) - starts).take(tags))
    columns = [
        np.fromiter(layers, np.int64)[layer],
        sort_keys.view(np.float64),
        keys,
        zeros,  # the pieces of one key are in their order already
        kinds.astype(np.int8),
        zeros.astype(np.int8),
        _slices(data, *_contents(data, tag_starts + tag_sizes)),
        arrays.binary_of(words, ends[tag_offsets]),
    ]
    return pa.table(columns, schema=pack.PIECES)


def _keys_in(packed: list[bytes], counts: Ints) -> tuple[Ints, Ints]:
    values, offsets = varints.decode_steps(packed)
    if (np.diff(offsets) != 2 * counts).any():
        raise ValueError("a layer does not fit its keys")
    return values[arrays.spans(offsets[:-1], counts)], values[arrays.spans(offsets[:-1] + counts, counts)]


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
