"""Products that are a SQL query: the user's own, and the built-in statistics."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from osm_pipeline._util.sql_text import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.products.base import Product
from osm_pipeline.products.table import TableProduct, in_groups

if TYPE_CHECKING:
    import pyarrow as pa

    from osm_pipeline.store.writer import Store


@dataclass(frozen=True, kw_only=True)
class SqlProduct(TableProduct):
    sql: str

    @classmethod
    def configured(cls, home: Home) -> Iterable[Product]:
        for name, query in home.settings.products.items():
            description = query.description or "A query from osm_pipeline.toml."
            yield cls(name, description, enabled=query.enabled, built_in=False, sql=query.sql)

    def recipe(self) -> tuple[object, ...]:
        return "query", self.sql, ()

    def create(self, store: Store, table: str, *, temporary: bool = False) -> None:
        with self._as_view(store) as view:
            store.execute(f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {table} AS FROM {view}")

    def insert(self, store: Store, groups: pa.Table) -> None:
        with self._as_view(store) as view:
            sql = f"INSERT INTO {quoted(self.name)} FROM {view} AS own WHERE {in_groups(groups)}"
            store.execute(sql, refresh_scope=groups)

    def tables_read(self, store: Store) -> set[str]:
        # DuckDB's own `get_table_names` fails on valid queries, such as a join with USING.
        tree = store.value("SELECT json_serialize_sql(?::VARCHAR)", [self._select(store)])
        return set(_names_in(json.loads(tree), frozenset()))

    @contextmanager
    def _as_view(self, store: Store) -> Iterator[str]:
        """After a failure, the transaction's rollback removes the view."""
        store.execute(f"CREATE OR REPLACE TEMP VIEW _product_query AS\n{self._select(store)}")
        yield "_product_query"
        store.execute("DROP VIEW _product_query")

    def _select(self, store: Store) -> str:
        from osm_pipeline.store.user_queries import check_product_query

        statements = store.connection.extract_statements(self.sql)
        if [statement.type.name for statement in statements] != ["SELECT"]:
            key = f"products.{self.name}.sql"
            raise invalid(store.home.settings_file, key, "it is not a single SELECT", "Write one query.")
        check_product_query(store, statements[0].query)
        return statements[0].query


def _names_in(node: Any, own: frozenset[str]) -> Iterator[str]:
    """The tables and table functions in a parse tree. `own` are the WITH clauses in scope."""
    if isinstance(node, list):
        for child in node:
            yield from _names_in(child, own)
    if not isinstance(node, dict):
        return
    for clause in node.get("cte_map", {}).get("map", ()):
        yield from _names_in(clause["value"], own)
        own |= {clause["key"].lower()}
    if node.get("type") == "RECURSIVE_CTE_NODE":
        own |= {node["cte_name"].lower()}
    elif node.get("type") == "BASE_TABLE" and (node["schema_name"] or node["table_name"].lower() not in own):
        yield node["table_name"].lower()
    elif node.get("type") == "TABLE_FUNCTION":
        yield node["function"].get("function_name", "").lower()
    yield from _names_in([child for key, child in node.items() if key != "cte_map"], own)
