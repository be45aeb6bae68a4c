"""A DuckDB table's columns as PostgreSQL has them, and its rows in the text format of COPY."""

from collections.abc import Iterator
from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from osm_pipeline._util import arrays
from osm_pipeline._util.quoting import quoted
from osm_pipeline.store.database import Database

_BATCH_ROWS = 2048
_SAMPLED_SHAPES = 100
_IN_DEGREES = "geometry(Geometry,4326)"
# Each is spelt as PostgreSQL's format_type() spells it. Whatever is not here becomes text.
_TYPES = {
    **{name: name for name in ("boolean", "smallint", "integer", "bigint", "date", "interval", "uuid")},
    **dict.fromkeys(("tinyint", "utinyint"), "smallint"),
    **dict.fromkeys(("ubigint", "hugeint", "uhugeint", "bignum", "decimal"), "numeric"),
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms"), "timestamp without time zone"),
    **dict.fromkeys(("map", "struct", "union", "list", "array"), "jsonb"),
    **{name: name for name in ("time with time zone", "timestamp with time zone")},
    "time": "time without time zone",
    "usmallint": "integer",
    "uinteger": "bigint",
    "float": "real",
    "double": "double precision",
    "blob": "bytea",
    "geometry": "geometry",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # PostgreSQL's

    @property
    def is_geometry(self) -> bool:
        return self.type.startswith("geometry")


def columns_of(db: Database, table: str, *, is_in_degrees: bool) -> list[Column]:
    relation, columns = db.connection.sql(f"FROM {quoted(table)}"), []
    for name, kind in zip(relation.columns, map(_type_of, relation.types), strict=True):
        has_srid = kind == "geometry" and (is_in_degrees or _looks_like_degrees(db, table, name))
        columns.append(Column(name, _IN_DEGREES if has_srid else kind))
    return columns


def copy_data(db: Database, columns: list[Column], query: str) -> Iterator[memoryview]:
    """The query's rows, a batch at a time. DuckDB writes the lines, so Python never looks at a row."""
    fields = ", ".join(rf"coalesce({_field(column)}, '\N')" for column in columns)
    lines = db.connection.sql(f"SELECT concat_ws(chr(9), {fields}) || chr(10) FROM ({query})")
    for batch in lines.to_arrow_reader(_BATCH_ROWS):
        yield arrays.bytes_of(batch.column(0))[0].data


def _type_of(kind: DuckDBPyType) -> str:
    if kind.id in ("list", "array"):
        item = kind.children[0][1]
        assert isinstance(item, DuckDBPyType)
        if (of_items := _type_of(item)) not in ("jsonb", "geometry") and not of_items.endswith("[]"):
            return f"{of_items}[]"
    return "jsonb" if str(kind) == "JSON" else _TYPES.get(kind.id, "text")


def _looks_like_degrees(db: Database, table: str, column: str) -> bool:
    """A product may have used ST_Transform, and nothing but its coordinates tells of that."""
    import shapely

    from osm_pipeline.spatial.local_plane import are_degrees

    sample = f"SELECT ST_AsWKB({quoted(column)}) AS wkb FROM {quoted(table)} WHERE {quoted(column)} NOT NULL"
    shapes = shapely.from_wkb(db.arrow(f"{sample} LIMIT {_SAMPLED_SHAPES}")["wkb"].to_numpy())
    return are_degrees(shapes) and not shapely.has_z(shapes).any()


def _field(column: Column) -> str:
    value = quoted(column.name)
    if column.is_geometry:
        return f"hex(ST_AsWKB({value}))"
    if column.type.endswith("[]"):
        item = _text("item", column.type.removesuffix("[]"))
        item = rf"""coalesce('"' || replace(replace({item}, '\', '\\'), '"', '\"') || '"', 'NULL')"""
        text = f"'{{' || array_to_string(list_transform({value}, lambda item: {item}), ',') || '}}'"
    else:
        text = _text(value, column.type)
    if column.type.startswith(("text", "jsonb", "bytea")):
        for character, escaped in (
            (r"'\'", r"\\"),
            ("chr(9)", r"\t"),
            ("chr(10)", r"\n"),
            ("chr(13)", r"\r"),
        ):
            text = f"replace({text}, {character}, '{escaped}')"
    return text


def _text(value: str, kind: str) -> str:
    """SQL for the text from which PostgreSQL reads the value."""
    if kind == "bytea":
        return rf"'\x' || hex({value})"
    return f"to_json({value})::VARCHAR" if kind == "jsonb" else f"{value}::VARCHAR"
