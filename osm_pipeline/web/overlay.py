"""What a view draws over the tiles, as GeoJSON, and as small sketches that need no map."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from jinja2.utils import htmlsafe_json_dumps
from shapely.geometry.base import BaseGeometry

from osm_pipeline.model.keys import label
from osm_pipeline.products.tiles import grid

_MAX_VERTICES = 5000  # of one shape
_MAX_VERTICES_IN_ALL = 100_000
_DETAIL = 4  # simplified to an nth of its size, a border or a route keeps about n / 4 vertices
_MAX_FILLED_AREA = 5e-5  # square degrees; a larger shape would tint all that lies in it
_SKETCH_SIZE = 100


@dataclass
class Overlay:
    """A shape's `role` decides its colour: an action, or one of the others in the page's legend."""

    shapes: list[tuple[BaseGeometry, dict[str, Any]]] = field(default_factory=list)  # with their properties
    boxes: dict[str, list[tuple[float, ...]]] = field(default_factory=dict)
    focus: str = ""  # the role that the map frames; without one, it frames all but the tiles

    def add(
        self,
        role: str,
        shape: bytes | BaseGeometry | None,
        key: int | None = None,
        *,
        name: str | None = None,
        path: str | None = None,
    ) -> None:
        """A click on the shape leads to `path`, or else to the feature with this `key` as it is now."""
        geometry = shapely.from_wkb(shape) if isinstance(shape, bytes) else shape
        if geometry is None or geometry.is_empty:
            return
        properties = {
            "role": role,
            "element": None if key is None else label(key),  # JavaScript would round the number
            "name": name,
            "path": path,
            "filled": 0 < geometry.area < _MAX_FILLED_AREA,
        }
        self.shapes.append((geometry, properties))
        self.boxes.setdefault(role, []).append(geometry.bounds)

    def add_tiles(self, z: int, x: int, first_y: int, last_y: int) -> None:
        windows = np.array([(x, y, x, y) for y in range(first_y, last_y + 1)])
        for box in grid.in_degrees(grid.boxes_around(windows, z, 0)).tolist():
            self.add("tile", shapely.box(*box))

    def to_json(self) -> str:
        """Safe within a script element."""
        roles = [self.focus] if self.focus in self.boxes else self.boxes.keys() - {"tile"}
        boxes = np.array([box for role in roles for box in self.boxes[role]])
        bounds = [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)] if len(boxes) else None
        most = _fair_share([int(shapely.get_num_coordinates(shape)) for shape, _ in self.shapes])
        # GEOS writes a geometry many times quicker than Python does, and it holds nobody's text.
        features = ",".join(
            f'{{"type":"Feature","properties":{htmlsafe_json_dumps(properties)},'
            f'"geometry":{shapely.to_geojson(light(shape, most))}}}'
            for shape, properties in self.shapes
        )
        shapes = f'{{"type":"FeatureCollection","features":[{features}]}}'
        return f'{{"shapes":{shapes},"bounds":{json.dumps(bounds)}}}'


def _fair_share(vertices: list[int]) -> int:
    """How many each shape may keep, so that only the largest lose detail when there are too many in all."""
    left = _MAX_VERTICES_IN_ALL
    for number, count in enumerate(sorted(vertices)):
        if count > (share := left // (len(vertices) - number)):
            return min(share, _MAX_VERTICES)
        left -= count
    return _MAX_VERTICES


def sketch(old: bytes, new: bytes) -> dict[str, str]:
    """SVG paths for two geometries in one 100 by 100 frame."""
    shapes = grid.projected(shapely.from_wkb([old, new]))
    west, top, east, bottom = shapely.total_bounds(shapes)
    scale = _SKETCH_SIZE / max(east - west, bottom - top, 1e-12)
    centre = np.array([west + east, top + bottom]) / 2
    framed = shapely.transform(shapes, lambda points: (points - centre) * scale + _SKETCH_SIZE / 2)
    return dict(zip(("old", "new"), map(_path, shapely.simplify(framed, 0.2)), strict=True))


def _path(shape: BaseGeometry) -> str:
    strokes = []
    for part in shapely.get_parts(shape):
        for line in shapely.get_rings(part) if part.geom_type == "Polygon" else [part]:
            points = [f"{x:.1f} {y:.1f}" for x, y in shapely.get_coordinates(line)]
            strokes.append(f"M{'L'.join(points)}" if len(points) > 1 else f"M{points[0]}m-4 0a4 4 0 1 0 0-.1")
    return "".join(strokes)


def light(geometry: BaseGeometry, most: int = _MAX_VERTICES) -> BaseGeometry:
    """With few enough vertices to send to a browser."""
    if shapely.get_num_coordinates(geometry) <= most:
        return geometry
    west, south, east, north = geometry.bounds
    tolerance = math.hypot(east - west, north - south) / min(most * _DETAIL, _MAX_VERTICES)
    # To keep the topology takes much longer, and matters only to a shape that would vanish.
    return shapely.simplify(geometry, tolerance, preserve_topology=False) or shapely.simplify(
        geometry, tolerance
    )
