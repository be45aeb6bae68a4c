"""What a product's query reads, told from its parse tree.

DuckDB's own `get_table_names` fails on valid queries, such as a join with USING.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from osm_pipeline.store.database import Database

Node = dict[str, Any]
_NEARBY = ("left", "right", "metres")


def parse(db: Database, select: str) -> Node:
    tree: Node = json.loads(db.value("SELECT json_serialize_sql(?::VARCHAR)", [select]))
    return tree


def tables_in(tree: Node) -> set[str]:
    """The tables and the table functions, in lower case."""
    names = set()
    for node, own in _nodes(tree, frozenset()):
        if node.get("type") == "BASE_TABLE" and (
            node["schema_name"] or node["table_name"].lower() not in own
        ):
            names.add(node["table_name"].lower())
        elif node.get("type") == "TABLE_FUNCTION":
            names.add(node["function"].get("function_name", "").lower())
            sides = (each for name, each in _nearby_arguments(node).items() if name != "metres")
            names.update(
                name.rpartition(".")[2].strip('"') for name in map(_table_named_by, sides) if name not in own
            )
    return names


def nearby_distances(db: Database, tree: Node) -> Iterator[float]:
    """Of each call of `nearby`. One that cannot be worked out by itself may be any."""
    import duckdb

    from osm_pipeline.store.query_file_access import value_of

    for node, _ in _nodes(tree, frozenset()):
        if node.get("type") == "TABLE_FUNCTION" and (metres := _nearby_arguments(node).get("metres")):
            try:
                yield math.inf if "SUBQUERY" in json.dumps(metres) else float(value_of(db, metres))
            except (duckdb.Error, TypeError, ValueError):
                yield math.inf


def _nearby_arguments(node: Node) -> dict[str, Node]:
    call = node["function"]
    arguments = call["arguments"] if call.get("function_name", "").lower() == "nearby" else ()
    return {
        (each.get("name") or name).lower(): each["expression"]
        for name, each in zip(_NEARBY, arguments, strict=False)
    }


def _table_named_by(argument: Node) -> str:
    """A name that is computed may be any table's, as with `query_table`."""
    if argument["class"] == "COLUMN_REF":
        return ".".join(argument["column_names"]).lower()
    return str(argument["literal"].get("text")).lower() if argument["class"] == "CONSTANT" else "query_table"


def _nodes(node: Any, own: frozenset[str]) -> Iterator[tuple[Node, frozenset[str]]]:
    """Each node, with the names of the WITH clauses that are in scope there."""
    if isinstance(node, list):
        for child in node:
            yield from _nodes(child, own)
    if not isinstance(node, dict):
        return
    for clause in node.get("cte_map", {}).get("map", ()):
        yield from _nodes(clause["value"], own)
        own |= {clause["key"].lower()}
    if node.get("type") == "RECURSIVE_CTE_NODE":
        own |= {node["cte_name"].lower()}
    yield node, own
    yield from _nodes([child for key, child in node.items() if key != "cte_map"], own)
