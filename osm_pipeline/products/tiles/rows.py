"""The rows that the engine draws, and their attributes in the form that a tile has them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.products.tiles import pack

ROWS = pa.schema(
    {
        "layer": pa.int64(),
        "key": pa.int64(),  # the rows of a layer that share it are replaced together
        "sort_key": pa.float64(),
        "digest": pa.int64(),  # of its content; it orders rows that agree in both keys
        "min_zoom": pa.int64(),
        "max_zoom": pa.int64(),
        "properties": pa.large_binary(),  # a layer's fields for a key and a value, in turns
        "wkb": pa.large_binary(),
    }
)

# The fields of a value, each with its wire type.
_STRING, _FLOAT, _DOUBLE, _UNSIGNED, _SIGNED, _BOOLEAN = 0x0A, 0x15, 0x19, 0x28, 0x30, 0x38


def properties_of(attributes: pa.Table) -> pa.Array:
    """A map gives an attribute for each of its entries. NULL gives none."""
    pairs = [pa.nulls(len(attributes), pa.large_binary())]
    for name, column in zip(attributes.column_names, attributes.columns, strict=True):
        if pa.types.is_map(column.type):
            offsets, entries = arrays.ragged(column)
            keys = pack.field(pack.KEY, entries.field(0).cast(pa.large_binary()))
            listed = pack.joined(keys, _values(entries.field(1))).fill_null(pack.NOTHING)
            data, ends = arrays.bytes_of(listed)
            pairs.append(arrays.binary_of(data, ends[offsets]))
        elif column.null_count < len(column):
            coded = arrays.contiguous(column).dictionary_encode()
            key = pa.scalar(pack.heading(pack.KEY, len(name.encode())) + name.encode(), pa.large_binary())
            pairs.append(pack.joined(key, _values(coded.dictionary)).take(coded.indices))
    return pc.binary_join_element_wise(*pairs, pack.NOTHING, null_handling="replace")


def _values(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        numbers = to_numpy(values)
        fields = np.empty(len(values), [("field", np.uint8), ("number", numbers.dtype.newbyteorder("<"))])
        fields["field"], fields["number"] = _FLOAT if numbers.itemsize == 4 else _DOUBLE, numbers
        encoded = arrays.binary_of(fields.view(np.uint8), np.arange(len(values) + 1) * fields.itemsize)
    elif pa.types.is_boolean(values.type):
        encoded = varints.encode_rows(_BOOLEAN, to_numpy(values, False))
    elif pa.types.is_integer(values.type):
        numbers = to_numpy(values).astype(np.int64)
        is_signed = (numbers < 0) & pa.types.is_signed_integer(values.type)
        encoded = varints.encode_rows(
            np.where(is_signed, _SIGNED, _UNSIGNED), np.where(is_signed, varints.zigzag(numbers), numbers)
        )
    else:
        encoded = pack.field(_STRING, values.cast(pa.large_binary()))
    return pc.if_else(values.is_valid(), pack.field(pack.VALUE, encoded), None)
