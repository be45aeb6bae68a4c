"""The MBTiles file. It is in WAL mode, so that readers and the writer never wait for each other."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from osm_pipeline.derive.tiles import grid
from osm_pipeline.files import move_durably

_STAMP = "osm_pipeline"  # its name in the metadata
_BUSY_SECONDS = 15
_AT = "zoom_level = ? AND tile_column = ? AND tile_row = ?"
_SCHEMA = """
    PRAGMA application_id = 0x4d504258;
    CREATE TABLE metadata (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE tiles (zoom_level INTEGER, tile_column INTEGER, tile_row INTEGER, tile_data BLOB);
    CREATE UNIQUE INDEX tile_index ON tiles (zoom_level, tile_column, tile_row);
"""


class Damaged(Exception):
    """The file, or a tile in it, cannot be read. A full build replaces it."""


class Stamp(msgspec.Struct, frozen=True):
    """The tiles' watermark. It is kept in their file, so that the two commit together."""

    origin: str
    change_set_id: int
    definition: str
    tiles: int = 0


class TileFile:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def stamp(self) -> Stamp:
        row = self.connection.execute("SELECT value FROM metadata WHERE name = ?", [_STAMP]).fetchone()
        try:
            return msgspec.json.decode(row[0] if row else "", type=Stamp)
        except (msgspec.DecodeError, TypeError):
            raise Damaged from None

    def count(self) -> int:
        count: int = self.connection.execute("SELECT count(*) FROM tiles").fetchone()[0]
        return count

    def read(self, tiles: Iterable[int]) -> dict[int, bytes]:
        """Those of `tiles` that exist."""
        tiles = list(tiles)
        query = f"SELECT CAST(tile_data AS BLOB) FROM tiles WHERE {_AT}"
        rows = (self.connection.execute(query, address).fetchone() for address in _addresses(tiles))
        return {tile: row[0] or b"" for tile, row in zip(tiles, rows, strict=True) if row}

    def write(self, tiles: Mapping[int, bytes]) -> None:
        rows = ((*address, data) for address, data in zip(_addresses(tiles), tiles.values(), strict=True))
        self.connection.executemany("INSERT OR REPLACE INTO tiles VALUES (?, ?, ?, ?)", rows)

    def remove(self, tiles: Iterable[int]) -> int:
        """Returns how many there were."""
        return self.connection.executemany(f"DELETE FROM tiles WHERE {_AT}", _addresses(tiles)).rowcount

    def describe(self, metadata: Mapping[str, str], stamp: Stamp) -> None:
        entries = {**metadata, _STAMP: msgspec.json.encode(stamp).decode()}
        self.connection.executemany("INSERT OR REPLACE INTO metadata VALUES (?, ?)", entries.items())


def read_stamp(path: Path) -> Stamp | None:
    """None if the file is damaged, or not ours."""
    try:
        with opened(path) as file:
            file.read([0])
            return file.stamp()
    except (Damaged, sqlite3.OperationalError):
        return None


@contextmanager
def opened(path: Path) -> Iterator[TileFile]:
    """An existing file, in one transaction. Raises Damaged."""
    try:
        with closing(_connect(path)) as connection:
            with connection:
                connection.execute("BEGIN")
                yield TileFile(connection)
            if connection.total_changes:
                _checkpoint(connection)
    except sqlite3.OperationalError:  # locked, full or forbidden, which a full build would be too
        raise
    except sqlite3.DatabaseError as error:
        raise Damaged from error


@contextmanager
def replacing(path: Path, scratch: Path) -> Iterator[TileFile]:
    """An empty file in `scratch`, whose content takes the place of `path`'s if all goes well."""
    aside = scratch / path.name
    aside.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(aside, isolation_level=None)) as connection:
            connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA} BEGIN;")
            yield TileFile(connection)
            connection.execute("COMMIT")
            if path.exists() and _copied_into(connection, path):
                return
            connection.execute("PRAGMA journal_mode = WAL")
        for suffix in ("", "-wal", "-shm", "-journal"):
            path.with_name(path.name + suffix).unlink(missing_ok=True)
        move_durably(aside, path)
    finally:
        aside.unlink(missing_ok=True)


def _copied_into(source: sqlite3.Connection, path: Path) -> bool:
    """In one transaction. A rename would leave readers on the old file, but sharing the new one's log."""

    def give_up_if_busy(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise TimeoutError(f"another program is writing {path}")

    if read_stamp(path) is None:
        return False
    with closing(_connect(path)) as target:
        target.execute("PRAGMA journal_mode = WAL")
        source.backup(target, progress=give_up_if_busy)
        _checkpoint(target)
    return True


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=_BUSY_SECONDS, isolation_level=None)


def _checkpoint(connection: sqlite3.Connection) -> None:
    """Empties the log into the file, as far as readers allow, so that a plain copy of it is current."""
    connection.execute("PRAGMA busy_timeout = 0")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _addresses(tiles: Iterable[int]) -> Iterator[tuple[int, int, int]]:
    """MBTiles counts rows from the south."""
    zoom, x, y = grid.zxy(np.fromiter(tiles, np.int64))
    return zip(zoom.tolist(), x.tolist(), ((1 << zoom) - 1 - y).tolist(), strict=True)
