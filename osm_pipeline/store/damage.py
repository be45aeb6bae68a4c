"""Finds damage in a DuckDB file, and explains it."""

import re
from pathlib import Path

import duckdb

from osm_pipeline._util.quoting import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.store.database import Database

_SIGNS = re.compile(
    "Corrupt (database|WAL) file|not a valid DuckDB database|Could not read (all|enough) bytes from file"
    "|Failure while replaying WAL|Failed to deserialize"
)


class StoreDamaged(BadInput):
    """The live store's bytes are not what was written."""

    def __init__(self, home: Home, evidence: object) -> None:
        super().__init__(
            f"{home.store_file} is damaged: {str(evidence).splitlines()[0].rstrip('.')}.", way_back(home)
        )


def way_back(home: Home) -> str:
    other = (
        f", or the last good published copy, {home.published_file}" if home.published_file.exists() else ""
    )
    return (
        "Check the disk. Then run `osm-pipeline restore SOURCE --force` and `osm-pipeline update`. "
        f"SOURCE is a backup{other}."
    )


def is_damage(error: BaseException) -> bool:
    """By its text, since DuckDB has no one class for it and Arrow passes it on as an OSError."""
    return isinstance(error, duckdb.Error | OSError) and _SIGNS.search(str(error)) is not None


def damage_in(path: Path, suspect_blocks: list[int] | None = None) -> str | None:
    """Reads every value, which makes DuckDB check each block in use. Nothing may have the file open to write.

    A block that fails its checksum may be a free one, so this has the last word.
    """
    try:
        with Database.open(path, read_only=True, memory_limit_mb=512) as db:
            metadata = {block for (block,) in db.rows("SELECT block_id FROM pragma_metadata_info()")}
            if damaged := metadata.intersection(suspect_blocks or ()):
                return f"block {min(damaged)} fails its checksum"
            for names in db.rows("SELECT schema_name, table_name FROM duckdb_tables() WHERE NOT temporary"):
                db.rows(f"SELECT max(hash(COLUMNS(*))) FROM {'.'.join(map(quoted, names))}")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        return str(error).splitlines()[0]
    return None
