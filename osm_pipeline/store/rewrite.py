"""Writes the store into a new file. DuckDB leaves what was deleted in the old one's free space."""

from pathlib import Path

from osm_pipeline._util.files import move_durably
from osm_pipeline._util.quoting import literal
from osm_pipeline.config.home import Home
from osm_pipeline.store.database import SCRATCH_OPTIONS
from osm_pipeline.store.elements.compaction import compact
from osm_pipeline.store.index.files import discard
from osm_pipeline.store.live import Store
from osm_pipeline.store.row_order import pack_full_row_groups
from osm_pipeline.store.wal import make_room_for_wal


def copy_afresh(store: Store) -> Path:
    """The copy lies in the scratch folder. Close the store afterwards, since this changes its settings."""
    file = store.home.scratch / "rewritten.duckdb"
    compact(store)  # the element tables keep replaced versions until then
    make_room_for_wal(store.home.path, file)
    pack_full_row_groups(store)
    store.execute(f"ATTACH {literal(file)} AS fresh ({SCRATCH_OPTIONS})")
    store.execute("COPY FROM DATABASE osm TO fresh; CHECKPOINT fresh; DETACH fresh")
    return file


def put_in_place(home: Home, copy: Path) -> None:
    """Whatever was derived from the old file goes first, so that a kill leaves nothing that belongs to it."""
    discard(home.index)
    home.spare_file.unlink(missing_ok=True)
    move_durably(copy, home.store_file)
