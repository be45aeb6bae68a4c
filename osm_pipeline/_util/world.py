"""Keeps shapes within longitudes of ±180°."""

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Floats

_WORLD = shapely.box(-180, -90, 180, 90)


def narrowest_span(wests: Floats, easts: Floats) -> tuple[float, float]:
    """The least range of longitudes that holds all of these. Across 180°, its east is greater than that."""
    order = np.argsort(wests)
    wests, reached = wests[order], np.maximum.accumulate(easts[order])
    widest = np.argmax(wests - np.append(reached[-1] - 360, reached[:-1]))  # of the gaps before each
    return float(wests[widest]), float(reached[widest - 1] + 360 * (widest > 0))


def view_of(shape: BaseGeometry) -> tuple[float, float, float, float]:
    """Its bounds, the shorter way round the world."""
    boxes = shapely.bounds(shapely.get_parts(shape))
    west, east = narrowest_span(boxes[:, 0], boxes[:, 2])
    return west, shape.bounds[1], east, shape.bounds[3]


def within_the_world(shape: BaseGeometry) -> BaseGeometry:
    """Cuts off the area that lies beyond 180°, and puts it on the other side."""
    if _WORLD.covers(shape):
        return shape
    pieces = shapely.get_parts([affinity.translate(shape, turn) & _WORLD for turn in (-360, 0, 360)])
    return shapely.union_all(pieces[shapely.area(pieces) > 0])
