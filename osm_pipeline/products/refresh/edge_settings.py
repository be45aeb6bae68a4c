"""Reads the edges of `[[edges]]` and of `@product`, and refuses one that cannot work."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from osm_pipeline.config.products import EdgeSettings
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.model.edges import (
    AREAS,
    FEATURES,
    KEY_COLUMNS,
    MEMBERSHIP,
    PROBLEMS,
    RELATIONS,
    SOURCES,
    TAG_PREFIX,
    UNTRACKED,
    WAY_NODES,
    Edge,
    Reads,
)
from osm_pipeline.products.base import Product
from osm_pipeline.products.query.catalog import FEATURE_COLUMNS


def checked_edges(
    entries: Iterable[EdgeSettings],
    products: Mapping[str, Product],
    inputs: Collection[str],
    origin: Path | str,
) -> list[Edge]:
    edges: list[Edge] = []
    for index, entry in enumerate(entries):
        reads = Reads(entry.classes, entry.columns, entry.tags)
        edge = Edge(
            entry.upstream, entry.downstream, entry.rule, entry.radius_m, entry.keys, reads, trust=entry.trust
        )
        if found := next(_faults(edge, products, inputs, edges), None):
            key, fault, remedy = found
            raise invalid(origin, f"edges[{index}].{key}", fault, remedy)
        edges.append(edge)
    return edges


def _faults(
    edge: Edge, products: Mapping[str, Product], inputs: Collection[str], earlier: list[Edge]
) -> Iterator[tuple[str, str, str]]:
    """The key, the fault and the remedy for each thing wrong with an edge."""
    tables = [*SOURCES, *inputs, *(name for name, product in products.items() if product.is_table)]
    upstream, downstream = products.get(edge.upstream), products.get(edge.downstream)
    if not downstream:
        yield "downstream", f"there is no product {edge.downstream!r}", _choose(edge.downstream, products)
        return
    if edge.upstream not in tables:
        yield "upstream", f"{edge.upstream!r} is no table to derive from", _choose(edge.upstream, tables)
    if downstream.enabled and upstream and not upstream.enabled:
        yield "upstream", f"{edge.upstream} is switched off", f"Switch it on, or {edge.downstream} off."
    if any((each.upstream, each.downstream) == (edge.upstream, edge.downstream) for each in earlier):
        yield "downstream", "this edge is declared twice", "Merge the two."
    if fault := downstream.edge_fault(edge):
        yield "rule", fault, "Change or remove the edge."
    if (edge.rule == "halo") != (edge.radius_m is not None):
        yield "radius_m", "a halo edge needs it, and no other takes it", "Add or remove it."
    if (edge.rule == "keyed") != bool(edge.keys):
        yield "keys", "a keyed edge needs them, and no other takes them", "Add or remove them."
    if len({key.removeprefix(TAG_PREFIX).lower() for key in edge.keys}) < len(edge.keys):
        yield "keys", "two of them name the same column", "Remove one."
    if edge.upstream in (PROBLEMS, *UNTRACKED) and edge.rule not in ("global", None):
        yield "rule", f"changes to {edge.upstream} are not recorded by row", 'Use rule = "global".'
    by_place = edge.upstream == WAY_NODES and edge.rule in ("local", "halo")
    if edge.upstream in MEMBERSHIP and not by_place:
        columns = MEMBERSHIP[edge.upstream][: 1 if edge.upstream == RELATIONS else None]
        if unknown := [each for each in edge.key_columns if each not in columns]:
            yield (
                "rule",
                f"changes to {edge.upstream} are not known by {unknown[0]}",
                f"Key it by {' or '.join(columns)}.",
            )
    if edge.upstream not in (FEATURES, AREAS):
        for key in ("columns", "tags") if by_place else ("classes", "columns", "tags"):
            if getattr(edge.reads, key) is not None:
                yield key, "only an edge from fact_feature or dim_area takes it", "Remove it."
        return
    for column in edge.reads.columns or ():
        if column not in FEATURE_COLUMNS:
            yield "columns", f"fact_feature has no column {column!r}", _choose(column, FEATURE_COLUMNS)
    if edge.upstream == AREAS and edge.rule == "keyed":
        yield "rule", "an edge from dim_area cannot be keyed", "Use another rule, or key fact_feature."
    for key in edge.keys:
        if key not in KEY_COLUMNS and not re.fullmatch(f"{TAG_PREFIX}.+", key):
            yield "keys", f"{key!r} cannot key a group", _choose(key, (*KEY_COLUMNS, f"{TAG_PREFIX}KEY"))


def _choose(word: str, choices: Collection[str]) -> str:
    near = difflib.get_close_matches(word, choices, 1)
    return f"Did you mean `{near[0]}`?" if near else f"Choose from {', '.join(choices)}."
