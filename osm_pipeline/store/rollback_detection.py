"""Notices that the store has gone back, as when its log was lost or an older file was put in its place."""

import logging
import shlex
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from osm_pipeline._util.files import atomic_write
from osm_pipeline.config.home import Home
from osm_pipeline.store.database import Database
from osm_pipeline.store.state_file import Position, State

log = logging.getLogger(__name__)


def record_if_gone_back(db: Database, home: Home, state: State | None) -> bool:
    """Compares the store with the state file and the published copy. Both are written only after a commit."""

    def lacks(store_id: str, position: Position) -> bool:
        return not has_reached(db, store_id, position.change_set_id, position.applied_at)

    lost = state.position if state and lacks(state.store_id, state.position) else None
    if state and not lost and state.knows_published_file(home):
        return False
    published = _position_in(home.published_file)
    if published and lacks(*published):
        lost = lost or published[1]
    if not lost:
        return False
    now = Position(**db.records("FROM replication_state")[0])
    detail = (
        f"The store went back, from {_place(lost)} to {_place(now)}: its log was lost, or another file "
        "was put in its place. The feed's diffs apply again, but local corrections since then are gone."
    )
    if may_know_more(home.published_file, db):
        kept = _copy_of_published(home)
        detail += f" The copy that was published before is kept as {kept}. {way_back_to(home.path / kept)}"
    db.execute("INSERT INTO internal.rollback VALUES (now(), ?, false)", [detail])
    return True


def has_reached(db: Database, store_id: str, change_set_id: int, applied_at: datetime | None) -> bool:
    """Whether the store is or was at this position. Ids repeat after going back, but their times do not."""
    return bool(
        db.value(
            """
            SELECT store_id = $store_id AND CASE
                WHEN r.change_set_id > $id THEN coalesce(c.applied_at = $applied_at, true)
                ELSE r.change_set_id = $id AND r.applied_at IS NOT DISTINCT FROM $applied_at END
            FROM internal.store, replication_state AS r LEFT JOIN change_set AS c ON c.change_set_id = $id
            """,
            {"store_id": store_id, "id": change_set_id, "applied_at": applied_at},
        )
    )


def _position_in(file: Path) -> tuple[str, Position] | None:
    if not file.exists():
        return None
    with suppress(duckdb.Error), Database.open(file, read_only=True) as db:  # a damaged copy proves nothing
        if rows := db.rows("SELECT store_id, r FROM internal.store, replication_state AS r"):
            return rows[0][0], Position(**rows[0][1])
    return None


def may_know_more(file: Path, db: Database) -> bool:
    """Whether that file has change sets that the store lacks, or cannot be asked."""
    found = _position_in(file)
    if not found:
        return file.exists()
    return not has_reached(db, found[0], found[1].change_set_id, found[1].applied_at)


def keep_published(home: Home) -> None:
    """Copies the published file to backups/, because it may be the only copy of what was lost."""
    warn_of_kept_copy(
        "The published copy may hold change sets that this store lacks, such as corrections.",
        home.path / _copy_of_published(home),
    )


def warn_of_kept_copy(why: str, kept: object) -> None:
    log.warning(f"Warning: {why} It is kept as {kept}. {way_back_to(kept)}")


def way_back_to(kept: object) -> str:
    return f"To go back to it, run `osm-pipeline restore {shlex.quote(str(kept))} --force`."


def _copy_of_published(home: Home) -> Path:
    kept = Path("backups", f"published-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}", home.store_file.name)
    with atomic_write(home.path / kept) as temporary:
        shutil.copyfile(home.published_file, temporary)
    return kept


def _place(position: Position) -> str:
    return f"change set {position.change_set_id} (sequence {position.sequence})"


def acknowledge_rollbacks(db: Database) -> None:
    db.execute("UPDATE internal.rollback SET acknowledged = true")
