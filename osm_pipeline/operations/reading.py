"""Opens the published copy. This is the one gate at which a reader meets an older format."""

import logging
import os

import duckdb

from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, StoreBusy, TryLater
from osm_pipeline.operations.session import Session
from osm_pipeline.store import schema
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import require_store
from osm_pipeline.store.published import publish

log = logging.getLogger(__name__)


def open_published(home: Home) -> Database:
    """A read-only connection to the newest copy. It goes on showing that copy until it is closed."""
    db, is_current = _open(home)
    if is_current:
        return db
    db.close()
    earlier = f"{home.published_file} is from an earlier release"
    if not (os.access(home.store_file, os.W_OK) and os.access(home.path, os.W_OK)):
        raise BadInput(
            f"{earlier}, and there is no store beside it that this user may upgrade.",
            "Run `osm-pipeline refresh` in the store's home, as a user who may write there.",
        )
    log.warning(f"Warning: {earlier}, so the home is being upgraded.")
    try:
        with Session(home.path).open() as writer:
            publish(writer.store)
    except StoreBusy:
        raise TryLater(
            f"{earlier}, and a writer has the store.",
            "Try again when it has upgraded the home. If it is the earlier release, stop it first.",
        ) from None
    return _open(home)[0]


def _open(home: Home) -> tuple[Database, bool]:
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
        return db, schema.format_of(db) == schema.newest_format()
    except BadInput:
        db.close()
        raise
