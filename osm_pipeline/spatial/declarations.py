"""Every spatial function, under PostGIS's name. One that measures in metres has a name that says so."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import shapely
from pyproj import Transformer

from osm_pipeline._util.arrays import Flags, Floats, Objects
from osm_pipeline.spatial import lines, metres, parts
from osm_pipeline.spatial.local_plane import are_degrees

GEOMETRY, PARTS = "GEOMETRY", "STRUCT(path INTEGER[], wkb BLOB)[]"
# pyproj keeps a context for each thread, and crashes when DuckDB's threads drop theirs between two calls.
_PROJ_THREAD = ThreadPoolExecutor(1, "proj")
_ONE, _TWO, _MANY = {"a": GEOMETRY}, {"a": GEOMETRY, "b": GEOMETRY}, {"a": f"{GEOMETRY}[]"}


@dataclass(frozen=True)
class Function:
    """`call` gets an array for each parameter, without the rows in which any is NULL."""

    name: str
    parameters: dict[str, str]
    result: str
    call: Callable[..., Any]
    needs_boxes_to_meet: bool = False


def _predicate(name: str, test: Callable[..., Flags], converse: Callable[..., Flags]) -> Function:
    """GEOS gains from a prepared geometry only in the first place."""

    def call(a: Objects, b: Objects) -> Flags:
        return converse(b, a) if shapely.is_prepared(b).sum() > shapely.is_prepared(a).sum() else test(a, b)

    return Function(name, _TWO, "BOOLEAN", call, needs_boxes_to_meet=True)


def _coordinate(name: str, get: Callable[..., Any]) -> Function:
    def call(points: Objects) -> Any:
        if (shapely.get_type_id(points) != shapely.GeometryType.POINT).any():
            raise ValueError(
                f"{name} takes a point. Give it ST_PointOnSurface(geom), or use point_lon and point_lat."
            )
        return get(np.where(shapely.is_empty(points), np.array(None), points))

    return Function(name, _ONE, "DOUBLE", call)


def _unions(groups: list[Objects]) -> Objects:
    return np.array([None if shapely.is_missing(each).all() else shapely.union_all(each) for each in groups])


def _simplified(shapes: Objects, tolerance: Floats) -> Objects:
    """A tolerance of half a degree or more that exceeds its shape was surely meant in metres."""
    boxes = shapely.bounds(shapes)
    sizes, in_degrees = (boxes[:, 2:] - boxes[:, :2]).max(axis=1), (np.abs(boxes) <= 180).all(axis=1)
    if (in_degrees & (tolerance >= 0.5) & (sizes > 0) & (sizes < np.minimum(tolerance, 1))).any():
        raise ValueError("ST_Simplify takes its tolerance in degrees here. For metres, use ST_Simplify_m.")
    return parts.simplified(shapes, tolerance)


def _transformed(shapes: Objects, sources: Objects, targets: Objects) -> Objects:
    return _PROJ_THREAD.submit(_transformed_here, shapes, sources, targets).result()


def _transformed_here(shapes: Objects, sources: Objects, targets: Objects) -> Objects:
    result = shapes.copy()
    for source, target in set(zip(sources, targets, strict=True)):
        rows = (sources == source) & (targets == target)
        transformer = _transformer(source, target)
        if getattr(transformer.source_crs, "is_geographic", False) and not are_degrees(shapes[rows]):
            raise ValueError(
                "These are not longitudes and latitudes. Name their system: ST_Transform(geom, FROM, TO)."
            )
        move: Any = partial(transformer.transform, errcheck=True)
        result[rows] = shapely.transform(shapes[rows], move, interleaved=False)
    return result


@lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> Transformer:
    """Longitude always comes first, as in `geom`. A bare number is an EPSG code."""
    start, end = (int(each) if each.isdecimal() else each for each in (source, target))
    return Transformer.from_crs(start, end, always_xy=True)


FUNCTIONS = (
    _predicate("ST_Intersects", shapely.intersects, shapely.intersects),
    _predicate("ST_Contains", shapely.contains, shapely.within),
    _predicate("ST_Within", shapely.within, shapely.contains),
    _predicate("ST_Covers", shapely.covers, shapely.covered_by),
    _predicate("ST_CoveredBy", shapely.covered_by, shapely.covers),
    _predicate("ST_Touches", shapely.touches, shapely.touches),
    _predicate("ST_Crosses", shapely.crosses, shapely.crosses),
    _predicate("ST_Overlaps", shapely.overlaps, shapely.overlaps),
    Function("ST_Equals", _TWO, "BOOLEAN", shapely.equals),
    Function("ST_IsValid", _ONE, "BOOLEAN", shapely.is_valid),
    Function("ST_IsEmpty", _ONE, "BOOLEAN", shapely.is_empty),
    Function("ST_Dimension", _ONE, "BIGINT", shapely.get_dimensions),
    Function("ST_GeometryType", _ONE, "VARCHAR", lambda shapes: [f"ST_{each.geom_type}" for each in shapes]),
    Function("ST_NPoints", _ONE, "BIGINT", shapely.get_num_coordinates),
    Function("ST_Intersection", _TWO, GEOMETRY, shapely.intersection),
    Function("ST_Difference", _TWO, GEOMETRY, shapely.difference),
    Function("ST_Union", _TWO, GEOMETRY, shapely.union),
    Function("ST_UnionList", _MANY, GEOMETRY, _unions),
    Function("ST_Centroid", _ONE, GEOMETRY, shapely.centroid),
    Function("ST_PointOnSurface", _ONE, GEOMETRY, shapely.point_on_surface),
    Function("ST_Boundary", _ONE, GEOMETRY, shapely.boundary),
    Function("ST_Envelope", _ONE, GEOMETRY, parts.envelopes),
    Function("ST_ConvexHull", _ONE, GEOMETRY, parts.hulls),
    Function("ST_LineMerge", _ONE, GEOMETRY, lines.merged),
    Function("ST_PointN", {**_ONE, "n": "BIGINT"}, GEOMETRY, lines.vertices),
    Function("ST_StartPoint", _ONE, GEOMETRY, lines.first_vertices),
    Function("ST_LineSubstring", {**_ONE, "start": "DOUBLE", "stop": "DOUBLE"}, GEOMETRY, lines.substrings),
    Function("ST_LineInterpolatePoint", {**_ONE, "fraction": "DOUBLE"}, GEOMETRY, lines.points_along),
    Function("ST_LineLocatePoint", _TWO, "DOUBLE", lines.fractions_along),
    Function("ST_ClosestPoint", _TWO, GEOMETRY, lines.closest_points),
    Function("ST_MakeValid", _ONE, GEOMETRY, shapely.make_valid),
    Function("ST_Simplify", {**_ONE, "tolerance": "DOUBLE"}, GEOMETRY, _simplified),
    Function("ST_Reproject", {**_ONE, "source": "VARCHAR", "target": "VARCHAR"}, GEOMETRY, _transformed),
    Function("ST_Point", {"x": "DOUBLE", "y": "DOUBLE"}, GEOMETRY, shapely.points),
    Function(
        "ST_MakeEnvelope",
        dict.fromkeys(("w", "s", "e", "n"), "DOUBLE"),
        GEOMETRY,
        partial(shapely.box, ccw=False),
    ),
    _coordinate("ST_X", shapely.get_x),
    _coordinate("ST_Y", shapely.get_y),
    Function("ST_Distance_m", _TWO, "DOUBLE", metres.distances),
    Function("ST_Length_m", _ONE, "DOUBLE", metres.lengths),
    Function("ST_Area_m2", _ONE, "DOUBLE", metres.areas),
    Function("ST_Buffer_m", {**_ONE, "metres": "DOUBLE"}, GEOMETRY, metres.buffers),
    Function("ST_Simplify_m", {**_ONE, "metres": "DOUBLE"}, GEOMETRY, metres.simplified),
)
FOR_MACROS = (
    Function("ST_LineBetween", _TWO, GEOMETRY, lines.lines_between),
    Function("ST_LineThrough", _MANY, GEOMETRY, lambda groups: [*map(lines.line_through, groups)]),
    Function("ST_Parts", _ONE, PARTS, lambda shapes: [[*parts.dumped(each)] for each in shapes]),
    Function("ST_CollectList", _MANY, GEOMETRY, lambda groups: [*map(parts.collected, groups)]),
)


def _in_degrees(name: str, instead: str) -> str:
    return f"error('{name} would work in degrees, so it is not offered. Use {instead}.')"


def _with_srid(shape: str) -> str:
    return f"if(srid = 4326, {shape}, error('Shapes carry no SRID here. Use ST_Transform(geom, FROM, TO).'))"


TABLE_MACROS = ("ST_Dump(a) AS TABLE SELECT part.* FROM (SELECT ST_Dump(a) AS part)",)
MACROS = {
    "ST_DWithin_m(a, b, metres)": """coalesce(_ST_Distance_m(a, b) <= metres,
        if(a IS NULL OR b IS NULL OR metres IS NULL, NULL, false))""",
    "ST_EndPoint(a)": "_ST_PointN(a, -1)",
    "ST_MakeLine(a, b)": "_ST_LineBetween(a, b)",
    "ST_MakeLine(a GEOMETRY[])": "_ST_LineThrough(a)",
    "ST_MakeLine(a GEOMETRY)": """
        error('A line needs an order. Write ST_MakeLine(list(geom ORDER BY ...)).')::GEOMETRY""",
    "ST_Dump(a)": """unnest(list_transform(_ST_Parts(a),
        lambda part: {'path': part.path, 'geom': ST_GeomFromWKB(part.wkb)}))""",
    "ST_Collect(a, b)": "if(a IS NULL OR b IS NULL, coalesce(a, b), _ST_CollectList([a, b]))",
    "ST_Collect(a GEOMETRY[])": "_ST_CollectList(a)",
    # Sorted, so that any order of rows gives the same bytes.
    "ST_Union_Agg(a)": "_ST_UnionList(list_sort(list(a)))",
    "ST_Union(a)": "_ST_UnionList(list_sort(list(a)))",
    "ST_Collect(a GEOMETRY)": "_ST_CollectList(list_sort(list(a)))",
    "ST_MakePoint(x, y)": "_ST_Point(x, y)",
    "ST_SetSRID(a, srid)": _with_srid("a"),
    "ST_Point(x, y, srid)": _with_srid("_ST_Point(x, y)"),
    "ST_MakeEnvelope(w, s, e, n, srid)": _with_srid("_ST_MakeEnvelope(w, s, e, n)"),
    "ST_GeomFromText(wkt, srid)": _with_srid("wkt::VARCHAR::GEOMETRY"),
    "ST_GeomFromText(wkt)": "wkt::VARCHAR::GEOMETRY",
    "ST_Transform(a, target)": "_ST_Reproject(a, '4326', target::VARCHAR)",
    "ST_Transform(a, source, target)": "_ST_Reproject(a, source::VARCHAR, target::VARCHAR)",
    "ST_Distance(a, b)": _in_degrees("ST_Distance", "ST_Distance_m") + "::DOUBLE",
    "ST_DWithin(a, b, degrees)": _in_degrees("ST_DWithin", "ST_DWithin_m, or nearby for a join")
    + "::BOOLEAN",
    "ST_Length(a)": _in_degrees("ST_Length", "ST_Length_m") + "::DOUBLE",
    "ST_Area(a)": _in_degrees("ST_Area", "ST_Area_m2") + "::DOUBLE",
    "ST_Buffer(a, degrees)": _in_degrees("ST_Buffer", "ST_Buffer_m") + "::GEOMETRY",
}
