"""Node versions and locations, packed 64 consecutive ids to a row so that look-ups scan little."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline._util.mapped_arrays import MappedArray
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import node_codec
from osm_pipeline.store.elements.node_codec import Records

BLOCK_BITS = 6
IN_BLOCK = (1 << BLOCK_BITS) - 1
_RECORD_BYTES = 12


@dataclass(frozen=True)
class NodeBlocks:
    blocks: Ints  # ascending
    present: NDArray[np.uint64]
    starts: Ints  # each block's first row in `records`
    records: Records

    @classmethod
    def from_rows(cls, rows: pa.Table) -> Self:
        """From plain rows, by ascending block."""
        starts = arrays.offsets_of(_counts(rows))[:-1]
        return cls(to_numpy(rows["block"]), to_numpy(rows["present"]), starts, _records(rows))

    @classmethod
    def mapped(cls, db: Database, scratch: Path) -> Self:
        """All stored nodes, mapped from files: a whole rebuild would scan the table for every batch."""
        types = {"blocks": np.int64, "present": np.uint64, "starts": np.int64, "records": np.int32}
        blocks, present, starts, records = (
            MappedArray(scratch / f"node-{n}.bin", t) for n, t in types.items()
        )
        for rows in db.connection.sql("FROM internal.node_block ORDER BY block").to_arrow_reader(8192):
            counts = _counts(rows)
            blocks.add(to_numpy(rows["block"]))
            present.add(to_numpy(rows["present"]))
            starts.add(records.size // 3 + arrays.offsets_of(counts)[:-1])
            records.add(node_codec.decode(rows["records"], counts))
        return cls(blocks.mapped(), present.mapped(), starts.mapped(), records.mapped().reshape(-1, 3))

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
    """Plain rows, from nodes with ascending, unique ids. Their `records` are whole integers."""
    starts = np.flatnonzero(arrays.starts_of_runs(ids >> BLOCK_BITS))
    return pa.table(
        {
            "block": ids[starts] >> BLOCK_BITS,
            "present": np.bitwise_or.reduceat(_bits(ids), starts),
            "records": _as_binary(records, np.diff(starts, append=len(ids))),
        }
    )


def encoded(rows: pa.Table) -> pa.Table:
    """Plain rows as `internal.node_block` has them."""
    return arrays.with_columns(rows, records=node_codec.encode(_records(rows), _counts(rows)))


def decoded(rows: pa.Table) -> pa.Table:
    """The reverse of `encoded`."""
    counts = _counts(rows)
    return arrays.with_columns(rows, records=_as_binary(node_codec.decode(rows["records"], counts), counts))


def _bits(ids: Ints) -> NDArray[np.uint64]:
    return np.left_shift(np.uint64(1), (ids & IN_BLOCK).astype(np.uint64))


def _counts(rows: pa.Table | pa.RecordBatch) -> Ints:
    counts: Ints = np.bitwise_count(to_numpy(rows["present"])).astype(np.int64)
    return counts


def _records(rows: pa.Table) -> Records:
    return arrays.bytes_of(rows["records"])[0].view(np.int32).reshape(-1, 3)


def _as_binary(records: Records, counts: Ints) -> pa.Array:
    data = np.ascontiguousarray(records, np.int32).reshape(-1)
    return arrays.binary_of(data, arrays.offsets_of(counts) * _RECORD_BYTES)
