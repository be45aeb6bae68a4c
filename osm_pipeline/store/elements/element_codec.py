"""The bytes of a way, a relation or a tagged node in the index.

Each element is a run of variable-length integers:

    version, number of tags, number of references
    each tag's key and value, as positions in a list of strings that a batch of elements shares
    each reference, as a zigzag step from the one before (the first from zero)
    for a relation, each member's role, as a position among the strings
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays, varints
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.model.keys import RELATION, type_of

_HEAD = 3


def encode(elements: pa.Table) -> tuple[pa.Array, pa.Array]:
    """A binary value for each element, and the strings that they point to."""
    tag_offsets, pairs = arrays.ragged(elements["tags"])
    ref_offsets, ref_items = arrays.ragged(elements["refs"])
    role_offsets, roles = arrays.ragged(elements["roles"])
    tags, refs, role_counts = np.diff(tag_offsets), np.diff(ref_offsets), np.diff(role_offsets)
    strings = pa.concat_arrays([*pairs.flatten(), roles]).dictionary_encode()
    tag_keys, tag_values, role_codes = np.split(to_numpy(strings.indices), [len(pairs), 2 * len(pairs)])
    steps = np.diff(ids := to_numpy(ref_items), prepend=0)
    firsts = ref_offsets[:-1][refs > 0]
    steps[firsts] = ids[firsts]

    offsets = arrays.offsets_of(_HEAD + 2 * tags + refs + role_counts)
    starts, values = offsets[:-1], np.empty(offsets[-1], np.int64)
    values[starts], values[starts + 1], values[starts + 2] = to_numpy(elements["version"]), tags, refs
    values[arrays.spans(starts + _HEAD, tags)] = tag_keys
    values[arrays.spans(starts + _HEAD + tags, tags)] = tag_values
    values[arrays.spans(starts + _HEAD + 2 * tags, refs)] = steps << 1 ^ steps >> 63
    values[arrays.spans(starts + _HEAD + 2 * tags + refs, role_counts)] = role_codes
    return varints.encode(values, offsets), strings.dictionary


def decode(
    keys: Ints, encoded: pa.Array, strings_at: Callable[[Ints], pa.Array], first_strings: Ints
) -> dict[str, pa.Array]:
    """The columns `version`, `tags`, `refs` and `roles`. Each element's strings begin at `first_strings`."""
    values, offsets = varints.decode(*arrays.bytes_of(encoded))
    starts = offsets[:-1]
    tags, refs = values[starts + 1], values[starts + 2]
    roles = refs * (type_of(keys) == RELATION)

    def texts(first: Ints, counts: Ints) -> pa.Array:
        positions = values[arrays.spans(first, counts)] + np.repeat(first_strings, counts)
        return strings_at(positions).cast(pa.string())

    return {
        "version": pa.array(values[starts].astype(np.int32)),
        "tags": pa.MapArray.from_arrays(
            arrays.offsets_of(tags).astype(np.int32),
            texts(starts + _HEAD, tags),
            texts(starts + _HEAD + tags, tags),
        ),
        "refs": arrays.lists_of(*_refs(values, starts)),
        "roles": arrays.lists_of(arrays.offsets_of(roles), texts(starts + _HEAD + 2 * tags + refs, roles)),
    }


def decode_refs(encoded: pa.Array) -> pa.Array:
    values, offsets = varints.decode(*arrays.bytes_of(encoded))
    return arrays.lists_of(*_refs(values, offsets[:-1]))


def _refs(values: Ints, starts: Ints) -> tuple[Ints, Ints]:
    counts = values[starts + 2]
    zigzag = values[arrays.spans(starts + _HEAD + 2 * values[starts + 1], counts)]
    steps, offsets = zigzag >> 1 ^ -(zigzag & 1), arrays.offsets_of(counts)
    # Subtracting each element's total lets one running sum start again from zero in the next element.
    if len(firsts := offsets[:-1][counts > 0]):
        steps[firsts[1:]] -= np.add.reduceat(steps, firsts)[:-1]
    return offsets, np.cumsum(steps)
