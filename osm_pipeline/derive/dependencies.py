"""Finds the tables that a user's query reads and that no edge accounts for."""

import json
from collections.abc import Iterator
from typing import Any

from osm_pipeline.derive import tables
from osm_pipeline.derive.declarations import AREAS, FEATURES, Edge, Graph, Product, Reads
from osm_pipeline.derive.graph import SOURCES, UNTRACKED
from osm_pipeline.store.live import Store

# Anything else of the store's may change with any change set, as this table does.
_ANY_OTHER = "change_set"
# These functions take a table's name or a query as text.
_INDIRECT = ("query", "query_table", "json_execute_serialized_sql")
_STORE_NAMES = """
    SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()
    UNION ALL SELECT view_name FROM duckdb_views() WHERE database_name = current_database()
"""


def missing_edges(store: Store, graph: Graph, product: Product) -> dict[str, str]:
    """For each upstream that the product needs and has no edge from, the table that its query names."""
    edges = graph.edges_into(product.name)
    # DuckDB's own `get_table_names` fails on valid queries, such as a join with USING.
    tree = store.value("SELECT json_serialize_sql(?::VARCHAR)", [tables.select_of(store, product)])
    in_store = {name for (name,) in store.rows(_STORE_NAMES)}
    classes = [name for (name,) in store.rows("SELECT class_key FROM dim_class")]
    class_views = {f"{prefix}_{name}" for prefix in ("class", "all") for name in classes}

    missing = {}
    for name in sorted(set(_names_in(json.loads(tree), frozenset()))):
        if name in (*graph.names, *SOURCES):
            upstream = name
        elif name in class_views:
            upstream = FEATURES
        elif name in in_store or name in _INDIRECT or name.startswith(("features_at", "features_as_of")):
            upstream = _ANY_OTHER
        else:
            continue
        if not any(_accounts_for(edge, upstream, graph) for edge in edges):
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


def _names_in(node: Any, own: frozenset[str]) -> Iterator[str]:
    """The tables and table functions in a parse tree. `own` are the WITH clauses in scope."""
    if isinstance(node, list):
        for child in node:
            yield from _names_in(child, own)
    if not isinstance(node, dict):
        return
    for clause in node.get("cte_map", {}).get("map", ()):
        yield from _names_in(clause["value"], own)
        own |= {clause["key"].lower()}
    if node.get("type") == "RECURSIVE_CTE_NODE":
        own |= {node["cte_name"].lower()}
    elif node.get("type") == "BASE_TABLE" and (node["schema_name"] or node["table_name"].lower() not in own):
        yield node["table_name"].lower()
    elif node.get("type") == "TABLE_FUNCTION":
        yield node["function"].get("function_name", "").lower()
    yield from _names_in([child for key, child in node.items() if key != "cte_map"], own)
