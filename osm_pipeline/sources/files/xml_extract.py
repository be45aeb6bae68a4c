"""Makes an extract of an editor's save or an Overpass answer, or says what is missing from it."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints
from osm_pipeline.errors import BadInput
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, label, make_key, type_of
from osm_pipeline.sources.files.element_checks import unlocated
from osm_pipeline.sources.files.file_type import OVERPASS_QUERY, OsmFile
from osm_pipeline.sources.files.xml_reader import Element, XmlReader, table_of


@dataclass(frozen=True)
class Batch:
    elements: pa.Table
    nodes_on_ways: pa.Table | None


def xml_batches(file: OsmFile) -> Iterator[Batch]:
    """The elements in file order, except that copies without their coordinates or nodes come last."""
    reader, inventory = XmlReader(file, strict=True), _Inventory(file.origin)
    partial_copies = []
    for elements in reader.batches():
        whole, partial = [], []
        for element in elements:
            if not element.visible and (element.edited or file.from_editor):
                continue
            if _is_partial(element, reader.from_overpass):
                partial.append(element)
                inventory.add_partial(element)
            else:
                whole.append(element)
                inventory.add(element, reader.from_overpass)
        if whole:
            yield Batch(table_of(whole), _located_nodes(whole))
        if partial:
            partial_copies.append(Batch(table_of(partial), None))
    inventory.refuse_if_incomplete(reader.from_overpass)
    yield from partial_copies


def _is_partial(element: Element, from_overpass: bool) -> bool:
    """Whether it is as `out ids` and `out tags` give it. OSM itself has relations without members."""
    if not element.visible or element.refs:
        return False
    if type_of(element.key) == NODE:
        return element.x is None
    return element.outlined or (from_overpass and type_of(element.key) == WAY)


def _located_nodes(elements: list[Element]) -> pa.Table:
    """The nodes whose coordinates are written on these ways and relations, by ascending key."""
    located = sorted({key: at for each in elements for key, at in each.located_nodes.items()}.items())
    rows = [{"key": key, "version": 0, "visible": True, "x": x, "y": y} for key, (x, y) in located]
    return as_elements(pa.Table.from_pylist(rows))


class _Inventory:
    """The keys that a file holds and those that it needs, since Overpass gives them in any order."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._partial = array("q")
        self._has_tags = False
        self._held, self._way_nodes = array("q"), array("q")
        self._needed, self._needed_by = array("q"), array("q")

    def add_partial(self, element: Element) -> None:
        self._has_tags |= bool(element.tags)
        self._partial.append(element.key)

    def add(self, element: Element, from_overpass: bool) -> None:
        self._has_tags |= bool(element.tags)
        self._held.append(element.key)
        self._held.extend(element.located_nodes)
        is_way = type_of(element.key) == WAY
        parts = [make_key(NODE, ref) for ref in element.refs] if is_way else element.refs
        if is_way and from_overpass:
            self._way_nodes.extend(parts)
        needed = element.drawn_ways
        if element.outlined and not (element.located_nodes or element.drawn_ways):
            needed = [key for key in parts if type_of(key) != RELATION]
        self._needed.extend(needed)
        self._needed_by.extend([element.key] * len(needed))

    def refuse_if_incomplete(self, from_overpass: bool) -> None:
        held, partial = arrays.distinct(_keys(self._held)), _keys(self._partial)
        bad_keys = partial[~arrays.among(partial, held)]
        if len(bad_keys):
            key = bad_keys[0]
            if type_of(key) == NODE and not from_overpass:
                raise unlocated(self._origin, key)
            lack = {NODE: "no valid coordinates", WAY: "no nodes", RELATION: "no members"}[type_of(key)]
            raise self._refusal(f"{label(key)} has {lack}, as after Overpass's `out tags` or `out ids`")
        bad_rows = np.flatnonzero(~arrays.among(_keys(self._needed), held))
        if len(bad_rows):
            index = bad_rows[0]
            raise self._refusal(
                f"{label(self._needed_by[index])} needs {label(self._needed[index])}, which is missing, "
                "as after Overpass's `out center` or `out bb`, or `out geom` of a relation"
            )
        if not from_overpass:
            return
        if not len(held):
            raise self._refusal(
                "Overpass's answer holds no elements, as when nothing matches, "
                "or after `out count` or a query for areas"
            )
        nodes = _keys(self._way_nodes) if self._way_nodes else held[type_of(held) == NODE]
        if not arrays.among(nodes, held).any():
            raise self._refusal("Overpass's answer has ways or relations without any of their nodes")
        if not self._has_tags:
            raise self._refusal("Overpass's answer has no tags, as after `out skel` alone")

    def _refusal(self, fault: str) -> BadInput:
        return BadInput(f"{self._origin}: {fault}.", OVERPASS_QUERY)


def _keys(values: "array[int]") -> Ints:
    return np.asarray(values, np.int64)
