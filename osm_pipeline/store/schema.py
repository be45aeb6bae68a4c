"""The store's format version, the numbered migrations that lead up to it, and its one row of metadata."""

from pathlib import Path

import duckdb

from osm_pipeline._util.quoting import quoted
from osm_pipeline.errors import BadInput
from osm_pipeline.store import history_macros
from osm_pipeline.store.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")
_PUBLIC_TABLES = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'"
_PUBLIC_VIEWS = """
    SELECT view_name, sql FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal ORDER BY view_oid
"""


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
        dropped = _take_back_names(db, version) if version else []
        for migration in _migrations()[version:]:
            db.execute(migration.read_text(encoding="utf-8"))
        history_macros.install(db)
        set_metadata(db, format_version=newest_format())
        if any(name.startswith("all_") for name in dropped):
            set_metadata(db, builder_version=0)  # the first writer then installs the classes' views again


def set_metadata(db: Database, **columns: object) -> None:
    db.write(f"UPDATE internal.store SET {', '.join(f'{name} = ${name}' for name in columns)}", columns)


def _take_back_names(db: Database, version: int) -> list[str]:
    """Formats 1 and 2 let a product have a view's name, or one that a table has now. Its rows go."""
    with duckdb.connect() as model:
        views, tables = {}, {}
        for number, migration in enumerate(_migrations(), start=1):
            model.execute(migration.read_text(encoding="utf-8"))
            views[number] = dict(model.execute(_PUBLIC_VIEWS).fetchall())
            tables[number] = {name for (name,) in model.execute(_PUBLIC_TABLES).fetchall()}
    taken = {
        *(tables[newest_format()] - tables[version]),
        *views[newest_format()],
        *(f"all_{name}" for (name,) in db.rows("SELECT class_key FROM dim_class")),
    }
    sql = "SELECT product FROM internal.watermark WHERE definition NOT NULL"
    dropped = sorted(taken.intersection(name for (name,) in db.rows(sql)))
    for name in dropped:
        db.execute(f"DROP TABLE IF EXISTS {quoted(name)}")
        db.execute("DELETE FROM internal.watermark WHERE product = ?", [name])
    for name, sql in views[version].items():
        if not db.has_table(name):
            db.execute(sql)
    return dropped


def _migrations() -> list[Path]:
    return sorted(MIGRATIONS.glob("[0-9][0-9][0-9]_*.sql"))
