"""From a node to the ways that may use it, and from a way or relation to the relations that may hold it.

An entry is one integer: the low 32 bits of the child's key, and then the parent's position in a list of
elements. A whole block of nodes counts as one child. So a hit is only a candidate, which callers check.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.model.keys import NODE, WAY, make_key, type_of
from osm_pipeline.store.elements.node_blocks import BLOCK_BITS

Entries = NDArray[np.int64]
_POSITION = 0xFFFFFFFF


def entries_of(elements: pa.Table, positions: Ints) -> Entries:
    """Sorted. A relation's nodes have none, since they are no part of its geometry."""
    offsets, items = arrays.ragged(elements["refs"])
    refs, counts = to_numpy(items), np.diff(offsets)
    of_way = np.repeat(type_of(to_numpy(elements["key"])) == WAY, counts)
    children = np.where(of_way, child_of_nodes(refs), refs)
    entries = children << 32 | np.repeat(positions, counts)
    return arrays.distinct(entries[arrays.starts_of_runs(entries) & (of_way | (type_of(refs) != NODE))])


def child_of_nodes(ids: Ints) -> Ints:
    return make_key(NODE, ids >> BLOCK_BITS)


def parents(entries: Entries, children: Ints) -> Ints:
    """Their positions."""
    firsts = children << 32
    return entries[arrays.matches(firsts, entries, firsts | _POSITION)] & _POSITION
