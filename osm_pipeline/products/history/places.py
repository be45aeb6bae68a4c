"""Where a row lies that has no shape of its own, in which area, and whether beyond the edge of the data."""

from itertools import compress

import numpy as np
import pyarrow as pa
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, Objects, to_numpy
from osm_pipeline.features.areas import Areas
from osm_pipeline.features.members import with_all_parts
from osm_pipeline.lineage.change_sets import last_load
from osm_pipeline.lineage.product_rows import fault_of
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.model.keys import NODE, WAY, id_of, type_of
from osm_pipeline.products.history.known_area import known_area
from osm_pipeline.region.outside_areas import OutsideAreas
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_WRITTEN = """
    SELECT key FROM internal.element_write WHERE change_set_id >= $first
    UNION SELECT key FROM internal.recent_element WHERE change_set_id >= $first
"""


def placed(store: Store, rows: pa.Table) -> pa.Table:
    """With a shape, a point and an area for each."""
    shapes, lacking = own_or_borrowed(store, rows)
    points = shapely.point_on_surface(shapes)
    lon, lat = (pa.array(of(points), from_pandas=True) for of in (shapely.get_x, shapely.get_y))
    at = pa.table({"point_lon": lon, "point_lat": lat, "admin_level": pa.nulls(len(rows), pa.int64())})
    area_key = Areas().read_from(FeatureRows.of(store), store.shared(OutsideAreas)).covering(at)
    wkb = pa.array(shapely.to_wkb(shapes), pa.binary())
    return arrays.with_columns(rows, wkb=wkb, is_borrowed=lacking, area_key=area_key, lon=lon, lat=lat)


def judged_by_the_edge(store: Store, rows: pa.Table, known: set[str]) -> pa.Table:
    """A row that reaches beyond it `is_at_edge`, and no finding. If it is `known` as one, it `is_unknown`."""
    shapes = shapely.from_wkb(to_numpy(rows["wkb"], None))
    is_beyond = ~(shapely.covers(known_area(store), shapes) | shapely.is_missing(shapes))
    is_kept_open = to_numpy(rows["is_kept_open"])
    is_known = is_kept_open | [each in known for each in rows["identity"].to_pylist()]
    faults = [*map(fault_of, rows["fault"].to_pylist())]
    leaving = {*compress(faults, is_beyond & is_kept_open)} - {None}
    is_unknown = to_numpy(rows["is_unknown"]) | is_beyond & is_known | [each in leaving for each in faults]
    return arrays.with_columns(rows, is_at_edge=is_beyond & ~is_known, is_unknown=is_unknown)


def own_or_borrowed(store: Store, rows: pa.Table) -> tuple[Objects, Flags]:
    """Each row's `wkb`, or else the shape of its `feature_key`, and whether it is the latter."""
    shapes = np.asarray(shapely.from_wkb(to_numpy(rows["wkb"], None)), dtype=object)
    lacking = shapely.is_missing(shapes) | shapely.is_empty(shapes)
    shapes[lacking] = shapes_of_elements(store, to_numpy(rows["feature_key"], 0)[lacking])
    return shapes, lacking


def written_since(store: Store, first: int) -> Ints:
    """The keys of the elements that change sets from `first` on have written, other than loads."""
    return arrays.distinct(to_numpy(store.arrow(_WRITTEN, {"first": first})["key"]))


def with_written_parts(store: Store, keys: Ints, first: int) -> Ints:
    """Those whose shapes may have changed from `first` on. It climbs from the elements that were written."""
    if not len(keys):
        return keys
    if first <= max(last_load(store), store.value("SELECT element_writes_after FROM internal.store") or 0):
        return keys
    tables, written = store.shared(ElementTables), written_since(store, first)
    is_node = type_of(written) == NODE
    wholes = arrays.distinct(written[~is_node], tables.possible_ways(id_of(written[is_node])))
    return keys[arrays.among(keys, arrays.distinct(written, wholes, tables.possible_relations(wholes)))]


def shapes_of_elements(store: Store, keys: Ints) -> Objects:
    """Each one's feature, or else as much of its ways as the store has, or else None."""
    wanted = arrays.distinct(keys[keys > 0])
    rows = FeatureRows.of(store).read_keys("feature_key, ST_AsWKB(geom) AS wkb", wanted)
    found = dict(zip(rows["feature_key"].to_pylist(), shapely.from_wkb(rows["wkb"].to_pylist()), strict=True))
    if len(others := wanted[[key not in found for key in wanted.tolist()]]):
        found |= _outlines(store.shared(ElementTables), others)
    shapes = np.full(len(keys), None, object)
    shapes[:] = [found.get(key) for key in keys.tolist()]
    return shapes


def node_points(tables: ElementTables, keys: Ints) -> dict[int, tuple[float, float]]:
    """By id, for the nodes among these that have a location."""
    rows = tables.current(arrays.distinct(keys[type_of(keys) == NODE]))
    rows = rows.filter(to_numpy(rows["visible"]) & to_numpy(rows["x"].is_valid()))
    x, y = ((to_numpy(rows[axis]) / UNITS_PER_DEGREE).tolist() for axis in "xy")
    return dict(zip(id_of(to_numpy(rows["key"])).tolist(), zip(x, y, strict=True), strict=True))


def _outlines(tables: ElementTables, keys: Ints) -> dict[int, shapely.Geometry]:
    parts, wholes = with_all_parts(tables, keys)
    points, is_way = node_points(tables, parts), type_of(parts) == WAY
    ways = tables.fetch_refs(arrays.distinct(parts[is_way])).to_pydict()
    lines = {
        key: [points[id] for id in refs if id in points] for key, refs in zip(*ways.values(), strict=True)
    }
    outlines: dict[int, shapely.Geometry] = {}
    for number, key in enumerate(keys.tolist()):
        own = [
            line for way in parts[is_way & (wholes == number)].tolist() if len(line := lines.get(way, [])) > 1
        ]
        if own:
            outlines[key] = shapely.MultiLineString(own)
        elif type_of(key) == NODE and id_of(key) in points:
            outlines[key] = shapely.Point(points[id_of(key)])
    return outlines
