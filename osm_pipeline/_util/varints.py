"""Protocol Buffers' variable-length integers, whole arrays at a time."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints

Bytes = NDArray[np.uint8]


def sizes_of(values: Ints) -> Ints:
    """How many bytes each value takes."""
    unsigned = values.view(np.uint64)
    sizes = np.ones(len(values), np.int64)
    for bits in range(7, int(unsigned.max(initial=0)).bit_length(), 7):
        sizes += unsigned >= 1 << bits
    return sizes


def encode(values: Ints, row_offsets: Ints) -> pa.Array:
    """A binary array, in which each row is a run of `values`."""
    offsets = arrays.offsets_of(sizes_of(values))
    data = np.empty(offsets[-1], np.uint8)
    rest, positions = values.view(np.uint64), offsets[:-1]
    while len(rest):
        more = rest > 0x7F
        data[positions] = rest.astype(np.uint8) | more.view(np.uint8) << 7
        going_on = np.flatnonzero(more)
        rest, positions = rest[going_on] >> np.uint64(7), positions[going_on] + 1
    return arrays.binary_of(data, offsets[row_offsets])


def encode_rows(*columns: Ints | int) -> pa.Array:
    """A binary array, in which each row has one value from each column."""
    values = np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.int64)
    return encode(values.ravel(), np.arange(len(values) + 1) * len(columns))


def encode_one(value: int) -> bytes:
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)


def decode(data: Bytes, offsets: Ints) -> tuple[Ints, Ints]:
    """The reverse of `encode`: every value in `data`, and its rows' offsets among them."""
    ends = np.flatnonzero(data < 0x80)
    values = data[ends].astype(np.int64)
    # From each value's last byte backwards. The byte before the very first is the very last, which ends one.
    rows = np.flatnonzero(data[ends - 1] > 0x7F)
    positions = ends[rows] - 1
    while len(rows):
        values[rows] = values[rows] << 7 | data[positions] & 0x7F
        more = np.flatnonzero(data[positions - 1] > 0x7F)
        rows, positions = rows[more], positions[more] - 1
    return values, np.searchsorted(ends, offsets)


def read(data: Bytes, positions: Ints) -> tuple[Ints, Ints]:
    """The value that starts at each position, and the position after it."""
    values, ends = np.zeros(len(positions), np.int64), positions.copy()
    rows, shift = np.arange(len(positions)), 0
    while len(rows):
        byte = data[ends[rows]]
        values[rows] |= (byte & 0x7F).astype(np.int64) << shift
        ends[rows] += 1
        rows, shift = rows[byte > 0x7F], shift + 7
    return values, ends


def read_one(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[position]) > 0x7F:
        value |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | byte << shift, position + 1


def zigzag(values: Ints) -> Ints:
    """Makes small negative numbers small positive ones."""
    folded: Ints = values << 1 ^ values >> 63
    return folded


def encode_steps(values: Ints, row_offsets: Ints) -> pa.Array:
    """Like `encode`, with each value after a row's first as the step from the one before."""
    steps, firsts = np.diff(values, prepend=0), row_offsets[:-1][np.diff(row_offsets) > 0]
    steps[firsts] = values[firsts]
    return encode(zigzag(steps), row_offsets)


def decode_steps(rows: list[bytes]) -> tuple[Ints, Ints]:
    """The reverse of `encode_steps`: all values, and the rows' offsets among them."""
    sizes = np.fromiter(map(len, rows), np.int64)
    folded, offsets = decode(np.frombuffer(b"".join(rows), np.uint8), arrays.offsets_of(sizes))
    sums = arrays.offsets_of((folded.view(np.uint64) >> 1).view(np.int64) ^ -(folded & 1))
    return sums[1:] - np.repeat(sums[offsets[:-1]], np.diff(offsets)), offsets
