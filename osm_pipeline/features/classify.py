"""Gives each element its class and its shape."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.arrays import Flags, numbers
from osm_pipeline.features.mapping import SHAPES, Mapping
from osm_pipeline.features.tags import Tags
from osm_pipeline.keys import NODE, RELATION, WAY

POINT, LINE, POLYGON = range(3)
NO_SHAPE = -1
AREA_RELATIONS = ("multipolygon", "boundary")
LINE_RELATIONS = ("route", "waterway")


def relation_shapes(tags: Tags) -> arrays.Ints:
    is_area, is_line = tags.has("type", *AREA_RELATIONS), tags.has("type", *LINE_RELATIONS)
    return np.select([is_area, is_line], [POLYGON, LINE], NO_SHAPE)


@dataclass
class _Candidates:
    kinds: arrays.Ints
    shapes: arrays.Ints
    undecided: Flags  # closed ways whose class decides between line and polygon
    unclaimed: Flags


def classify(elements: pa.Table, mapping: Mapping) -> pa.Table:
    """The elements that fit a class, with `class_key`, `subclass`, `shape`, `name` and `admin_level`."""
    tags = Tags(elements["tags"])
    candidates = _candidates(elements, tags)
    classes, subclass_tags = np.full(len(elements), -1), np.full(len(elements), -1)
    for index, each in enumerate(mapping.classes):
        found = tags.find(each.match, mapping.bookkeeping)
        if any("*" in key for key in each.match):
            # A relation's `type` says how to build it, not what it is.
            without_type = tags.find(each.match, (*mapping.bookkeeping, "type"))
            found = np.where(candidates.kinds == RELATION, without_type, found)
        fits = candidates.unclaimed & (found >= 0)
        if not fits.any():
            continue
        if each.exclude:
            fits &= ~tags.fits(each.exclude)
        if each.require:
            fits &= tags.fits(each.require)
        is_area = each.area if isinstance(each.area, bool) else tags.fits(each.area)
        shapes = np.where(candidates.undecided, np.where(is_area, POLYGON, LINE), candidates.shapes)
        fits &= np.array([shape in each.geometry for shape in SHAPES])[shapes]
        classes[fits], candidates.shapes[fits] = index, shapes[fits]
        if list(each.match) != ["*"]:
            subclass_tags[fits] = found[fits]
        candidates.unclaimed &= ~fits
    return arrays.with_columns(
        elements,
        class_key=pa.array([each.name for each in mapping.classes]).take(np.maximum(classes, 0)),
        subclass=tags.values_at(subclass_tags),
        shape=candidates.shapes,
        name=tags.get("name"),
        admin_level=_admin_levels(tags, candidates.shapes == POLYGON),
    ).filter(classes >= 0)


def _candidates(elements: pa.Table, tags: Tags) -> _Candidates:
    kinds = numbers(elements["key"]) % 10
    offsets, refs = arrays.ragged(elements["refs"])
    closed = (kinds == WAY) & (np.diff(offsets) > 2)
    ids = numbers(refs)
    closed[closed] = ids[offsets[:-1][closed]] == ids[offsets[1:][closed] - 1]
    shapes = np.select([kinds == NODE, kinds == WAY], [POINT, LINE], relation_shapes(tags))
    says_area = closed & tags.has("area", "yes")
    shapes[says_area] = POLYGON
    return _Candidates(kinds, shapes, closed & ~says_area & ~tags.has("area", "no"), shapes != NO_SHAPE)


def _admin_levels(tags: Tags, is_polygon: Flags) -> pa.Array:
    rows = np.flatnonzero(is_polygon & tags.has("boundary", "administrative"))
    levels = np.full(tags.rows, -1, np.int32)
    for row, text in zip(rows, tags.get("admin_level").take(rows).to_pylist(), strict=True):
        if text and len(text) <= 2 and text.isascii() and text.isdigit():
            levels[row] = int(text)
    return pa.array(levels, mask=levels < 0)
