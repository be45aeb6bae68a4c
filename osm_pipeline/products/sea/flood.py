"""Decides, for the cells that no coast runs through, whether they are sea or land.

Where no coast runs through the bounds at all, they are sea if they hold more islands than settlements outside
those islands. A settlement is a node for a city, town, suburb, village or hamlet.
"""

import numpy as np

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Floats, Ints
from osm_pipeline.products.sea.bounds import neighbours_of

_CLEAR_SUPPORT = 3


def flooded(cells: Ints, is_split: Flags, shares: Floats, support: Ints) -> Flags:
    """Whether each of the ascending `cells` is open sea, apart from its islands.

    `shares` has, for a cell that a coast splits, how much of each side is sea. `support` is a cell's closed
    coastlines less the settlements outside them.
    """
    found, neighbours = arrays.look_up(neighbours_of(cells).ravel(), cells)
    nowhere = len(cells)  # it stands for a neighbour that is out of bounds or split, and never gets a value
    neighbours = np.where(found & ~is_split[neighbours], neighbours, nowhere).reshape(-1, 8)
    beside = np.where(np.isnan(shares), nowhere, neighbours[:, :4])[is_split].ravel()
    counts = np.bincount(beside, minlength=nowhere + 1).astype(float)
    counts[counts == 0] = counts[nowhere] = np.nan
    seeds = np.bincount(beside, 2 * shares[is_split].ravel() - 1, nowhere + 1) / counts
    # Far from the coast, or beyond its end, villages and islands are better evidence than it is.
    are_sure = (
        np.isnan(seeds[:-1])
        & ~np.isnan(_spread(seeds, neighbours)[:-1])
        & (np.abs(support) >= _CLEAR_SUPPORT)
    )
    seeds[:-1][are_sure] = np.sign(support[are_sure])
    values = _spread(seeds, neighbours)[:-1]
    # What no coast borders on is all sea or all land.
    while len(islands := np.flatnonzero(np.isnan(values) & ~is_split & (support > 0))):
        is_joined = _spread(np.where(np.arange(nowhere + 1) == islands[0], 1, np.nan), neighbours)[:-1] > 0
        values[is_joined] = support[is_joined].sum()
    is_sea: Flags = values > 0
    return is_sea


def _spread(seeds: Floats, neighbours: Ints) -> Floats:
    """Ring by ring, each cell takes the mean of its known neighbours, so that one wrong seed soon fades."""
    values = seeds.copy()
    front = np.flatnonzero(~np.isnan(values))
    while len(front):
        front = arrays.distinct(neighbours[front].ravel())
        front = front[np.isnan(values[front]) & (front < len(neighbours))]
        values[front] = np.nanmean(values[neighbours[front]], axis=1) if len(front) else 0
    return values
