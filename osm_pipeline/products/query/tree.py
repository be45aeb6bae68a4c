"""A query's parse tree, from DuckDB's own parser, and the tables and files that it names."""

import json
import os
import re
from collections.abc import Container, Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from osm_pipeline._util.quoting import literal, quoted

Node = dict[str, Any]

_MAYBE = "\0"
_NEARBY = ("left", "right", "metres")
_FILE_FUNCTION = re.compile(r"(read|parquet)_\w+|\w+_scan|sniff_csv|glob")
_FILE_NAME = re.compile(r".*\.(csv|tsv|json|jsonl|ndjson|parquet|gz|zst|xlsx|duckdb|db)", re.I | re.S)
_WITH = re.compile(r"(?>\s|--[^\n]*|/\*.*?\*/)*with\b(\s+recursive\b)?", re.I | re.S)
_LAST_SEMICOLON = re.compile(r";(?>\s|--[^\n']*)*\Z")
_URL = re.compile(r"(?!file:)\w+://")
# These give rows from their arguments alone.
PLAIN_FUNCTIONS = (
    "range",
    "generate_series",
    "unnest",
    "repeat",
    "repeat_row",
    "json_each",
    "json_tree",
    "st_dump",
)
_VOLATILE = re.compile(
    r"now|today|ago|random|uuid\w*|gen_random_uuid|(get_)?current_\w+|(transaction_|local)time(stamp)?"
    r"|nextval|currval|getenv|getvariable"
)


class NotUnderstood(Exception):
    """Its text ends the sentence "It is rebuilt in full, because ..."."""


def parse(select: str) -> Node:
    """The root of a single SELECT. The caller may change it."""
    tree = json.loads(_ask("SELECT json_serialize_sql(?::VARCHAR)", select))
    if tree["error"] or len(tree["statements"]) != 1:
        raise NotUnderstood("it is no single SELECT")
    root: Node = tree["statements"][0]["node"]
    return root


def text_of(root: Node) -> str:
    tree = {"error": False, "statements": [{"node": root, "named_param_map": []}]}
    return str(_ask("SELECT json_deserialize_sql(?::JSON)", json.dumps(tree)))


@lru_cache(maxsize=512)
def _ask(sql: str, *parameters: str) -> Any:
    import duckdb

    try:
        with _parser().cursor() as db:
            return db.execute(sql, parameters).fetchall()[0][0]
    except duckdb.Error:
        raise NotUnderstood("a part of it cannot be worked out beforehand") from None


@cache
def _parser() -> Any:
    import duckdb

    return duckdb.connect(
        config={"enable_external_access": False, "autoinstall_known_extensions": False, "threads": 1}
    )


def constant(expression: Node) -> Any:
    """The value of an expression that needs no row, or else None."""
    if expression["class"] == "CONSTANT":
        kind, text = expression["literal"]["kind"], expression["literal"].get("text")
        if kind == "STRING" or (kind == "INTEGER" and text.isdecimal()):
            return text if kind == "STRING" else int(text)
    inner = [node for node, _ in nodes(expression)]
    if any(
        each.get("class") in ("COLUMN_REF", "SUBQUERY", "PARAMETER") or is_volatile(each) for each in inner
    ):
        return None
    try:
        return _ask(text_of({**parse("SELECT 1"), "select_list": [expression]}))
    except NotUnderstood:
        return None


def function_of(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def arguments_of(call: Node) -> list[Node]:
    return [each["expression"] for each in call.get("arguments", ())]


def with_plain_calls(root: Node) -> Node:
    """Turns each `name.upper()` into `upper(name)`. The parser takes the column for a schema."""
    for node, _ in [*nodes(root)]:
        before = node["qualified_name"]["path"][:-1] if "function_name" in node else []
        if before and before[-1].lower() not in ("main", "pg_catalog"):
            column = {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": before}
            node["arguments"].insert(0, {"name": "", "expression": column})
    return root


def is_volatile(node: Node) -> bool:
    """Some functions are written without brackets."""
    name = node["column_names"][-1].lower() if node.get("class") == "COLUMN_REF" else None
    if name:
        return name in ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
    return bool(_VOLATILE.fullmatch(function_of(node))) or (function_of(node), len(arguments_of(node))) == (
        "age",
        1,
    )


def nearby_arguments(call: Node) -> dict[str, Node]:
    return {
        (each.get("name") or name).lower(): each["expression"]
        for name, each in zip(_NEARBY, call["arguments"], strict=False)
    }


def name_in(argument: Node) -> Any:
    """DuckDB takes a bare name as text where a table function wants one."""
    return ".".join(argument["column_names"]) if argument["class"] == "COLUMN_REF" else constant(argument)


def is_file(table: Node) -> bool:
    if table["type"] == "TABLE_FUNCTION":
        return bool(_FILE_FUNCTION.fullmatch(function_of(table["function"])))
    return bool(_FILE_NAME.fullmatch(".".join(table["qualified_name"]["path"])))


def tables_of(select: str, known: Container[str]) -> frozenset[str]:
    """With any known name in the arguments of an unknown function. Empty if it is no single SELECT."""
    names = _names_in(select)
    return frozenset(name for each in names if (name := each.removeprefix(_MAYBE)) == each or name in known)


@lru_cache(maxsize=256)
def _names_in(select: str) -> frozenset[str]:
    try:
        return frozenset(_tables_in(parse(select)))
    except NotUnderstood:
        return frozenset()


def _tables_in(root: Node, own: frozenset[str] = frozenset()) -> Iterator[str]:
    """The tables, and the table functions that may read some, in lower case."""
    for node, names in nodes(root, own):
        if node.get("type") not in ("BASE_TABLE", "TABLE_FUNCTION") or is_file(node):
            continue
        if node["type"] == "BASE_TABLE":
            if node["schema_name"] or node["table_name"].lower() not in names:
                yield qualified(node)
            continue
        call, function = node["function"], function_of(node["function"])
        given = [name_in(each) for each in arguments_of(call)]
        if function == "nearby":
            given = [name_in(each) for name, each in nearby_arguments(call).items() if name != "metres"]
        if function in ("nearby", "query_table", "query") and all(isinstance(each, str) for each in given):
            for text in given:
                yield from _tables_in(parse(text if function == "query" else f"FROM {text}"), names)
        elif function not in PLAIN_FUNCTIONS:
            yield f"{function}()"
            yield from (_MAYBE + word for word in re.findall(r"\w+", str(given).lower()))


def qualified(table: Node) -> str:
    schema, name = table["schema_name"].lower(), table["table_name"].lower()
    return name if schema in ("", "main", "osm") else f"{schema}.{name}"


def files_in(root: Node, folder: Path) -> list[str | None]:
    """The paths or patterns that it reads. It makes them absolute in the tree, starting at `folder`.

    None stands for one that cannot be watched: a URL, or a name that is computed from rows.
    """
    found: list[str | None] = []

    def placed(name: object) -> str:
        if not isinstance(name, str) or _URL.match(name):
            found.append(None)
            return str(name)
        found.append(path := str(folder / os.path.expanduser(re.sub("^file:(//)?", "", name))))  # noqa: PTH111
        return path

    for node, _ in [*nodes(root)]:
        if node.get("type") == "BASE_TABLE" and is_file(node):
            path = placed(name := ".".join(node["qualified_name"]["path"]))
            alias = node["alias"] or Path(name).name.partition(".")[0]
            node.update(table_name=path, schema_name="", qualified_name={"path": [path]}, alias=alias)
        elif node.get("type") == "TABLE_FUNCTION" and is_file(node):
            for first in node["function"]["arguments"][:1]:
                given = name_in(first["expression"])
                paths = [*map(placed, given if isinstance(given, list) else [given])]
                if given is not None:
                    quoted = ", ".join(map(literal, paths))
                    text = f"[{quoted}]" if isinstance(given, list) else quoted
                    first["expression"] = parse(f"SELECT {text}")["select_list"][0]
        elif node.get("type") == "TABLE_FUNCTION" and function_of(node["function"]) not in PLAIN_FUNCTIONS:
            given = str([name_in(each) for each in arguments_of(node["function"])])
            words = re.findall(r"[\w./*-]+", given)
            found += (None for each in words if _FILE_NAME.fullmatch(each) or _FILE_FUNCTION.fullmatch(each))
    return found


@lru_cache(maxsize=256)
def with_files_from(folder: Path, select: str) -> str:
    """The same query, with each relative path starting at `folder`."""
    try:
        return text_of(root) if any(files_in(root := parse(select), folder)) else select
    except NotUnderstood:
        return select


@lru_cache(maxsize=256)
def with_column(select: str, alias: str, column: str) -> str:
    root = parse(select)
    root["select_list"] += parse(f"SELECT {quoted(alias)}.{quoted(column)}")["select_list"]
    return text_of(root)


def with_views(select: str, views: Mapping[str, str]) -> str:
    """Puts those views that the query needs at the start of its WITH clause. Each may read earlier ones."""
    named, clauses = set(_names_in(select)), list[str]()
    for name, sql in reversed([*views.items()]):
        if name.lower() in named:
            named |= _names_in(sql)
            clauses.insert(0, f"{quoted(name)} AS NOT MATERIALIZED (\n{_LAST_SEMICOLON.sub('', sql)}\n)")
    if not clauses:
        return select
    if own := _WITH.match(select):
        return f"{own[0]} {', '.join(clauses)},{select[own.end() :]}"
    return f"WITH {', '.join(clauses)}\n{select}"


def nodes(root: Node, own: frozenset[str] = frozenset()) -> Iterator[tuple[Node, frozenset[str]]]:
    """Each node, with the names of the WITH clauses that are in scope there."""
    waiting: list[tuple[Any, frozenset[str]]] = [(root, own)]
    while waiting:
        children, own = waiting.pop()
        if isinstance(node := children, dict):
            for clause in node["cte_map"]["map"] if "cte_map" in node else ():
                waiting.append((clause["value"], own))
                own |= {clause["key"].lower()}
            if node.get("type") == "RECURSIVE_CTE_NODE":
                own |= {node["cte_name"].lower()}
            yield node, own
            children = [child for key, child in node.items() if key != "cte_map"]
        waiting += [(child, own) for child in children if type(child) in (dict, list)]
