"""Finds the files that a statement would touch, without running it.

DuckDB's own sandbox cannot forbid a few files and allow the rest, nor tell reading from writing.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import duckdb
from duckdb import StatementType

from osm_pipeline._util.quoting import literal
from osm_pipeline.errors import BadInput
from osm_pipeline.store.database import Database, Parameters

Node = dict[str, Any]

# The settings that name a place to write, and that `written_by` finds.
_PATH_SETTING = re.compile("temp_directory|log_query_path|profil(e|ing)_output", re.IGNORECASE)
# The table functions that are known to change nothing: those that read no file, and those that do.
_PLAIN_FUNCTION = re.compile(
    r"range|generate_series|unnest|st_dump|repeat(_row)?|summary|glob|json_(each|tree)|histogram(_values)?"
    r"|feature_counts|(features|duckdb|pragma|pg|icu)_\w+"
)
_FILE_FUNCTION = re.compile(r"(read|parquet)_\w+|\w+_scan|sniff_csv")


@dataclass(frozen=True)
class Target:
    """A file to be written, or a folder to be written in."""

    path: Path
    at_any_depth: bool = False  # it may replace or remove whatever lies below the folder


def _unclear(what: str) -> BadInput:
    return BadInput(
        f"The query was refused, because {what} could write to the pipeline's own files unseen.",
        "Leave that out, or run it in DuckDB itself, on the published copy opened read-only.",
    )


def written_by(db: Database, statement: duckdb.Statement, parameters: Parameters) -> Iterator[Target]:
    """Every place that the statement names for writing. Raises BadInput if that cannot be told."""
    kind, tokens = _type_of(statement), _tokens(statement.query)
    as_given, words = tokens, _words(tokens)
    if "json_execute_serialized_sql" in statement.query.lower():
        raise _unclear("json_execute_serialized_sql")
    if kind == StatementType.PREPARE:
        return  # It is looked at when it is executed.
    sets_path = kind in (StatementType.SET, StatementType.EXPLAIN) and _PATH_SETTING.search(statement.query)
    if statement.named_parameters and (sets_path or {"attach", "copy", "execute"}.intersection(words)):
        tokens = _with_values(db, tokens, statement.named_parameters, parameters)

    if kind == StatementType.ATTACH:
        yield from _attached(_plan(db, tokens)["info"])
    elif kind == StatementType.EXPORT:
        # From its folder on, EXPORT DATABASE [name TO] reads like a COPY.
        yield from _copied(db, ["TO ", *tokens[4 if words[3:4] == ["to"] else 2 :]])
    elif kind == StatementType.PRAGMA and "import" in "".join(words[:2]):
        _check_import(db, db.value(f"SELECT {''.join(tokens[2:])}"))
    elif sets_path and {"set", "pragma"}.intersection(words):
        plan = _plan(db, tokens)
        if _PATH_SETTING.fullmatch(plan.get("name", "")) and (path := plan["value"].get("value")):
            yield from map(Target, _paths(str(path)))

    # Both can stand inside another statement, such as EXPLAIN ANALYZE or a WITH clause.
    for index, word in enumerate(words):
        if word == "copy" and (to := _place_of_to(db, _clause(as_given[index:]))):
            yield from _copied(db, _clause(tokens[index + to :]))
        elif word == "execute":
            yield from _executed(db, _clause(tokens[index + 1 :]))


def files_read_by(db: Database, select: str) -> Iterator[Path]:
    """The files that a SELECT names for reading. Raises BadInput if it could do more than read."""
    nodes: list[Node] = []  # inner ones come first, so they are checked before an outer one is evaluated
    _tree(db, select, nodes)
    for node in nodes:
        names, kind = [], str(node.get("type"))
        if kind in ("COPY_QUERY_NODE", "INSERT_QUERY_NODE", "UPDATE_QUERY_NODE", "DELETE_QUERY_NODE"):
            raise _unclear(f"its {kind.partition('_')[0]}")
        if kind == "BASE_TABLE":
            names = [".".join(node["qualified_name"]["path"])]
        elif kind == "TABLE_FUNCTION":
            function = node["function"]["function_name"].lower()
            if _PLAIN_FUNCTION.fullmatch(function):
                continue
            if function not in ("query", "query_table", "nearby") and not _FILE_FUNCTION.fullmatch(function):
                raise _unclear(f"the function {function}")
            arguments = (each["expression"] for each in node["function"].get("arguments", ()))
            if function == "nearby":
                names = [str(value_of(db, each)) for each in arguments if each["class"] != "SUBQUERY"]
            # The first argument that is no `option = value` holds the names.
            elif first := next((each for each in arguments if each["class"] != "COMPARISON"), None):
                value = value_of(db, first)
                if function == "query":
                    yield from files_read_by(db, str(value))
                else:
                    names = [str(each) for each in (value if isinstance(value, list) else [value])]
        for name in names:
            # A table whose name has a dot in it may be a file, and any file's name may be a pattern.
            if (kind != "BASE_TABLE" or "." in name) and not re.match(r"(?!file:)\w+://", name):
                yield from (Path(file) for (file,) in db.rows("FROM glob(?)", [name]))


def _type_of(statement: duckdb.Statement) -> StatementType:
    try:
        return statement.type
    except ValueError:  # Python's list of types lacks some, such as CONNECT and UPDATE EXTENSIONS.
        raise _unclear("this kind of statement") from None


def _attached(info: Node) -> Iterator[Target]:
    modes = {
        option["key"].lower().replace("_", ""): option["value"].get("value") for option in info["options"]
    }
    if modes.get("readonly") is not True or "readwrite" in modes:
        without_type = re.sub(r"^\w+:", "", info["path"])
        for name in filter(None, (info["path"], without_type)):
            yield from map(Target, _paths(name) + _paths(f"{name}.wal"))


def _place_of_to(db: Database, clause: list[str]) -> int | None:
    """Where the TO of a COPY stands. A COPY FROM has none, nor has a mere column named `copy`."""
    depth = 0
    for index, (before, word) in enumerate(pairwise(_words(clause)), start=1):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word in ("from", "to") and not before.endswith("."):
            with suppress(duckdb.ParserException):
                db.connection.extract_statements("".join(clause))
                return index if word == "to" else None
    return None


def _copied(db: Database, destination: list[str]) -> Iterator[Target]:
    """`destination` is a COPY from its TO on."""
    # DuckDB shows the parse tree of a COPY only inside a SELECT.
    tree = _tree(db, f"WITH copied AS (COPY source {''.join(destination)}) SELECT 1")
    info = tree["statements"][0]["node"]["cte_map"]["map"][0]["value"]["query_node"]["info"]
    options = {each["key"].lower(): each["value"] for each in info["options"] + info["parsed_options"]}
    for name in {"filename_pattern", "file_extension"}.intersection(options):
        value = options[name]
        if "/" in str(value_of(db, value) if isinstance(value, dict) else value):
            raise _unclear(f"a folder in {name.upper()}")
    expression = info.get("file_path_expression")
    for path in _paths(str(value_of(db, expression)) if expression else info["file_path"]):
        yield Target(path, at_any_depth="overwrite" in options or "partition_path" in options)
        yield Target(path.parent / f"tmp_{path.name}")  # DuckDB writes this one first, and renames it.


def _executed(db: Database, clause: list[str]) -> Iterator[Target]:
    if not clause:
        return
    name, *arguments = clause
    prepared = "SELECT statement FROM duckdb_prepared_statements() WHERE lower(name) = lower(?)"
    text = db.value(prepared, [name.strip().strip("\"'").replace('""', '"')])
    if text and "copy" in _words(_tokens(text)):
        collect = "struct_pack" if ":=" in _words(arguments) else "row"
        values = db.value(f"SELECT {collect}{''.join(arguments)}") if len(arguments) > 2 else None
        for statement in db.connection.extract_statements(text):
            yield from written_by(db, statement, values)


def _check_import(db: Database, folder: str) -> None:
    """IMPORT DATABASE runs two scripts. As EXPORT DATABASE writes them, they only create and fill tables."""
    for (script,) in db.rows(
        "SELECT content FROM read_text(?)", [[f"{folder}/schema.sql", f"{folder}/load.sql"]]
    ):
        for statement in db.connection.extract_statements(script):
            ordinary = _type_of(statement) in (StatementType.CREATE, StatementType.COPY)
            if not ordinary or any(written_by(db, statement, None)):
                raise _unclear(f"a script in {folder}")


def _paths(name: str) -> list[Path]:
    """What DuckDB may make of a file's name. ATTACH resolves `..` before links, and COPY after them."""
    name = re.sub(r"^file:(//localhost|//)?(?=/)", "", name.partition("\0")[0])
    if name.startswith("~"):
        name = os.environ.get("HOME", "") + name[1:]
    path = Path(name).absolute()
    return [path, Path(os.path.normpath(path))]


def _tokens(text: str) -> list[str]:
    """The text without its comments and semicolons, in pieces that can be joined again."""
    data = text.encode()  # DuckDB counts bytes
    found = duckdb.tokenize(text)
    ends = [start for start, _ in found[1:]] + [len(data)]
    tokens: list[str] = []
    for (start, kind), end in zip(found, ends, strict=False):
        token = data[start:end].decode()
        if kind != duckdb.token_type.comment and token.strip() != ";":
            tokens.append(token)
        elif tokens:
            tokens[-1] += "\n"
    return tokens


def _words(tokens: list[str]) -> list[str]:
    return [token.strip().lower() for token in tokens]


def _clause(tokens: list[str]) -> list[str]:
    """The tokens up to the end of the brackets that they start in."""
    depth = 0

    def is_inside(token: str) -> bool:
        nonlocal depth
        depth += (token.strip() == "(") - (token.strip() == ")")
        return depth >= 0

    return list(takewhile(is_inside, tokens))


def _with_values(db: Database, tokens: list[str], names: set[str], parameters: Parameters) -> list[str]:
    """The tokens with a constant for each parameter, so that a part of them can be evaluated alone."""
    given = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters or (), start=1)
    values = {str(name).lower(): value for name, value in given}
    done = list(tokens)
    seen: set[str] = set()
    for index, (word, after) in enumerate(pairwise([*_words(tokens), ""])):
        if word not in ("?", "$"):
            continue
        if word == "$" or after.isdigit():
            name, done[index + 1] = after.strip('"'), ""
        else:
            name = str(max((int(each) for each in seen if each.isdigit()), default=0) + 1)
        if name not in values:
            raise BadInput(
                f"The query's parameter ${name} has no value.", "Give it one, or write a constant."
            )
        seen.add(name)
        text, kind = db.rows("SELECT $1::VARCHAR, typeof($2)", [values[name]] * 2)[0]
        done[index] = "(NULL) " if text is None else f"({literal(text)}::{kind}) "
    if seen != {name.lower() for name in names}:
        raise _unclear("one of its parameters")
    return done


def _tree(db: Database, select: str, nodes: list[Node] | None = None) -> Node:
    """The parse tree of a SELECT. Each of its nodes is also added to `nodes`."""

    def visit(node: Node) -> Node:
        if nodes is not None:
            nodes.append(node)
        return node

    tree: Node = json.loads(db.value("SELECT json_serialize_sql(?::VARCHAR)", [select]), object_hook=visit)
    if tree["error"]:
        raise BadInput(f"The query could not be checked: {tree['error_message']}", "Correct the query.")
    return tree


def _plan(db: Database, tokens: list[str]) -> Node:
    answer = json.loads(db.value("SELECT json_serialize_plan(?::VARCHAR)", ["".join(tokens)]))
    if answer["error"]:
        raise BadInput(f"The query could not be checked: {answer['error_message']}", "Correct the query.")
    plan: Node = answer["plans"][0]
    return plan


def value_of(db: Database, expression: Node) -> Any:
    if expression["type"] == "COLUMN_REF":  # DuckDB takes a bare name as text here.
        return ".".join(expression["column_names"])
    tree = _tree(db, "SELECT 1")
    tree["statements"][0]["node"]["select_list"] = [expression]
    return db.value(db.value("SELECT json_deserialize_sql(?::JSON)", [json.dumps(tree)]))
