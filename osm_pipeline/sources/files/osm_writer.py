"""Writes OSM files. Arrow kernels put the elements into OPL, and osmium converts that."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline._util.files import is_disk_full
from osm_pipeline._util.processes import start_module
from osm_pipeline._util.version import VERSION
from osm_pipeline.errors import BadInput, PipelineError
from osm_pipeline.model.elements import NOT_IN_XML
from osm_pipeline.model.keys import NODE, WAY, id_of, label, type_of
from osm_pipeline.sources.files import opl_converter
from osm_pipeline.sources.replication.state import iso_time

Dated = tuple[pa.Table, datetime]

_LETTERS = pa.array(["", "n", "w", "r"])
_SPECIAL = "%, =\t\n\r"  # the escape character comes first


def write_pbf(path: Path, batches: Iterable[Dated], header: dict[str, str]) -> int:
    """The elements must be sorted, with one type and one timestamp in each batch. Returns their number."""
    return _write(path, "pbf", batches, {**header, "sorting": "Type_then_ID"})


def write_changes(path: Path, batches: Iterable[pa.Table], moment: datetime, *, compress: bool) -> int:
    """Like `write_pbf`, for an OsmChange file in which every element has this timestamp."""
    return _write(path, "osc.gz" if compress else "osc", ((each, moment) for each in batches), {})


def _write(path: Path, kind: str, batches: Iterable[Dated], header: dict[str, str]) -> int:
    options = [
        f"{name}={value}" for name, value in {"generator": f"osm-pipeline/{VERSION}", **header}.items()
    ]
    command, count = (opl_converter.__name__, "opl", kind, *options), 0
    with path.open("wb") as file, start_module(*command, stdin=PIPE, stdout=file, stderr=PIPE) as child:
        assert child.stdin
        with suppress(BrokenPipeError):  # the child says why it has stopped
            for elements, moment in (each for each in batches if len(each[0])):
                lines = _lines(elements, f" t{iso_time(moment)}")
                if kind != "pbf":
                    _refuse_unless_xml(elements, lines)
                child.stdin.write(arrays.bytes_of(lines)[0].data)
                count += len(elements)
        failure = RuntimeError(child.communicate()[1].decode(errors="replace").strip())
    if child.returncode and is_disk_full(failure):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if child.returncode:
        raise PipelineError(
            f"osmium stopped while it wrote an OSM file: {str(failure) or 'it was killed'}.",
            "Check that memory is free, then try again.",
        )
    return count


def _refuse_unless_xml(elements: pa.Table, lines: pa.Array) -> None:
    """osmium would write such a character as it is, and no tool could then read the file."""
    if (is_bad := to_numpy(pc.match_substring_regex(lines, f"[{NOT_IN_XML}]"))).any():
        key = to_numpy(elements["key"])[is_bad.argmax()]
        raise BadInput(
            f"{label(key)} has a control character, which XML cannot carry.",
            "Remove it with `osm-pipeline edit`.",
        )


def _lines(elements: pa.Table, fields: str) -> pa.Array:
    keys = to_numpy(elements["key"])
    osm_type = type_of(keys[0])
    offsets, tags = arrays.ragged(elements["tags"])
    tag_text = _listed(offsets, _joined(_escaped(tags.field(0)), "=", _escaped(tags.field(1))))
    if osm_type == NODE:  # with an exponent, the stored whole numbers need no formatting
        rest = [" x", elements["x"], "e-7 y", elements["y"], "e-7\n"]
    else:
        offsets, items = arrays.ragged(elements["refs"])
        refs = to_numpy(items)
        if osm_type == WAY:
            rest = [" N", _listed(offsets, _joined("n", refs)), "\n"]
        else:
            roles = _escaped(arrays.ragged(elements["roles"])[1])
            rest = [
                " M",
                _listed(offsets, _joined(_LETTERS.take(type_of(refs)), id_of(refs), "@", roles)),
                "\n",
            ]
    start = _LETTERS[osm_type], id_of(keys), " v", to_numpy(elements["version"])
    lines = _joined(*start, f"{fields} T", tag_text, *rest)
    if lines.null_count:  # nodes without a location
        lines = lines.fill_null(_joined(*start, f"{fields} T", tag_text, "\n"))
    visible = to_numpy(elements["visible"])
    return lines if visible.all() else pc.if_else(visible, lines, _joined(*start, f"{fields} dD\n"))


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
