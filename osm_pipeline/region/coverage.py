"""Which part of a region's buffer an extract covers. No extract states its outline, so it is estimated.

Small ways, such as houses, show it best: long ones trail far beyond the place where an extract was cut.
"""

from dataclasses import replace

import numpy as np
import shapely
from numpy.lib.stride_tricks import sliding_window_view
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.arrays import Flags, Floats, Ints
from osm_pipeline.region.places import Places
from osm_pipeline.region.widening import widened
from osm_pipeline.region.zones import Zones

_CELL_DEGREES, _MOST_CELLS_A_SIDE = 0.001, 1000
_AROUND_DEGREES = 0.2  # how far beyond the buffer it looks
_NEARBY_CELLS = 5
_FEWEST_WAYS = 200  # where there are fewer, a lack of them means nothing


def near_as_covered(zones: Zones, box: BaseGeometry, ways: Places, added: Ints) -> Zones:
    """Takes from `near` what the extract, whose box this is, does not cover. The region itself stays.

    An old element that turns up there was most likely there all along, and has not come in from afar.
    `added` are the keys that diffs have put among the extract's `ways`.
    """
    if not zones.buffer_km:
        return zones
    whole = widened(zones.outline, zones.buffer_km / 2) & zones.buffer  # a stored `near` is cut already
    corner = np.array(whole.bounds[:2]) - _AROUND_DEGREES
    size = np.array(whole.bounds[2:]) + _AROUND_DEGREES - corner
    side = max(_CELL_DEGREES, size.max() / _MOST_CELLS_A_SIDE)
    houses = ways.small_ones(np.append(corner, corner + size), _CELL_DEGREES, added)
    near = whole & box
    if len(houses) >= _FEWEST_WAYS:
        is_taken = np.zeros((size / side).astype(int) + 1, bool)
        is_taken[*((houses - corner) / side).astype(int).T] = True
        is_beyond = is_taken.copy()
        is_beyond[is_taken] = ~shapely.intersects_xy(
            whole, *(corner + side * (np.argwhere(is_taken) + 0.5)).T
        )
        is_covered = _are_surrounded(is_taken, _NEARBY_CELLS) | _are_surrounded(is_beyond, None)
        near &= _shape_of(is_covered, corner, side)
    pieces = shapely.get_parts(near)
    return replace(zones, near=shapely.union_all([zones.outline, *pieces[shapely.area(pieces) > 0]]))


def _are_surrounded(is_taken: Flags, reach: int | None) -> Flags:
    """Whether each cell has a taken one in all four quarters, within so many cells or at any distance."""
    result = np.ones_like(is_taken)
    for turns in range(4):
        seen = np.rot90(is_taken, turns)
        for _ in "xy":
            if reach:
                seen = np.asarray(sliding_window_view(np.pad(seen, ((reach, 0), (0, 0))), reach, 0).any(2))[
                    :-1
                ]
            else:
                seen = np.logical_or.accumulate(seen)
            seen = seen.T
        result &= np.rot90(seen, -turns)
    return result


def _shape_of(cells: Flags, corner: Floats, side: float) -> BaseGeometry:
    """Each run of cells within a column is one box."""
    x, y = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    runs = shapely.union_all(shapely.box(x[::2], y[::2], x[::2] + 1, y[1::2]))
    return shapely.transform(runs, lambda points: corner + side * points)
