"""Small bridges between NumPy and Arrow, for ragged and sorted data."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Objects = NDArray[np.object_]

NO_KEYS: Ints = np.empty(0, np.int64)


def contiguous(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """One contiguous array."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_numpy(column: pa.ChunkedArray | pa.Array, null: Any = 0) -> NDArray[Any]:
    """A NumPy view, or a copy with `null` in place of each NULL."""
    array = contiguous(column)
    if array.null_count:
        array = pc.call_function("coalesce", [array, _scalar(null, array.type)])
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return values


@lru_cache(maxsize=64, typed=True)
def _scalar(value: Any, of_type: pa.DataType) -> pa.Scalar:
    return pa.scalar(value).cast(of_type)


def offsets_of(counts: NDArray[Any]) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


def owners_of(offsets: Ints) -> Ints:
    """For each item of a ragged array, the row that it belongs to."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def spans(starts: Ints, counts: Ints) -> Ints:
    """The ranges [start, start + count), joined."""
    offsets = offsets_of(counts)
    ranges: Ints = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(counts)
    return ranges


def ragged(column: pa.ChunkedArray | pa.Array) -> tuple[Ints, pa.Array]:
    """A list or map column as offsets from zero and its items. NULL counts as empty."""
    lists = contiguous(column)
    if not len(lists):
        return np.zeros(1, np.int64), lists.values[:0]
    offsets = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1, lists.offset * 4).astype(np.int64)
    if lists.null_count and np.diff(offsets)[to_numpy(lists.is_null())].any():  # a NULL may cover some items
        lists = lists.view(pa.list_(lists.type.field(0)))
        return offsets_of(to_numpy(pc.list_value_length(lists))), lists.flatten()
    return offsets - offsets[0], lists.values[offsets[0] : offsets[-1]]


def binary_of(data: NDArray[Any], offsets: Ints) -> pa.Array:
    """The bytes of `data` cut at `offsets`, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def bytes_of(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[np.uint8], Ints]:
    """A binary column as its bytes, and offsets from zero."""
    values = contiguous(column).cast(pa.large_binary())
    _, bounds, data = values.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(values) + 1, values.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def lists_of(offsets: Ints, items: Any) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), items)


def distinct(*parts: Ints) -> Ints:
    """Sorted and unique. Sorting beats np.unique's hashing on ids, which come in runs."""
    values = np.sort(np.concatenate(parts))
    return values[starts_of_runs(values)]


def starts_of_runs(values: NDArray[Any]) -> Flags:
    starts = np.empty(len(values), bool)
    starts[:1], starts[1:] = True, values[1:] != values[:-1]
    return starts


def last_of_each(keys: Ints) -> Ints:
    """The position of each key's last occurrence, by ascending key."""
    order = np.argsort(keys, kind="stable")
    return order[np.roll(starts_of_runs(keys[order]), -1)]


def look_up(wanted: Ints, ordered: Ints) -> tuple[Flags, Ints]:
    """Whether each wanted value is in `ordered`, and where. A position means nothing if not found."""
    if not len(ordered) or not len(wanted):
        return np.zeros(len(wanted), bool), np.zeros(len(wanted), np.int64)
    positions = np.minimum(ordered.searchsorted(wanted), len(ordered) - 1)
    return ordered[positions] == wanted, positions


def rare_hits(wanted: Ints, ordered: Ints) -> tuple[Ints, Ints]:
    """Where each value that is in both arrays lies in each. Quicker than `look_up` if most are not."""
    low_bits = (1 << (16 * len(ordered)).bit_length()) - 1
    may_be_there = np.zeros(low_bits + 1, bool)
    may_be_there[ordered & low_bits] = True
    candidates = np.flatnonzero(may_be_there.take(wanted & low_bits))
    found, positions = look_up(wanted[candidates], ordered)
    return candidates[found], positions[found]


def among(wanted: Ints, ordered: Ints) -> Flags:
    return look_up(wanted, ordered)[0]


def matches(wanted: NDArray[Any], ordered: NDArray[Any], last: NDArray[Any] | None = None) -> Ints:
    """Every position in `ordered` that holds a wanted value, or one from there up to `last`."""
    starts = np.searchsorted(ordered, wanted)
    return spans(starts, np.searchsorted(ordered, wanted if last is None else last, side="right") - starts)


def joined(wanted: Ints, ordered: Ints) -> tuple[Ints, Ints]:
    """Every pair of equal values, as a position in `wanted` and one in `ordered`."""
    starts = np.searchsorted(ordered, wanted)
    counts = np.searchsorted(ordered, wanted, side="right") - starts
    return np.arange(len(wanted)).repeat(counts), spans(starts, counts)


def narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """The same values, none of them negative, in the smallest type that holds them."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def aligned(table: pa.Table, key: str, wanted: Ints) -> tuple[Flags, pa.Table]:
    """A row of `table` for each wanted key, all NULL where it has none."""
    keys = to_numpy(table[key])
    if np.array_equal(keys, wanted) and starts_of_runs(np.sort(keys)).all():
        return np.ones(len(keys), bool), table
    order = np.argsort(keys, kind="stable")
    found, positions = look_up(wanted, keys[order])
    rows = order[positions] if len(order) else positions
    return found, table.take(pa.array(rows, mask=~found))


def only(table: pa.Table, wanted: Flags) -> pa.Table:
    """Like `filter`, which copies even if all rows are wanted."""
    return table if wanted.all() else table.filter(wanted)


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """`table` with these columns replaced, keeping their types, or added."""
    for name, values in columns.items():
        index = table.schema.get_field_index(name)
        if index < 0:
            table = table.append_column(name, [values])
        else:
            column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
            table = table.set_column(index, table.field(index), column.cast(table.field(index).type))
    return table


def differs(left: pa.ChunkedArray | pa.Array, right: pa.ChunkedArray | pa.Array) -> Flags:
    """IS DISTINCT FROM, row by row. A NULL list or map counts as empty."""
    left, right = contiguous(left), contiguous(right)
    if left.equals(right):  # as most columns are, and one call tells
        return np.zeros(len(left), bool)
    if pa.types.is_struct(left.type):
        pairs = zip(left.flatten(), right.flatten(), strict=True)
        fields: Flags = np.logical_or.reduce([differs(a, b) for a, b in pairs])
        return fields
    if not pa.types.is_nested(left.type):
        if not left.null_count and not right.null_count:
            return to_numpy(pc.not_equal(left, right))
        one_null: Flags = to_numpy(left.is_null()) != to_numpy(right.is_null())
        unequal: Flags = to_numpy(pc.not_equal(left, right), False)
        return one_null | unequal
    (left_offsets, left_items), (right_offsets, right_items) = ragged(left), ragged(right)
    counts = np.diff(left_offsets)
    result: Flags = counts != np.diff(right_offsets)
    counts[result] = 0
    if not counts.any():
        return result
    if result.any():
        left_items = left_items.take(spans(left_offsets[:-1], counts))
        right_items = right_items.take(spans(right_offsets[:-1], counts))
    unequal = differs(left_items, right_items)
    result[np.repeat(np.arange(len(counts)), counts)[unequal]] = True
    return result
