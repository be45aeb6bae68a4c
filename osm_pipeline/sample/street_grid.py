"""The town plan, in metres: the street grid, what each block is used for, and outlines on it."""

import math
from dataclasses import dataclass
from itertools import pairwise

from osm_pipeline.sample.editor import Point

TOWN_NAME = "Sampleford"

# Streets that run north, by their distance east of the centre; and those that run east.
AVENUES = {
    -520: "Meadow Lane",
    -395: "Orchard Lane",
    -265: "Mill Lane",
    -130: "Church Lane",
    0: "Station Road",
    125: "School Lane",
    260: "Tanners Lane",
    385: "Willow Lane",
    510: "Lake Lane",
}
STREETS = {
    -290: "River Street",
    -195: "Weavers Street",
    -100: "Market Street",
    0: "High Street",
    95: "Garden Street",
    195: "Linden Street",
    290: "Railway Street",
}
COLUMNS, ROWS = list(AVENUES), list(STREETS)

# One letter a block, north at the top: Terraces, Detached houses, Park, School, Church, Empty plot.
_USES = (
    "  DTTDD ",
    "DDTTSTDD",
    "DTTTTTTD",
    "DTPTTTTD",
    "DDTCTTED",
    " DDTTD  ",
)


@dataclass(frozen=True)
class Block:
    """The land between four streets, measured to their centre lines."""

    use: str
    west: int
    south: int
    east: int
    north: int


BLOCKS = tuple(
    Block(use, COLUMNS[column], ROWS[row], COLUMNS[column + 1], ROWS[row + 1])
    for row, uses in enumerate(reversed(_USES))
    for column, use in enumerate(uses)
    if use != " "
)


def block_used_as(use: str) -> Block:
    return next(block for block in BLOCKS if block.use == use)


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
