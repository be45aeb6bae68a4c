"""Finds damage in a DuckDB file, and explains it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import duckdb
import numpy as np

from osm_pipeline._util.sql_text import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.store.database import Database

# The file is three headers and then blocks. Each starts with a checksum of the rest of it.
_HEADERS, _HEADER_BYTES, _BLOCK_BYTES = 3, 4096, 256 << 10
_BLOCKS_AT_ONCE = 16
_SEED, _MULTIPLIER = np.uint64(5381), np.uint64(0xBF58476D1CE4E5B9)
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


def checked_chunks(file: BinaryIO) -> Iterator[tuple[bytes, list[int]]]:
    """The whole file in chunks, each with the numbers of its blocks that fail their checksum.

    The headers count as negative blocks.
    """
    file.seek(0)
    first, size, count = -_HEADERS, _HEADER_BYTES, _HEADERS
    while chunk := file.read(size * count):
        words = np.frombuffer(chunk, "<u8", len(chunk) // size * size // 8).reshape(-1, size // 8)
        sums = np.bitwise_xor.reduce(words[:, 1:] * _MULTIPLIER, axis=1) ^ _SEED
        yield chunk, (np.flatnonzero(sums != words[:, 0]) + first).tolist()
        first, size, count = first + count, _BLOCK_BYTES, _BLOCKS_AT_ONCE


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
