"""The record of deleted elements, by which a stale or reused version is known."""

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.store.index.logs import Log, LogIndex
from osm_pipeline.store.writer import Store

_PLACE = pa.schema([("key", pa.int64()), ("change_set_id", pa.int64())])
_TOMBSTONES = pa.schema([*_PLACE, *map(ELEMENTS.field, ("version", "edited_at")), ("backdated", pa.bool_())])
# The index only says where to look, so a tombstone may be deleted without telling it.
_LOG = Log("tombstones", "internal.tombstone", _PLACE)
_AT_PLACES = """
    FROM internal.tombstone
    WHERE change_set_id IN (SELECT change_set_id FROM places) AND key IN (SELECT key FROM places)
"""


def tombstones_of(store: Store, keys: Ints, absent: Flags) -> tuple[Flags, pa.Table]:
    """Which of the absent ones among these ascending keys were deleted, and a row for each key."""
    rows = _TOMBSTONES.empty_table()
    if absent.any() and (places := LogIndex.of(store, _LOG).newest_rows(keys[absent])[0]):
        rows = store.arrow(_AT_PLACES, places=pa.concat_tables(places))
    return arrays.aligned(rows, "key", keys)


def drop_tombstones(store: Store, tombstones: pa.Table) -> None:
    if len(tombstones):
        store.write(f"DELETE {_AT_PLACES}", places=tombstones.select(_PLACE.names))


def forget_tombstones(store: Store) -> None:
    """Each of their elements may now come back with a lower version than its delete had."""
    store.execute("INSERT INTO internal.former_version SELECT key, version FROM internal.tombstone")
    store.execute("DELETE FROM internal.tombstone")


def add_tombstones(store: Store, tombstones: pa.Table) -> None:
    if len(tombstones):
        LogIndex.of(store, _LOG).add(tombstones)
        store.append("internal.tombstone", tombstones)
