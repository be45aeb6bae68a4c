"""Opens, copies and replaces an MBTiles file while others read it.

It uses SQLite's rollback journal: in WAL mode, a reader must be able to write beside it.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from osm_pipeline._util.files import move_durably, work_folder
from osm_pipeline.products.tiles.tile_file import SCHEMA, Damaged, Stamp, TileFile

_SIDE_FILES = ("-wal", "-shm", "-journal")
_BUSY_SECONDS = 15
_READER_PATIENCE_SECONDS = 2  # a tile server's read takes milliseconds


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
            connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA} BEGIN;")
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


def tilesets_in(home: Path) -> dict[str, Path]:
    """The files that were built for tilesets, by name. A copy under another name is the user's own."""
    found = {}
    for path in home.glob("*.mbtiles"):
        with suppress(Damaged, sqlite3.OperationalError), opened(path) as file:
            if file.metadata().get("name") == path.stem and file.has_records():
                found[path.stem] = path
    return found
