"""What this home has committed to each table, by which it knows that it is still the region's only writer.

Each commit carries a new random token. The home notes it first, with what the rows will then reflect. A table
whose token the home does not know was written by another, even if that is a byte copy of this one.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, TryLater
from osm_pipeline.export.delta.table import ShardedTable
from osm_pipeline.export.sync.source import NeedsCopy
from osm_pipeline.lineage.cursor import Cursor

T = TypeVar("T")


class Position(msgspec.Struct, frozen=True):
    cursor: str | None = None  # None in the middle of a copy
    version: str = ""  # the source table's
    layout: str = ""  # whatever else the rows depend on
    rows: int = 0
    # Of the features, since these can change while a row stays.
    problems: dict[int, str] = {}
    corrected: frozenset[int] = frozenset()


class Upkeep(msgspec.Struct):
    vacuumed_at: float = 0
    purged_after: str = ""  # which removal


class Positions:
    """For one region's name. The notes go by a table's id, so its location may be spelt in any way."""

    def __init__(self, home: Home, region: str) -> None:
        self.region, self._home = region, home
        self.token_mark = self.mark("token")

    def mark(self, what: str) -> str:
        return f"osm-pipeline/{self.region}/{what}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self._home.path / "locks" / "delta.lock")
        with writing_in(self._home.path / "locks"):
            try:
                held = lock.acquire(timeout=self._home.settings.store.lock_wait_seconds)
            except Timeout:
                raise TryLater("Another sync of this home is at work.", "Try again later.") from None
        with held:
            yield

    def of(self, table: ShardedTable) -> Position | None:
        """None unless this home made the region's last commit to the table."""
        return self._known(table).get(table.mark(self.token_mark) or 0)

    def is_new_in(self, table: ShardedTable) -> bool:
        return not table.mark(self.token_mark)

    @property
    def restored_at(self) -> int:
        """In microseconds, or 0 if this home was never restored."""
        file = self._home.restored_file
        return int(file.read_text()) if file.exists() else 0

    def to_go_on_from(self, table: ShardedTable, layout: str, full: bool) -> tuple[Cursor, Position]:
        if self.is_new_in(table):
            raise NeedsCopy("the region is new there")
        if full:
            raise NeedsCopy("a full sync was asked for")
        if not (position := self.of(table)):
            raise NeedsCopy("this home was restored, or has taken the region over")
        if not position.cursor:
            raise NeedsCopy("an earlier sync was cut short")
        if position.layout != layout:
            raise NeedsCopy("its columns have changed, or text was removed")
        return Cursor.parse(position.cursor), position

    def commit(self, table: ShardedTable, position: Position, **marks: int) -> None:
        token, present = 1 + secrets.randbits(62), table.mark(self.token_mark)
        known = {each: value for each, value in self._known(table).items() if each == present}
        self._write(table.id, {**known, token: position})
        table.commit({self.token_mark: token, **{self.mark(name): value for name, value in marks.items()}})
        self._write(table.id, {token: position})

    def move_on(self, table: ShardedTable, position: Position) -> None:
        """Without a commit, since no row has changed."""
        self._write(table.id, {table.mark(self.token_mark): position})

    def leave(self, table: ShardedTable) -> None:
        table.commit({self.token_mark: 0})

    def upkeep(self, table: ShardedTable) -> Upkeep:
        return self._read(f"{table.id}.upkeep", Upkeep) or Upkeep()

    def note_upkeep(self, table: ShardedTable, upkeep: Upkeep) -> None:
        self._write(f"{table.id}.upkeep", upkeep)

    def _known(self, table: ShardedTable) -> dict[int, Position]:
        return self._read(table.id, dict[int, Position]) or {}

    def _read(self, name: str, shape: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._file(name).read_bytes(), type=shape)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise BadInput(
                f"{self._file(name)} is damaged.", "Delete it, and run `sync` with --full."
            ) from None

    def _write(self, name: str, value: object) -> None:
        with writing_in(self._home.delta_folder), atomic_write(self._file(name)) as temporary:
            temporary.write_bytes(msgspec.json.encode(value))

    def _file(self, name: str) -> Path:
        return self._home.delta_folder / f"{self.region}.{name}.json"
