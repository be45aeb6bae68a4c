"""Products that are a SQL query: the user's own, and the built-in statistics."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from osm_pipeline._util.files import stamp_of_pattern
from osm_pipeline._util.interruption import is_interruption
from osm_pipeline._util.progress import Progress
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid, read_text
from osm_pipeline.errors import BadInput
from osm_pipeline.products.base import Built, Product, setting_of
from osm_pipeline.products.query.tree import with_files_from
from osm_pipeline.products.scope import Step
from osm_pipeline.products.table import TableProduct, in_groups

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.live import Store


@dataclass(frozen=True, kw_only=True)
class SqlProduct(TableProduct):
    sql: str

    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        for name, query in home.settings.products.items():
            if query.python:
                continue
            description = query.description or f"A query from {query.sql_file or 'osm_pipeline.toml'}."
            each = cls(name, description, enabled=query.enabled, built_in=False, sql=query.sql or "")
            if query.sql_file:
                each = replace(
                    each, sources=((file := str(home.path / query.sql_file), stamp_of_pattern(file)),)
                )
            try:
                yield replace(each, sql=read_text(home.path / query.sql_file)) if query.sql_file else each
            except BadInput as error:
                yield replace(
                    each,
                    fault=invalid(home.settings_file, setting_of(home, each), error.cause[:-1], error.remedy),
                )

    def recipe(self) -> tuple[object, ...]:
        return "query", self.sql

    def prepare(self, store: Store) -> None:
        from osm_pipeline.spatial.on_demand import add_functions_for, load_extensions

        super().prepare(store)
        if not self.built_in:
            load_extensions(store, store.home)
            add_functions_for(store, self.sql)

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        with self._as_view(store) as view:
            store.execute(f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {table} AS FROM {view}")

    def insert(self, store: Store, groups: pa.Table) -> None:
        from osm_pipeline.products.tracing import Tracer

        with Tracer(store).windows(self.readings, groups) as clauses, self._as_view(store, clauses) as view:
            sql = f"INSERT INTO {quoted(self.name)} FROM {view} AS own WHERE {in_groups(groups)}"
            store.execute(sql, refresh_scope=groups)

    @contextmanager
    def refresh(self, store: Store, step: Step, fingerprint: str, progress: Progress) -> Iterator[Built]:
        """Rows beyond the scope are computed from a part of their data, and that may raise an error."""
        import duckdb

        try:
            with super().refresh(store, step, fingerprint, progress) as built:
                yield built
        except duckdb.Error as error:
            if not self.readings or is_interruption(error):
                raise
            full = step.as_full("its query failed on a part of the data")
            with self.build(store, full, fingerprint, progress) as built:
                yield built

    @contextmanager
    def _as_view(self, store: Store, clauses: str = "") -> Iterator[str]:
        """`clauses` stand in for tables. After a failure, the transaction's rollback removes the view."""
        select = self._select(store)
        if clauses:
            select = f"WITH {clauses} FROM query({literal(select)})"
        store.execute(f"CREATE OR REPLACE TEMP VIEW _product_query AS\n{select}")
        yield "_product_query"
        store.execute("DROP VIEW _product_query")

    def _select(self, store: Store) -> str:
        from osm_pipeline.store.user_queries import check_product_query

        statements = store.connection.extract_statements(self.sql)
        if [statement.type.name for statement in statements] != ["SELECT"]:
            key = setting_of(store.home, self)
            raise invalid(store.home.settings_file, key, "it is not a single SELECT", "Write one query.")
        select = (
            statements[0].query if self.built_in else with_files_from(store.home.path, statements[0].query)
        )
        check_product_query(store, select)
        return select
