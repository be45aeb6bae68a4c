"""Reads coastlines and settlements from the store."""

from collections import defaultdict
from functools import cached_property

import numpy as np
import shapely

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints, Objects, to_numpy
from osm_pipeline.model.elements import UNITS_PER_DEGREE
from osm_pipeline.products.sea.cell import Rings
from osm_pipeline.products.sea.coast import Way
from osm_pipeline.products.sea.product import SETTLEMENTS
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.index.feature_rows import FeatureRows
from osm_pipeline.store.live import Store

_WANTED = f"""CASE feature_key % 10 WHEN 1 THEN tags['place'] IN {SETTLEMENTS}
                                   WHEN 2 THEN tags['natural'] = 'coastline' END"""


def all_keys(store: Store) -> Ints:
    return np.sort(
        to_numpy(store.arrow(f"SELECT feature_key FROM fact_feature WHERE {_WANTED}")["feature_key"])
    )


class Coastlines:
    """Those features among some keys that bear on the sea."""

    def __init__(self, store: Store, stored: FeatureRows, keys: Ints) -> None:
        rows = stored.read_keys("feature_key, st_aswkb(geom) AS wkb", keys, _WANTED).sort_by("feature_key")
        self._store, self.keys = store, to_numpy(rows["feature_key"])
        self._shapes = shapes = np.asarray(shapely.from_wkb(to_numpy(rows["wkb"])), object)
        self.boxes, self._dimensions = shapely.bounds(shapes), shapely.get_dimensions(shapes)
        is_a_loop = (shapely.get_type_id(shapes) == shapely.GeometryType.LINESTRING) & shapely.is_closed(
            shapes
        )
        self.is_open = (self._dimensions == 1) & ~is_a_loop

    @cached_property
    def settlements(self) -> dict[int, shapely.Point]:
        return dict(
            zip(self.keys[self._dimensions == 0].tolist(), self._shapes[self._dimensions == 0], strict=True)
        )

    @cached_property
    def ways(self) -> dict[int, list[Way]]:
        """The open ones. A way that lacks nodes comes in parts."""
        parts, owners = shapely.get_parts(self._shapes[self.is_open], return_index=True)
        ways: dict[int, list[Way]] = defaultdict(list)
        for key, points in zip(self.keys[self.is_open][owners].tolist(), _points_of(parts), strict=True):
            ways[key] += (Way(key, each) for each in _on_both_sides(points))
        return ways

    @cached_property
    def rings(self) -> Rings:
        is_closed = (self._dimensions > 0) & ~self.is_open
        keys, shapes, are_lines = (
            self.keys[is_closed],
            self._shapes[is_closed],
            self._dimensions[is_closed] == 1,
        )
        are_clockwise = np.zeros(len(keys), bool)
        are_clockwise[~are_lines] = _were_turned(self._store, keys[~are_lines], shapes[~are_lines])
        across = ~are_lines & (np.ptp(self.boxes[is_closed, ::2], axis=1) > 180)
        shapes[across] = shapely.get_exterior_ring(shapely.get_geometry(shapes[across], 0))
        are_clockwise[across] = False
        shapes[across] = enclosed_by(_points_of(shapes[across]))[0]
        shapes[are_lines], are_clockwise[are_lines] = enclosed_by(_points_of(shapes[are_lines]))
        return Rings(keys, shapes, are_clockwise, are_lines).take(~shapely.is_empty(shapes))


def enclosed_by(rings: list[Floats]) -> tuple[Objects, Flags]:
    """The area within each ring, and whether that runs clockwise."""
    if not rings:
        return np.zeros(0, object), np.zeros(0, bool)
    rings = [points if len(points) > 3 else np.zeros((4, 2)) for points in rings]
    points, owners = np.concatenate(rings), np.repeat(np.arange(len(rings)), [*map(len, rings)])
    outlines = np.asarray(shapely.linearrings(points, indices=owners))
    areas = np.asarray(shapely.polygons(outlines))
    for row in np.flatnonzero(np.ptp(shapely.bounds(outlines)[:, ::2], axis=1) > 180).tolist():
        sides = _on_both_sides(rings[row])
        outlines[row] = shapely.linearrings(sides[0])
        if sides[1:]:
            areas[row] = shapely.MultiPolygon([*map(shapely.Polygon, sides)])
    broken = ~shapely.is_valid(areas)
    areas[broken] = shapely.make_valid(areas[broken], method="structure", keep_collapsed=False)
    return areas, ~shapely.is_ccw(outlines)


def _points_of(lines: Objects) -> list[Floats]:
    return np.split(shapely.get_coordinates(lines), np.cumsum(shapely.get_num_coordinates(lines)))[:-1]


def _on_both_sides(points: Floats) -> list[Floats]:
    """A line that steps over 180° goes the short way, and so is needed once for each side."""
    if not (np.abs(np.diff(points[:, 0])) > 180).any():
        return [points]
    turns = np.rint((np.unwrap(points[:, 0], period=360) - points[:, 0]) / 360)
    return [points + np.outer(turns - each, (360, 0)) for each in np.unique(turns)]


def _were_turned(store: Store, keys: Ints, polygons: Objects) -> Flags:
    """A polygon always runs anticlockwise. If its way does not, the way's second node is its last but one."""
    if not len(keys):
        return np.zeros(0, bool)
    elements = store.shared(ElementTables)
    offsets, refs = arrays.ragged(elements.fetch_refs(keys).sort_by("key")["refs"])
    nodes = elements.locate(to_numpy(refs)[offsets[:-1] + 1])[1]
    second = nodes[:, :2] / UNITS_PER_DEGREE
    outlines = shapely.get_exterior_ring(polygons)
    at = [shapely.intersects_xy(shapely.get_point(outlines, nth), *second.T) for nth in (1, -2)]
    turned: Flags = at[1] & ~at[0]
    return turned
