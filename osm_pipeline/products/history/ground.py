"""Measures in metres whether one shape lies where another was."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Floats
from osm_pipeline.products.halo import widened

Shape = BaseGeometry | None
_METRES_A_DEGREE, _EXACT_M, _SAMPLES = 111_200, 0.01, 50


class Neighbours:
    """Finds the shapes that may lie within a distance."""

    def __init__(self, shapes: Sequence[Shape], within_m: float) -> None:
        self._tree, self._within_m = shapely.STRtree(np.array(shapes, object)), within_m

    def of(self, shape: Shape) -> list[int]:
        """Their positions."""
        if not shape:
            return []
        boxes = widened(np.array([shape.bounds]), self._within_m)[1]
        return sorted({*self._tree.query(shapely.box(*boxes.T))[1].tolist()})


def metres_to(shape: Shape, there: Shape, *, but_not: Shape) -> float:
    """The distance from `there` within which half of the shape lies. What `but_not` is as near to is far."""
    return _median(_distances(shape, there, [but_not]))


def overlap(one: Shape, other: Shape, within_m: float, *, but_not: Sequence[Shape]) -> bool:
    """Whether they have a stretch in common, or half of either lies near the other."""
    both_ways = _distances(one, other, but_not), _distances(other, one, but_not)
    return any(metres.min() < _EXACT_M or _median(metres) <= within_m for metres in both_ways)


def _distances(shape: Shape, there: Shape, elsewhere: Sequence[Shape]) -> Floats:
    """From points along the shape to `there`. Infinite where one of `elsewhere` is about as near."""
    if not (shape and there):
        return np.array([np.inf])
    scale = _METRES_A_DEGREE * np.array([math.cos(math.radians(shape.bounds[1])), 1])
    own, one, *others = shapely.transform(np.array([shape, there, *elsewhere], object), lambda xy: xy * scale)
    if own.geom_type.endswith("LineString"):
        points = shapely.line_interpolate_point(own, (np.arange(_SAMPLES) + 0.5) / _SAMPLES, normalized=True)
    else:
        points = shapely.point_on_surface(shapely.get_parts(own))
    metres: Floats = shapely.distance(points, one)
    for other in others:
        metres[shapely.distance(points, other) <= 2 * metres + _EXACT_M] = np.inf
    return metres


def _median(metres: Floats) -> float:
    return float(np.sort(metres)[(len(metres) - 1) // 2])
