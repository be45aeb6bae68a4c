"""Makes a store of a few rows do what only a large one would: write index files, merge them and compact."""

from contextlib import ExitStack
from unittest.mock import patch

from osm_pipeline._util import checked_arrays
from osm_pipeline.ingest import update
from osm_pipeline.operations.session import Session
from osm_pipeline.store.elements import base_index, compaction
from osm_pipeline.store.index import feature_rows, logs


def small_limits(compact_at=12):
    limits = {
        logs: {"TAIL_ROWS": 2, "HELD_ROWS": 6, "TAIL_CHANGE_SETS": 3},
        feature_rows: {"TAIL_ROWS": 2, "PROBED_ROWS": 2, "PART_ROWS": 64 * compact_at},
        compaction: {"FEWEST_ROWS": compact_at, "SHARE": 0, "_KEYS_AT_ONCE": compact_at // 2},
        base_index: {"_BATCH_ROWS": 2 * compact_at},
        checked_arrays: {"SMALL_PAGES": 0},
        update: {"_ELEMENTS_BETWEEN_CHECKS": 1},
    }
    stack = ExitStack()
    for module, values in limits.items():
        stack.enter_context(patch.multiple(module, **values))
    return stack


def compact(town):
    """Now, however few the recent elements are."""
    with Session(town.home.path).open() as writer:
        writer.compact()
