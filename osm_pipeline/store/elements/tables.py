"""Reads and writes the stored elements and their reverse references."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.model.elements import CONTENT, as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, type_of, type_sql
from osm_pipeline.store.database import Database, where_key_in
from osm_pipeline.store.elements import node_blocks, packed_refs
from osm_pipeline.store.elements.member_ways import MemberWays
from osm_pipeline.store.elements.node_blocks import BLOCK_BITS, NodeBlocks
from osm_pipeline.store.elements.node_codec import VERSION, Records, X, Y
from osm_pipeline.store.elements.row_cache import RowCache

_BLOCK_QUERY = "FROM internal.node_block WHERE block IN (FROM wanted)"
_WAYS_QUERY = "FROM internal.way_by_node_block WHERE child IN (FROM wanted)"
_REFERENCES = pa.schema([("child", pa.int64()), ("parent", pa.int64())])
_ANCESTORS = f"""
    WITH RECURSIVE above(key) AS (
        (SELECT key FROM wanted WHERE {type_sql("key")} = {RELATION}
         UNION SELECT parent FROM internal.relation_by_member WHERE child IN (FROM wanted))
        UNION SELECT parent FROM internal.relation_by_relation JOIN above ON child = key)
    FROM above
"""
_NO_BLOCKS = node_blocks.pack(arrays.NO_KEYS, np.empty((0, 3), np.int32))


def key_table(keys: Ints) -> pa.Table:
    return pa.table({"key": keys})


def _read_elements(db: Database, keys: Ints) -> pa.Table:
    # A load stores each kind together, so naming the kinds skips most row groups.
    kinds = type_of(keys)
    of_these_kinds = f"kind BETWEEN {kinds.min()} AND {kinds.max()}"
    sql = "SELECT * EXCLUDE (kind) " + where_key_in("internal.element", "key", "wanted", of_these_kinds)
    return packed_refs.unpack(db.arrow(sql, wanted=key_table(keys)))


def _read_blocks(db: Database, blocks: Ints) -> pa.Table:
    return node_blocks.decoded(_read_by_key(db, _BLOCK_QUERY, blocks))


def _read_by_key(db: Database, sql: str, keys: Ints) -> pa.Table:
    return db.arrow(sql, wanted=key_table(keys))


class ElementTables:
    """One transaction's view of the elements. It remembers what it read, so make a new one for the next."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self._elements = RowCache("key", CONTENT, partial(_read_elements, db))
        self._blocks = RowCache("block", _NO_BLOCKS.schema, partial(_read_blocks, db))
        self._ways = RowCache("child", _REFERENCES, partial(_read_by_key, db, _WAYS_QUERY))
        self._ancestors = (
            arrays.NO_KEYS,
            arrays.NO_KEYS,
        )  # the keys that were last asked for, and their result
        self._all_nodes: NodeBlocks | None = None
        self._member_ways: MemberWays | None = None

    def fetch(self, keys: Ints) -> pa.Table:
        """The ways, relations, tagged nodes and unlocated nodes among these ascending, unique keys."""
        return self._elements.get(keys)

    def member_ways(self, keys: Ints) -> pa.Table:
        """At least the `key` and `refs` of these ascending, unique members of relations, where they exist."""
        return (self._member_ways or self).fetch(keys)

    def nodes(self, ids: Ints) -> NodeBlocks:
        """The blocks that hold these nodes."""
        if self._all_nodes is not None:
            return self._all_nodes
        blocks = ids >> BLOCK_BITS
        return NodeBlocks.from_rows(self._blocks.get(arrays.distinct(blocks[arrays.starts_of_runs(blocks)])))

    def map_to_files(self, scratch: Path) -> None:
        """Copies all nodes and member ways to mapped files, for a rebuild of everything."""
        self._all_nodes = NodeBlocks.mapped(self.db, scratch)
        self._member_ways = MemberWays.mapped(self.db, scratch)

    def current(self, keys: Ints) -> pa.Table:
        """A row for each of these ascending, unique keys; not `visible` where the store has none."""
        found, rows = arrays.aligned(self.fetch(keys), "key", keys)
        is_node = type_of(keys) == NODE
        ids = id_of(keys[is_node])
        records = np.zeros((len(keys), 3), np.int32)
        records[:, VERSION] = to_numpy(rows["version"])
        located = np.zeros(len(keys), bool)
        located[is_node], node_rows = self.nodes(ids).find(ids)
        records[located] = node_rows[located[is_node]]
        found |= located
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
        return arrays.distinct(to_numpy(self._ways.get(arrays.distinct(node_ids >> BLOCK_BITS))["parent"]))

    def possible_relations(self, keys: Ints) -> Ints:
        """Keys of the relations that may hold these elements at any depth, or that are among them."""
        asked, found = self._ancestors
        if not arrays.among(keys, asked).all():
            found = arrays.distinct(to_numpy(_read_by_key(self.db, _ANCESTORS, keys)["key"]))
            self._ancestors = arrays.distinct(keys), found
        return found if len(keys) else arrays.NO_KEYS

    def write(self, changes: pa.Table) -> None:
        """Stores the visible elements and removes the others. Keys are ascending and unique."""
        self._all_nodes = self._member_ways = None
        keys = to_numpy(changes["key"])
        located = to_numpy(changes["visible"]) & to_numpy(changes["x"].is_valid())
        is_node = type_of(keys) == NODE
        if is_node.any():
            self._write_nodes(id_of(keys[is_node]), node_records(changes)[is_node], located[is_node])
        before = self.fetch(keys)
        if len(before):
            sql = "DELETE FROM internal.element WHERE key IN (FROM gone)"
            self.db.execute(sql, gone=before.select(["key"]))
        self._elements.replace(keys, self.append(changes, before))

    def append(self, elements: pa.Table, before: pa.Table | None = None) -> pa.Table:
        """Adds the elements that need a row of their own: all but plain nodes. None may be stored yet."""
        tagged = np.diff(arrays.ragged(elements["tags"])[0]) > 0
        wanted = to_numpy(elements["visible"]) & (tagged | to_numpy(elements["x"].is_null()))
        rows = elements.select(CONTENT.names).filter(wanted)
        kinds = (type_of(to_numpy(rows["key"]))).astype(np.int8)
        packed = packed_refs.pack(rows)
        self.db.append("internal.element", arrays.with_columns(packed, kind=kinds))
        before = CONTENT.empty_table() if before is None else before
        uses = _new_references(WAY, "ref_blocks", packed, packed_refs.pack(before))
        self.db.append("internal.way_by_node_block", uses)
        self._ways.add(uses)
        members = _new_references(RELATION, "refs", rows, before)
        if not arrays.among(to_numpy(members["parent"]), self._ancestors[1]).all():
            self._ancestors = arrays.NO_KEYS, arrays.NO_KEYS
        nested = type_of(to_numpy(members["child"])) == RELATION
        self.db.append("internal.relation_by_member", members.filter(~nested))
        self.db.append("internal.relation_by_relation", members.filter(nested))
        return rows

    def _write_nodes(self, ids: Ints, records: Records, located: Flags) -> None:
        stored = self.nodes(ids)
        old_ids, old_records = stored.nodes()
        kept = ~arrays.among(old_ids, ids)
        all_ids = np.concatenate([old_ids[kept], ids[located]])
        order = np.argsort(all_ids, kind="stable")
        rows = node_blocks.pack(all_ids[order], np.concatenate([old_records[kept], records[located]])[order])
        if len(stored.blocks):
            sql = "DELETE FROM internal.node_block WHERE block IN (FROM gone)"
            self.db.execute(sql, gone=key_table(stored.blocks))
        self.db.append("internal.node_block", node_blocks.encoded(rows))
        self._blocks.replace(arrays.distinct(ids >> BLOCK_BITS), rows)


def node_records(elements: pa.Table) -> Records:
    return np.stack([to_numpy(elements[name]) for name in ("x", "y", "version")], axis=1)


def _new_references(kind: int, column: str, rows: pa.Table, before: pa.Table) -> pa.Table:
    """The (child, parent) pairs of `rows` that the versions `before` did not have.

    They stay in the order of their parents, which then take little space.
    """
    old, new = (_references(kind, column, each) for each in (before, rows))
    if old.size:
        children, parents = np.concatenate([old, new], axis=1)
        order = np.lexsort((children, parents))  # stable, so that an old pair comes before the same new pair
        first = order[arrays.starts_of_runs(children[order]) | arrays.starts_of_runs(parents[order])]
        new = new[:, first[first >= old.shape[1]] - old.shape[1]]
    return pa.table({"child": new[0], "parent": new[1]})


def _references(kind: int, column: str, rows: pa.Table) -> Ints:
    """A row of children, and a row of their parents."""
    rows = rows.select(["key", column]).filter(type_of(to_numpy(rows["key"])) == kind)
    offsets, children = arrays.ragged(rows[column])
    return np.stack([to_numpy(children), np.repeat(to_numpy(rows["key"]), np.diff(offsets))])
