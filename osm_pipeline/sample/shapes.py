"""Outlines on the town plan, in metres."""

import math
from itertools import pairwise

from osm_pipeline.sample.editor import Point


def rectangle(west: float, south: float, east: float, north: float) -> list[Point]:
    return [(west, south), (east, south), (east, north), (west, north)]


def blob(centre: Point, width: float, height: float, corners: int, roughness: float = 0.1) -> list[Point]:
    """An uneven ellipse, anticlockwise from the east. Its place decides its bumps."""
    x, y = centre
    outline = []
    for corner in range(corners):
        angle = math.tau * corner / corners
        bumps = math.sin(3 * angle + x) + 0.5 * math.sin(5 * angle + y) + 0.25 * math.sin(9 * angle)
        reach = (1 + roughness * bumps) / 2
        outline.append((x + width * reach * math.cos(angle), y + height * reach * math.sin(angle)))
    return outline


def smooth(points: list[Point]) -> list[Point]:
    """Round a line's corners by cutting them twice. Its ends stay where they are."""
    for _ in range(2):
        cuts = [
            (a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]))
            for a, b in pairwise(points)
            for share in (0.25, 0.75)
        ]
        points = [points[0], *cuts, points[-1]]
    return points
