"""Finds the newest row of a key in a table to which each change set only adds."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.checked_arrays import Arrays
from osm_pipeline.store.index.files import IndexFiles, Part, left_unmerged

TAIL_ROWS = 2048  # up to so many new rows are read when the store is opened, and more go into a file
TAIL_CHANGE_SETS = 64  # likewise, however few rows they have added
HELD_ROWS = 200_000  # an open store holds so many of the rows that it adds, before they go into a file
_NEWEST_CHANGE_SET = "SELECT change_set_id FROM replication_state"


@dataclass(frozen=True)
class Log:
    name: str
    source: str  # a table or subquery with these columns and `change_set_id`
    schema: pa.Schema  # the columns to keep, with the key first
    derived: Callable[[pa.Table], Mapping[str, pa.Array]] = lambda rows: {}  # more arrays to keep of a run

    def query(self, first_change_set: int) -> str:
        columns = ", ".join(self.schema.names)
        return f"SELECT {columns} FROM {self.source} WHERE change_set_id >= {first_change_set}"


class Run:
    """The newest row of each key within a stretch of the log, by ascending key."""

    def __init__(self, log: Log, content: Arrays) -> None:
        self.content: Mapping[str, pa.Array] = content
        # For look-ups. Unlike `content` and `rows`, these read no more of a file than they need.
        self.numbers, self._take, self._schema = content.numbers, content.take, log.schema
        self.keys: Ints = self.numbers(log.schema.names[0])

    @cached_property
    def rows(self) -> pa.Table:
        return pa.table([self.content[name] for name in self._schema.names], schema=self._schema)

    def take(self, positions: Ints, columns: list[str] | None = None) -> pa.Table:
        schema = pa.schema(map(self._schema.field, columns)) if columns else self._schema
        return pa.table([self._take(name, positions) for name in schema.names], schema=schema)

    @classmethod
    def merged(cls, log: Log, runs: list["Run"], added: pa.Table) -> "Run":
        """From some runs and the rows that were written after them, all oldest first."""
        rows = pa.concat_tables(
            [*(run.rows for run in runs), added.select(log.schema.names).cast(log.schema)]
        )
        newest = rows.take(arrays.last_of_each(to_numpy(rows[0])))
        columns = {name: arrays.contiguous(newest[name]) for name in log.schema.names}
        return cls(log, Arrays({**columns, **log.derived(newest)}))


class LogIndex:
    """The whole log as the open transaction sees it, so long as it is told of each row that is added."""

    def __init__(self, files: IndexFiles, log: Log, first_change_set: int = 0) -> None:
        self._log, parts = log, files.parts(log.name)
        if parts and parts[0].first != first_change_set:
            parts = []
        first = parts[-1].end if parts else first_change_set
        tail = files.db.arrow(log.query(first))
        # A log that gains few rows may still lie in a table that gains many.
        if len(tail) > TAIL_ROWS or files.db.value(_NEWEST_CHANGE_SET) - first >= TAIL_CHANGE_SETS:
            parts, first = _save_committed_rows(files, log, parts, first)
            tail = files.db.arrow(log.query(first))
        self._stored = [Run(log, files.arrays(part)) for part in parts]
        self._held: list[Run] = []
        self._added = -len(tail)
        self.add(tail)

    @property
    def is_large(self) -> bool:
        """Whether a new one should take its place, which puts the added rows into a file."""
        return self._added > HELD_ROWS

    @property
    def runs(self) -> list[Run]:
        """Oldest first."""
        return self._stored + self._held

    def with_runs(self, later: Sequence[Run]) -> "LogIndex":
        """A copy that also has these runs, and is told of no more rows."""
        other = copy(self)
        other._held = [*self._held, *later]
        return other

    def add(self, rows: pa.Table) -> None:
        """Notes rows that the open transaction has added to the log."""
        self._added += len(rows)
        if len(rows):
            kept = left_unmerged([len(run.keys) for run in self._held], len(rows))
            self._held[kept:] = [Run.merged(self._log, self._held[kept:], rows)]

    def newest_rows(self, keys: Ints, columns: list[str] | None = None) -> tuple[list[pa.Table], Ints]:
        """The newest row of each key, in a table for each run that has any. Also the keys that have none."""
        tables = []
        for run in reversed(self.runs):
            found, positions = arrays.look_up(keys, run.keys)
            if found.any():
                tables.append(run.take(positions[found], columns))
                keys = keys[~found]
        return tables, keys


def _save_committed_rows(
    files: IndexFiles, log: Log, parts: list[Part], first: int
) -> tuple[list[Part], int]:
    """Returns the parts afterwards, and the first change set that they do not cover."""
    with files.committed() as db:
        end = db.value(_NEWEST_CHANGE_SET) + 1
        added = db.arrow(f"{log.query(first)} AND change_set_id < {end}")
    if end <= first:
        return parts, first
    # Counting at least a full tail makes nearly empty parts merge too.
    kept = left_unmerged([part.rows for part in parts], max(len(added), TAIL_ROWS))
    run = Run.merged(log, [Run(log, files.arrays(part)) for part in parts[kept:]], added)
    span = range(parts[kept].first if parts[kept:] else first, end)
    files.put(log.name, parts[:kept], span, len(run.keys), run.content)
    return files.parts(log.name), end
