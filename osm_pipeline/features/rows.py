"""The row builder. Loads, diffs, reclassifications and repairs all get their rows here.

Raise `BUILDER_VERSION` in `mapping.py` whenever the same elements and mapping would give other rows.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Objects, to_numpy
from osm_pipeline.features import geometry
from osm_pipeline.features.classify import LINE, POINT, POLYGON
from osm_pipeline.features.row_inputs import RowInputs
from osm_pipeline.model.elements import TAGS, UNITS_PER_DEGREE
from osm_pipeline.model.keys import RELATION, TYPE_NAMES, WAY, id_of, type_of
from osm_pipeline.store.boxes import BBOX

FEATURES = pa.schema(
    [
        ("feature_key", pa.int64()),
        ("class_key", pa.string()),
        ("subclass", pa.string()),
        ("area_key", pa.int64()),
        ("osm_type", pa.string()),
        ("osm_id", pa.int64()),
        ("osm_version", pa.int32()),
        ("name", pa.string()),
        ("geom", pa.binary()),  # WKB
        ("area_m2", pa.float64()),
        ("length_m", pa.float64()),
        ("tags", TAGS),
        ("admin_level", pa.int32()),
        *((name, pa.float64()) for name in (*BBOX, "point_lon", "point_lat")),
        ("classes", pa.list_(pa.string())),
        ("subclasses", pa.list_(pa.string())),
    ]
)
PROBLEMS = pa.schema(
    [
        *map(FEATURES.field, ("feature_key", "osm_type", "osm_id", "class_key", "name", "admin_level")),
        ("problem", pa.string()),
        ("detail", pa.string()),
    ]
)


@dataclass(frozen=True)
class Rows:
    """In the order of the elements. `area_key` is still NULL."""

    features: pa.Table
    problems: pa.Table


def build(inputs: RowInputs) -> Rows:
    elements = inputs.elements
    keys, shapes, versions = (to_numpy(elements[name]) for name in ("key", "shape", "version"))
    owners = arrays.owners_of(inputs.way_offsets)
    missing_nodes = np.bincount(owners, inputs.ways.missing[inputs.way_rows], len(keys)).astype(int)
    complete = missing_nodes + inputs.missing_members + inputs.overlong_ways == 0
    geometries, sizes = _geometries(inputs, complete)
    built = ~shapely.is_missing(geometries)
    points = shapely.bounds(shapely.point_on_surface(geometries))
    sizes = np.round(sizes, 6)
    rows = arrays.with_columns(
        elements,
        feature_key=keys,
        area_key=pa.nulls(len(keys), pa.int64()),
        osm_type=pa.array(TYPE_NAMES).take(type_of(keys)),
        osm_id=id_of(keys),
        osm_version=pa.array(versions, mask=versions == 0),
        geom=pa.array(shapely.to_wkb(geometries, byte_order=1), pa.binary()),
        area_m2=pa.array(sizes, mask=shapes != POLYGON),
        length_m=pa.array(sizes, mask=shapes != LINE),
        point_lon=points[:, 0],
        point_lat=points[:, 1],
        **dict(zip(BBOX, shapely.bounds(geometries).T, strict=True)),
    )
    troubled = np.flatnonzero((~built | ~complete) & (shapes != POINT))
    evidence = (
        *(inputs.too_deep, inputs.overlong_ways, inputs.missing_members, missing_nodes),
        *(shapes == POLYGON, built),
    )
    problems = [
        _problem(*each) for each in zip(*(column[troubled].tolist() for column in evidence), strict=True)
    ]
    listed = arrays.with_columns(
        rows.select(PROBLEMS.names[:-2]).take(troubled),
        problem=pa.array([problem for problem, _ in problems], pa.string()),
        detail=pa.array([detail for _, detail in problems], pa.string()),
    ).cast(PROBLEMS)
    if len(inputs.unlocated):
        listed = pa.concat_tables([listed, _unlocated(inputs)]).sort_by("feature_key")
    return Rows(features=arrays.only(rows.select(FEATURES.names), built).cast(FEATURES), problems=listed)


def _unlocated(inputs: RowInputs) -> pa.Table:
    keys = to_numpy(inputs.unlocated["key"])
    _, classified = arrays.aligned(inputs.elements, "key", keys)
    columns = {
        "feature_key": keys,
        "osm_type": ["node"] * len(keys),
        "osm_id": id_of(keys),
        **{name: classified[name] for name in ("class_key", "name", "admin_level")},
        "problem": ["invalid_location"] * len(keys),
        "detail": ["the node has no valid coordinates; no feature is built"] * len(keys),
    }
    return pa.table(columns).cast(PROBLEMS)


def _geometries(inputs: RowInputs, complete: Flags) -> tuple[Objects, Floats]:
    """Each element's geometry or None, and its length or area."""
    elements, ways = inputs.elements, inputs.ways
    kinds, shapes = type_of(to_numpy(elements["key"])), to_numpy(elements["shape"])
    geometries, sizes = np.full(len(kinds), None, object), np.zeros(len(kinds))

    rows = np.flatnonzero((shapes == POINT) & to_numpy(elements["x"].is_valid()))
    geometries[rows] = shapely.points(*(to_numpy(elements[axis])[rows] / UNITS_PER_DEGREE for axis in "xy"))
    for kind in (WAY, RELATION):
        if len(rows := np.flatnonzero((shapes == LINE) & (kinds == kind))):
            members, offsets = inputs.ways_of(rows)
            lines = geometry.lines(ways.take(members), offsets, always_multi=kind != WAY)
            geometries[rows], sizes[rows] = lines
    if len(rows := np.flatnonzero((shapes == POLYGON) & (kinds == WAY) & complete)):
        geometries[rows], sizes[rows] = geometry.rings(ways.take(inputs.ways_of(rows)[0]))
    if len(rows := np.flatnonzero((shapes == POLYGON) & (kinds == RELATION) & complete)):
        geometries[rows], sizes[rows] = geometry.multipolygons(ways, *inputs.ways_of(rows))
    return geometries, sizes


def _problem(
    too_deep: bool,
    overlong_ways: int,
    missing_members: int,
    missing_nodes: int,
    is_polygon: bool,
    built: bool,
) -> tuple[str, str]:
    outcome = "the known parts are built" if built else "no feature is built"
    if too_deep:
        return "too_deep", f"relations nest deeper than limits.relation_depth; {outcome}"
    if overlong_ways:
        return "too_many_nodes", f"ways with more nodes than limits.way_nodes: {overlong_ways}; {outcome}"
    if missing_members:
        return "missing_members", f"members not in the store: {missing_members}; {outcome}"
    if missing_nodes:
        return "missing_nodes", f"nodes not in the store: {missing_nodes}; {outcome}"
    if is_polygon:
        return "invalid_area", f"the rings are open, cross or enclose nothing; {outcome}"
    return "empty_line", f"there are no two different points to join; {outcome}"
