"""Joins open coastline ways into chains with the land on their left, and mends what is wrong with them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Floats
from osm_pipeline.products.sea.witnesses import Landmarks, testimony

# In degrees. No wider gap is bridged, and a closed chain that is no wider is an island or a lake.
CELL_WIDTH = 0.35
_HEADING_FROM = 0.05  # a loose end points away from the place so far back along the coast
_AT_THE_EDGE = 0.01  # a loose end that leaves the bounds within this is only where the extract ends
_SHORTEST_COAST = 0.02  # that settlements can vouch for


class Way(NamedTuple):
    key: int
    points: Floats


class Fault(NamedTuple):
    problem: str
    feature_key: int
    lon: float
    lat: float


@dataclass
class Coast:
    lines: list[Floats] = field(default_factory=list)
    rings: list[Way] = field(default_factory=list)
    loose_ends: list[tuple[Floats, Floats]] = field(default_factory=list)  # each with its heading
    faults: list[Fault] = field(default_factory=list)
    is_doubtful: bool = False  # whether the landmarks were asked


@dataclass(eq=False)
class _Chain:
    ways: list[tuple[Way, bool]]  # in order, each with whether it runs forwards
    loose: list[bool]  # at its start, and at its end
    is_bridged_shut: bool = False
    is_whole: bool = False  # it is open, and both of its ends are in sight

    @property
    def is_doubtful(self) -> bool:
        """A coast that comes from beyond and goes on beyond, with most of its ways agreed, is not."""
        return self.is_whole or any(self.loose) or not self.majority

    @property
    def points(self) -> Floats:
        points = np.concatenate([way.points[:: 1 if is_forwards else -1] for way, is_forwards in self.ways])
        return np.append(points, points[:1], axis=0) if self.is_bridged_shut else points

    @property
    def width(self) -> float:
        return float(np.hypot(*np.ptp(self.points, axis=0)))

    @property
    def majority(self) -> int:
        return sum(1 if is_forwards else -1 for _, is_forwards in self.ways)

    def end(self, side: int) -> Floats:
        """0 is its start, and -1 its end."""
        way, is_forwards = self.ways[side]
        point: Floats = way.points[side if is_forwards else -1 - side]
        return point

    def turn(self) -> None:
        self.ways = [(way, not is_forwards) for way, is_forwards in reversed(self.ways)]
        self.loose.reverse()


def coast_of(
    ways: Sequence[Way],
    bounds: BaseGeometry,
    is_known: Callable[[Floats], bool],
    landmarks: Callable[[], Landmarks],
) -> Coast:
    """`is_known` says of a point whether every way that ends there is among these."""
    coast, chains = Coast(), [*_chains(ways, bounds, is_known)]
    _bridge(chains, bounds.boundary, coast.faults)
    is_closed = {each: each.is_bridged_shut or (each.end(0) == each.end(-1)).all() for each in chains}
    rings = [each for each in chains if is_closed[each] and each.width < CELL_WIDTH]
    coast.rings = [Way(each.ways[0][0].key, each.points) for each in rings]
    lines = [each for each in chains if each not in rings]
    for each in lines:
        each.is_whole = not is_closed[each] and is_known(each.end(0)) and is_known(each.end(-1))
    coast.is_doubtful = any(each.is_doubtful for each in lines)
    counts = [(0, 0)] * len(lines)
    if coast.is_doubtful:
        known = landmarks().with_islands([each.points for each in rings])
        counts = testimony([each.points for each in lines], known)
    kept = [each for each, count in zip(lines, counts, strict=True) if _add_line(coast, each, bounds, *count)]
    for way, is_forwards in (pair for each in (*rings, *kept) for pair in each.ways):
        if not is_forwards:
            coast.faults.append(Fault("reversed", way.key, *way.points[0]))
    return coast


def _add_line(coast: Coast, chain: _Chain, bounds: BaseGeometry, agreeing: int, against: int) -> bool:
    """The counts are of landmarks. It turns the chain if they say so, and leaves out a stray one."""
    if chain.is_doubtful and against > (max(2, 4 * agreeing) if chain.majority else agreeing):
        chain.turn()
        agreeing, against = against, agreeing
    ends = [*_loose_ends(chain, bounds)]
    guessed, is_refuted = float(np.sum([length for *_, length in ends])), 3 * against > agreeing
    is_vouched_for = agreeing > 0 and not is_refuted and chain.width > _SHORTEST_COAST
    is_mostly_guessed = chain.width < CELL_WIDTH and guessed > 3 * chain.width
    is_clearly_refuted = chain.is_whole and is_refuted and against > 2 and guessed > _AT_THE_EDGE
    if (is_mostly_guessed and not is_vouched_for) or is_clearly_refuted:
        coast.faults.append(Fault("stray", chain.ways[0][0].key, *chain.end(0)))
        return False
    coast.lines.append(chain.points)
    for key, point, heading, length in ends:
        coast.loose_ends.append((point, heading))
        if length > _AT_THE_EDGE:
            coast.faults.append(Fault("loose_end", key, *point))
    return True


def _chains(
    ways: Sequence[Way], bounds: BaseGeometry, is_known: Callable[[Floats], bool]
) -> Iterator[_Chain]:
    """Each runs as most of its ways do, or in a tie as most of its length does."""
    ends, left = defaultdict(list), dict.fromkeys(range(len(ways)))
    for number, way in enumerate(ways):
        for end in (0, -1):
            ends[tuple(way.points[end])].append((number, end))
    while left:
        chain = _Chain([(ways[number], is_forwards) for number, is_forwards in _walk(ways, ends, left)], [])
        forwards = sum(_length(way.points) * (2 * is_forwards - 1) for way, is_forwards in chain.ways)
        if (chain.majority or forwards) < 0:
            chain.turn()
        chain.loose = [
            len(ends[tuple(point)]) == 1 and is_known(point) and bounds.intersects(shapely.Point(point))
            for point in (chain.end(0), chain.end(-1))
        ]
        yield chain


def _walk(
    ways: Sequence[Way], ends: dict[tuple[float, ...], list[tuple[int, int]]], left: dict[int, None]
) -> list[tuple[int, bool]]:
    """Takes one chain out of `left`: its ways in order, each with whether it runs forwards there."""
    chain = [(left.popitem()[0], True)]
    for _ in range(2):
        while True:
            last, is_forwards = chain[-1]
            meeting = ends[tuple(ways[last].points[-1 if is_forwards else 0])]
            following = [(number, end == 0) for number, end in meeting if number in left]
            if len(meeting) != 2 or not following:
                break
            chain += following
            del left[following[0][0]]
        chain = [(number, not is_forwards) for number, is_forwards in reversed(chain)]
    return chain


def _bridge(chains: list[_Chain], edge: BaseGeometry, faults: list[Fault]) -> None:
    """Joins each loose end to a loose start, unless both are more likely cut off by the extract's edge."""
    pairs = []
    for one, other in product(
        (each for each in chains if each.loose[1]), [each for each in chains if each.loose[0]]
    ):
        if (gap := _length(ends := np.array([one.end(-1), other.end(0)]))) < CELL_WIDTH:
            to_the_edge = shapely.distance(edge, shapely.points(ends)).sum()
            pairs.append((gap * (3 if one is other else 1), gap, to_the_edge, one, other))
    # The chains as they grow, by those that they began as at either end.
    by_end, by_start = {each: each for each in chains}, {each: each for each in chains}
    for _, gap, to_the_edge, one, other in sorted(pairs, key=lambda pair: pair[0]):
        if not (before := by_end.get(one)) or not (after := by_start.get(other)):
            continue
        # The ends of a coast that was cut off are about as far apart as it is wide. An island's are closer.
        if gap >= (min(to_the_edge, 0.8 * before.width) if before is after else 3 * to_the_edge):
            continue
        faults.append(Fault("gap", before.ways[-1][0].key, *before.end(-1)))
        del by_end[one], by_start[other]
        if before is after:
            before.is_bridged_shut, before.loose = True, [False, False]
            continue
        chains.remove(after)
        before.ways, before.loose = before.ways + after.ways, [before.loose[0], after.loose[1]]
        by_end |= {first: before for first, grown in by_end.items() if grown is after}


def _loose_ends(chain: _Chain, bounds: BaseGeometry) -> Iterator[tuple[int, Floats, Floats, float]]:
    """Each with its way, its heading, and how far it goes straight on in the bounds, up to a cell."""
    for side in (0, -1):
        if chain.loose[side]:
            line, end = shapely.LineString(chain.points[:: side or 1]), chain.end(side)
            heading = end - line.interpolate(min(line.length / 2, _HEADING_FROM)).coords[0]
            heading /= np.hypot(*heading) or 1
            onwards = (
                shapely.LineString([end, end + heading * CELL_WIDTH]) & bounds
                if heading.any()
                else shapely.Point()
            )
            yield chain.ways[side][0].key, end, heading, onwards.length


def _length(points: Floats) -> float:
    return float(np.hypot(*np.diff(points, axis=0).T).sum())
