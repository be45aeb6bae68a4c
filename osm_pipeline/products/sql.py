"""Products that are a SQL query: the user's own, and the built-in statistics."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid, read_text
from osm_pipeline.errors import BadInput
from osm_pipeline.products.base import Product, setting_of
from osm_pipeline.products.query_tree import nearby_distances, parse, tables_in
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
        from osm_pipeline.products.query_window import around_scope
        from osm_pipeline.spatial.on_demand import is_spatial

        # DuckDB cannot push the scope into a spatial join, so the query gets only the features near it.
        has_window = is_spatial(self.sql) and groups.column_names == ["feature_key"]
        window = (
            around_scope(store, self.edges, self.tables_read(store), groups)
            if has_window
            else nullcontext("")
        )
        with window as clauses, self._as_view(store, clauses) as view:
            sql = f"INSERT INTO {quoted(self.name)} FROM {view} AS own WHERE {in_groups(groups)}"
            store.execute(sql, refresh_scope=groups)

    def tables_read(self, store: Store) -> set[str]:
        return tables_in(parse(store, self._select(store)))

    def reads_osm_changesets(self, store: Store) -> bool:
        return "osm_changeset" in self.sql.lower() and "osm_changeset" in tables_in(parse(store, self.sql))

    def reach_m(self, store: Store) -> float | None:
        from osm_pipeline.spatial.on_demand import is_spatial

        if self.built_in or not is_spatial(self.sql):
            return None
        return max(nearby_distances(store, parse(store, self._select(store))), default=-math.inf)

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
        check_product_query(store, statements[0].query)
        return statements[0].query
