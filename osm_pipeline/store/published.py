"""The copy that readers open, so that neither they nor the writer ever wait for the other."""

import time
from datetime import UTC, datetime

import duckdb

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.store import format_version
from osm_pipeline.store.database import Database
from osm_pipeline.store.state_file import State, database_stamp
from osm_pipeline.store.wal import wal_files
from osm_pipeline.store.writer import Store, require_store


def publish(store: Store) -> State:
    """Replaces the published copy in one rename, unless it is current. A damaged store replaces nothing."""
    state = store.save_state()
    if state.is_published and not state.damage:
        return state
    started = time.monotonic()
    file = store.home.published_file
    with atomic_write(file) as temporary:
        store.write_checked_copy(temporary)
        # A client that opened the old copy for writing may have left a log, which does not fit the new one.
        for log in wal_files(file):
            log.unlink(missing_ok=True)
    return store.save_state(
        damage=None,
        published_stamp=database_stamp(file),
        published_revision=state.revision,
        published_change_set_id=state.position.change_set_id,
        published_sequence=state.position.sequence,
        published_at=datetime.now(UTC),
        publish_seconds=time.monotonic() - started,
    )


def open_published(home: Home) -> Database:
    """A read-only connection to the newest copy. It goes on showing that copy until it is closed."""
    if not home.published_file.exists():
        require_store(home)
        raise BadInput(f"{home.path} has no published copy yet.", "Run `osm-pipeline refresh` to write one.")
    try:
        db = Database.open(home.published_file, read_only=True)
    except duckdb.Error as error:
        raise BadInput(
            f"Cannot open {home.published_file}: {str(error).splitlines()[0]}",
            "Close any program that has it open for writing. If it still fails, delete it and run "
            "`osm-pipeline refresh`.",
        ) from None
    try:
        if format_version.format_of(db) < format_version.newest_format():
            format_version.read_as_newest(db)
    except BadInput:
        db.close()
        raise
    return db
