"""Writes OSM files. Arrow kernels put the elements into OPL, and osmium converts that."""

import errno
import os
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import osmium
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.files import is_disk_full
from osm_pipeline._util.version import VERSION
from osm_pipeline.model.keys import NODE, WAY, id_of, type_of
from osm_pipeline.sources.files.opl_converter import reader_of
from osm_pipeline.sources.replication.state import iso_time

_LETTERS = pa.array(["", "n", "w", "r"])
_SPECIAL = "%, =\t\n\r"  # the escape character comes first


def write_pbf(path: Path, batches: Iterable[pa.Table], options: dict[str, str]) -> int:
    """The elements must be sorted, with one type in each batch. Returns their number."""
    return _write(osmium.io.File(path, "pbf"), batches, {**options, "sorting": "Type_then_ID"}, "")


def write_changes(path: Path, batches: Iterable[pa.Table], moment: datetime, *, compress: bool) -> int:
    """Like `write_pbf`, for an OsmChange file in which every element has this timestamp."""
    file = osmium.io.File(path, "osc.gz" if compress else "osc")
    return _write(file, batches, {}, f" t{iso_time(moment)}")


def _write(file: osmium.io.File, batches: Iterable[pa.Table], options: dict[str, str], fields: str) -> int:
    header, count = osmium.io.Header(), 0
    for name, value in {"generator": f"osm-pipeline/{VERSION}", **options}.items():
        header.set(name, value)
    try:
        with closing(osmium.io.Writer(file, header, overwrite=True)) as writer:
            for elements in filter(len, batches):
                text = arrays.bytes_of(_lines(elements, fields))[0]
                with reader_of(osmium.io.FileBuffer(text, "opl")) as reader:
                    osmium.MergeInputReader().apply_to_reader(reader, writer, with_history=True)
                count += len(elements)
    except RuntimeError as error:
        if is_disk_full(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise
    return count


def _lines(elements: pa.Table, fields: str) -> pa.Array:
    keys = to_numpy(elements["key"])
    osm_type = type_of(keys[0])
    offsets, tags = arrays.ragged(elements["tags"])
    tag_text = _listed(offsets, _joined(_escaped(tags.field(0)), "=", _escaped(tags.field(1))))
    start = _joined(_LETTERS[osm_type], id_of(keys), " v", to_numpy(elements["version"]), fields)
    if osm_type == NODE:  # with an exponent, the stored whole numbers need no formatting
        rest = _joined(" x", elements["x"], "e-7 y", elements["y"], "e-7").fill_null("")
    else:
        offsets, items = arrays.ragged(elements["refs"])
        refs = to_numpy(items)
        if osm_type == WAY:
            rest = _joined(" N", _listed(offsets, _joined("n", refs)))
        else:
            roles = _escaped(arrays.ragged(elements["roles"])[1])
            members = _joined(_LETTERS.take(type_of(refs)), id_of(refs), "@", roles)
            rest = _joined(" M", _listed(offsets, members))
    content = pc.if_else(elements["visible"], _joined(" T", tag_text, rest), " dD")
    return _joined(start, content, "\n")


def _joined(*parts: Any) -> pa.Array:
    columns = (pa.array(part) if isinstance(part, np.ndarray) else part for part in parts)
    texts = (each if isinstance(each, str) else each.cast(pa.string()) for each in columns)
    return pc.binary_join_element_wise(*texts, "")


def _listed(offsets: arrays.Ints, items: pa.Array) -> pa.Array:
    return pc.binary_join(arrays.lists_of(offsets, items), ",")


def _escaped(texts: pa.Array) -> pa.Array:
    for character in _SPECIAL:
        texts = pc.replace_substring(texts, character, f"%{ord(character):x}%")
    return texts
