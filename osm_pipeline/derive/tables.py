"""Builds the products that are tables, whole or in part, inside the caller's transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from osm_pipeline import arrays
from osm_pipeline.derive import neighbours
from osm_pipeline.derive.declarations import Product
from osm_pipeline.derive.plan import Groups
from osm_pipeline.store.database import literal, quoted
from osm_pipeline.store.live import Store
from osm_pipeline.store.user_queries import check_product_query
from osm_pipeline.toml_file import invalid

_MAX_LISTED_VALUES = 1000


def columns_of(store: Store, table: str) -> list[str]:
    return [column[0] for column in store.rows(f"DESCRIBE {table}")]


def build(store: Store, product: Product, *, temporary: str | None = None) -> int:
    """Replaces the product's table, or the temporary one of that name, with a full build. Counts its rows."""
    target = temporary or quoted(product.name)
    create = f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {target}"
    if product.kind == "neighbours":
        store.execute(f"{create} (feature_key BIGINT, neighbours BIGINT[])")
        for rows in neighbours.all_rows(store, store.home.settings.neighbours):
            store.append(target, rows)
    else:
        with _query_of(store, product) as query:
            store.execute(f"{create} AS FROM {query}")
    count: int = store.value(f"SELECT count(*) FROM {target}")
    return count


def refresh_groups(store: Store, product: Product, groups: Groups) -> None:
    """Replaces the selected rows with what the product's definition gives for them now."""
    table, values = quoted(product.name), groups.values
    listed = " AND ".join(_listing(name, values[name]) for name in values.column_names)
    same = " AND ".join(
        f"own.{key} IS NOT DISTINCT FROM scope.{key}" for key in map(quoted, values.column_names)
    )
    selected = f"{listed} AND EXISTS (FROM refresh_scope AS scope WHERE {same})"
    store.execute(f"DELETE FROM {table} AS own WHERE {selected}", refresh_scope=values)
    if product.kind == "neighbours":
        keys = arrays.numbers(values["feature_key"])
        store.append(table, neighbours.rows_for(store, store.home.settings.neighbours, keys))
        return
    with _query_of(store, product) as query:
        store.execute(f"INSERT INTO {table} FROM {query} AS own WHERE {selected}", refresh_scope=values)


def _listing(name: str, column: pa.ChunkedArray) -> str:
    """A condition of constants. Unlike a join, DuckDB pushes it below the query's own grouping and joins."""
    values = pc.unique(column).drop_null()
    if len(values) > _MAX_LISTED_VALUES or not (
        pa.types.is_integer(values.type) or pa.types.is_string(values.type)
    ):
        return "true"
    constants = [literal(value) if isinstance(value, str) else str(value) for value in values.to_pylist()]
    condition = f"own.{quoted(name)} IN ({', '.join(constants) or 'NULL'})"
    return f"({condition} OR own.{quoted(name)} IS NULL)" if column.null_count else condition


@contextmanager
def _query_of(store: Store, product: Product) -> Iterator[str]:
    """The name of a view of the product's query. A failure leaves the view to the transaction's rollback."""
    store.execute(f"CREATE OR REPLACE TEMP VIEW _product_query AS\n{select_of(store, product)}")
    yield "_product_query"
    store.execute("DROP VIEW _product_query")


def select_of(store: Store, product: Product) -> str:
    statements = store.connection.extract_statements(product.sql or "")
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        key = f"products.{product.name}.sql"
        raise invalid(store.home.settings_file, key, "it is not a single SELECT", "Write one query.")
    check_product_query(store, statements[0].query)
    return statements[0].query
