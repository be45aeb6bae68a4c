"""A copy of the packed element tables in one mapped file, where any element is a binary search away."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.mapped_arrays import MappedArray, MappedBinary
from osm_pipeline._util.threads import read_ahead
from osm_pipeline.model.elements import CONTENT
from osm_pipeline.model.keys import NODE, id_of, key_of_rank, rank_of, type_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import element_codec, node_blocks, packed_refs, reverse_refs
from osm_pipeline.store.elements.node_blocks import NodeBlocks
from osm_pipeline.store.elements.node_codec import X, Y
from osm_pipeline.store.index.files import IndexFiles

_NAME = "elements"
_BINARY = ("nodes", "elements", "strings")
_BATCH_ROWS = 16_384


class BaseIndex:
    """Keys given to its methods are ascending and unique."""

    def __init__(self, index: IndexFiles) -> None:
        self.compacted_through: int = index.db.value("SELECT compacted_through FROM internal.store")
        span = range(self.compacted_through + 1)
        if [part.end for part in index.parts(_NAME)] != [span.stop]:
            with TemporaryDirectory(dir=index.scratch) as scratch, index.committed() as db:
                content = {**_node_arrays(db, Path(scratch)), **_element_arrays(db, Path(scratch))}
                nodes = int(np.bitwise_count(content["present"]).sum())
                index.put(_NAME, [], span, nodes + len(content["ranks"]), content)
        (part,) = index.parts(_NAME)
        self._content = index.arrays(part)
        self._arrays = {name: self._content.numbers(name) for name in self._content if name not in _BINARY}

    def nodes(self, blocks: Ints) -> NodeBlocks:
        found, positions = arrays.look_up(blocks, self._arrays["blocks"])
        rows = positions[found]
        return NodeBlocks.decoded(
            blocks[found], self._arrays["present"][rows], self._content.take("nodes", rows)
        )

    def fetch(self, keys: Ints) -> pa.Table:
        keys, rows = self._find(keys)
        first_strings = self._arrays["first_strings"][
            np.searchsorted(self._arrays["batches"], rows, "right") - 1
        ]
        encoded = self._content.take("elements", rows)
        columns = element_codec.decode(keys, encoded, partial(self._content.take, "strings"), first_strings)
        located, records = np.zeros(len(keys), bool), np.zeros((len(keys), 3), np.int32)
        if (is_node := type_of(keys) == NODE).any():
            ids = id_of(keys[is_node])
            located[is_node], records[is_node] = self.nodes(node_blocks.blocks_of(ids)).find(ids)
        columns |= {name: pa.array(records[:, axis], mask=~located) for name, axis in (("x", X), ("y", Y))}
        return pa.table({"key": keys, **columns}, schema=CONTENT)

    def fetch_refs(self, keys: Ints) -> pa.Table:
        keys, rows = self._find(keys)
        return pa.table(
            {"key": keys, "refs": element_codec.decode_refs(self._content.take("elements", rows))}
        )

    def existing(self, keys: Ints) -> Ints:
        """Those that `fetch` would give."""
        return self._find(keys)[0]

    def parents(self, children: Ints) -> Ints:
        return key_of_rank(
            self._arrays["ranks"][reverse_refs.parents(self._arrays["reverse_refs"], children)]
        )

    def _find(self, keys: Ints) -> tuple[Ints, Ints]:
        """Those that exist, and their positions."""
        found, positions = arrays.look_up(rank_of(keys), self._arrays["ranks"])
        return keys[found], positions[found]


def indexed_elements(index: IndexFiles) -> int:
    """About how many elements the packed tables hold, or 0 if there is no index of them yet."""
    return sum(part.rows for part in index.parts(_NAME))


def _node_arrays(db: Database, scratch: Path) -> dict[str, Any]:
    blocks, present = MappedArray(scratch / "blocks", np.int64), MappedArray(scratch / "present", np.uint64)
    nodes = MappedBinary(scratch / "nodes")
    for batch in _in_order(db, "internal.node_block", "block", lambda blocks: blocks):
        blocks.add(to_numpy(batch["block"]))
        present.add(to_numpy(batch["present"]))
        nodes.add(batch["records"])
    return {"blocks": blocks.mapped(), "present": present.mapped(), "nodes": nodes.mapped()}


def _element_arrays(db: Database, scratch: Path) -> dict[str, Any]:
    ranks, entries = (MappedArray(scratch / name, np.int64) for name in ("ranks", "reverse-refs"))
    elements, strings = (MappedBinary(scratch / name) for name in ("elements", "strings"))
    batches, first_strings = [], []
    for batch in read_ahead(map(packed_refs.unpack, _in_order(db, "internal.element", "kind, key", rank_of))):
        batches.append(ranks.size)
        first_strings.append(strings.size)
        entries.add(reverse_refs.entries_of(batch, ranks.size + np.arange(len(batch))))
        ranks.add(rank_of(to_numpy(batch["key"])))
        for target, values in zip((elements, strings), element_codec.encode(batch), strict=True):
            target.add(values)
    (sorted_entries := entries.mapped()).sort()
    return {
        "ranks": ranks.mapped(),
        "elements": elements.mapped(),
        "reverse_refs": sorted_entries,
        "strings": strings.mapped(),
        "batches": np.array(batches, np.int64),  # each batch's first element, and its first string
        "first_strings": np.array(first_strings, np.int64),
    }


def _in_order(db: Database, table: str, order: str, rank: Callable[[Ints], Ints]) -> Iterator[pa.Table]:
    """A load leaves the table in this order, and then the sort is spared."""
    ranks = rank(to_numpy(db.arrow(f"SELECT {order.split()[-1]} FROM {table}")[0]))
    sql = f"FROM {table}" if (ranks[1:] > ranks[:-1]).all() else f"FROM {table} ORDER BY {order}"
    return map(pa.table, db.connection.sql(sql).to_arrow_reader(_BATCH_ROWS))
