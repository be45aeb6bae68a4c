"""How far each product has got, and the store's record of the configured graph."""

from dataclasses import dataclass

from osm_pipeline.derive.declarations import Graph, Product, fingerprint
from osm_pipeline.derive.graph import BUILT_IN, TILES
from osm_pipeline.derive.tiles import mbtiles
from osm_pipeline.derive.tiles.style import Style
from osm_pipeline.store.database import Database, quoted
from osm_pipeline.store.live import Store

STALE = "stale"  # in place of a definition, once an upstream product was rebuilt on request
_NEVER_BUILT = "it has not been built yet"


@dataclass(frozen=True)
class Standing:
    change_set_id: int = 0
    size: int = 0
    rebuild: str | None = None  # why what is there cannot be built upon


def definition_of(product: Product, graph: Graph, style: Style, built_by: tuple[object, ...]) -> str:
    """`built_by` names the mapping and the row builder.

    They decide the typed columns of the class views, which change with no changed row to show for it.
    """
    definition = graph.definition(product.name)
    if product.kind == "tiles":
        return fingerprint(definition, style.fingerprint)
    reads_a_query = any(not graph.product(name).built_in for name in graph.with_upstream([product.name]))
    return fingerprint(definition, built_by) if reads_a_query else definition


def standing_of(store: Store, product: Product, definition: str) -> Standing:
    if product.kind == "tiles":
        return _standing_of_tiles(store, definition)
    mark = store.rows(
        "SELECT change_set_id, definition FROM internal.watermark WHERE product = ?", [product.name]
    )
    change_set_id, built_as = mark[0] if mark else (0, None)
    if built_as is None:
        return Standing(rebuild=_NEVER_BUILT)
    if not exists(store, product.name):
        return Standing(rebuild="its table is missing")
    size = store.value(f"SELECT count(*) FROM {quoted(product.name)}")
    if built_as == STALE:
        return Standing(change_set_id, size, "a product that it reads was rebuilt")
    return Standing(change_set_id, size, None if built_as == definition else "its definition changed")


def origin_of(db: Database, change_set_id: int) -> str:
    """Names one state of one store. After a restore, the same id can come to mean another change set."""
    origin: str = db.value(
        """
        SELECT concat(store_id, '@', epoch_us(applied_at))
        FROM internal.store LEFT JOIN change_set ON change_set_id = ?
        """,
        [change_set_id],
    )
    return origin


def exists(db: Database, name: str) -> bool:
    """Whether the store has a table or view of this name."""
    return bool(
        db.value(
            """
            SELECT count(*) FROM (SELECT database_name, schema_name, table_name FROM duckdb_tables()
                                  UNION ALL SELECT database_name, schema_name, view_name FROM duckdb_views())
            WHERE database_name = current_database() AND schema_name = 'main' AND lower(table_name) = ?
            """,
            [name],
        )
    )


def declare(store: Store, graph: Graph) -> None:
    """Makes `derivation_edge` and the watermarks match the graph, and removes the rows of former products."""
    edges = [(*edge.as_row(), edge.warning) for edge in graph.edges]
    built_as = dict(store.rows("SELECT product, definition FROM internal.watermark"))
    if built_as.keys() == set(graph.names) and store.rows("FROM derivation_edge") == edges:
        return
    with store.transaction():
        store.execute("DELETE FROM derivation_edge")
        for edge in edges:
            store.execute("INSERT INTO derivation_edge VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", edge)
        for name in set(graph.names) - built_as.keys():
            store.execute("INSERT INTO internal.watermark VALUES (?, 0, NULL, NULL, false)", [name])
        for name in built_as.keys() - set(graph.names):
            store.execute("DELETE FROM internal.watermark WHERE product = ?", [name])
            if name != TILES and built_as[name] is not None and exists(store, name):
                store.execute(f"{'TRUNCATE' if name in BUILT_IN else 'DROP TABLE'} {quoted(name)}")
    store.save_state()


def _standing_of_tiles(store: Store, definition: str) -> Standing:
    path = store.home.tiles_file
    if not path.exists():
        return Standing(rebuild=_NEVER_BUILT)
    stamp = mbtiles.read_stamp(path)
    if stamp is None:
        return Standing(rebuild=f"{path.name} is damaged, or was not made by osm-pipeline")
    if stamp.origin != origin_of(store, stamp.change_set_id):
        return Standing(0, stamp.tiles, f"{path.name} shows a state that this store has never had")
    changed = None if stamp.definition == definition else "its definition changed"
    return Standing(stamp.change_set_id, stamp.tiles, changed)
