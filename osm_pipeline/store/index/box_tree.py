"""A tree of bounding boxes in flat arrays, so that it can be searched straight from a mapped file."""

import numpy as np
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Floats, Ints
from osm_pipeline._util.z_order import z_order

_FANOUT = 8
_QUERIES_AT_ONCE = 4096
_LARGE_DEGREES = 0.02
# With east and north negated, one minimum gives the box round some others, and one comparison tests a box.
_SIGNS = np.array([1, 1, -1, -1])


def build(boxes: Floats) -> tuple[Ints, NDArray[np.float32]]:
    """The order of the boxes among the leaves, and the boxes of all levels, leaves first."""
    # Large boxes go apart, since one of them would make a whole branch meet most queries.
    is_large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, initial=0) > _LARGE_DEGREES
    order = np.argsort(z_order(boxes[:, 0], boxes[:, 1], 20) | is_large.astype(np.int64) << 40)
    rounded = np.nan_to_num(boxes[order] * _SIGNS, nan=999).astype(np.float32)
    levels = [np.nextafter(rounded, np.float32(-np.inf))]  # outwards, so that rounding loses no hit
    for _ in _level_sizes(len(boxes))[1:]:
        levels.append(np.minimum.reduceat(levels[-1], np.arange(0, len(levels[-1]), _FANOUT)))
    return order, np.concatenate(levels).reshape(-1)


def search(tree: NDArray[np.float32], leaf_count: int, boxes: Floats, most: int | None = None) -> Ints:
    """The positions of at least all the leaves that meet one of these boxes, or of `most` large ones."""
    nodes, sizes = tree.reshape(-1, 4), _level_sizes(leaf_count)
    starts = arrays.offsets_of(np.array(sizes))
    limits = boxes[:, [2, 3, 0, 1]] * _SIGNS
    leaves = [arrays.NO_KEYS]
    for first in range(0, len(limits) if leaf_count else 0, _QUERIES_AT_ONCE):
        queries = np.arange(first, min(first + _QUERIES_AT_ONCE, len(limits)))
        hits = np.zeros(len(queries), np.int64)
        for start, size in zip(starts[-2::-1], sizes[::-1], strict=True):
            counts = np.minimum(size - hits * _FANOUT, _FANOUT)
            queries, hits = np.repeat(queries, counts), arrays.spans(hits * _FANOUT, counts)
            meets = (nodes.take(start + hits, axis=0) <= limits.take(queries, axis=0)).view(np.uint32)
            wanted = np.flatnonzero(meets == 0x01010101)  # all four comparisons at once
            if most and len(wanted) > most:
                wanted = wanted[np.argpartition(nodes[start + hits[wanted]].sum(axis=1), most)[:most]]
            queries, hits = queries[wanted], hits[wanted]
        leaves.append(arrays.distinct(hits))
    return arrays.distinct(*leaves)


def _level_sizes(leaves: int) -> list[int]:
    sizes = [leaves]
    while sizes[-1] > _FANOUT:
        sizes.append(-(-sizes[-1] // _FANOUT))
    return sizes
