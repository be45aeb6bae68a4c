"""Node versions and locations, packed 64 consecutive ids to a row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.store.elements import node_codec
from osm_pipeline.store.elements.node_codec import Records

BLOCK_BITS = 6
IN_BLOCK = (1 << BLOCK_BITS) - 1


@dataclass(frozen=True)
class NodeBlocks:
    blocks: Ints  # ascending
    present: NDArray[np.uint64]
    starts: Ints  # each block's first row in `records`
    records: Records

    @classmethod
    def decoded(cls, blocks: Ints, present: NDArray[np.uint64], encoded: pa.ChunkedArray | pa.Array) -> Self:
        """From the columns of `internal.node_block`, by ascending block."""
        counts = np.bitwise_count(present).astype(np.int64)
        return cls(blocks, present, arrays.offsets_of(counts)[:-1], node_codec.decode(encoded, counts))

    @classmethod
    def from_rows(cls, rows: pa.Table) -> Self:
        return cls.decoded(to_numpy(rows["block"]), to_numpy(rows["present"]), rows["records"])

    def find(self, ids: Ints) -> tuple[Flags, Records]:
        """Whether each node exists, and its record, which means nothing if it does not."""
        if not len(self.blocks):
            return np.zeros(len(ids), bool), np.zeros((len(ids), 3), np.int32)
        # Neighbours in a way mostly share a block, so search once for each run.
        wanted = ids >> BLOCK_BITS
        runs = np.flatnonzero(arrays.starts_of_runs(wanted))
        lengths = np.diff(runs, append=len(ids))
        known, positions = arrays.look_up(wanted[runs], self.blocks)
        present = np.repeat(self.present[positions] * known, lengths)
        bits = _bits(ids)
        found = (present & bits) != 0
        rows = np.repeat(self.starts[positions], lengths) + np.bitwise_count(present & (bits - np.uint64(1)))
        return found, self.records.take(rows, axis=0, mode="clip")

    def nodes(self) -> tuple[Ints, Records]:
        """Every node here, by ascending id."""
        bits = np.flatnonzero(np.unpackbits(self.present.astype("<u8").view(np.uint8), bitorder="little"))
        ids = (self.blocks[bits >> BLOCK_BITS] << BLOCK_BITS) + (bits & IN_BLOCK)
        counts = np.bitwise_count(self.present).astype(np.int64)
        return ids, self.records.take(arrays.spans(self.starts, counts), axis=0)


def pack(ids: Ints, records: Records) -> pa.Table:
    """Rows of `internal.node_block`, from nodes with ascending, unique ids."""
    starts = np.flatnonzero(arrays.starts_of_runs(ids >> BLOCK_BITS))
    return pa.table(
        {
            "block": ids[starts] >> BLOCK_BITS,
            "present": np.bitwise_or.reduceat(_bits(ids), starts),
            "records": node_codec.encode(records, np.diff(starts, append=len(ids))),
        }
    )


def blocks_of(ids: Ints) -> Ints:
    """The ascending, unique blocks of these nodes."""
    blocks = ids >> BLOCK_BITS
    return arrays.distinct(blocks[arrays.starts_of_runs(blocks)])


def records_of(elements: pa.Table) -> Records:
    return np.stack([to_numpy(elements[name]) for name in ("x", "y", "version")], axis=1)


def _bits(ids: Ints) -> NDArray[np.uint64]:
    return np.left_shift(np.uint64(1), (ids & IN_BLOCK).astype(np.uint64))
