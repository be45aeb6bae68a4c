"""Asks settlements and islands on which side of a doubtful coast the land is."""

from typing import NamedTuple

import numpy as np
import shapely

from osm_pipeline._util.arrays import Floats

_MOST_OF_A_KIND = 50
# Degrees either way from the nearest point, for the coast's direction there. Beyond an end, its trend counts.
_ALONG, _FROM_AN_END = 1e-6, 0.05


class Landmarks(NamedTuple):
    settlements: Floats  # points
    islands: Floats  # boxes

    def with_islands(self, rings: list[Floats]) -> "Landmarks":
        boxes = np.reshape([[*each.min(axis=0), *each.max(axis=0)] for each in rings], (-1, 4))
        return self._replace(islands=np.append(self.islands, boxes, axis=0))


def testimony(coasts: list[Floats], landmarks: Landmarks) -> list[tuple[int, int]]:
    """For each coast, how many of the landmarks that are nearest to it agree with it, and how many do not.

    A settlement belongs on its left, unless it is on an island. An island belongs on its right.
    """
    islands = shapely.STRtree(np.asarray(shapely.box(*landmarks.islands.T)))
    on_islands = islands.query(shapely.points(landmarks.settlements))[0]
    kinds = (
        np.delete(landmarks.settlements, on_islands, axis=0),
        (landmarks.islands[:, :2] + landmarks.islands[:, 2:]) / 2,
    )
    left, right = (each[:: 1 + len(each) // _MOST_OF_A_KIND] for each in kinds)
    places, lines = np.append(left, right, axis=0), np.array([*map(shapely.LineString, coasts)], object)
    points = np.asarray(shapely.points(places))
    nearest = shapely.distance(points[:, None], lines).argmin(axis=1)
    along = shapely.line_locate_point(lines[nearest], points)
    reach = np.where(
        (along > _ALONG) & (along < shapely.length(lines)[nearest] - _ALONG), _ALONG, _FROM_AN_END
    )
    behind, ahead = (
        shapely.get_coordinates(shapely.line_interpolate_point(lines[nearest], np.maximum(along + step, 0)))
        for step in (-reach, reach)
    )
    (east, north), (x, y) = (ahead - behind).T, (places - behind).T
    agrees = (east * y > north * x) == (np.arange(len(places)) < len(left))
    counts = (np.bincount(nearest[each], minlength=len(lines)).tolist() for each in (agrees, ~agrees))
    return [*zip(*counts, strict=True)]
