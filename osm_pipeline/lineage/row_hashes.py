"""The hashes that `feature_change` records of a row.

The macros `internal.row_hash` and `internal.measures_hash` define them, and a reconciliation checks these
values against those. DuckDB takes longer to plan the macros than a small diff takes in all.
"""

from hashlib import md5
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline.store.boxes import BBOX

_NUL = "\0"
_SCALES = {"area_m2": 1e3, "length_m": 1e3, **dict.fromkeys((*BBOX, "point_lon", "point_lat"), 1e7)}


def row_hashes(rows: pa.Table) -> NDArray[np.uint64]:
    def number(name: str) -> pa.ChunkedArray:
        return rows[name].fill_null(-1).cast(pa.string())

    tag_offsets, tags = arrays.ragged(rows["tags"])
    no_tags = arrays.contiguous(rows["tags"].is_null())
    geometries = _in_hex(_digests(rows["geom"]))
    text = _joined(
        number("feature_key"),
        _marked(rows["class_key"]),
        _marked(rows["subclass"]),
        number("area_key"),
        rows["osm_type"].fill_null(""),
        number("osm_id"),
        number("osm_version"),
        _marked(rows["name"]),
        number("admin_level"),
        pc.if_else(rows["geom"].is_null(), "", geometries),
        *(pc.if_else(no_tags, None, _joined_lists(tag_offsets, side)) for side in tags.flatten()),
        _other_classes(rows),
    )
    return np.frombuffer(_digests(text), "<u8")[1::2]


def measures_hashes(rows: pa.Table) -> NDArray[np.uint32]:
    parts = []
    for name, scale in _SCALES.items():
        scaled = np.rint(arrays.to_numpy(rows[name], np.nan) * scale)
        fits = np.abs(scaled) < 2.0**63
        parts.append(pa.array(np.where(fits, scaled, 0).astype(np.int64), mask=~fits).cast(pa.string()))
    text = pc.binary_join_element_wise(*parts, " ", null_handling="replace")
    return np.frombuffer(_digests(text), "<u4")[3::4]


def _other_classes(rows: pa.Table) -> pa.Array:
    """NULL for a row whose lists hold just its one class and subclass."""
    differs, parts = np.zeros(len(rows), bool), []
    for plural, single in (("classes", "class_key"), ("subclasses", "subclass")):
        only_one = arrays.lists_of(np.arange(len(rows) + 1), arrays.contiguous(rows[single]))
        differs |= arrays.differs(rows[plural], only_one)
    if not differs.any():
        return pa.nulls(len(rows), pa.string())
    for plural in ("classes", "subclasses"):
        lists = arrays.contiguous(rows[plural])
        offsets, items = arrays.ragged(lists)
        joined = _joined_lists(offsets, _marked(items) if plural == "subclasses" else items)
        parts += [pc.list_value_length(lists).cast(pa.string()), pc.if_else(lists.is_null(), None, joined)]
    # A row with no list at all joins to the empty text, which Arrow would leave out.
    return pc.if_else(differs, pc.utf8_slice_codeunits(_joined("", *parts), 1), None)


def _marked(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Tells an empty text from NULL."""
    return pc.binary_join_element_wise("=", texts, "").fill_null("")


def _joined(*parts: object) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _NUL, null_handling="skip")


def _joined_lists(offsets: arrays.Ints, items: pa.Array) -> pa.Array:
    """As SQL joins them: it passes over NULL, and a list of nothing else gives NULL."""
    kept = arrays.offsets_of(arrays.to_numpy(items.is_valid()))[offsets]
    only_nulls = (np.diff(offsets) > 0) & (np.diff(kept) == 0)
    return pc.if_else(only_nulls, None, pc.binary_join(arrays.lists_of(kept, items.drop_null()), _NUL))


def _in_hex(digests: bytes) -> pa.Array:
    text = np.frombuffer(digests.hex().encode(), np.uint8)
    return arrays.binary_of(text, np.arange(0, len(text) + 1, 32)).cast(pa.string())


def _digests(texts: pa.Array | pa.ChunkedArray) -> bytes:
    """Each value's MD5, one after the other."""
    digests = []
    for chunk in getattr(texts, "chunks", [texts]):
        data, offsets = arrays.bytes_of(chunk)
        view, ends = data.data, pairwise(offsets.tolist())
        digests += [md5(view[start:end], usedforsecurity=False).digest() for start, end in ends]
    return b"".join(digests)
