"""The record of deleted elements and of former versions, by which a stale or reused version is known."""

from functools import cached_property

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.store.index.logs import Log, LogIndex
from osm_pipeline.store.live import Store

_PLACE = pa.schema([("key", pa.int64()), ("change_set_id", pa.int64())])
_TOMBSTONES = pa.schema([*_PLACE, *map(ELEMENTS.field, ("version", "edited_at")), ("backdated", pa.bool_())])
# The index only says where to look, so a tombstone may be deleted without telling it.
_LOG = Log("tombstones", "internal.tombstone", _PLACE)
_AT_PLACES = """
    FROM internal.tombstone
    WHERE change_set_id IN (SELECT change_set_id FROM places) AND key IN (SELECT key FROM places)
"""


class Tombstones:
    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _index(self) -> LogIndex:
        return LogIndex(self._store.index, _LOG)

    def of(self, keys: Ints, absent: Flags) -> tuple[Flags, pa.Table]:
        """Which of the absent ones among these ascending keys were deleted, and a row for each key."""
        rows = _TOMBSTONES.empty_table()
        if absent.any() and (places := self._index.newest_rows(keys[absent])[0]):
            rows = self._store.arrow(_AT_PLACES, places=pa.concat_tables(places))
        return arrays.aligned(rows, "key", keys)

    def add(self, tombstones: pa.Table) -> None:
        if len(tombstones):
            self._index.add(tombstones)
            self._store.append("internal.tombstone", tombstones)

    def drop(self, tombstones: pa.Table, successors: pa.Table) -> None:
        if len(tombstones):
            self._store.write(f"DELETE {_AT_PLACES}", places=tombstones.select(_PLACE.names))
            note_higher_versions(self._store, tombstones, successors)

    def drop_all(self) -> None:
        """Each of their elements may now come back with a lower version than its delete had."""
        self._store.execute("INSERT INTO internal.former_version SELECT key, version FROM internal.tombstone")
        self._store.execute("DELETE FROM internal.tombstone")


def note_higher_versions(store: Store, old: pa.Table, new: pa.Table) -> None:
    """Where a version goes back. Other tools would ignore the lower one in an exported diff."""
    if (goes_back := to_numpy(new["version"]) < to_numpy(old["version"])).any():
        note_former_versions(store, old.filter(goes_back))


def note_former_versions(store: Store, elements: pa.Table) -> None:
    store.append("internal.former_version", elements.select(["key", "version"]))
