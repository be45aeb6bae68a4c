"""Reads and writes the stored elements and their reverse references."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from osm_pipeline import arrays
from osm_pipeline.arrays import Flags, Ints, numbers
from osm_pipeline.elements import CONTENT, as_elements
from osm_pipeline.keys import NODE, RELATION, WAY
from osm_pipeline.store import node_blocks
from osm_pipeline.store.database import Database, where_key_in
from osm_pipeline.store.node_blocks import BLOCK_BITS, VERSION, NodeBlocks, Records, X, Y

_CACHE_BYTES = 64 << 20
_BLOCK_QUERY = "FROM internal.node_block WHERE block IN (FROM wanted)"
_WAYS_QUERY = "FROM internal.way_by_node_block WHERE child IN (FROM wanted)"
_REFERENCES = pa.schema([("child", pa.int64()), ("parent", pa.int64())])
_ANCESTORS = """
    WITH RECURSIVE above(key) AS (
        (SELECT key FROM wanted WHERE key % 10 = 3
         UNION SELECT parent FROM internal.relation_by_member WHERE child IN (FROM wanted))
        UNION SELECT parent FROM internal.relation_by_relation JOIN above ON child = key)
    FROM above
"""
_NO_BLOCKS = node_blocks.pack(arrays.NO_KEYS, np.empty((0, 3), np.int32))


def key_table(keys: Ints) -> pa.Table:
    return pa.table({"key": keys})


def _element_query(keys: Ints) -> str:
    # A load stores each kind together, so naming the kinds skips most row groups.
    kinds = keys % 10
    source = where_key_in(
        "internal.element", "key", "wanted", f"kind BETWEEN {kinds.min()} AND {kinds.max()}"
    )
    return f"SELECT {', '.join(CONTENT.names)} {source}"


class _Remembered:
    """Rows of one table by key, so that a transaction scans for each key once."""

    def __init__(self, db: Database, key: str, schema: pa.Schema, query: Callable[[Ints], str]) -> None:
        self._db, self._key, self._query = db, key, query
        self._empty = self._rows = schema.empty_table()
        self._asked = arrays.NO_KEYS

    def get(self, keys: Ints) -> pa.Table:
        """The rows that exist for these ascending, unique keys, in that order."""
        if self._rows.get_total_buffer_size() > _CACHE_BYTES:
            self._rows, self._asked = self._empty, arrays.NO_KEYS
        unknown = keys[~arrays.among(keys, self._asked)]
        if len(unknown):
            fetched = self._db.arrow(self._query(unknown), wanted=key_table(unknown))
            self._rows = pa.concat_tables([self._rows, fetched.cast(self._empty.schema)]).combine_chunks()
            self._asked = arrays.distinct(self._asked, unknown)
        held = numbers(self._rows[self._key])
        rows = np.flatnonzero(arrays.among(held, keys))
        return self._rows.take(rows[np.argsort(held[rows])])

    def add(self, rows: pa.Table) -> None:
        """Notes rows that were added beside any others of their keys."""
        known = rows.filter(arrays.among(numbers(rows[self._key]), self._asked))
        self._rows = pa.concat_tables([self._rows, known]) if len(known) else self._rows

    def replace(self, keys: Ints, rows: pa.Table) -> None:
        """Notes that these keys, all asked for before, now have these rows."""
        kept = self._rows.filter(~arrays.among(numbers(self._rows[self._key]), keys))
        self._rows = pa.concat_tables([kept, rows.cast(self._empty.schema)])
        self._asked = arrays.distinct(self._asked, keys)


class ElementTables:
    """One transaction's view of the elements. It remembers what it read, so make a new one for the next."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self._elements = _Remembered(db, "key", CONTENT, _element_query)
        self._blocks = _Remembered(db, "block", _NO_BLOCKS.schema, lambda blocks: _BLOCK_QUERY)
        self._ways = _Remembered(db, "child", _REFERENCES, lambda blocks: _WAYS_QUERY)
        self._ancestors = arrays.NO_KEYS, arrays.NO_KEYS  # the last question, and its answer
        self._all_nodes: NodeBlocks | None = None

    def fetch(self, keys: Ints) -> pa.Table:
        """The ways, relations and tagged nodes among these ascending, unique keys."""
        return self._elements.get(keys)

    def nodes(self, ids: Ints) -> NodeBlocks:
        """Something in which to find these nodes."""
        if self._all_nodes is not None:
            return self._all_nodes
        blocks = ids >> BLOCK_BITS
        return NodeBlocks.from_rows(self._blocks.get(arrays.distinct(blocks[arrays.starts_of_runs(blocks)])))

    def spool_nodes(self, file: Path) -> None:
        """Prepares for a rebuild of everything."""
        self._all_nodes = NodeBlocks.spooled(self.db, file)

    def current(self, keys: Ints) -> pa.Table:
        """A row for each of these ascending, unique keys; not `visible` where the store has none."""
        found, rows = arrays.aligned(self.fetch(keys), "key", keys)
        is_node = keys % 10 == NODE
        ids = keys[is_node] // 10
        records = np.zeros((len(keys), 3), np.int32)
        records[:, VERSION] = numbers(rows["version"])
        found[is_node], records[is_node] = self.nodes(ids).find(ids)
        located = found & is_node
        columns = {
            "key": keys,
            "visible": found,
            "version": records[:, VERSION] * found,
            "x": pa.array(records[:, X], mask=~located),
            "y": pa.array(records[:, Y], mask=~located),
        }
        return as_elements(arrays.with_columns(rows, **columns))

    def possible_ways(self, node_ids: Ints) -> Ints:
        """Keys of the ways that may use these nodes."""
        return arrays.distinct(numbers(self._ways.get(arrays.distinct(node_ids >> BLOCK_BITS))["parent"]))

    def possible_relations(self, keys: Ints) -> Ints:
        """Keys of the relations that may hold these elements at any depth, or that are among them."""
        asked, found = self._ancestors
        if not arrays.among(keys, asked).all():
            found = arrays.distinct(numbers(self.db.arrow(_ANCESTORS, wanted=key_table(keys))["key"]))
            self._ancestors = arrays.distinct(keys), found
        return found if len(keys) else arrays.NO_KEYS

    def write(self, changes: pa.Table) -> None:
        """Stores the visible elements and removes the others. Keys are ascending and unique."""
        keys, visible = numbers(changes["key"]), numbers(changes["visible"])
        is_node = keys % 10 == NODE
        if is_node.any():
            self._write_nodes(keys[is_node] // 10, node_records(changes)[is_node], visible[is_node])
        before = self.fetch(keys)
        if len(before):
            sql = "DELETE FROM internal.element WHERE key IN (FROM gone)"
            self.db.execute(sql, gone=before.select(["key"]))
        self._elements.replace(keys, self.append(changes, before))

    def append(self, elements: pa.Table, before: pa.Table | None = None) -> pa.Table:
        """Adds the ways, relations and tagged nodes among `elements`, which must not be stored yet."""
        tagged = np.diff(arrays.ragged(elements["tags"])[0]) > 0
        wanted = numbers(elements["visible"]) & (tagged | (numbers(elements["key"]) % 10 != NODE))
        rows = elements.select(CONTENT.names).filter(wanted)
        kinds = (numbers(rows["key"]) % 10).astype(np.int8)
        self.db.append("internal.element", arrays.with_columns(rows, kind=kinds))
        uses = _new_references(WAY, rows, before)
        self.db.append("internal.way_by_node_block", uses)
        self._ways.add(uses)
        members = _new_references(RELATION, rows, before)
        if not arrays.among(numbers(members["parent"]), self._ancestors[1]).all():
            self._ancestors = arrays.NO_KEYS, arrays.NO_KEYS
        nested = numbers(members["child"]) % 10 == RELATION
        self.db.append("internal.relation_by_member", members.filter(~nested))
        self.db.append("internal.relation_by_relation", members.filter(nested))
        return rows

    def _write_nodes(self, ids: Ints, records: Records, visible: Flags) -> None:
        self._all_nodes = None
        stored = self.nodes(ids)
        old_ids, old_records = stored.nodes()
        kept = ~arrays.among(old_ids, ids)
        all_ids = np.concatenate([old_ids[kept], ids[visible]])
        order = np.argsort(all_ids, kind="stable")
        rows = node_blocks.pack(all_ids[order], np.concatenate([old_records[kept], records[visible]])[order])
        if len(stored.blocks):
            sql = "DELETE FROM internal.node_block WHERE block IN (FROM gone)"
            self.db.execute(sql, gone=key_table(stored.blocks))
        self.db.append("internal.node_block", rows)
        self._blocks.replace(arrays.distinct(ids >> BLOCK_BITS), rows)


def node_records(elements: pa.Table) -> Records:
    return np.stack([numbers(elements[name]) for name in ("x", "y", "version")], axis=1)


def _new_references(kind: int, rows: pa.Table, before: pa.Table | None) -> pa.Table:
    """The distinct (child, parent) pairs of `rows` that the versions `before` did not have."""
    children, parents = _references(kind, rows)
    is_new = np.ones(len(children), bool)
    if before is not None and len(children):
        old_children, old_parents = _references(kind, before)
        children, parents = np.concatenate([old_children, children]), np.concatenate([old_parents, parents])
        is_new = np.concatenate([np.zeros(len(old_children), bool), is_new])
    order = np.lexsort((parents, children))  # stable, so an old pair comes before its new twin
    children, parents = children[order], parents[order]
    keep = (arrays.starts_of_runs(children) | arrays.starts_of_runs(parents)) & is_new[order]
    return pa.table({"child": children[keep], "parent": parents[keep]})


def _references(kind: int, rows: pa.Table) -> tuple[Ints, Ints]:
    keys = numbers(rows["key"])
    offsets, refs = arrays.ragged(rows["refs"])
    parents = np.repeat(keys, np.diff(offsets))
    children = numbers(refs) >> BLOCK_BITS if kind == WAY else numbers(refs)
    keep = np.repeat(keys % 10 == kind, np.diff(offsets))
    keep &= arrays.starts_of_runs(children) | arrays.starts_of_runs(parents)
    return children[keep], parents[keep]
