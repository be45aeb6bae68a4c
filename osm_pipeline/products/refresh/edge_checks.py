"""Checks a product's edges against what its query reads, and against the mapping."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import duckdb

from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput
from osm_pipeline.features.class_views import class_names
from osm_pipeline.features.mapping import VIEW_COLUMNS, mapping_of
from osm_pipeline.model.edges import AREAS, FEATURES, SOURCES, TAG_PREFIX, UNTRACKED, Edge, Reads
from osm_pipeline.products.base import Product, setting_of
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.products.statistics import RANKING
from osm_pipeline.store.live import Store

# Anything else of the store's may change with any change set, as this table does.
_ANY_OTHER = "change_set"
# These functions take a table's name or a query as text.
_INDIRECT = ("query", "query_table", "json_execute_serialized_sql")
_OVER_HISTORY = ("features_at", "features_as_of", "feature_counts")
_WITH_GEOMETRY = """
    SELECT table_name FROM duckdb_columns() WHERE database_name = current_database()
        AND data_type LIKE 'GEOMETRY%'
"""
_STORE_NAMES = """
    SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()
    UNION ALL SELECT view_name FROM duckdb_views() WHERE database_name = current_database()
"""


def check_edges(store: Store, graph: Graph, product: Product) -> None:
    """Raises BadInput. Either fault would make the planner skip a refresh that is needed."""
    file, known = store.home.settings_file, class_names(store)
    if unknown := [name for edge in product.edges for name in edge.reads.classes or () if name not in known]:
        key = product.classes_setting or f"edges into {product.name}"
        raise invalid(
            file, key, f"the mapping has no class {unknown[0]!r}", f"Choose from {', '.join(known)}."
        )
    if not product.built_in and (missing := _missing_edges(store, graph, product)):
        upstream, table = min(missing.items())
        fault = f"it reads {table}, but has no edge from {'it' if table == upstream else upstream}"
        remedy = f'Add one under [[edges]], with upstream = "{upstream}". The rule "global" is always safe.'
        raise invalid(file, setting_of(store.home, product), fault, remedy)
    if found := next(_spatial_faults(store, graph, product), None):
        raise invalid(file, setting_of(store.home, product), *found)


def with_safe_edges(store: Store, graph: Graph) -> Graph:
    """Widens the edges of users' products where the declared ones would miss changes."""
    products = []
    for product in graph.products:
        edges = list(product.edges)
        with suppress(BadInput, duckdb.ParserException):  # its own refresh reports a faulty query
            if not product.built_in:
                edges = [_without_typed_keys(store, product, edge) for edge in edges]
        products.append(replace(product, edges=tuple(edges)))
    return Graph(tuple(products))


def _spatial_faults(store: Store, graph: Graph, product: Product) -> Iterator[tuple[str, str]]:
    """A spatial query sees only what its edge from the features reaches, so a short one would lose rows."""
    if (metres := product.reach_m(store)) is None:
        return
    tables, partial = (
        product.tables_read(store),
        [edge for edge in product.edges if edge.rule not in ("global", None)],
    )
    with_shapes = {name for (name,) in store.rows(_WITH_GEOMETRY)} & tables & set(graph.names)
    if with_shapes and (metres >= 0 or any(edge.rule != "keyed" for edge in partial)) and partial:
        fault = (
            f"it may join on the shapes in {min(with_shapes)}, and rules follow only the features' own shapes"
        )
        yield (
            fault,
            'Give all of its edges the rule "global", or join the features and then filter by that table.',
        )
    for edge in (each for each in partial if each.upstream == FEATURES):
        if metres > (-1 if edge.rule == "keyed" else edge.radius_m or 0):
            fault = (
                f"it joins features up to {metres:g} m apart, "
                f"but its edge from {FEATURES} does not reach so far"
            )
            if math.isfinite(metres):
                yield fault, f'Give that edge rule = "halo" and radius_m = {metres:g}.'
            yield "the distance in its nearby is not a constant", 'Write a number, or use the rule "global".'
        read = {name for name in class_names(store) if tables & {f"class_{name}", f"all_{name}"}}
        if edge.reads.classes is not None and (unlisted := read - {*edge.reads.classes}):
            yield (
                f"it reads the class {min(unlisted)}, which its edge leaves out",
                "Add it to the edge's `classes`.",
            )


def _without_typed_keys(store: Store, product: Product, edge: Edge) -> Edge:
    """A class view's typed column differs from the tag or the column whose name it has.

    The groups by such a key cannot be told from the changes, so the edge becomes global.
    """
    if edge.upstream != FEATURES or set(edge.keys) <= set(VIEW_COLUMNS):
        return edge
    views = product.tables_read(store)
    keys = dict(zip(map(str.lower, edge.key_columns), edge.keys, strict=True))
    for each in mapping_of(store.home).classes:
        if views & {each.view_name, f"all_{each.name}"}:
            for name, column in each.typed_columns.items():
                key = keys.get(name.lower())
                if key and (column.type != "text" or key != f"{TAG_PREFIX}{column.tag}"):
                    return Edge(FEATURES, product.name, "global", reads=Reads(edge.reads.classes))
    return edge


def _missing_edges(store: Store, graph: Graph, product: Product) -> dict[str, str]:
    """For each upstream that the product needs and has no edge from, the table that it names."""
    in_store = {name for (name,) in store.rows(_STORE_NAMES)}
    class_views = {f"{prefix}_{name}" for name in class_names(store) for prefix in ("class", "all")}
    missing = {}
    for name in sorted(product.tables_read(store)):
        if name in (*graph.names, *SOURCES):
            upstream = name
        elif name in class_views:
            upstream = FEATURES
        elif name == "area_ancestor":
            upstream = AREAS
        elif name == "covering_area":
            upstream = RANKING
        elif name in in_store or name in _INDIRECT or name.startswith(_OVER_HISTORY):
            upstream = _ANY_OTHER
        else:
            continue
        if not any(_accounts_for(edge, upstream, graph) for edge in product.edges):
            missing[upstream] = name
    return missing


def _accounts_for(edge: Edge, upstream: str, graph: Graph) -> bool:
    if edge.upstream == upstream:
        return True
    if upstream in graph.names:  # only its own edge has it refreshed first
        return False
    after_every_change_set = edge.rule is None or edge.upstream in UNTRACKED
    after_every_changed_row = (edge.upstream, edge.rule, edge.reads) == (FEATURES, "global", Reads())
    return after_every_change_set or (after_every_changed_row and upstream == AREAS)
