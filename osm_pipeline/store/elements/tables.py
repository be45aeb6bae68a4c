"""The stored elements as a change set reads and writes them.

A write only adds to `internal.recent_element`. Its rows hide those of the packed tables, until a compaction
moves them there.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline._util.checked_arrays import Arrays
from osm_pipeline.model.elements import CONTENT, ELEMENTS
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, make_key, type_of
from osm_pipeline.store.elements import node_blocks, packed_tables, reverse_refs
from osm_pipeline.store.elements.base_index import BaseIndex
from osm_pipeline.store.elements.node_blocks import BLOCK_BITS, IN_BLOCK
from osm_pipeline.store.elements.node_codec import Records
from osm_pipeline.store.elements.tombstones import Tombstones
from osm_pipeline.store.index.logs import Log, LogIndex, Run
from osm_pipeline.store.live import Store


def _for_look_ups(rows: pa.Table) -> dict[str, pa.Array]:
    """A run's nodes by themselves, and its reverse references."""
    keys = to_numpy(rows["key"])
    nodes = rows.select(["key", "visible", "x", "y", "version"]).filter(type_of(keys) == NODE)
    derived = {
        "node_ids": id_of(to_numpy(nodes["key"])),
        "node_is_located": packed_tables.is_located(nodes).view(np.uint8),
        "node_records": node_blocks.records_of(nodes).reshape(-1),
        "reverse_refs": reverse_refs.entries_of(rows, np.arange(len(rows))),
    }
    return {name: pa.array(values) for name, values in derived.items()}


_RECENT = Log(
    "recent-elements", "internal.recent_element", CONTENT.append(ELEMENTS.field("visible")), _for_look_ups
)
_NO_ELEMENTS = CONTENT.empty_table()
_BATCH_ROWS = 16_384


def run_of(elements: pa.Table) -> Run:
    """Elements in the form that `as_now` takes. Of several for one key, the last stands."""
    return Run.merged(_RECENT, [], elements)


def run_from(content: Arrays) -> Run:
    return Run(_RECENT, content)


class ElementTables:
    """The elements as they were when it was made, with its own writes. A rollback makes it stale."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._base = BaseIndex(store.index)
        self._recent = LogIndex(store.index, _RECENT, self._base.compacted_through + 1)
        self.tombstones = Tombstones(store)

    @property
    def is_large(self) -> bool:
        return self._recent.is_large

    def as_now(self, *later: Run) -> "ElementTables":
        """A view to read from, which later writes do not change. `later` lie on top, oldest first."""
        view = copy(self)
        view._recent = self._recent.with_runs(later)
        return view

    def all_keys(self) -> Iterator[Ints]:
        """Ascending batches that hold every element's key. They may repeat keys, and hold deleted ones."""
        with self.store.cursor() as db:  # the packed tables change only in a transaction of their own
            sql = "FROM internal.node_block"
            for blocks in db.connection.sql(sql).to_arrow_reader(_BATCH_ROWS // 4):
                yield make_key(
                    NODE, node_blocks.NodeBlocks.from_rows(pa.table(blocks).sort_by("block")).nodes()[0]
                )
            for rows in db.connection.sql("SELECT key FROM internal.element").to_arrow_reader(_BATCH_ROWS):
                yield np.sort(to_numpy(rows["key"]))
        for run in self._recent.runs:
            yield from np.split(to_numpy(run.content["key"]), range(_BATCH_ROWS, len(run.keys), _BATCH_ROWS))

    def fetch(self, keys: Ints) -> pa.Table:
        """The ways, relations, tagged nodes and unlocated nodes among these ascending, unique keys."""
        recent, rest = self._recent.newest_rows(keys)
        parts = [arrays.only(rows.select(CONTENT.names), packed_tables.needs_a_row(rows)) for rows in recent]
        parts += [self._base.fetch(rest)] if len(rest) else []
        return _by_key(parts or [_NO_ELEMENTS])

    def fetch_refs(self, keys: Ints) -> pa.Table:
        """A quicker `fetch` of ways and relations, with `key` and `refs` alone."""
        if not len(keys):
            return _NO_ELEMENTS.select(["key", "refs"])
        recent, rest = self._recent.newest_rows(keys, ["key", "refs", "visible"])
        parts = [arrays.only(rows.drop_columns("visible"), to_numpy(rows["visible"])) for rows in recent]
        return _by_key([*parts, self._base.fetch_refs(rest)])

    def locate(self, ids: Ints) -> tuple[Flags, Records]:
        """Whether each node has a location, and its record, which means nothing if it does not."""
        blocks = node_blocks.blocks_of(ids)
        located, records = self._base.nodes(blocks).find(ids)
        firsts = blocks << BLOCK_BITS
        for run in self._recent.runs:
            run_ids = run.numbers("node_ids")
            if len(near := arrays.matches(firsts, run_ids, firsts | IN_BLOCK)):
                found, positions = arrays.rare_hits(ids, run_ids[near])
                rows = near[positions]
                located[found] = run.numbers("node_is_located")[rows]
                records[found] = run.numbers("node_records").reshape(-1, 3)[rows]
        return located, records

    def have(self, keys: Ints) -> Flags:
        """Whether each of these ascending, unique keys exists."""
        is_node = type_of(keys) == NODE
        found = np.zeros(len(keys), bool)
        found[is_node] = self.locate(id_of(keys[is_node]))[0]
        recent, rest = self._recent.newest_rows(keys[~found], ["key", "visible"])
        others = (to_numpy(rows["key"])[to_numpy(rows["visible"])] for rows in recent)
        return found | arrays.among(keys, arrays.distinct(self._base.existing(rest), *others))

    def current(self, keys: Ints) -> pa.Table:
        """A row for each of these ascending, unique keys; not `visible` where the store has none."""
        nodes = self.locate(id_of(keys[type_of(keys) == NODE]))
        return packed_tables.with_plain_nodes(keys, self.fetch(keys), *nodes)

    def possible_ways(self, node_ids: Ints) -> Ints:
        """Keys of the ways that may use these nodes."""
        return self._parents(arrays.distinct(reverse_refs.child_of_nodes(node_ids)), WAY)

    def possible_relations(self, keys: Ints) -> Ints:
        """Keys of the relations that may hold these ways and relations at any depth, or are among them."""
        found, level = arrays.distinct(keys[type_of(keys) == RELATION]), keys
        while len(level):
            parents = self._parents(level, RELATION)
            level = parents[~arrays.among(parents, found)]
            found = arrays.distinct(found, level)
        return found

    def write(self, changes: pa.Table, change_set_id: int) -> None:
        """Stores the visible elements and removes the others. Keys are ascending and unique."""
        rows = changes.select(_RECENT.schema.names)
        self.store.append(
            "internal.recent_element",
            arrays.with_columns(rows, change_set_id=np.full(len(rows), change_set_id)),
        )
        self._recent.add(rows)

    def _parents(self, children: Ints, kind: int) -> Ints:
        recent = (
            run.keys[reverse_refs.parents(run.numbers("reverse_refs"), children)] for run in self._recent.runs
        )
        keys = arrays.distinct(self._base.parents(children), *recent)
        found: Ints = keys[type_of(keys) == kind]
        return found


def _by_key(parts: list[pa.Table]) -> pa.Table:
    """One table from several that are each in order."""
    rows = pa.concat_tables(parts := [each for each in parts if len(each)] or parts[:1])
    return rows.take(np.argsort(to_numpy(rows["key"]), kind="stable")) if len(parts) > 1 else rows


def clear_recent(store: Store) -> None:
    """For a compaction, once it has moved them."""
    store.execute("DELETE FROM internal.recent_element")
