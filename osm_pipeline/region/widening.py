"""Widens an outline by a distance, in a time that does not grow with how intricate it is.

GEOS's own buffer crosses the offsets of all nearby edges with each other, which takes minutes for a zigzag.
"""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Flags, Floats
from osm_pipeline._util.world import within_the_world

_KM_PER_DEGREE = 110.5  # the shortest degree of latitude
_MOST_EDGES = 10_000  # an outline with more is followed more loosely
_RUN = 64  # edges that are simplified together; the time for a whole zigzag would be quadratic
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) / np.cos(_ANGLES[1] / 2)  # holds the unit one


def widened(outline: BaseGeometry, km: float) -> BaseGeometry:
    """By at least that distance. Each edge is measured at its latitude nearest to a pole."""
    if not km:
        return outline
    degrees = km / _KM_PER_DEGREE
    edges, error = _few_edges(outline, degrees / 100)
    squeeze = np.cos(np.radians(np.minimum(90, np.abs(edges[:, :, 1]).max(axis=1) + degrees + error)))
    radii = np.stack([degrees / np.maximum(squeeze, 0.01), np.full(len(edges), degrees)], axis=1) + error
    around_the_ends = edges[:, :, None] + (radii[:, None] * _CIRCLE)[:, None]
    band = shapely.union_all(
        shapely.convex_hull(shapely.linestrings(around_the_ends.reshape(len(edges), -1, 2)))
    )
    # The band holds the whole border, so each space that it leaves is wholly inside or wholly outside.
    spaces = shapely.get_parts(band.envelope - band)
    shapely.prepare(outline)
    inner = spaces[shapely.intersects(outline, shapely.point_on_surface(spaces))]
    return within_the_world(shapely.union_all([band, *inner]))


def _few_edges(outline: BaseGeometry, tolerance: float) -> tuple[Floats, float]:
    """Pairs of points that follow the border, and how many degrees they may be off."""
    points, rings = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(outline)), return_index=True)
    first = np.flatnonzero(rings[1:] == rings[:-1])  # of each edge
    runs = np.cumsum((np.diff(first, prepend=-2) > 1) | (first % _RUN == 0)) - 1
    lines = shapely.linestrings(points[np.stack([first, first + 1], axis=1).ravel()], indices=runs.repeat(2))
    error = 0.0
    while True:
        lines = shapely.simplify(lines, tolerance, preserve_topology=False)
        points, runs = shapely.get_coordinates(lines, return_index=True)
        error += tolerance
        edges = _distinct_edges(np.rint(points / tolerance), runs[1:] == runs[:-1]) * tolerance
        if len(edges) <= _MOST_EDGES:
            return edges, error + tolerance
        tolerance *= 2


def _distinct_edges(points: Floats, are_joined: Flags) -> Floats:
    """One of no length counts only where no other ends, as it does for a tiny island."""
    places, ids = np.unique(points[:, 0] + 1j * points[:, 1], return_inverse=True)
    ends = np.sort(np.stack([ids[:-1], ids[1:]], axis=1)[are_joined], axis=1)
    ends = ends[(ends[:, 0] != ends[:, 1]) | ~np.isin(ends[:, 0], ends[ends[:, 0] != ends[:, 1]])]
    pairs = places[np.stack(np.divmod(np.unique(ends @ (len(places), 1)), len(places)), axis=1)]
    return np.stack([pairs.real, pairs.imag], axis=2)
