"""Gives each element its classes and its shape."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, to_numpy
from osm_pipeline.features.mapping import SHAPES, Mapping
from osm_pipeline.features.tags import Tags
from osm_pipeline.model.keys import NODE, RELATION, WAY, type_of

POINT, LINE, POLYGON = range(3)
NO_SHAPE = -1
AREA_RELATIONS = ("multipolygon", "boundary")
LINE_RELATIONS = ("route", "waterway")


def relation_shapes(tags: Tags) -> arrays.Ints:
    is_area, is_line = tags.has("type", *AREA_RELATIONS), tags.has("type", *LINE_RELATIONS)
    return np.select([is_area, is_line], [POLYGON, LINE], NO_SHAPE)


def are_closed_ways(elements: pa.Table) -> Flags:
    offsets, refs = arrays.ragged(elements["refs"])
    closed: Flags = (type_of(to_numpy(elements["key"])) == WAY) & (np.diff(offsets) > 2)
    ids = to_numpy(refs)
    closed[closed] = ids[offsets[:-1][closed]] == ids[offsets[1:][closed] - 1]
    return closed


@dataclass
class _Candidates:
    kinds: arrays.Ints
    shapes: arrays.Ints
    undecided: Flags  # closed ways whose class decides between line and polygon
    unclaimed: Flags


def classify(elements: pa.Table, mapping: Mapping) -> pa.Table:
    """The elements that fit a class, with `shape`, `name`, `admin_level` and the columns of their classes.

    The first class that fits is `class_key`, and decides the shape.
    """
    tags = Tags(elements["tags"])
    candidates = _candidates(elements, tags)
    # For each class, the rows that fit it and the tag that gives each its subclass.
    rows, subclass_tags = [], []
    for each in mapping.classes:
        if not tags.may_fit(each.match):  # as most classes do not, in a small diff
            rows.append(arrays.NO_KEYS)
            subclass_tags.append(arrays.NO_KEYS)
            continue
        found = tags.find(each.match, mapping.bookkeeping)
        if any("*" in key for key in each.match) and (candidates.kinds == RELATION).any():
            # A relation's `type` says how to build it, not what it is.
            without_type = tags.find(each.match, (*mapping.bookkeeping, "type"))
            found = np.where(candidates.kinds == RELATION, without_type, found)
        fits = (found >= 0) & (candidates.unclaimed if each.is_catch_all else candidates.shapes != NO_SHAPE)
        if fits.any():
            if each.exclude:
                fits &= ~tags.fits(each.exclude)
            if each.require:
                fits &= tags.fits(each.require)
            is_area = each.area if isinstance(each.area, bool) else tags.fits(each.area)
            undecided = candidates.undecided & candidates.unclaimed
            shapes = np.where(undecided, np.where(is_area, POLYGON, LINE), candidates.shapes)
            fits &= np.array([shape in each.geometry for shape in SHAPES])[shapes]
            candidates.shapes[fits] = shapes[fits]
            candidates.unclaimed &= ~fits
        rows.append(np.flatnonzero(fits))
        subclass_tags.append(found[fits] if list(each.match) != ["*"] else np.full(len(rows[-1]), -1))

    owners = np.concatenate(rows)
    order = np.argsort(owners, kind="stable")
    classes = pa.array([each.name for each in mapping.classes]).take(
        np.repeat(np.arange(len(rows)), [*map(len, rows)])[order]
    )
    subclasses = tags.values_at(np.concatenate(subclass_tags)[order])
    counts = np.bincount(owners, minlength=len(elements))
    offsets = arrays.offsets_of(counts[counts > 0])
    described = arrays.with_columns(
        elements,
        shape=candidates.shapes,
        name=tags.get("name"),
        admin_level=admin_levels(tags, candidates.shapes == POLYGON),
    )
    return arrays.with_columns(
        arrays.only(described, counts > 0),
        class_key=classes.take(offsets[:-1]),
        subclass=subclasses.take(offsets[:-1]),
        classes=arrays.lists_of(offsets, classes),
        subclasses=arrays.lists_of(offsets, subclasses),
    )


def _candidates(elements: pa.Table, tags: Tags) -> _Candidates:
    kinds = type_of(to_numpy(elements["key"]))
    closed = are_closed_ways(elements)
    shapes = np.select([kinds == NODE, kinds == WAY], [POINT, LINE], relation_shapes(tags))
    says_area = closed & tags.has("area", "yes")
    shapes[says_area] = POLYGON
    return _Candidates(kinds, shapes, closed & ~says_area & ~tags.has("area", "no"), shapes != NO_SHAPE)


def admin_levels(tags: Tags, is_polygon: Flags) -> pa.Array:
    rows = np.flatnonzero(is_polygon & tags.has("boundary", "administrative"))
    levels = np.full(tags.rows, -1, np.int32)
    for row, text in zip(rows, tags.get("admin_level").take(rows).to_pylist(), strict=True):
        if text and len(text) <= 2 and text.isascii() and text.isdigit():
            levels[row] = int(text)
    return pa.array(levels, mask=levels < 0)
