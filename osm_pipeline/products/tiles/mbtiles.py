"""The MBTiles file.

It uses SQLite's rollback journal: in WAL mode, a reader must be able to write beside it.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from osm_pipeline._util.files import move_durably, work_folder
from osm_pipeline.products.tiles import grid

_STAMP = "osm_pipeline"  # its name in the metadata
_SIDE_FILES = ("-wal", "-shm", "-journal")
_BUSY_SECONDS = 15
_READER_PATIENCE_SECONDS = 2  # a tile server's read takes milliseconds
_AT = "zoom_level = ? AND tile_column = ? AND tile_row = ?"
_SCHEMA = """
    PRAGMA application_id = 0x4d504258;
    CREATE TABLE metadata (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE tiles (zoom_level INTEGER, tile_column INTEGER, tile_row INTEGER, tile_data BLOB);
    CREATE UNIQUE INDEX tile_index ON tiles (zoom_level, tile_column, tile_row);
    CREATE TABLE left_out (
        feature_key INTEGER PRIMARY KEY, outline_from_zoom INTEGER, absent_from_zoom INTEGER);
"""


class Damaged(Exception):
    """The file, or a tile in it, cannot be read. A full build replaces it."""


class Stamp(msgspec.Struct, frozen=True):
    """The tiles' watermark. It is kept in their file, so that the two commit together."""

    origin: str
    change_set_id: int
    definition: str
    tiles: int = 0
    extent: tuple[float, float, float, float] | None = None  # of all features


class TileFile:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.written_sizes: dict[int, int] = {}
        self.replaces_the_open_file = False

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
        self.written_sizes.update((tile, len(data)) for tile, data in tiles.items() if len(data) > 1000)

    def note_omissions(self, redrawn_keys: Iterable[int], omissions: Iterable[tuple[object, ...]]) -> None:
        self.connection.executemany("DELETE FROM left_out WHERE feature_key = ?", zip(redrawn_keys))
        self.connection.executemany("INSERT OR REPLACE INTO left_out VALUES (?, ?, ?)", omissions)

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
        with closing(_connect(path)) as connection, connection:
            # Changes stay in memory until the commit, as writing them earlier would lock readers out.
            connection.execute("PRAGMA cache_spill = OFF")
            connection.execute("BEGIN")
            yield TileFile(connection)
    except sqlite3.OperationalError:  # locked, full or forbidden, which a full build would be too
        raise
    except sqlite3.DatabaseError as error:
        raise Damaged from error


@contextmanager
def changing(path: Path, scratch: Path) -> Iterator[TileFile]:
    """The file in one transaction or, if a reader keeps it locked, a copy that then replaces it."""
    if not is_held_by_a_reader(path):
        with opened(path) as file:
            yield file
        return
    with snapshot(path, scratch) as copy:
        with opened(copy) as file:
            file.replaces_the_open_file = True
            yield file
        _rename(copy, path)


@contextmanager
def snapshot(path: Path, folder: Path) -> Iterator[Path]:
    """A temporary copy in `folder`, for work that would keep the file locked for long. Raises Damaged."""
    with work_folder(folder, "tiles") as work:
        copy = work / path.name
        with opened(path) as file, closing(sqlite3.connect(copy)) as target:
            file.connection.backup(target)
        yield copy


@contextmanager
def replacing(path: Path, scratch: Path) -> Iterator[TileFile]:
    """An empty file in `scratch`, whose content takes the place of `path`'s if all goes well."""
    temporary = scratch / path.name
    temporary.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(temporary, isolation_level=None)) as connection:
            connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA} BEGIN;")
            yield (file := TileFile(connection))
            connection.execute("COMMIT")
            # After a rename, a tile server that has the file open would go on reading the old one.
            if not file.replaces_the_open_file and read_stamp(path):
                _copy_into(connection, path)
                return
        _rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def vacuum(path: Path, scratch: Path) -> None:
    """Rewrites the file without its free space, where SQLite leaves the tiles that were replaced."""
    with snapshot(path, scratch) as copy, closing(_connect(copy)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; VACUUM")
        if is_held_by_a_reader(path):
            _rename(copy, path)
        else:
            _copy_into(connection, path)


def remove(path: Path) -> None:
    for suffix in ("", *_SIDE_FILES):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def is_held_by_a_reader(path: Path) -> bool:
    """Whether a read outlasts our patience. Also takes a file from an earlier release out of WAL mode."""
    if read_stamp(path) is None:
        return False
    with closing(_connect(path, _READER_PATIENCE_SECONDS)) as connection:
        with suppress(sqlite3.OperationalError):  # it stays in WAL mode while another program has it open
            connection.execute("PRAGMA journal_mode = DELETE")
        try:
            connection.executescript("BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return True
    return False


def _copy_into(source: sqlite3.Connection, path: Path) -> None:
    def give_up_if_busy(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise TimeoutError(f"another program keeps {path} locked")

    with closing(_connect(path)) as target:
        source.backup(target, progress=give_up_if_busy)


def _rename(source: Path, path: Path) -> None:
    for suffix in _SIDE_FILES:  # they belong to the old file
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    move_durably(source, path)


def _connect(path: Path, wait_seconds: float = _BUSY_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=wait_seconds, isolation_level=None)


def _addresses(tiles: Iterable[int]) -> Iterator[tuple[int, int, int]]:
    """MBTiles counts rows from the south."""
    zoom, x, y = grid.zxy(np.fromiter(tiles, np.int64))
    return zip(zoom.tolist(), x.tolist(), ((1 << zoom) - 1 - y).tolist(), strict=True)
