"""Lengths and areas on the WGS84 ellipsoid.

Short segments, which are nearly all, use local formulas on whole arrays. pyproj's geodesics are
far slower, and take over wherever the local formula could be off by more than about 0.02 %.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from osm_pipeline._util.arrays import Floats, Ints

if TYPE_CHECKING:
    from pyproj import Geod

RADIUS_M = 6_378_137.0
E2 = 0.00669437999014  # the eccentricity, squared
_SHORT_RADIANS = 0.005


def lengths(degrees: Floats, offsets: Ints) -> Floats:
    """Metres along each path. Every path has two vertices or more."""
    if len(offsets) == 1:
        return np.empty(0)
    latitude, east, north = _steps(degrees, offsets)
    sin2 = np.sin(latitude + north / 2) ** 2
    w2 = 1 - E2 * sin2
    metres = RADIUS_M * np.sqrt((east * east * (1 - sin2) + (north * (1 - E2) / w2) ** 2) / w2)
    long = np.flatnonzero(np.abs(east) + np.abs(north) > _SHORT_RADIANS)
    if len(long):
        start, end = degrees[long].T.tolist(), degrees[long + 1].T.tolist()
        metres[long] = _geod().inv(start[0], start[1], end[0], end[1])[2]
    return np.add.reduceat(metres, offsets[:-1])


def areas(degrees: Floats, offsets: Ints) -> Floats:
    """Square metres inside each closed ring."""
    if len(offsets) == 1:
        return np.empty(0)
    latitude, east, north = _steps(degrees, offsets)
    starts = offsets[:-1]
    # The shoelace formula, with height as the area between the equator and the latitude.
    sine = np.sin(latitude)
    term = E2 * sine * sine
    height = sine * (1 + term * (2 / 3 + term * (3 / 5 + term * 4 / 7)))
    height -= np.repeat(height[starts], np.diff(offsets))
    shoelace = np.add.reduceat(east * (height + np.roll(height, -1)), starts)
    result: Floats = np.abs(shoelace) * RADIUS_M**2 * (1 - E2) / 2
    # A geodesic bows away from that formula's straight edge, by an area that grows with the cube.
    extent = np.abs(east) + np.abs(north)
    bow = np.add.reduceat(np.abs(east) * extent * extent, starts) * RADIUS_M**2 / 4
    for ring in np.flatnonzero(bow > 2e-4 * result):
        vertices = degrees[offsets[ring] : offsets[ring + 1]]
        result[ring] = abs(_geod().polygon_area_perimeter(vertices[:, 0], vertices[:, 1])[0])
    return result


def _steps(degrees: Floats, offsets: Ints) -> tuple[Floats, Floats, Floats]:
    """Each vertex's latitude and its step to the next in its path, in radians."""
    east, north = (np.radians(np.diff(degrees[:, axis], append=0)) for axis in (0, 1))
    east[offsets[1:] - 1] = north[offsets[1:] - 1] = 0
    return np.radians(degrees[:, 1]), east, north


@cache
def _geod() -> "Geod":
    from pyproj import Geod

    return Geod(ellps="WGS84")
