"""What an open MBTiles file holds: the tiles, their watermark, and what a partial refresh needs to know."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from osm_pipeline._util.arrays import Ints
from osm_pipeline.products.tiles import grid
from osm_pipeline.products.tiles.fills import LEVELS
from osm_pipeline.products.tiles.pack import Packed

_STAMP = "osm_pipeline"  # its name in the metadata
_AT = "zoom_level = ? AND tile_column = ? AND tile_row = ?"
SCHEMA = """
    PRAGMA application_id = 0x4d504258;
    CREATE TABLE metadata (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE tiles (zoom_level INTEGER, tile_column INTEGER, tile_row INTEGER, tile_data BLOB);
    CREATE UNIQUE INDEX tile_index ON tiles (zoom_level, tile_column, tile_row);
    CREATE TABLE left_out (
        feature_key INTEGER PRIMARY KEY, outline_from_zoom INTEGER, absent_from_zoom INTEGER);
"""
# For tiles without ids; see `pack_keys` and groups.py.
_RECORDS = """
    CREATE TABLE slot_keys (slot INTEGER PRIMARY KEY, keys BLOB);
    CREATE TABLE row_groups (layer INTEGER, key INTEGER, digest INTEGER, tiles BLOB)
"""
_GROUPS = pa.schema({"layer": pa.int64(), "key": pa.int64(), "digest": pa.int64(), "tiles": pa.binary()})
# With fills, `tiles` is a view. Only a full build writes them. A drawn tile hides one, even as NULL.
# The equalities let SQLite find one tile by the index, and the ranges let it list them all.
_FILLS = f"""
    ALTER TABLE tiles RENAME TO drawn_tiles;
    CREATE TABLE fills (
        zoom_level INTEGER, first_column INTEGER, first_row INTEGER, side INTEGER, tile_data BLOB,
        layer INTEGER, keys BLOB, PRIMARY KEY (zoom_level, first_column, first_row)) WITHOUT ROWID;
    CREATE TABLE sides (n INTEGER PRIMARY KEY);
    INSERT INTO sides VALUES {", ".join(f"({2**level})" for level in LEVELS)};
    CREATE TABLE axis (n INTEGER PRIMARY KEY);
    CREATE VIEW filled_tiles AS
        SELECT zoom_level, x.n AS tile_column, y.n AS tile_row, tile_data, layer, keys
        FROM fills, sides, axis AS x, axis AS y
        WHERE side = sides.n AND first_column = x.n & -sides.n AND first_row = y.n & -sides.n
          AND x.n BETWEEN +first_column AND first_column + side - 1
          AND y.n BETWEEN +first_row AND first_row + side - 1;
    CREATE VIEW tiles AS
        SELECT zoom_level, tile_column, tile_row, tile_data FROM drawn_tiles WHERE tile_data IS NOT NULL
        UNION ALL
        SELECT zoom_level, tile_column, tile_row, tile_data FROM filled_tiles AS f
        WHERE NOT EXISTS (SELECT 1 FROM drawn_tiles AS d WHERE d.zoom_level = f.zoom_level
                          AND d.tile_column = f.tile_column AND d.tile_row = f.tile_row)
"""


class Damaged(Exception):
    """The file, or a tile in it, cannot be read. A full build replaces it."""


class Stamp(msgspec.Struct, frozen=True):
    """The tiles' watermark. It is kept in their file, so that the two commit together."""

    origin: str
    change_set_id: int
    definition: str
    tiles: int = 0
    extent: tuple[float, float, float, float] | None = None  # of all that is drawn
    earlier_extent: tuple[float, float, float, float] | None = None  # of all earlier full builds


class TileFile:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.written_sizes: dict[int, int] = {}
        self.replaces_the_open_file = False
        self._has_fills = self._has_table("fills")

    def stamp(self) -> Stamp:
        try:
            return msgspec.json.decode(self.metadata().get(_STAMP, ""), type=Stamp)
        except (msgspec.DecodeError, TypeError):
            raise Damaged from None

    def metadata(self) -> dict[str, str]:
        return dict(self.connection.execute("SELECT name, value FROM metadata"))

    def describe(self, metadata: Mapping[str, str], stamp: Stamp) -> None:
        entries = {**metadata, _STAMP: msgspec.json.encode(stamp).decode()}
        self.connection.executemany("INSERT OR REPLACE INTO metadata VALUES (?, ?)", entries.items())

    def count(self) -> int:
        count: int = self.connection.execute("SELECT count(*) FROM tiles").fetchone()[0]
        return count

    def read(self, tiles: Iterable[int]) -> dict[int, bytes]:
        """Those of `tiles` that exist."""
        tiles = list(tiles)
        query = f"SELECT CAST(tile_data AS BLOB) FROM tiles WHERE {_AT}"
        rows = (self.connection.execute(query, address).fetchone() for address in _addresses(tiles))
        return {tile: row[0] or b"" for tile, row in zip(tiles, rows, strict=True) if row}

    def write(self, packed: Packed) -> None:
        if packed.levels:
            self._write_fills(packed)
            return
        self._put(packed.tiles)
        self.written_sizes.update(
            (tile, len(data)) for tile, data in packed.tiles.items() if len(data) > 1000
        )
        if packed.keys:
            self.connection.executemany("INSERT OR REPLACE INTO slot_keys VALUES (?, ?)", packed.keys.items())

    def remove(self, tiles: list[int]) -> int:
        """Returns how many there were."""
        if not self._has_fills:
            return self.connection.executemany(f"DELETE FROM tiles WHERE {_AT}", _addresses(tiles)).rowcount
        self._put(present := dict.fromkeys(self.read(tiles)))
        return len(present)

    def note_omissions(self, redrawn_keys: Iterable[int], omissions: Iterable[tuple[object, ...]]) -> None:
        self.connection.executemany("DELETE FROM left_out WHERE feature_key = ?", zip(redrawn_keys))
        self.connection.executemany("INSERT OR REPLACE INTO left_out VALUES (?, ?, ?)", omissions)

    def has_records(self) -> bool:
        return self._has_table("row_groups")

    def start_records(self) -> None:
        self._run(_RECORDS)

    def index_records(self) -> None:
        self._run("CREATE INDEX group_index ON row_groups (layer, key)")
        if self._has_fills:  # without statistics, SQLite would search all of them for one tile
            self._run("ANALYZE fills; ANALYZE sides; ANALYZE axis")

    def read_keys(self, slots: list[int]) -> dict[int, bytes]:
        found = dict(
            self.connection.execute(f"SELECT * FROM slot_keys WHERE slot IN ({', '.join(map(str, slots))})")
        )
        missing = [slot for slot in slots if slot not in found] if self._has_fills else []
        query = f"SELECT keys FROM filled_tiles WHERE {_AT} AND layer = ?"
        for slot, address in zip(
            missing, _addresses(slot >> grid.LAYER_BITS for slot in missing), strict=True
        ):
            found.update(
                (slot, keys) for (keys,) in self.connection.execute(query, (*address, slot & grid.LAYER_MASK))
            )
        return {slot: keys for slot, keys in found.items() if keys}

    def read_groups(self, layer: int, keys: Ints | None) -> pa.Table:
        """None means all."""
        rows = self.connection.execute(f"SELECT * FROM row_groups WHERE {_among(layer, keys)}").fetchall()
        return (
            pa.table([*map(list, zip(*rows, strict=True))], schema=_GROUPS) if rows else _GROUPS.empty_table()
        )

    def write_groups(self, groups: pa.Table) -> None:
        rows = zip(*(column.to_pylist() for column in groups.columns), strict=True)
        self.connection.executemany("INSERT INTO row_groups VALUES (?, ?, ?, ?)", rows)

    def remove_groups(self, layer: int, keys: Ints) -> None:
        self._run(f"DELETE FROM row_groups WHERE {_among(layer, keys)}")

    def _put(self, tiles: Mapping[int, bytes | None]) -> None:
        rows = _addresses(tiles, tiles.values())
        table = "drawn_tiles" if self._has_fills else "tiles"
        self.connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?)", rows)

    def _write_fills(self, packed: Packed) -> None:
        if not self._has_fills:
            self._run(_FILLS)
            self._has_fills = True
        rows, used = [], set[tuple[int, int]]()
        for (zoom, x, row), (slot, keys) in zip(_addresses(packed.tiles), packed.keys.items(), strict=True):
            side = 1 << packed.levels[tile := slot >> grid.LAYER_BITS]
            rows.append((zoom, x, row & -side, side, packed.tiles[tile], slot & grid.LAYER_MASK, keys))
            used.update([(x, side), (row & -side, side)])
        self.connection.executemany("INSERT INTO fills VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        numbers = {number for first, side in used for number in range(first, first + side)}
        self.connection.executemany("INSERT OR IGNORE INTO axis VALUES (?)", zip(sorted(numbers)))

    def _has_table(self, name: str) -> bool:
        return bool(self.connection.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [name]).fetchone())

    def _run(self, script: str) -> None:
        """`executescript` would commit."""
        for statement in script.split(";"):
            self.connection.execute(statement)


def _among(layer: int, keys: Ints | None) -> str:
    return f"layer = {layer}" + (
        "" if keys is None else f" AND key IN ({', '.join(map(str, keys.tolist()))})"
    )


def _addresses(tiles: Iterable[int], *more: Iterable[object]) -> Iterator[tuple[Any, ...]]:
    """Zoom, column and row, which MBTiles counts from the south, and then a value from each of `more`."""
    zoom, x, y = grid.zxy(np.fromiter(tiles, np.int64))
    return zip(zoom.tolist(), x.tolist(), ((1 << zoom) - 1 - y).tolist(), *more, strict=True)
