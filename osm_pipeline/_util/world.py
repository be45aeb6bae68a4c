"""Keeps shapes within longitudes of ±180°."""

import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

_WORLD = shapely.box(-180, -90, 180, 90)


def within_the_world(shape: BaseGeometry) -> BaseGeometry:
    """Cuts off the area that lies beyond 180°, and puts it on the other side."""
    if _WORLD.covers(shape):
        return shape
    pieces = shapely.get_parts([affinity.translate(shape, turn) & _WORLD for turn in (-360, 0, 360)])
    return shapely.union_all(pieces[shapely.area(pieces) > 0])
