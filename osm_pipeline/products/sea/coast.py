"""Joins open coastline ways into chains with the land on their left, and mends what is wrong with them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Floats

# In degrees. No wider gap is bridged, and a closed chain that is no wider is an island or a lake.
CELL_WIDTH = 0.35
_HEADING_FROM = 0.05  # a loose end points away from the place so far back along the coast
_AT_THE_EDGE = 0.01  # within this of the bounds' edge, a loose end is only where the extract ends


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


@dataclass(eq=False)
class _Chain:
    points: Floats
    keys: tuple[int, int]  # of its first and its last way
    loose: list[bool]  # at its start, and at its end


def coast_of(ways: Sequence[Way], bounds: BaseGeometry, is_known: Callable[[Floats], bool]) -> Coast:
    """`is_known` says of a point whether every way that ends there is among these."""
    coast, ends = Coast(), defaultdict(list)
    for number, way in enumerate(ways):
        for end in (0, -1):
            ends[tuple(way.points[end])].append((number, end))

    def is_loose(point: Floats) -> bool:
        return len(ends[tuple(point)]) == 1 and is_known(point) and bounds.intersects(shapely.Point(point))

    chains, left = [], dict.fromkeys(range(len(ways)))
    while left:
        points, keys = _directed(ways, _walk(ways, ends, left), coast.faults)
        chains.append(_Chain(points, keys, [is_loose(points[0]), is_loose(points[-1])]))
    for chain in _bridged(chains, bounds.boundary, coast.faults):
        if (chain.points[0] == chain.points[-1]).all() and np.ptp(chain.points, axis=0).max() < CELL_WIDTH:
            coast.rings += [Way(chain.keys[0], chain.points)] * (len(chain.points) > 3)
            continue
        coast.lines.append(chain.points)
        for points, key, loose in zip(
            (chain.points, chain.points[::-1]), chain.keys, chain.loose, strict=True
        ):
            if loose:
                line = shapely.LineString(points)
                behind = line.interpolate(min(line.length / 2, _HEADING_FROM)).coords[0]
                coast.loose_ends.append((points[0], points[0] - behind))
                if bounds.boundary.distance(shapely.Point(points[0])) > _AT_THE_EDGE:
                    coast.faults.append(Fault("loose_end", key, *points[0]))
    return coast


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


def _directed(
    ways: Sequence[Way], chain: list[tuple[int, bool]], faults: list[Fault]
) -> tuple[Floats, tuple[int, int]]:
    """It runs as most of its ways do, or in a tie as most of its length does."""
    signs = np.array([1 if is_forwards else -1 for _, is_forwards in chain])
    if (signs.sum() or signs @ [_length(ways[number].points) for number, _ in chain]) < 0:
        chain = [(number, not is_forwards) for number, is_forwards in reversed(chain)]
    faults += (
        Fault("reversed", ways[number].key, *ways[number].points[0])
        for number, is_forwards in chain
        if not is_forwards
    )
    parts = [ways[number].points[:: 1 if is_forwards else -1] for number, is_forwards in chain]
    points = np.concatenate([parts[0], *(part[1:] for part in parts[1:])])
    return points, (ways[chain[0][0]].key, ways[chain[-1][0]].key)


def _bridged(chains: list[_Chain], edge: BaseGeometry, faults: list[Fault]) -> list[_Chain]:
    """Joins each loose end to a loose start, unless both are more likely cut off by the extract's edge."""
    pairs = []
    for one, other in product(
        (each for each in chains if each.loose[1]), [each for each in chains if each.loose[0]]
    ):
        if (gap := _length(ends := np.array([one.points[-1], other.points[0]]))) < CELL_WIDTH:
            to_the_edge = shapely.distance(edge, shapely.points(ends)).sum()
            pairs.append((gap * (3 if one is other else 1), gap, to_the_edge, one, other))
    # The chains as they grow, by those that they began as at either end.
    by_end, by_start = {each: each for each in chains}, {each: each for each in chains}
    for _, gap, to_the_edge, one, other in sorted(pairs, key=lambda pair: pair[0]):
        before, after = by_end.get(one), by_start.get(other)
        if not before or not after or gap >= to_the_edge * (1 if before is after else 3):
            continue
        faults.append(Fault("gap", before.keys[1], *before.points[-1]))
        del by_end[one], by_start[other]
        chains.remove(after)
        if before is not after:
            before.points = np.concatenate([before.points, after.points])
            before.keys, before.loose = (before.keys[0], after.keys[1]), [before.loose[0], after.loose[1]]
            by_end |= {first: before for first, grown in by_end.items() if grown is after}
        elif gap < 0.75 * _length(before.points):  # a straighter one encloses nothing, and is left out
            chains.append(
                _Chain(np.concatenate([before.points, before.points[:1]]), before.keys, [False, False])
            )
    return chains


def _length(points: Floats) -> float:
    return float(np.hypot(*np.diff(points, axis=0).T).sum())
