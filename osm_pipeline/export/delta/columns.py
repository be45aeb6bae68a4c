"""A DuckDB table's columns in the types that every reader of Delta tables knows."""

from collections.abc import Mapping

from duckdb.sqltypes import DuckDBPyType

from osm_pipeline._util.quoting import quoted

# Whatever is not here becomes text.
_TYPES = {
    **{name: name for name in ("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double")},
    **{name: name for name in ("date", "blob", "timestamp with time zone")},
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), "timestamptz"),
    **dict.fromkeys(("hugeint", "uhugeint"), "decimal(38, 0)"),
    "ubigint": "decimal(20, 0)",
    "uinteger": "bigint",
    "usmallint": "integer",
    "utinyint": "smallint",
}


def select_list(types: Mapping[str, DuckDBPyType]) -> str:
    return ", ".join(f"{_value(quoted(name), kind)} AS {quoted(name)}" for name, kind in types.items())


def _value(column: str, kind: DuckDBPyType) -> str:
    return f"ST_AsWKB({column})" if kind.id == "geometry" else f"{column}::{_type_of(kind)}"


def _type_of(kind: DuckDBPyType) -> str:
    if kind.id not in ("list", "array", "map", "struct"):
        return str(kind) if kind.id == "decimal" else _TYPES.get(kind.id, "varchar")
    parts = {name: _type_of(part) for name, part in kind.children if isinstance(part, DuckDBPyType)}
    if kind.id == "struct":
        return f"STRUCT({', '.join(f'{quoted(name)} {part}' for name, part in parts.items())})"
    return f"MAP({parts['key']}, {parts['value']})" if kind.id == "map" else f"{parts['child']}[]"
