"""Mends text from Unicode's plane 16, which osmium's OPL writer confuses with plane 1.

It writes U+10F600 as %1f600%, just like the emoji U+1F600. Only a second reading tells them apart.
"""

import re
from typing import Any

import numpy as np
import osmium
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import id_of, make_key, type_of
from osm_pipeline.sources.files.file_type import OsmFile

_PLANE_16 = re.compile("[\U00100000-\U0010ffff]")
_MAX_FILTERED_ID = 1 << 40  # osmium's id filter takes memory in proportion to the highest id


def mended(file: OsmFile, elements: pa.Table, doubtful_keys: Ints) -> tuple[pa.Table, Ints]:
    """`elements`, which hold the file's versions of these keys in order, and the rows that changed."""
    rows = np.flatnonzero(arrays.among(to_numpy(elements["key"]), doubtful_keys))
    if not len(rows):
        return elements, rows
    records = elements.take(rows).to_pylist()
    changed = []
    for row, record, (tags, roles, mapper) in zip(rows, records, _texts(file, doubtful_keys), strict=False):
        if _PLANE_16.search("".join([*tags, *tags.values(), *roles, mapper])):
            record.update(tags=sorted(tags.items()), roles=roles, mapper=record["mapper"] and mapper)
            changed.append((row, record))
    changed_rows = np.array([row for row, _ in changed], np.int64)
    order = np.arange(len(elements))
    order[changed_rows] = len(elements) + np.arange(len(changed))
    replacements = pa.Table.from_pylist([record for _, record in changed], ELEMENTS)
    return pa.concat_tables([elements, replacements]).take(order), changed_rows


def _texts(file: OsmFile, keys: Ints) -> list[tuple[dict[str, str], list[str], str]]:
    wanted = set(keys.tolist())
    kinds = osmium.osm.NOTHING
    for kind, bit in enumerate((osmium.osm.NODE, osmium.osm.WAY, osmium.osm.RELATION), start=1):
        kinds |= bit if (type_of(keys) == kind).any() else osmium.osm.NOTHING
    reader: Any = osmium.FileProcessor(osmium.io.File(file.path.absolute(), file.osmium_format), kinds)
    if id_of(keys[-1]) < _MAX_FILTERED_ID:
        reader = reader.with_filter(osmium.filter.IdFilter((id_of(keys)).tolist()))
    return [
        (
            {tag.k: tag.v for tag in each.tags},
            [member.role for member in getattr(each, "members", ())],
            each.user,
        )
        for each in reader
        if make_key("nwr".index(each.type_str()) + 1, each.id) in wanted
    ]
