"""A tileset's record of each group of rows: a digest of their content, and the tiles that they are in.

The digest tells whether a group has really changed, and the tiles tell where its old rows were drawn.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.products.tiles import grid

_LEVEL_BITS = 3


def groups_of(rows: pa.Table, pieces: pa.Table) -> pa.Table:
    """`layer`, `key`, `digest` and `tiles`. A group may be cut in parts, whose digests then add up."""
    slots = to_numpy(pieces["slot"])
    layers = np.append(to_numpy(rows["layer"]), slots & grid.LAYER_MASK)
    keys = np.append(to_numpy(rows["key"]), to_numpy(pieces["key"]))
    places = np.append(
        np.full(len(rows), -1), slots >> grid.LAYER_BITS << _LEVEL_BITS | to_numpy(pieces["level"])
    )
    order = np.lexsort((places, keys, layers))
    layers, keys, places = layers[order], keys[order], places[order]
    is_first = arrays.starts_of_runs(layers) | arrays.starts_of_runs(keys)
    is_listed, firsts = (places >= 0) & (is_first | arrays.starts_of_runs(places)), np.flatnonzero(is_first)
    digests = np.append(to_numpy(rows["digest"]), np.zeros(len(pieces), np.int64))[order]
    tiles = varints.encode_steps(
        places[is_listed], arrays.offsets_of(is_listed)[np.append(firsts, len(order))]
    )
    return pa.table(
        {
            "layer": layers[firsts],
            "key": keys[firsts],
            "digest": np.add.reduceat(digests, firsts),
            "tiles": tiles,
        }
    )


def changed_keys(stored: pa.Table, rows: pa.Table) -> Ints:
    """The ascending keys of the groups that differ between the record and these rows, all of one layer."""
    keys = np.append(to_numpy(stored["key"]), to_numpy(rows["key"]))
    digests, order = np.append(-to_numpy(stored["digest"]), to_numpy(rows["digest"])), np.argsort(keys)
    firsts = np.flatnonzero(arrays.starts_of_runs(keys[order]))
    changed: Ints = keys[order][firsts][np.add.reduceat(digests[order], firsts) != 0]
    return changed


def places_of(groups: pa.Table) -> tuple[Ints, Ints]:
    """The slots of these groups' pieces, and the level of each."""
    places, offsets = varints.decode_steps(groups["tiles"].to_pylist())
    layers = to_numpy(groups["layer"])[arrays.owners_of(offsets)]
    return places >> _LEVEL_BITS << grid.LAYER_BITS | layers, places & (1 << _LEVEL_BITS) - 1
