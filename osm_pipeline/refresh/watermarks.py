"""The store's record of the products: the tables `derivation_edge` and `internal.watermark`."""

from collections.abc import Iterable

from osm_pipeline._util.sql_text import quoted
from osm_pipeline.features import class_views
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.products.base import STALE
from osm_pipeline.refresh.graph import Graph, configured_products
from osm_pipeline.store import format_version
from osm_pipeline.store.state_file import update_state
from osm_pipeline.store.writer import Store


def record_graph(store: Store, graph: Graph) -> None:
    """Makes both tables match the graph, and removes the rows of former products."""
    edges = [(*edge.as_row(), edge.warning) for edge in graph.edges]
    built_as = dict(store.rows("SELECT product, definition FROM internal.watermark"))
    if built_as.keys() == set(graph.names) and store.rows("FROM derivation_edge") == edges:
        return
    built_in = [name for name, product in configured_products(store.home).items() if product.built_in]
    update_state(store.home, published_revision=None)  # first, since no revision counts these changes
    with store.transaction():
        store.execute("DELETE FROM derivation_edge")
        for edge in edges:
            store.execute("INSERT INTO derivation_edge VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", edge)
        for name in set(graph.names) - built_as.keys():
            store.execute("INSERT INTO internal.watermark VALUES (?, 0, NULL, NULL, false)", [name])
        for name in built_as.keys() - set(graph.names):
            store.execute("DELETE FROM internal.watermark WHERE product = ?", [name])
            if built_as[name] is not None and store.has_table(name):
                store.execute(f"{'TRUNCATE' if name in built_in else 'DROP TABLE'} {quoted(name)}")
        if built_as.keys() - {*graph.names, *built_in}:
            _restore_views(store)
    store.save_state()


def _restore_views(store: Store) -> None:
    """A product that was older than a view has kept its name until now."""
    format_version.restore_views(store)
    mapping = mapping_of(store.home)
    if mapping.fingerprint == store.value("SELECT mapping_fingerprint FROM internal.store"):
        class_views.install(store, mapping)


def mark_current(store: Store, product: str, head: int, fingerprint: str) -> None:
    """It writes nothing if the row says so already."""
    store.execute(
        """
        UPDATE internal.watermark SET change_set_id = $head, definition = $fingerprint, error = NULL
        WHERE product = $product AND (change_set_id <> $head OR error IS NOT NULL
                                      OR definition IS DISTINCT FROM $fingerprint)
        """,
        {"product": product, "head": head, "fingerprint": fingerprint},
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
