"""The table `internal.product_read`: what each Python product has read through its connection."""

import re
from collections.abc import Iterator
from dataclasses import replace

from osm_pipeline.model.edges import (
    ANY_OTHER,
    FEATURES,
    SCOPE_FEATURES,
    SCOPE_WAY_NODES,
    WAY_NODES,
    Edge,
    Reads,
)
from osm_pipeline.products.base import Product, hash_of
from osm_pipeline.products.query.analysis import Analysis
from osm_pipeline.products.query.catalog import Catalog
from osm_pipeline.products.refresh.graph import Graph, catalog_of
from osm_pipeline.store.live import Store

_REASON = "a function in Python does not show how far a change reaches"
_READ = """
    SELECT upstream, classes, columns, tags FROM internal.product_read
    WHERE product = ? AND recipe = ? ORDER BY upstream
"""


def observed_edges(store: Store, product: Product) -> list[Edge]:
    return [
        Edge(
            upstream,
            product.name,
            "global",
            reads=Reads(*(each if each is None else tuple(each) for each in lists)),
            origin="derived",
            reason=_REASON,
        )
        for upstream, *lists in store.rows(_READ, [product.name, hash_of(*product.recipe())])
    ]


def note_reads(store: Store, graph: Graph, product: Product) -> bool:
    """Adds what it has read since the last time. Returns whether any of that was new."""
    if not (queries := product.queries_run()):
        return False
    before = {edge.upstream: edge.reads for edge in observed_edges(store, product)}
    now, catalog = dict(before), catalog_of(store.home, graph)
    classes = next((each.reads.classes for each in product.edges if each.upstream == FEATURES), None)
    catalog.setdefault(SCOPE_FEATURES, replace(catalog[FEATURES], name=SCOPE_FEATURES, classes=classes))
    catalog.setdefault(SCOPE_WAY_NODES, catalog[WAY_NODES])
    for edge in (each for sql in dict.fromkeys(queries) for each in _edges_of(store, sql, catalog)):
        if edge.upstream != product.name:
            now[edge.upstream] = now.get(edge.upstream, edge.reads) | edge.reads
    if now == before:
        return False
    forget_reads(store, product.name)
    for upstream, reads in now.items():
        row = [product.name, hash_of(*product.recipe()), upstream, reads.classes, reads.columns, reads.tags]
        store.execute("INSERT INTO internal.product_read VALUES (?, ?, ?, ?, ?, ?)", row)
    return True


def forget_reads(store: Store, product: str | None = None) -> None:
    store.execute("DELETE FROM internal.product_read WHERE product = coalesce(?, product)", [product])


def _edges_of(store: Store, sql: str, catalog: Catalog) -> Iterator[Edge]:
    analysis = Analysis(sql, catalog, store.home.path)
    if not analysis.is_understood and not analysis.tables:  # it is no SELECT, so any word may be a table
        for word in sorted({*re.findall(r"\w+", sql.lower())}.intersection(catalog)):
            yield from _edges_of(store, f'FROM "{word}"', catalog)
    # The other names that the catalog lacks are the function's own, such as `scope`.
    others = [name for name in analysis.tables if name not in catalog]
    reads_more = any(name.endswith("()") or "." in name or store.has_table(name) for name in others)
    for upstream, edge in analysis.edges("", ()).items():
        if upstream == WAY_NODES and WAY_NODES not in analysis.tables:
            yield replace(edge, reads=Reads(catalog[SCOPE_FEATURES].classes))
        elif upstream != ANY_OTHER or reads_more or ANY_OTHER in analysis.tables:
            yield edge
