"""The graph of products and edges, from the settings and the products' queries. It needs no store."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from osm_pipeline.config.home import Home
from osm_pipeline.config.products import QuerySettings
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import mapping_of
from osm_pipeline.model.edges import FEATURES, SOURCES, Edge
from osm_pipeline.products.base import History, Product, hash_of, setting_of
from osm_pipeline.products.feature_in_area import FeatureInArea
from osm_pipeline.products.neighbours import Neighbours
from osm_pipeline.products.python import PythonProduct
from osm_pipeline.products.query.analysis import Analysis
from osm_pipeline.products.query.catalog import Catalog, plain_table, store_catalog
from osm_pipeline.products.query.tree import tables_of
from osm_pipeline.products.refresh.edge_settings import checked_edges
from osm_pipeline.products.refresh.widening import edges_of_query, widened, with_observed
from osm_pipeline.products.sea.product import SEA, Sea
from osm_pipeline.products.sql import SqlProduct
from osm_pipeline.products.statistics import RANKING, Statistics
from osm_pipeline.products.tiles.product import VectorTiles
from osm_pipeline.products.tiles.tileset import Tileset
from osm_pipeline.products.user_code import function_at

_OTHER_ASSETS = ("osm_diff", "change_set_lineage", "reconciliation_report", "published_store")
_OF_HISTORY = ("product_history", "product_history_cause", "quality_finding", "quality_row")
KINDS: list[type[Product]] = [
    VectorTiles,
    Neighbours,
    Statistics,
    FeatureInArea,
    Sea,
    SqlProduct,
    PythonProduct,
    Tileset,
]


@dataclass(frozen=True)
class Graph:
    products: tuple[Product, ...]  # each after those that it reads
    inputs: tuple[str, ...] = ()

    @property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(edge for product in self.products for edge in product.edges)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(product.name for product in self.products)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(edge.warning for edge in self.edges if edge.warning)

    def product(self, name: str) -> Product:
        return self.products[self.names.index(name)]

    def edges_into(self, name: str) -> tuple[Edge, ...]:
        return self.product(name).edges if name in self.names else ()

    def parents(self, name: str) -> list[str]:
        """The products that `name` reads directly."""
        return [edge.upstream for edge in self.edges_into(name) if edge.upstream in self.names]

    def with_upstream(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for name in reversed(self.names):
            if name in found:
                found.update(self.parents(name))
        return found

    def with_downstream(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for name in self.names:
            if found.intersection(self.parents(name)):
                found.add(name)
        return found

    def files(self, names: Iterable[str] | None = None) -> list[str]:
        """The paths and patterns that these products read themselves, or that any does."""
        edges = self.edges if names is None else [edge for name in names for edge in self.edges_into(name)]
        return sorted({each.file for each in edges if each.file})

    def definition(self, name: str) -> str:
        """A hash of the product's recipe, its edges and the products that it reads."""
        parents = [self.definition(parent) for parent in self.parents(name)]
        edges = [edge.as_row() for edge in self.edges_into(name) if edge.origin == "declared"]
        product = self.product(name)
        return hash_of(*product.recipe(), edges, parents, *(product.history or ()))


def graph_of(home: Home, observed: Callable[[Product], list[Edge]] = lambda product: []) -> Graph:
    """The products that are switched on, and their edges. Raises BadInput, naming the file and the key.

    `observed` gives a global edge for each table that a Python product has been seen to read.
    """
    declared = declared_graph(home)
    products = {
        each.name: with_observed(each, observed(each)) if isinstance(each, PythonProduct) else each
        for each in declared.products
    }
    queries = {name: found for name, each in products.items() if (found := _queries_of(each))}
    if not queries:
        return Graph(tuple(_in_order(home, products, {})), declared.inputs)
    catalog, done = catalog_of(home, declared), []
    named = {
        name: {up for sql in each for table in tables_of(sql, catalog) for up in catalog[table].upstreams}
        for name, each in queries.items()
    }
    for product in _in_order(home, products, named):
        columns, is_open = [column.name for column in product.columns], not product.columns
        if isinstance(product, Tileset) and not product.fault:
            product = product.analysed(catalog, home.path)
        elif isinstance(product, SqlProduct) and _queries_of(product):
            analysis = Analysis(product.sql, catalog, home.path)
            keys, edges = edges_of_query(product.name, analysis, product.edges)
            readings = tuple(analysis.readings(keys))
            product = replace(product, edges=tuple(edges), readings=readings, tables=analysis.tables)
            columns, is_open = analysis.columns, analysis.is_open
        if product.is_table:
            catalog[product.name] = plain_table(
                product.name, columns, is_open=is_open, known_by=_known_by(product)
            )
        done.append(_with_sources_checked(home, product))
    return Graph(tuple(done), declared.inputs)


def _with_sources_checked(home: Home, product: Product) -> Product:
    switched_off = {name for name, each in home.settings.products.items() if not each.enabled}
    if not (
        off := sorted(
            product.tables & (switched_off | {SEA} if home.settings.sea.enabled is False else switched_off)
        )
    ):
        return product
    cause, remedy = f"it reads {off[0]}, which is switched off", f"Switch it on, or {product.name} off."
    return replace(product, fault=invalid(home.settings_file, setting_of(home, product), cause, remedy))


def declared_graph(home: Home) -> Graph:
    """Without the edges that queries give. It is enough for the names, and imports nothing slow."""
    known, inputs = configured_products(home), tuple(home.settings.inputs)
    declared = checked_edges(home.settings.edges, known, inputs, home.settings_file)
    products = {}
    for name, product in known.items():
        if product.enabled:
            product = _with_own_edges(product, known, inputs)
            edges = {edge.upstream: edge for edge in product.edges}
            # A declared edge takes the place of the product's own edge from the same table.
            for edge in (each for each in declared if each.downstream == name):
                own = edges.get(edge.upstream) if product.built_in and edge.rule else None
                edges[edge.upstream] = widened(edge, own, own) if own else edge
            products[name] = replace(product, edges=tuple(edges.values()))
    try:
        order = TopologicalSorter({name: _parents(each, products) for name, each in products.items()})
        return Graph(tuple(products[name] for name in order.static_order()), inputs)
    except CycleError as error:
        fault = f"they form a cycle, {' → '.join(error.args[1])}"
        raise invalid(home.settings_file, "edges", fault, "Remove one of those edges.") from None


def catalog_of(home: Home, graph: Graph) -> Catalog:
    catalog = store_catalog(mapping_of(home).classes)
    if RANKING not in graph.names:
        del catalog["covering_area"]
    recorded = tuple(each.name for each in graph.products if each.history)
    for name in _OF_HISTORY:
        catalog[name] = replace(catalog[name], written_with=recorded)
    for name, each in home.settings.inputs.items():
        catalog[name] = plain_table(name, filter(None, [each.key]), is_open=True)
    for product in (each for each in graph.products if each.is_table):
        catalog.setdefault(product.name, plain_table(product.name))
    return catalog


def _queries_of(product: Product) -> list[str]:
    """Those that give its edges."""
    if product.built_in or product.fault:
        return []
    if isinstance(product, Tileset):
        return [product.query_of(layer) for layer in product.layers]
    return [product.sql] if isinstance(product, SqlProduct) else []


def _known_by(product: Product) -> set[str] | None:
    """The columns by which each of its partial refreshes says what it has replaced."""
    if product.logged_key:
        return {product.logged_key}
    keys = [each.keys for edge in product.edges for each in edge.readings]
    keys += [edge.key_columns for edge in product.edges if not edge.is_summary]
    found = [{*map(str.lower, each)} for each in keys if each]
    return set.intersection(*found) if found else None


def _parents(product: Product, products: Collection[str]) -> set[str]:
    return {edge.upstream for edge in product.edges if edge.upstream in products}


def _in_order(home: Home, products: dict[str, Product], named: Mapping[str, set[str]]) -> list[Product]:
    """Products that read each other in a circle fail, and the others go on."""
    parents = {
        name: sorted(_parents(each, products) | (named.get(name, set()) & products.keys()))
        for name, each in products.items()
    }
    while True:
        try:
            return [products[name] for name in [*TopologicalSorter(parents).static_order()]]
        except CycleError as error:
            for name in (cycle := error.args[1]):
                cause = f"it reads itself, by way of {' → '.join(cycle)}"
                fault = invalid(
                    home.settings_file, setting_of(home, products[name]), cause, "Read another table."
                )
                products[name], parents[name] = replace(products[name], fault=fault, edges=()), []


def _with_own_edges(product: Product, known: dict[str, Product], inputs: Collection[str]) -> Product:
    try:
        edges = checked_edges(product.declared_edges, known, inputs, f"The @product of {product.name}")
    except BadInput as error:
        product, edges = replace(product, fault=error), []
    if product.fault:
        edges = [Edge(FEATURES, product.name, "global", origin="derived")]
    return replace(product, edges=(*product.edges, *edges))


def configured_products(home: Home) -> dict[str, Product]:
    """By name, including those that are switched off."""
    products: dict[str, Product] = {}
    for product in (product for kind in KINDS for product in kind.configured(home)):
        _check_name(home, "tilesets" if isinstance(product, Tileset) else "products", product.name, products)
        if (given := home.settings.products.get(product.name)) and given.history_key:
            product = _with_history(home, product, given)
        products[product.name] = product
    own = (each for each in products.values() if each.enabled and not each.built_in)
    if home.settings.sea.enabled is None and any(SEA in str(each.recipe()).lower() for each in own):
        products[SEA] = replace(products[SEA], enabled=True)
    for name in home.settings.inputs:
        _check_name(home, "inputs", name, products)
    return products


def _with_history(home: Home, product: Product, given: QuerySettings) -> Product:
    history = History(given.history_key, given.check, given.inside_only)
    if given.keep_open and product.enabled:
        try:
            _, source_hash, sources = function_at(home, given.keep_open)
        except BadInput as error:
            product = replace(product, fault=error)
        else:
            product = replace(product, sources=(*product.sources, *sources))
            history = history._replace(keep_open=(given.keep_open.rpartition(":")[2], source_hash))
    return replace(product, history=history)


def _check_name(home: Home, section: str, name: str, products: Collection[str]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        remedy = "Use lower-case letters, digits and underscores, starting with a letter."
        raise invalid(home.settings_file, f"{section}.{name}", "that cannot name a table", remedy)
    if name in (*products, *SOURCES, *_OTHER_ASSETS) or (section, name) == (
        "tilesets",
        "tiles",
    ):
        raise invalid(home.settings_file, f"{section}.{name}", "that name is taken", "Choose another.")
