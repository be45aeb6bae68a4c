"""Reads elements in the order of an OSM file. It needs no index, so it works on the published copy too."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.model.elements import as_elements
from osm_pipeline.model.keys import NODE, RELATION, WAY, id_sql, key_of_rank, type_of, type_sql
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import packed_tables

_AT_ONCE = {NODE: 1 << 18, WAY: 1 << 14, RELATION: 1 << 10}

ALL_KEYS = f"""
    SELECT (block * 64 + place) * 10 + {NODE} AS key FROM internal.node_block, range(64) AS places(place)
    WHERE (present >> place::UBIGINT) & 1 = 1
    UNION ALL SELECT key FROM internal.element
    UNION ALL SELECT key FROM internal.recent_element
"""
_NEWEST = """
    FROM internal.recent_element WHERE rowid IN (
        SELECT max(rowid) FROM internal.recent_element
        WHERE change_set_id > ? AND key BETWEEN ? AND ? GROUP BY key)
    ORDER BY key
"""
_WRITTEN_SINCE = """
    SELECT key FROM internal.element_write WHERE change_set_id > {since} AND change_set_id <= {until}
    UNION ALL SELECT key FROM internal.recent_element WHERE change_set_id > {since}
"""
_HIGHEST_VERSIONS = """
    SELECT key, max(version) AS version
    FROM (SELECT key, version FROM internal.element_write WHERE change_set_id > ?
          UNION ALL FROM internal.former_version)
    WHERE key IN (FROM wanted) GROUP BY key
"""
# Each change set that writes an element gives it its own version, or else one more than the last.
_OUTGOING_VERSIONS = """
    WITH write AS (
        SELECT key, max(version) AS version,
               row_number() OVER (PARTITION BY key ORDER BY change_set_id DESC) - 1 AS later_writes
        FROM (SELECT key, change_set_id, version FROM internal.recent_element
              UNION ALL
              SELECT key, change_set_id, greatest(version, outgoing_version) FROM internal.element_write
              UNION ALL
              SELECT key, 0, version FROM internal.former_version)
        WHERE key IN (FROM wanted) AND change_set_id <= (SELECT change_set_id FROM replication_state)
        GROUP BY key, change_set_id)
    SELECT key, least(max(version + later_writes), 2147483647)::INTEGER AS version FROM write GROUP BY key
"""


def existing(db: Database, keys_sql: str = ALL_KEYS) -> Iterator[pa.Table]:
    """The elements whose `key` a query gives, as far as they exist. Each batch has one type."""
    with db.cursor() as second:
        for keys in _batches(db, keys_sql):
            elements = _current(second, keys)
            yield arrays.only(elements, to_numpy(elements["visible"]))


def written_since(db: Database, since: int) -> Iterator[pa.Table]:
    """Each element that a later change set wrote or deleted, as it is now. Each batch has one type.

    An element has the highest version that it has ever had, since tools take that for the newest.
    """
    with db.cursor() as second:
        for keys in _batches(db, _WRITTEN_SINCE.format(since=since, until="change_set_id")):
            elements = _current(second, keys, since)
            highest = second.arrow(_HIGHEST_VERSIONS, [since], wanted=key_table(keys))
            versions = (
                to_numpy(each["version"]) for each in (elements, arrays.aligned(highest, "key", keys)[1])
            )
            yield arrays.with_columns(elements, version=np.maximum(*versions))


def outgoing_since(db: Database, since: int) -> Iterator[pa.Table]:
    """Like `written_since`, but each diff gives an element a higher version than the ones before.

    A correction brings no new version, and Osmosis fails when it merges two diffs that repeat one.
    """
    head = "(SELECT change_set_id FROM replication_state)"  # what a compaction drops counts for the next
    with db.cursor() as second:
        for keys in _batches(db, _WRITTEN_SINCE.format(since=since, until=head)):
            yield arrays.with_columns(_current(second, keys, since), version=outgoing_versions(second, keys))


def outgoing_versions(db: Database, keys: Ints) -> Ints:
    versions: Ints = to_numpy(
        arrays.aligned(db.arrow(_OUTGOING_VERSIONS, wanted=key_table(keys)), "key", keys)[1]["version"]
    )
    return versions


def newest_recent_rows(db: Database, keys: Ints, since: int = 0) -> pa.Table:
    """The last row in `internal.recent_element` for each of these ascending keys that has one."""
    rows = db.arrow(_NEWEST, [since, *keys[[0, -1]].tolist()])
    return arrays.only(rows, arrays.among(to_numpy(rows["key"]), keys))


def _current(db: Database, keys: Ints, since: int = 0) -> pa.Table:
    recent = as_elements(newest_recent_rows(db, keys, since))
    rest = keys[~arrays.among(keys, to_numpy(recent["key"]))]
    if not len(rest):  # as for the changes of one diff, which then need no scan of the packed tables
        return recent
    packed = packed_tables.current(db, rest)
    return pa.concat_tables([recent, packed]).sort_by("key") if len(recent) else packed


def _batches(db: Database, keys_sql: str) -> Iterator[Ints]:
    """The query's keys, once each, by type and then by id. Another query on `db` would end them."""
    sql = f"SELECT ({type_sql('key')}) << 56 | ({id_sql('key')}) AS rank FROM ({keys_sql}) ORDER BY rank"
    last = 0
    for batch in db.connection.sql(sql).to_arrow_reader(_AT_ONCE[NODE]):
        ranks = to_numpy(batch["rank"])
        keys = key_of_rank(ranks[arrays.starts_of_runs(ranks) & (ranks > last)])
        last = ranks[-1]
        for osm_type, size in _AT_ONCE.items():
            of_type = keys[type_of(keys) == osm_type]
            yield from (of_type[start : start + size] for start in range(0, len(of_type), size))
