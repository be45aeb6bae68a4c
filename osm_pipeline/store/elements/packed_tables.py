"""`internal.node_block` and `internal.element`, which only a load and a compaction write.

Each look-up here scans a key column, so it suits large batches. A diff goes through `tables.py`.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import NODE, id_of, type_of
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import node_blocks, packed_refs
from osm_pipeline.store.elements.node_blocks import NodeBlocks
from osm_pipeline.store.elements.node_codec import VERSION, Records, X, Y
from osm_pipeline.store.row_order import WholeRowGroups

# A join on the key would unpack nearly every row, for its Bloom filter's false hits. One on row ids is exact.
_ROWS_OF_KEYS = """
    SELECT * EXCLUDE (kind) FROM internal.element
    WHERE rowid IN (SELECT rowid FROM internal.element WHERE key IN (FROM wanted))
"""


def current(db: Database, keys: Ints) -> pa.Table:
    """A row for each of these ascending, unique keys; not `visible` where the tables have none."""
    rows = packed_refs.unpack(db.arrow(_ROWS_OF_KEYS, wanted=key_table(keys)))
    ids = id_of(keys[type_of(keys) == NODE])
    return with_plain_nodes(keys, rows, *_nodes(db, ids).find(ids))


def write(db: Database, changes: pa.Table) -> None:
    """Stores the visible elements and removes the others. Keys are ascending and unique."""
    keys = to_numpy(changes["key"])
    if (is_node := type_of(keys) == NODE).any():
        nodes = changes.select(["visible", "x", "y", "version"]).filter(is_node)
        _write_nodes(db, id_of(keys[is_node]), node_blocks.records_of(nodes), is_located(nodes))
    db.execute("DELETE FROM internal.element WHERE key IN (FROM gone)", gone=key_table(keys))
    db.append("internal.element", rows_of(changes))


def rows_of(elements: pa.Table) -> pa.Table:
    """Rows of `internal.element`, for those that need one."""
    rows = elements.select(["key", "version", "tags", "refs", "roles"]).filter(needs_a_row(elements))
    kinds = type_of(to_numpy(rows["key"])).astype(np.int8)
    return arrays.with_columns(packed_refs.pack(rows), kind=kinds)


def needs_a_row(elements: pa.Table) -> Flags:
    """All that exist, but located nodes without tags. Only those can be neither a feature nor a problem."""
    has_tags = np.diff(arrays.ragged(elements["tags"])[0]) > 0
    result: Flags = to_numpy(elements["visible"]) & (has_tags | to_numpy(elements["x"].is_null()))
    return result


def is_located(elements: pa.Table) -> Flags:
    result: Flags = to_numpy(elements["visible"]) & to_numpy(elements["x"].is_valid())
    return result


def with_plain_nodes(keys: Ints, rows: pa.Table, is_known: Flags, node_records: Records) -> pa.Table:
    """An element for each key, from the rows that some have, and from the records of those that are nodes."""
    found, rows = arrays.aligned(rows, "key", keys)
    records, located = np.zeros((len(keys), 3), np.int32), np.zeros(len(keys), bool)
    records[:, VERSION] = to_numpy(rows["version"])
    located[type_of(keys) == NODE] = is_known
    records[located] = node_records[is_known]
    found |= located
    columns = {
        "key": keys,
        "visible": found,
        "version": records[:, VERSION] * found,
        "x": pa.array(records[:, X], mask=~located),
        "y": pa.array(records[:, Y], mask=~located),
    }
    return as_elements(arrays.with_columns(rows, **columns))


def _nodes(db: Database, ids: Ints) -> NodeBlocks:
    sql = "FROM internal.node_block WHERE block IN (FROM wanted) ORDER BY block"
    return NodeBlocks.from_rows(db.arrow(sql, wanted=key_table(node_blocks.blocks_of(ids))))


def _write_nodes(db: Database, ids: Ints, records: Records, located: Flags) -> None:
    stored = _nodes(db, ids)
    old_ids, old_records = stored.nodes()
    kept = ~arrays.among(old_ids, ids)
    all_ids = np.concatenate([old_ids[kept], ids[located]])
    order = np.argsort(all_ids, kind="stable")
    rows = node_blocks.pack(all_ids[order], np.concatenate([old_records[kept], records[located]])[order])
    db.execute("DELETE FROM internal.node_block WHERE block IN (FROM gone)", gone=key_table(stored.blocks))
    db.append("internal.node_block", rows)


def fillers(db: Database) -> tuple[WholeRowGroups, WholeRowGroups]:
    """For a load: one takes packed blocks of nodes, and one the rows of `rows_of`."""
    return WholeRowGroups(db, "internal.node_block"), WholeRowGroups(db, "internal.element")
