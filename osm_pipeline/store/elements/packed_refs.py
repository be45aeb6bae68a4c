"""The stored form of an element's references, in half the space of a list of ids.

`ref_blocks` has the distinct values of `ref >> 6`, ascending. Each of `ref_places` is a position in that
list, times 64, plus `ref & 63`. The macro `internal.refs` unpacks them in SQL.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.store.elements.node_blocks import BLOCK_BITS, IN_BLOCK


def pack(rows: pa.Table) -> pa.Table:
    """`rows` with the two stored columns in place of `refs`."""
    offsets, items = arrays.ragged(rows["refs"])
    refs, owners = to_numpy(items), arrays.owners_of(offsets)
    # Neighbours mostly share a block, so only the first of each run is sorted.
    runs = np.flatnonzero(arrays.starts_of_runs(refs >> BLOCK_BITS) | arrays.starts_of_runs(owners))
    blocks, owners = refs[runs] >> BLOCK_BITS, owners[runs]
    order = np.lexsort((blocks, owners))
    first = arrays.starts_of_runs(blocks[order]) | arrays.starts_of_runs(owners)
    block_offsets = arrays.offsets_of(np.bincount(owners[first], minlength=len(rows)))
    positions = np.empty(len(runs), np.int64)
    positions[order] = np.cumsum(first) - 1 - block_offsets[owners]
    places = np.repeat(positions << BLOCK_BITS, np.diff(runs, append=len(refs))) | refs & IN_BLOCK
    return arrays.with_columns(
        rows.drop_columns("refs"),
        ref_blocks=arrays.lists_of(block_offsets, blocks[order[first]]),
        ref_places=arrays.lists_of(offsets, places.astype(np.int32)),
    )


def unpack(rows: pa.Table) -> pa.Table:
    """The reverse of `pack`."""
    block_offsets, blocks = arrays.ragged(rows["ref_blocks"])
    offsets, items = arrays.ragged(rows["ref_places"])
    places = to_numpy(items)
    positions = np.repeat(block_offsets[:-1], np.diff(offsets)) + (places >> BLOCK_BITS)
    refs = (to_numpy(blocks) << BLOCK_BITS).take(positions) | places & IN_BLOCK
    return arrays.with_columns(
        rows.drop_columns(["ref_blocks", "ref_places"]), refs=arrays.lists_of(offsets, refs)
    )
