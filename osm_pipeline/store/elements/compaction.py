"""Moves the recent elements into the packed tables. No feature changes."""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.model.elements import as_elements
from osm_pipeline.store.elements import packed_tables
from osm_pipeline.store.elements.base_index import BaseIndex, indexed_elements
from osm_pipeline.store.elements.in_file_order import newest_recent_rows, outgoing_versions
from osm_pipeline.store.elements.tables import clear_recent
from osm_pipeline.store.elements.tombstones import note_former_versions
from osm_pipeline.store.live import Store
from osm_pipeline.store.schema import set_metadata

# A compaction costs by the size of the store. Waiting for a share of it spreads that evenly over the changes.
SHARE, FEWEST_ROWS, MOST_ROWS = 0.05, 200_000, 4_000_000
_KEYS_AT_ONCE = 100_000
_WRITE = ["change_set_id", "key", "version"]


def is_due(store: Store) -> bool:
    due_at = np.clip(SHARE * indexed_elements(store.index), FEWEST_ROWS, MOST_ROWS)
    return bool(store.value("SELECT count(*) FROM internal.recent_element") >= due_at)


def compact(store: Store, unneeded: Ints = arrays.NO_KEYS) -> None:
    """It makes every `ElementTables` stale. It also drops the elements with these ascending, unique keys."""
    change_set_id = store.position().change_set_id
    with store.transaction():
        keys = arrays.distinct(to_numpy(store.arrow("SELECT key FROM internal.recent_element")["key"]))
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            rows = newest_recent_rows(store, keys[start : start + _KEYS_AT_ONCE])
            packed_tables.write(store, rows)
            versions = outgoing_versions(store, to_numpy(rows["key"]))
            store.append(
                "internal.element_write", arrays.with_columns(rows.select(_WRITE), outgoing_version=versions)
            )
        for start in range(0, len(unneeded), _KEYS_AT_ONCE):
            gone = unneeded[start : start + _KEYS_AT_ONCE]
            # The current change set may already have been exported, so these count for the next.
            later = np.full(len(gone), change_set_id + 1)
            rows = arrays.with_columns(packed_tables.current(store, gone), change_set_id=later)
            store.append("internal.element_write", rows.select(_WRITE))
            note_former_versions(store, rows)  # they get no tombstone
            packed_tables.write(
                store, as_elements(pa.table({"key": gone, "visible": np.zeros(len(gone), bool)}))
            )
        clear_recent(store)
        set_metadata(store, compacted_through=change_set_id)
    store.checkpoint()
    store.forget_shared()
    BaseIndex(store.index)  # builds it now, so that the next diff does not wait for it


def compact_format_2(store: Store) -> None:
    """For a copy that must keep that format. It lacks a column, whose values only the live store needs."""
    store.execute("ALTER TABLE internal.element_write ADD COLUMN outgoing_version INTEGER")
    compact(store)
    store.execute("ALTER TABLE internal.element_write DROP COLUMN outgoing_version")
