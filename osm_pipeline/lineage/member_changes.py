"""The table `internal.member_change`: the old and new members of each way and relation that was written.

It is kept only while a product reads `way_node`, `relation_member` or `osm_relation`.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import to_numpy
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.model.edges import MEMBERSHIP, RELATION_MEMBERS, RELATIONS, WAY_NODES, Reading
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_of, type_of
from osm_pipeline.store.database import Database
from osm_pipeline.store.schema import set_metadata

_TYPES = pa.array([None, "node", "way", "relation"])
_IN_RANGE = "FROM internal.member_change WHERE change_set_id BETWEEN $first AND $last AND key % 10 = {type}"
_SIDE = """
    SELECT {sign} AS sign, key, generate_subscripts({side}_refs, 1) AS position, unnest({side}_refs) AS ref,
           unnest({side}_roles) AS role
    FROM change
"""
# A row has changed if what the query reads of it is there more or less often than before.
_CHANGED_MEMBERS = """
    WITH change AS ({in_range}),
    member AS (
        SELECT sign, position, role, key // 10 AS way_id, ref AS node_id, key // 10 AS relation_id,
               ['node', 'way', 'relation'][ref % 10] AS member_type, ref // 10 AS member_id
        FROM ({old} UNION ALL {new}))
    SELECT DISTINCT {wanted} FROM member WHERE {condition} GROUP BY {read} HAVING sum(sign) <> 0
"""


def record_members(draft: Draft, old: pa.Table, new: pa.Table) -> None:
    """For elements that are being written. `old` has the stored ones of the same keys."""
    kinds = type_of(to_numpy(new["key"]))
    if not draft.records_members or (kinds == NODE).all():
        return
    was_there, is_there = to_numpy(old["visible"]), to_numpy(new["visible"])
    is_relinked = (was_there != is_there) | arrays.differs(old["refs"], new["refs"])
    is_relinked |= arrays.differs(old["roles"], new["roles"])
    columns = {
        "change_set_id": np.full(len(new), draft.id),
        "key": new["key"],
        "came_or_went": was_there != is_there,
        "is_retagged": arrays.differs(old["tags"], new["tags"]),
    }
    for side, rows, visible in ("old", old, was_there), ("new", new, is_there):
        chosen = pa.array(np.arange(len(new)), mask=~(visible & is_relinked))
        columns |= {f"{side}_{name}": rows[name].take(chosen) for name in ("refs", "roles")}
    wanted = (kinds == RELATION) | (kinds == WAY) & is_relinked
    draft.store.append("internal.member_change", pa.table(columns).filter(wanted))


def changed_members(db: Database, first: int, last: int, reading: Reading) -> pa.Table | str:
    """The values of the reading's columns in the rows that changed, or else why they are not known."""
    table, bounds = reading.rows.table, {"first": first, "last": last}
    if first < (db.value("SELECT member_changes_from FROM internal.store") or last + 1):
        return f"the changes of {table} were not recorded yet"
    in_range = _IN_RANGE.format(type=WAY if table == WAY_NODES else RELATION)
    wanted: Sequence[str] = reading.columns or MEMBERSHIP[table][:1]
    read = {*wanted, *(MEMBERSHIP[table] if reading.reads.columns is None else reading.reads.columns)}
    if table == RELATIONS:
        changed = "true" if "version" in read else f"came_or_went OR (is_retagged AND {'tags' in read})"
        return db.arrow(f"SELECT DISTINCT key // 10 AS relation_id {in_range} AND ({changed})", bounds)
    sql = _CHANGED_MEMBERS.format(
        in_range=in_range,
        old=_SIDE.format(sign=-1, side="old"),
        new=_SIDE.format(sign=1, side="new"),
        wanted=", ".join(wanted),
        read=", ".join(sorted(read)),
        condition="list_contains($types, member_type)" if reading.rows.types else "true",
    )
    return db.arrow(sql, bounds | ({"types": [*reading.rows.types]} if reading.rows.types else {}))


def rows_of_members(table: str, elements: pa.Table) -> pa.Table:
    """What that view has for these ways or relations."""
    ids = id_of(to_numpy(elements["key"]))
    if table == RELATIONS:
        version = elements["version"]
        unknown = pa.scalar(None, version.type)
        return pa.table(
            [ids, pc.if_else(pc.equal(version, 0), unknown, version), elements["tags"]], MEMBERSHIP[table]
        )
    offsets, items = arrays.ragged(elements["refs"])
    refs, owners = to_numpy(items), arrays.owners_of(offsets)
    columns = [ids[owners], np.arange(len(refs)) - offsets[owners] + 1]
    if table == RELATION_MEMBERS:
        columns += [_TYPES.take(type_of(refs)), id_of(refs), arrays.ragged(elements["roles"])[1]]
    return pa.table(columns + [refs] * (table == WAY_NODES), MEMBERSHIP[table])


def keep_members(db: Database, are_read: bool) -> None:
    """Starts or stops the record."""
    since, head = db.rows("SELECT member_changes_from, change_set_id FROM internal.store, replication_state")[
        0
    ]
    if are_read != (since is not None):
        set_metadata(db, member_changes_from=head + 1 if are_read else None)
        prune_members(db)


def prune_members(db: Database, through: int | None = None) -> None:
    db.execute(
        "DELETE FROM internal.member_change WHERE change_set_id <= coalesce(?, change_set_id)", [through]
    )
