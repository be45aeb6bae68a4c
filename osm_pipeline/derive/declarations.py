"""Products and edges, as values."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from osm_pipeline.product_settings import Rule

FEATURES, AREAS, PROBLEMS = "fact_feature", "dim_area", "feature_problem"
TAG_PREFIX = "tag:"

_RULE_TEXT = {
    "local": "the tiles or extent of the old and the new geometry",
    "halo": "the changed features and all within {radius:g} m of their old and new geometry",
    "keyed": "the groups by {keys} that a changed row left or joined",
    "global": "the whole product",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str


@dataclass(frozen=True)
class Product:
    name: str
    kind: Literal["tiles", "neighbours", "query"]
    description: str
    columns: tuple[Column, ...] = ()  # empty where only running the query would tell
    sql: str | None = None
    built_in: bool = True
    recipe: tuple[object, ...] = ()  # whatever else decides the content, as plain data

    @property
    def unit(self) -> str:
        """What the size of a refresh counts."""
        return "tiles" if self.kind == "tiles" else "rows"


@dataclass(frozen=True)
class Reads:
    """The parts of a feature that an edge depends on. None means all."""

    classes: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Edge:
    upstream: str
    downstream: str
    rule: Rule | None
    radius_m: float | None = None
    keys: tuple[str, ...] = ()  # columns, or `tag:KEY`
    reads: Reads = Reads()

    def as_row(self) -> tuple[object, ...]:
        """Plain data, in the order of the table `derivation_edge`."""
        lists = (self.keys or None, self.reads.classes, self.reads.columns, self.reads.tags)
        stored = (None if names is None else list(names) for names in lists)
        return (self.upstream, self.downstream, self.rule, self.radius_m, *stored)

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The keys, as the downstream product names them."""
        return tuple(key.removeprefix(TAG_PREFIX) for key in self.keys)

    @property
    def parameters(self) -> dict[str, float | list[str]]:
        if self.radius_m is not None:
            return {"radius_m": self.radius_m}
        return {"keys": list(self.keys)} if self.keys else {}

    @property
    def warning(self) -> str | None:
        if self.rule:
            return None
        return (
            f"The edge from {self.upstream} to {self.downstream} has no rule, so every change set rebuilds "
            f"{self.downstream} in full. Give it a `rule` under [[edges]] in osm_pipeline.toml."
        )

    @property
    def description(self) -> str:
        """One line of Markdown, also safe in a table's cell."""
        if not self.rule:
            return "**no rule**: every change set causes a full rebuild"
        scope = _RULE_TEXT[self.rule].format(radius=self.radius_m, keys=_listed(self.keys))
        read = [f"{what} {_listed(names)}" for what, names in vars(self.reads).items() if names]
        return f"**{self.rule}**: {scope}" + (f". Reads {'; '.join(read)}" if read else "")


@dataclass(frozen=True)
class Graph:
    products: tuple[Product, ...]  # each after those that it reads
    edges: tuple[Edge, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(product.name for product in self.products)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(edge.warning for edge in self.edges if edge.warning)

    def product(self, name: str) -> Product:
        return self.products[self.names.index(name)]

    def edges_into(self, name: str) -> tuple[Edge, ...]:
        return tuple(edge for edge in self.edges if edge.downstream == name)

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
        """A fingerprint of all that decides a product's content, its edges and upstream products included."""
        product = self.product(name)
        parents = [self.definition(parent) for parent in self.parents(name)]
        edges = [edge.as_row() for edge in self.edges_into(name)]
        return fingerprint(product.kind, product.sql, product.recipe, edges, parents)


def fingerprint(*parts: object) -> str:
    """Takes plain data only, so that renaming something in the code rebuilds nobody's products."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _listed(names: Iterable[str]) -> str:
    """Users' words, with nothing that Markdown or HTML would act on. An inner underscore is harmless."""
    active = re.compile(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])")
    return ", ".join(active.sub(lambda found: f"&#{ord(found[0])};", name) for name in names)
