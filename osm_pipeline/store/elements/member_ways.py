"""The node lists of every way that is in a relation, for a rebuild of everything.

Members lie all over the table, so reading them for each batch would take time by the square of the store.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.mapped_arrays import MappedArray
from osm_pipeline.model.keys import RELATION, WAY
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import packed_refs


@dataclass(frozen=True)
class MemberWays:
    keys: Ints  # ascending
    starts: Ints
    counts: Ints
    node_ids: Ints

    @classmethod
    def mapped(cls, db: Database, scratch: Path) -> Self:
        members = arrays.distinct(
            arrays.NO_KEYS, *(_references(rows)[1] for rows in _packed_elements(db, RELATION))
        )
        keys, counts, node_ids = (
            [arrays.NO_KEYS],
            [arrays.NO_KEYS],
            MappedArray(scratch / "way-nodes.bin", np.int64),
        )
        for rows in _packed_elements(db, WAY):
            ways = rows.filter(arrays.among(to_numpy(rows["key"]), members))
            offsets, refs = _references(ways)
            keys.append(to_numpy(ways["key"]))
            counts.append(np.diff(offsets))
            node_ids.add(refs)
        all_keys, all_counts = np.concatenate(keys), np.concatenate(counts)
        order = np.argsort(all_keys)
        return cls(
            all_keys[order], arrays.offsets_of(all_counts)[order], all_counts[order], node_ids.mapped()
        )

    def fetch(self, keys: Ints) -> pa.Table:
        """The `key` and `refs` of those among these keys that exist."""
        found, positions = arrays.look_up(keys, self.keys)
        starts, counts = self.starts[positions[found]], self.counts[positions[found]]
        refs = arrays.lists_of(arrays.offsets_of(counts), self.node_ids[arrays.spans(starts, counts)])
        return pa.table({"key": keys[found], "refs": refs})


def _packed_elements(db: Database, kind: int) -> Iterator[pa.Table]:
    sql = f"SELECT key, ref_blocks, ref_places FROM internal.element WHERE kind = {kind}"
    return map(pa.table, db.connection.sql(sql).to_arrow_reader(8192))


def _references(rows: pa.Table) -> tuple[Ints, Ints]:
    offsets, refs = arrays.ragged(packed_refs.unpack(rows)["refs"])
    return offsets, to_numpy(refs)
