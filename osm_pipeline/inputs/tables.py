"""Each input's own table, and the record of its changes: `input_version` and `input_change`."""

import json
from typing import Any

import pyarrow as pa

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.errors import BadInput
from osm_pipeline.lineage.change_sets import Draft
from osm_pipeline.model.edges import Reading
from osm_pipeline.store.database import Database

_NEW = "_new_input"
_IN_FORCE = """
    FROM input_version QUALIFY change_set_id = max(change_set_id) OVER (PARTITION BY input) AND rows NOT NULL
"""
_CHANGES = """
    INSERT INTO input_change
    SELECT $id, $input, coalesce(new.key, old.key),
           CASE WHEN old.key IS NULL THEN 'created' WHEN new.key IS NULL THEN 'deleted' ELSE 'modified' END,
           old.row, new.row, ST_GeomFromWKB(old.wkb), ST_GeomFromWKB(new.wkb)
    FROM ({old}) AS old FULL JOIN ({new}) AS new ON old.key = new.key
    WHERE old.row IS DISTINCT FROM new.row OR old.wkb IS DISTINCT FROM new.wkb
       OR old.key IS NULL OR new.key IS NULL OR {is_anew}
    ORDER BY 3
"""
_VALUES = """
    SELECT DISTINCT {columns}
    FROM (SELECT unnest([old_row, new_row]) AS row, unnest([old_geom, new_geom]) AS geom FROM input_change
          WHERE input = $input AND change_set_id BETWEEN $first AND $last)
    WHERE row IS NOT NULL
"""
_CREDITS = """
    WITH RECURSIVE source(name) AS (
        SELECT ? UNION SELECT upstream FROM derivation_edge JOIN source ON downstream = name)
    SELECT name, (SELECT arg_max(attribution, change_set_id) FROM input_version WHERE input = name)
    FROM source ORDER BY name
"""


def inputs_in_force(db: Database) -> dict[str, dict[str, Any]]:
    """The newest row of `input_version` for each that has a table."""
    has_any = db.value("SELECT true FROM input_version LIMIT 1")  # every diff asks, and this is far quicker
    return {row["input"]: row for row in db.records(_IN_FORCE)} if has_any else {}


def write_input(
    draft: Draft,
    name: str,
    rows: pa.Table,
    has_shapes: bool,
    key: str | None,
    about: dict[str, str],
    before: dict[str, Any] | None,
) -> None:
    """`about` has `sha256`, `settings` and `attribution`. `before` is its version in force, if any."""
    db = draft.store
    shapes = "REPLACE (ST_GeomFromWKB(geom) AS geom)" if has_shapes else ""
    db.execute(f"CREATE OR REPLACE TEMP TABLE {_NEW} AS SELECT * {shapes} FROM _rows", _rows=rows)
    old_columns, new_columns = _columns(db, quoted(name)) if before else {}, _columns(db, _NEW)
    if not len(rows) and [*old_columns] == [*new_columns]:  # no value shows its types
        db.execute(f"CREATE OR REPLACE TEMP TABLE {_NEW} AS FROM {quoted(name)} LIMIT 0")
        new_columns = old_columns
    had_the_key = bool(key and before and json.loads(before["settings"])["key"] == key)
    is_by_row = had_the_key and [*old_columns.items()] == [*new_columns.items()]
    if key:
        _check_key(db, key, new_columns)
        old = (
            _sides(quoted(name), key, old_columns, is_by_row)
            if had_the_key
            else f"FROM ({_sides(_NEW, key, new_columns, False)}) LIMIT 0"
        )
        sql = _CHANGES.format(old=old, new=_sides(_NEW, key, new_columns, is_by_row), is_anew=not is_by_row)
        db.execute(sql, {"id": draft.id, "input": name})
    db.execute(f"CREATE OR REPLACE TABLE {quoted(name)} AS FROM {_NEW}; DROP TABLE {_NEW}")
    _add_version(draft, name, {**about, "rows": len(rows), "is_by_row": is_by_row})


def drop_input(draft: Draft, name: str) -> None:
    draft.store.execute(f"DROP TABLE IF EXISTS {quoted(name)}")
    _add_version(draft, name, {"is_by_row": False})


def _add_version(draft: Draft, name: str, values: dict[str, Any]) -> None:
    draft.store.append(
        "input_version", pa.Table.from_pylist([{"change_set_id": draft.id, "input": name, **values}])
    )


def _columns(db: Database, table: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in db.rows(f"DESCRIBE {table}")}


def _check_key(db: Database, key: str, columns: dict[str, str]) -> None:
    if key.lower() not in map(str.lower, columns):
        raise BadInput(f"It has no column {key}, which is its key.", f"Choose from {', '.join(columns)}.")
    sql = f"""SELECT {quoted(key)}::VARCHAR FROM {_NEW}
              GROUP BY 1 HAVING count(*) > 1 OR count({quoted(key)}) = 0 ORDER BY 1 LIMIT 1"""
    for (value,) in db.rows(sql):
        fault = (
            f"A row has no {key}" if value is None else f"The key {key} = {value!r} is there more than once"
        )
        raise BadInput(f"{fault}.", "Give each row a key of its own, or take `key` out of the settings.")


def _sides(table: str, key: str, columns: dict[str, str], with_contents: bool) -> str:
    plain = ", ".join(f"{literal(name.lower())}, {quoted(name)}" for name in columns if name != "geom")
    row = f"json_object({plain})::VARCHAR" if with_contents else "NULL::VARCHAR"
    has_shapes = with_contents and columns.get("geom") == "GEOMETRY"
    wkb = "ST_AsWKB(geom)" if has_shapes else "NULL::BLOB"
    if with_contents and "geom" in columns and not has_shapes:
        row = f"json_object({plain}, 'geom', geom)::VARCHAR"
    return f"SELECT {quoted(key)}::VARCHAR AS key, {row} AS row, {wkb} AS wkb FROM {table}"


def changed_rows(db: Database, first: int, last: int, reading: Reading) -> pa.Table | str:
    """The reading's columns in the old and new rows that changed, or else why they are not known."""
    name = reading.rows.table
    given = {"input": name, "first": first, "last": last}
    sql = """SELECT bool_and(is_by_row) FROM input_version
             WHERE input = $input AND change_set_id BETWEEN $first AND $last"""
    if (is_by_row := db.value(sql, given)) is None:
        return pa.table({})
    if not is_by_row:
        return f"{name} changed as a whole: it is new, has other columns, or has no key"
    types = {column.lower(): kind for column, kind in _columns(db, quoted(name)).items()}
    columns = []
    for column in reading.columns:
        kind, value = types.get(column, ""), f"json_extract_string(row, {literal(_pointer(column))})"
        if (
            kind != "VARCHAR"
            and not kind.endswith(("INT", "INTEGER"))
            and (column, kind) != ("geom", "GEOMETRY")
        ):
            return f"{name}.{column} is no text, whole number or shape, so its changes cannot be followed"
        columns.append(
            f"{'ST_AsWKB(geom)' if kind == 'GEOMETRY' else f'{value}::{kind}'} AS {quoted(column)}"
        )
    return db.arrow(_VALUES.format(columns=", ".join(columns) or "true"), given)


def _pointer(column: str) -> str:
    return "/" + column.replace("~", "~0").replace("/", "~1")


def credits_for(db: Database, table: str) -> list[str]:
    """The attributions of the inputs that a table is, or is derived from."""
    return [*dict.fromkeys(credit for _, credit in db.rows(_CREDITS, [table]) if credit)]


def prune_inputs(db: Database, horizon: int) -> None:
    """The keys and actions stay."""
    db.execute(
        """UPDATE input_change SET old_row = NULL, new_row = NULL, old_geom = NULL, new_geom = NULL
           WHERE change_set_id <= ? AND coalesce(old_row, new_row) NOT NULL""",
        [horizon],
    )
    db.execute("UPDATE input_version SET is_by_row = false WHERE change_set_id <= ? AND is_by_row", [horizon])


def zones_in(db: Database, name: str, key: str | None) -> list[bytes]:
    """The shapes of an input as WKB: all, or that of the row with this key."""
    version = inputs_in_force(db).get(name)
    if not version or _columns(db, quoted(name)).get("geom") != "GEOMETRY":
        raise BadInput(
            f"The input {name} has no shapes, or has not been read", "`osm-pipeline status` says more."
        )
    sql = f"SELECT ST_AsWKB(geom) FROM {quoted(name)} WHERE geom NOT NULL"
    if key is None:
        return [wkb for (wkb,) in db.rows(sql)]
    column = json.loads(version["settings"])["key"]
    if not (found := column and db.value(f"{sql} AND {quoted(column)}::VARCHAR = ?", [key])):
        raise BadInput(
            f"The input {name} has no shape with the key {key!r}", "Check that, and the input's `key`."
        )
    return [found]
