"""The store's record of the products: the tables `derivation_edge` and `internal.watermark`."""

from collections.abc import Iterable, Mapping
from typing import Any

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.lineage.member_changes import keep_members, prune_members
from osm_pipeline.lineage.product_rows import pause_history
from osm_pipeline.model.edges import MEMBERSHIP
from osm_pipeline.products.base import STALE, Record
from osm_pipeline.products.refresh.audit import redact_audits
from osm_pipeline.products.refresh.graph import Graph, configured_products
from osm_pipeline.products.refresh.log import redact_log
from osm_pipeline.products.refresh.observed import forget_reads
from osm_pipeline.products.sea.cell_table import forget_cells
from osm_pipeline.products.sea.product import SEA
from osm_pipeline.products.tiles import mbtiles
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store
from osm_pipeline.store.state_file import read_state, write_state

_RECORDS = """
    SELECT product, change_set_id, definition,
           product IN (SELECT lower(table_name) FROM duckdb_tables()
                       WHERE database_name = current_database() AND schema_name = 'main')
    FROM internal.watermark
"""


def read_records(db: Database) -> dict[str, Record]:
    return {product: Record(*rest) for product, *rest in db.rows(_RECORDS)}


def record_graph(store: Store, graph: Graph) -> None:
    """Makes both tables match the graph, and removes the rows and files of former products."""
    for name, file in mbtiles.tilesets_in(store.home.path).items():
        if name not in graph.names or graph.product(name).is_table:
            mbtiles.remove(file)
    edges = [tuple(edge.to_data().values()) for edge in graph.edges]
    built_as = dict(store.rows("SELECT product, definition FROM internal.watermark"))
    if built_as.keys() == set(graph.names) and store.rows("FROM derivation_edge") == edges:
        return
    built_in = [name for name, product in configured_products(store.home).items() if product.built_in]
    if state := read_state(store.home):  # first, since no revision counts these changes
        write_state(store.home, state.unpublished())
    with store.transaction():
        store.execute("DELETE FROM derivation_edge")
        for edge in edges:
            store.execute(f"INSERT INTO derivation_edge VALUES ({', '.join('?' * len(edge))})", edge)
        keep_members(store, any(edge.upstream in MEMBERSHIP for edge in graph.edges))
        for name in set(graph.names) - built_as.keys():
            store.execute("INSERT INTO internal.watermark VALUES (?, 0, NULL, NULL)", [name])
        for name in built_as.keys() - set(graph.names):
            pause_history(store, name)
            store.execute("DELETE FROM internal.watermark WHERE product = ?", [name])
            forget_reads(store, name)
            if name == SEA:
                forget_cells(store)
            if built_as[name] is not None and store.has_table(name):
                store.execute(f"{'TRUNCATE' if name in built_in else 'DROP TABLE'} {quoted(name)}")
    store.save_state()


def mark_current(store: Store, head: int, fingerprints: Mapping[str, str]) -> None:
    """For these products. It writes nothing if their rows say so already."""
    cases = " ".join(f"WHEN {literal(name)} THEN {literal(each)}" for name, each in fingerprints.items())
    fingerprint = f"CASE product {cases} END"
    store.execute(
        f"""
        UPDATE internal.watermark SET change_set_id = {head}, definition = {fingerprint}, error = NULL
        WHERE {fingerprint} NOT NULL
          AND (change_set_id <> {head} OR error NOT NULL OR definition IS DISTINCT FROM {fingerprint})
        """
    )


def mark_failed(store: Store, product: str, reached: int, error: str) -> None:
    """It writes nothing if the row says so already."""
    store.execute(
        """
        UPDATE internal.watermark SET change_set_id = $reached, error = $error
        WHERE product = $product AND (change_set_id <> $reached OR error IS DISTINCT FROM $error)
        """,
        {"product": product, "reached": reached, "error": error},
    )


def mark_stale(store: Store, products: Iterable[str]) -> None:
    for name in products:
        sql = "UPDATE internal.watermark SET definition = ? WHERE product = ? AND definition IS NOT NULL"
        store.execute(sql, [STALE, name])


def empty_products(store: Store) -> None:
    """For a removal, whose text they may have copied. One that then fails to build has no rows."""
    products = configured_products(store.home)
    for (name,) in store.rows("SELECT product FROM internal.watermark WHERE definition NOT NULL"):
        if store.has_table(name):
            is_built_in = name in products and products[name].built_in
            store.execute(f"{'TRUNCATE' if is_built_in else 'DROP TABLE'} {quoted(name)}")
    pause_history(store)
    store.execute("UPDATE internal.watermark SET change_set_id = 0, definition = NULL, error = NULL")
    redact_log(store)
    if store.has_table("product_audit"):  # a copy from before the migration lacks these
        redact_audits(store)
        forget_reads(store)  # a function may put the values of tags into its queries
        prune_members(store)
        forget_cells(store)


def products_behind(db: Database, change_set_id: int) -> list[dict[str, Any]]:
    return db.records("FROM internal.watermark WHERE change_set_id < ? ORDER BY product", [change_set_id])


def is_current(db: Database, product: str) -> bool:
    sql = """
        SELECT count(*) FROM internal.watermark JOIN replication_state USING (change_set_id)
        WHERE product = ? AND definition NOT NULL
    """
    return bool(db.value(sql, [product]))
