"""Reads coastlines and settlements from the store."""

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

WANTED = f"""CASE feature_key % 10 WHEN 1 THEN tags['place'] IN {SETTLEMENTS}
                                  WHEN 2 THEN tags['natural'] = 'coastline' END"""


class Coastlines:
    """Those features among some keys that bear on the sea."""

    def __init__(self, store: Store, stored: FeatureRows, keys: Ints) -> None:
        rows = stored.read_keys("feature_key, st_aswkb(geom) AS wkb", keys, WANTED).sort_by("feature_key")
        self.keys, shapes = to_numpy(rows["feature_key"]), np.asarray(shapely.from_wkb(to_numpy(rows["wkb"])))
        self.boxes, dimensions = shapely.bounds(shapes), shapely.get_dimensions(shapes)
        is_closed = (dimensions == 2) | ((shapely.get_type_id(shapes) == 1) & shapely.is_closed(shapes))
        self.is_open = (dimensions == 1) & ~is_closed
        self.settlements = dict(
            zip(self.keys[dimensions == 0].tolist(), shapes[dimensions == 0], strict=True)
        )
        self.ways = {
            key: [
                Way(key, each)
                for part in shapely.get_parts(shape)
                for each in _on_both_sides(shapely.get_coordinates(part))
            ]
            for key, shape in zip(self.keys[self.is_open].tolist(), shapes[self.is_open], strict=True)
        }
        keys, closed, are_lines = self.keys[is_closed], shapes[is_closed], dimensions[is_closed] == 1
        are_clockwise = np.zeros(len(keys), bool)
        are_clockwise[~are_lines] = _were_turned(store, keys[~are_lines], closed[~are_lines])
        for row in np.flatnonzero(
            are_lines | (self.boxes[is_closed, 2] - self.boxes[is_closed, 0] > 180)
        ).tolist():
            outline = closed[row] if are_lines[row] else shapely.get_parts(closed[row])[0].exterior
            closed[row], is_clockwise = enclosed_by(shapely.get_coordinates(outline))
            are_clockwise[row] = is_clockwise and are_lines[row]
        self.rings = Rings(keys, closed, are_clockwise, are_lines).take(~shapely.is_empty(closed))


def enclosed_by(points: Floats) -> tuple[shapely.Geometry, bool]:
    """The area within a ring, and whether that runs clockwise."""
    if len(points) < 4:
        return shapely.Polygon(), False
    polygons = [*map(shapely.Polygon, _on_both_sides(points))]
    area = polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)
    valid = area if area.is_valid else shapely.make_valid(area, method="structure", keep_collapsed=False)
    return valid, not polygons[0].exterior.is_ccw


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
    elements = ElementTables(store)
    offsets, refs = arrays.ragged(elements.fetch_refs(keys).sort_by("key")["refs"])
    nodes = elements.locate(to_numpy(refs)[offsets[:-1] + 1])[1]
    second = np.stack([nodes["x"], nodes["y"]], axis=1) / UNITS_PER_DEGREE
    outlines = shapely.get_exterior_ring(polygons)
    at = [shapely.intersects_xy(shapely.get_point(outlines, nth), *second.T) for nth in (1, -2)]
    turned: Flags = at[1] & ~at[0]
    return turned
