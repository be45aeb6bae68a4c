"""A plane in metres around any point of the ellipsoid, poles and the 180° meridian included.

It is the stereographic projection of the conformal sphere. Its scale is the same in all directions, and
within 0.1 % up to 400 km from the centre.
"""

import numpy as np
import shapely

from osm_pipeline._util.arrays import Floats, Objects
from osm_pipeline.features.measures import E2, RADIUS_M

LONGEST_EDGE = 0.02  # degrees; a longer edge gets more vertices, so that it stays straight in degrees
# The series between the geodetic and the conformal latitude, in the sines of 2, 4 and 6 times the angle.
_TO_SPHERE = (-(E2 / 2 + 5 * E2**2 / 24 + 3 * E2**3 / 32), 5 * E2**2 / 48 + 7 * E2**3 / 80, -13 * E2**3 / 480)
_FROM_SPHERE = (E2 / 2 + 5 * E2**2 / 24 + E2**3 / 12, 7 * E2**2 / 48 + 29 * E2**3 / 240, 7 * E2**3 / 120)


class LocalPlanes:
    """One for each shape, or one for all."""

    def __init__(self, centres: Floats) -> None:
        self._lon, lat = np.radians(np.nan_to_num(centres)).T
        self._sin, self._cos = np.sin(on_sphere := _series(lat, _TO_SPHERE)), np.cos(on_sphere)
        stretch = 1 + sum(2 * n * term * np.cos(2 * n * lat) for n, term in enumerate(_TO_SPHERE, start=1))
        self._radius = RADIUS_M * (1 - E2) / (1 - E2 * np.sin(lat) ** 2) ** 1.5 / stretch

    @classmethod
    def around(cls, shapes: Objects) -> "LocalPlanes":
        west, south, east, north = shapely.bounds(shapes).T
        # A shape that is wider than half the world most likely lies on both sides of 180°.
        return cls(
            np.stack([np.where(east - west > 180, 180, (west + east) / 2), (south + north) / 2], axis=1)
        )

    def in_metres(self, shapes: Objects) -> Objects:
        degrees, owners = shapely.get_coordinates(shapes, return_index=True)
        lon0, sin0, cos0, radius = self._of(owners)
        lon, lat = np.radians(degrees[:, 0]) - lon0, _series(np.radians(degrees[:, 1]), _TO_SPHERE)
        sin, cos = np.sin(lat), np.cos(lat)
        ahead = cos * np.cos(lon)
        nearness = 1 + sin0 * sin + cos0 * ahead
        scale = 2 * radius / np.maximum(nearness, 1e-12)
        east = np.where(
            nearness < 1e-12, 1e-6, cos * np.sin(lon)
        )  # the antipode lies far out in any direction
        return _with(shapes, scale * east, scale * (cos0 * sin - sin0 * ahead))

    def in_degrees(self, shapes: Objects) -> Objects:
        """Longitudes go on beyond ±180°."""
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        lon0, sin0, cos0, radius = self._of(owners)
        x, y = points[:, 0] / radius, points[:, 1] / radius
        east, north, up = 4 * x, 4 * y, 4 - x * x - y * y
        ahead = up * cos0 - north * sin0
        lat = _series(np.arctan2(up * sin0 + north * cos0, np.hypot(east, ahead)), _FROM_SPHERE)
        return _with(shapes, np.degrees(lon0 + np.arctan2(east, ahead)), np.degrees(lat))

    def _of(self, owners: np.ndarray) -> list[Floats]:
        return [
            each[owners] if len(each) > 1 else each
            for each in (self._lon, self._sin, self._cos, self._radius)
        ]


def with_short_edges(shapes: Objects) -> Objects:
    west, south, east, north = shapely.bounds(shapes).T
    large = np.hypot(east - west, north - south) > LONGEST_EDGE
    result = shapes.copy()
    result[large] = shapely.segmentize(shapes[large], LONGEST_EDGE)
    return result


def are_degrees(shapes: Objects) -> bool:
    return not (np.abs(shapely.bounds(shapes)) > (360, 90, 360, 90)).any()


def refuse_other_coordinates(shapes: Objects) -> None:
    if not are_degrees(shapes):
        raise ValueError(
            "A function in metres takes longitude and latitude. Leave out ST_Transform before it."
        )


def _series(angle: Floats, terms: tuple[float, ...]) -> Floats:
    result: Floats = angle + sum(term * np.sin(2 * n * angle) for n, term in enumerate(terms, start=1))
    return result


def _with(shapes: Objects, x: Floats, y: Floats) -> Objects:
    moved: Objects = shapely.set_coordinates(shapes.copy(), np.stack([x, y], axis=1))
    return moved
