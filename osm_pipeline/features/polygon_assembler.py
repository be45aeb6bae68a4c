"""Joins ways into polygons with libosmium's assembler."""

from functools import cache

import numpy as np
import osmium
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, Objects
from osm_pipeline.features.node_paths import Paths


def assemble(ways: Paths, members: Ints, offsets: Ints) -> Objects:
    """A MultiPolygon or None for each group of `members`, which are rows of `ways` that lack no node."""
    groups = len(offsets) - 1
    encoded = np.full(groups, None, object)
    if not len(members):
        return encoded
    used, renumbered = np.unique(members, return_inverse=True)
    collector = _Collector(encoded)
    manager = osmium.area.AreaManager()
    _feed(_relations_as_opl(renumbered, offsets), manager.first_pass_handler())
    _feed(_ways_as_opl(ways.take(used)), manager.second_pass_handler(collector))
    polygons: Objects = shapely.from_wkb(encoded)
    polygons[~shapely.is_valid(polygons)] = None
    return polygons


class _Collector:
    def __init__(self, encoded: Objects) -> None:
        self._encoded = encoded
        self._factory = osmium.geom.WKBFactory()

    def area(self, area: osmium.osm.Area) -> None:
        if area.num_rings()[0]:
            self._encoded[area.orig_id() - 1] = bytes.fromhex(self._factory.create_multipolygon(area))


def _feed(opl: pa.Buffer, handler: osmium.BaseHandler) -> None:
    with osmium.io.Reader(osmium.io.FileBuffer(opl, "opl"), thread_pool=_pool()) as reader:
        osmium.apply(reader, handler)


@cache
def _pool() -> osmium.io.ThreadPool:
    return osmium.io.ThreadPool(1)


def _relations_as_opl(members: Ints, offsets: Ints) -> pa.Buffer:
    return _lines("r", " Ttype=multipolygon,area=yes M", _text("w", members + 1, "@"), offsets)


def _ways_as_opl(ways: Paths) -> pa.Buffer:
    # The assembler joins by location, so the node ids need not be real. It skips the untagged ways.
    vertices = _text("n1x", ways.units[:, 0], "e-7y", ways.units[:, 1], "e-7")
    return _lines("w", " N", vertices, ways.offsets)


def _lines(letter: str, fields: str, items: pa.Array, offsets: Ints) -> pa.Buffer:
    joined = pc.binary_join(arrays.lists_of(offsets, items), ",")
    lines = _text(letter, np.arange(1, len(offsets)), fields, joined, "\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _text(*parts: object) -> pa.Array:
    strings = [pa.array(part).cast(pa.string()) if isinstance(part, np.ndarray) else part for part in parts]
    return pc.binary_join_element_wise(*strings, "")
