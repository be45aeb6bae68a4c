"""The bytes of a block of nodes, in under half the space of plain integers.

A block has a control byte for each node, and then each node's data:

    control   bits 0-1 and 2-3: the bytes of x and of y, less one; bits 4-7: the version, or 15
    data      x and y as zigzag steps from the node before (the first from zero), little-endian;
              then four bytes of version, if the control says 15

The index holds the same bytes, so that a look-up unpacks only the blocks that it wants.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints

X, Y, VERSION = range(3)

Records = NDArray[np.int32]
"""A row of x, y, version for each node."""

_LONG_VERSION = 15
_CONTROLS = np.arange(256)
_FIELD_SIZES = np.stack(
    [(_CONTROLS & 3) + 1, (_CONTROLS >> 2 & 3) + 1, (_CONTROLS >> 4 == _LONG_VERSION) * 4], axis=1
)
_DATA_SIZES = _FIELD_SIZES.sum(axis=1).astype(np.uint8)
_FIELD_MASKS = ((1 << 8 * _FIELD_SIZES.T) - 1).astype(np.uint32)
_KEPT_BYTES = (np.arange(4) < _FIELD_SIZES[:, :, None]).reshape(256, 12)


def encode(records: Records, counts: Ints) -> pa.Array:
    """A binary value for each block, which takes the next `count` records. No count is zero."""
    starts = arrays.offsets_of(counts)[:-1]
    fields = np.empty((len(records), 3), "<u4")
    fields[:, VERSION] = records[:, VERSION]
    controls = (np.minimum(fields[:, VERSION], _LONG_VERSION) << 4).astype(np.uint8)
    for axis in (X, Y):
        steps = np.diff(records[:, axis], prepend=np.int32(0))  # may wrap round, and wraps back in `decode`
        steps[starts] = records[starts, axis]
        fields[:, axis] = zigzag = (steps << 1 ^ steps >> 31).view(np.uint32)
        for bits in (8, 16, 24):
            controls += (zigzag >= 1 << bits).view(np.uint8) << 2 * axis
    sizes = counts + np.add.reduceat(_DATA_SIZES.take(controls), starts, dtype=np.int64)
    is_control = np.tile([True, False], len(counts)).repeat(np.stack([counts, sizes - counts], 1).reshape(-1))
    blocks = np.empty(len(is_control), np.uint8)
    blocks[is_control] = controls
    blocks[~is_control] = fields.view(np.uint8).reshape(-1)[_KEPT_BYTES.take(controls, axis=0).reshape(-1)]
    return arrays.binary_of(blocks, arrays.offsets_of(sizes))


def decode(column: pa.ChunkedArray | pa.Array, counts: Ints) -> Records:
    """The reverse of `encode`."""
    if not len(counts):
        return np.empty((0, 3), np.int32)
    blocks, offsets = arrays.bytes_of(column)
    node_offsets = arrays.offsets_of(counts)
    starts = node_offsets[:-1]
    controls = blocks.take(arrays.spans(offsets[:-1], counts))
    # Before a node's data come the data of all earlier nodes, and the controls of its block and all earlier.
    positions = arrays.offsets_of(_DATA_SIZES.take(controls))[:-1] + np.repeat(node_offsets[1:], counts)
    # The four bytes that start at each byte. A field is the low bytes of those.
    words = np.ndarray(len(blocks), "<u4", np.append(blocks, np.zeros(3, np.uint8)), strides=(1,))
    records = np.empty((len(controls), 3), np.int32)
    for axis in (X, Y):
        zigzag = words[positions] & _FIELD_MASKS[axis].take(controls)
        positions += _FIELD_SIZES[:, axis].take(controls)
        steps = (zigzag >> 1 ^ -(zigzag & 1)).view(np.int32)
        # Subtracting each block's total lets one running sum start again from zero in the next block.
        steps[starts[1:]] -= np.add.reduceat(steps, starts, dtype=np.int32)[:-1]
        np.cumsum(steps, dtype=np.int32, out=records[:, axis])
    records[:, VERSION] = versions = controls >> 4
    long = np.flatnonzero(versions == _LONG_VERSION)
    records[long, VERSION] = words[positions[long]]
    return records
