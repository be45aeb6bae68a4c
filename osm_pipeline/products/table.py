"""What all products that are tables share. A subclass only says how to insert its rows."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from osm_pipeline._util.progress import Progress
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput
from osm_pipeline.products.base import (
    NEVER_BUILT,
    OUTSIDE,
    REDEFINED,
    STALE,
    Built,
    Product,
    Record,
    Watermark,
    setting_of,
)
from osm_pipeline.products.scope import Budget, Groups, Step

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store


_MAX_LISTED_VALUES = 1000
_REBUILT = "_rebuilt"
_DIFFERENCES = """
    WITH stored AS (SELECT {columns} FROM {table}), rebuilt AS (SELECT {columns} FROM {rebuilt}),
    surplus AS (FROM stored EXCEPT ALL FROM rebuilt), missing AS (FROM rebuilt EXCEPT ALL FROM stored)
    SELECT count(*), left(min(_row::VARCHAR), 200) FROM surplus AS _row
    UNION ALL
    SELECT count(*), left(min(_row::VARCHAR), 200) FROM missing AS _row
"""


class TableProduct(Product):
    """Its rows and its watermark commit together."""

    @abstractmethod
    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        """Creates or replaces `table`, a quoted name, with all the rows."""

    @abstractmethod
    def insert(self, store: Store, groups: pa.Table) -> None:
        """Inserts the rows that match one of `groups` in each of its columns."""

    def create_from(self, store: Store, table: str, batches: Iterable[pa.Table], temporary: bool) -> None:
        """`create` for a product that knows its columns, and has rows for each feature."""
        create = f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {table}"
        store.execute(f"{create} ({', '.join(f'{column.name} {column.type}' for column in self.columns)})")
        for rows in batches:
            store.append(table, rows)
        # In the order of the keys, so that replacing a few rows skips most row groups.
        store.execute(f"{create} AS FROM {table} ORDER BY feature_key")

    def watermark(self, store: Store, fingerprint: str, record: Record) -> Watermark:
        change_set_id, built_as, has_table = record
        if built_as is None:
            return Watermark(rebuild=NEVER_BUILT)
        if not has_table:
            return Watermark(rebuild="its table is missing")
        if built_as == STALE:
            return Watermark(change_set_id, rebuild="a product that it reads was rebuilt")
        if built_as.partition(OUTSIDE)[0] != fingerprint.partition(OUTSIDE)[0]:
            return Watermark(change_set_id, rebuild=REDEFINED)
        why = "a file or table that it reads has changed without a change set"
        return Watermark(change_set_id, rebuild=None if built_as == fingerprint else why)

    def resolve(self, store: Store, step: Step, budget: Budget) -> Step:
        """Turns every selection into groups."""
        from osm_pipeline.products.tracing import Tracer, Untraceable, fitted

        tracer, by_columns = Tracer(store, budget.members), defaultdict(list)
        types = (
            {}
            if self.built_in
            else {row[0].lower(): row[1] for row in store.rows(f"DESCRIBE {quoted(self.name)}")}
        )
        try:
            for groups in filter(len, map(tracer.groups_of, step.selections)):
                by_columns[tuple(groups.column_names)].append(fitted(groups, types) if types else groups)
        except Untraceable as error:
            return step.as_full(str(error))
        merged = [Groups.of(tables) for tables in by_columns.values()]
        size = sum(len(each.values) for each in merged)
        unit = "features" if by_columns.keys() <= {("feature_key",)} else "groups"
        if size > budget.features:
            return step.as_full(f"a partial would cost more: the changes reach {size:,} {unit}")
        return replace(step, selections=tuple(merged), size=size, unit=unit)

    def size_of(self, store: Store, step: Step) -> int:
        is_there = step.scope == "full" and self._was_built(store) and store.has_table(self.name)
        return self._count(store) if is_there else step.size

    @contextmanager
    def build(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        is_new = not self.built_in and not self._was_built(store)
        if is_new and store.has_table(self.name):
            fault = "the store already has a table or view of that name"
            raise invalid(store.home.settings_file, f"products.{self.name}", fault, "Choose another name.")
        with store.transaction():
            self.create(store, quoted(self.name))
            if any(edge.key_columns for edge in self.edges):
                self._check_key_columns(store)
            yield Built(replace(step, size=self._count(store)))

    @contextmanager
    def refresh(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        with store.transaction():
            for groups in step.selections:
                assert isinstance(groups, Groups)
                self.delete(store, groups.values)
                self.insert(store, groups.values)
            yield Built(step)

    def delete(self, store: Store, groups: pa.Table) -> None:
        store.execute(
            f"DELETE FROM {quoted(self.name)} AS own WHERE {in_groups(groups)}", refresh_scope=groups
        )

    def compare(self, store: Store, progress: Progress) -> tuple[int, str]:
        import duckdb

        try:
            self.prepare(store)
            with store.transaction(commit=False):
                self.create(store, _REBUILT, temporary=True)
                # A user's sum of doubles may vary in its last bits, which is no fault of a rule.
                columns = ", ".join(
                    f"try_cast({quoted(name)} AS FLOAT) AS {quoted(name)}"
                    if kind == "DOUBLE" and not self.built_in
                    else quoted(name)
                    for name, kind, *_ in store.rows(f"DESCRIBE {_REBUILT}")
                )
                query = _DIFFERENCES.format(columns=columns, table=quoted(self.name), rebuilt=_REBUILT)
                (surplus, stored), (missing, rebuilt) = store.rows(query)
        except (duckdb.ProgrammingError, duckdb.DataError, BadInput) as error:
            return 1, f"it cannot be compared with a rebuild: {str(error).splitlines()[0]}"
        parts = [f"stored rows that a rebuild lacks: {surplus:,}, such as {stored}"] if surplus else []
        parts += [f"rebuilt rows that are not stored: {missing:,}, such as {rebuilt}"] if missing else []
        return max(surplus, missing), "; ".join(parts)

    def _count(self, store: Store) -> int:
        return int(store.value(f"SELECT count(*) FROM {quoted(self.name)}"))

    def _check_key_columns(self, store: Store) -> None:
        """Fails the first build, not the first partial refresh, if the rules cannot select its rows."""
        columns = {name.lower() for name, *_ in store.rows(f"DESCRIBE {quoted(self.name)}")}
        for edge in self.edges:
            if missing := [column for column in edge.key_columns if column.lower() not in columns]:
                fault = f"its {edge.rule} edge from {edge.upstream} needs a column {missing[0]}"
                remedy = "Select that column, or change the rule."
                raise invalid(store.home.settings_file, setting_of(store.home, self), fault, remedy)


def in_groups(groups: pa.Table) -> str:
    """A condition on the table `own`, for a query that is given `groups` as `refresh_scope`."""
    listed = " AND ".join(_among(name, groups[name]) for name in groups.column_names)
    same = (f"own.{key} IS NOT DISTINCT FROM scope.{key}" for key in map(quoted, groups.column_names))
    return f"{listed} AND EXISTS (FROM refresh_scope AS scope WHERE {' AND '.join(same)})"


def _among(name: str, column: pa.ChunkedArray) -> str:
    """A condition of constants. Unlike a join, DuckDB pushes it below the query's own grouping and joins."""
    values = column.unique().drop_null()[: _MAX_LISTED_VALUES + 1].to_pylist()
    if len(values) > _MAX_LISTED_VALUES or not all(isinstance(value, int | str) for value in values):
        return "true"
    constants = [literal(value) if isinstance(value, str) else str(value) for value in values]
    condition = f"own.{quoted(name)} IN ({', '.join(constants) or 'NULL'})"
    return f"({condition} OR own.{quoted(name)} IS NULL)" if column.null_count else condition
