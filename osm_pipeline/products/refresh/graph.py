"""The graph of products and edges, as the settings declare it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from osm_pipeline.config.home import Home
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput
from osm_pipeline.model.edges import FEATURES, SOURCES, Edge
from osm_pipeline.products.base import Product, hash_of
from osm_pipeline.products.feature_in_area import FeatureInArea
from osm_pipeline.products.neighbours import Neighbours
from osm_pipeline.products.python import PythonProduct
from osm_pipeline.products.refresh.edge_settings import checked_edges
from osm_pipeline.products.sql import SqlProduct
from osm_pipeline.products.statistics import Statistics
from osm_pipeline.products.tiles.product import VectorTiles

_OTHER_ASSETS = ("osm_diff", "change_set_lineage", "reconciliation_report", "published_store")
KINDS: list[type[Product]] = [VectorTiles, Neighbours, Statistics, FeatureInArea, SqlProduct, PythonProduct]


@dataclass(frozen=True)
class Graph:
    products: tuple[Product, ...]  # each after those that it reads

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

    def definition(self, name: str) -> str:
        """A hash of the product's recipe, its edges and the products that it reads."""
        parents = [self.definition(parent) for parent in self.parents(name)]
        edges = [edge.as_row() for edge in self.edges_into(name)]
        return hash_of(*self.product(name).recipe(), edges, parents)


def graph_of(home: Home) -> Graph:
    """The products that are switched on, and their edges. Raises BadInput, naming the file and the key."""
    known = configured_products(home)
    declared = checked_edges(home.settings.edges, known, home.settings_file)
    products = {}
    for name, product in known.items():
        if product.enabled:
            product = _with_own_edges(product, known)
            # A declared edge takes the place of the product's own edge from the same table.
            edges = {edge.upstream: edge for edge in (*product.edges, *declared) if edge.downstream == name}
            products[name] = replace(product, edges=tuple(edges.values()) or (Edge(FEATURES, name, None),))
    parents = {
        name: [edge.upstream for edge in product.edges if edge.upstream in products]
        for name, product in products.items()
    }
    try:
        return Graph(tuple(products[name] for name in TopologicalSorter(parents).static_order()))
    except CycleError as error:
        fault = f"they form a cycle, {' → '.join(error.args[1])}"
        raise invalid(home.settings_file, "edges", fault, "Remove one of those edges.") from None


def _with_own_edges(product: Product, known: dict[str, Product]) -> Product:
    try:
        edges = checked_edges(product.declared_edges, known, f"The @product of {product.name}")
    except BadInput as error:
        product, edges = replace(product, fault=error), []
    if product.fault:  # its own error says all there is to say, so it gets no warning about a missing rule
        edges = [Edge(FEATURES, product.name, "global")]
    return replace(product, edges=(*product.edges, *edges))


def configured_products(home: Home) -> dict[str, Product]:
    """By name, including those that are switched off."""
    products: dict[str, Product] = {}
    for product in (product for kind in KINDS for product in kind.configured(home)):
        name = product.name
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            remedy = "Use lower-case letters, digits and underscores, starting with a letter."
            raise invalid(home.settings_file, f"products.{name}", "that cannot name a table", remedy)
        if name in (*products, *SOURCES, *_OTHER_ASSETS):
            raise invalid(home.settings_file, f"products.{name}", "that name is taken", "Choose another.")
        products[name] = product
    return products
