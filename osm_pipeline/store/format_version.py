"""The store's format version, and the numbered migrations that lead up to it."""

from pathlib import Path

import duckdb

from osm_pipeline.errors import BadInput
from osm_pipeline.store import history_macros
from osm_pipeline.store.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")
_PUBLIC_VIEWS = (
    "SELECT view_name, sql FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal ORDER BY view_oid"
)


def newest_format() -> int:
    return len(_migrations())


def format_of(db: Database) -> int:
    """The file's format version. Refuses a newer one, and a file that is no store."""
    try:
        version: int = db.value("SELECT format_version FROM internal.store")
    except duckdb.CatalogException:
        raise BadInput(
            f"{db.path} is a DuckDB file, but no osm-pipeline store.",
            "Move it away, or choose another --home.",
        ) from None
    if version > newest_format():
        raise BadInput(
            f"{db.path} has format version {version}, newer than the {newest_format()} that this "
            "osm-pipeline knows.",
            "Upgrade osm-pipeline, or restore a backup made by this version.",
        )
    return version


def migrate(db: Database, version: int) -> None:
    """Brings a store from `version` (0 for an empty file) to the newest, in one transaction."""
    with db.transaction():
        if version > 1:  # format 2 let a product take the place of a view
            restore_views(db)
        for migration in _migrations()[version:]:
            db.execute(migration.read_text(encoding="utf-8"))
        history_macros.install(db)
        db.execute("UPDATE internal.store SET format_version = ?", [newest_format()])


def restore_views(db: Database) -> None:
    """Creates each public view of the store's format that it lacks, unless a product has its name."""
    with duckdb.connect() as model:
        for migration in _migrations()[: format_of(db)]:
            model.execute(migration.read_text(encoding="utf-8"))
        views = model.execute(_PUBLIC_VIEWS).fetchall()
    for name, sql in views:
        if not db.has_table(name):
            db.execute(sql)


def read_as_newest(db: Database) -> None:
    """Gives a read-only connection to an older format the columns that the readers' code expects."""
    db.execute((MIGRATIONS / f"read_format_{format_of(db)}.sql").read_text(encoding="utf-8"))


def internal_table(db: Database, name: str) -> str:
    """For a table that format 1 lacks. A user's product may have taken its public view's name."""
    return f"internal.{name}" if format_of(db) > 1 else f"_{name}"


def _migrations() -> list[Path]:
    return sorted(MIGRATIONS.glob("[0-9][0-9][0-9]_*.sql"))
