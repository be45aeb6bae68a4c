"""What `--table` exports: the selected rows of a product, or of another table or view of the store."""

from dataclasses import dataclass

import numpy as np
import shapely

from osm_pipeline._util.quoting import quoted
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.export.history_range import NEWEST, HistoryPoint, change_set_at
from osm_pipeline.export.selection import Selection
from osm_pipeline.store.database import Database

_TABLES = """
    SELECT table_name FROM information_schema.tables
    WHERE table_catalog = current_database() AND table_schema = 'main'
"""
_WATERMARKS = "SELECT product, change_set_id, definition IS NOT NULL FROM internal.watermark ORDER BY product"
_ROWS_IN_BATCH = 5000


@dataclass(frozen=True)
class GeometryColumn:
    name: str
    types: list[str]
    is_in_degrees: bool


@dataclass(frozen=True)
class TableRows:
    name: str
    query: str
    columns: dict[str, str]  # DuckDB's type, by name
    geometries: list[GeometryColumn]  # the main one first
    change_set_id: int
    warning: str | None


def table_rows(
    db: Database, selection: Selection, point: HistoryPoint, since: int | None = None
) -> TableRows:
    if point != NEWEST or since is not None:
        raise UsageError("--table has no history to export from.", "Leave out --since and the end.")
    name, last = _find(db, str(selection.table))
    columns = {column: kind for column, kind, *_ in db.rows(f"DESCRIBE {quoted(name)}")}
    spatial = [column for column, kind in columns.items() if kind.partition("(")[0] == "GEOMETRY"]
    spatial.sort(key=lambda column: column.lower() != "geom")
    geometries = [_described(db, name, column) for column in spatial]
    query = f"FROM {quoted(name)} WHERE {_condition(db, selection, columns, geometries)}"
    warnings = [
        f"{each.name} is not in longitude and latitude, so the file names no coordinate system for it."
        for each in geometries
        if not each.is_in_degrees
    ]
    if error := failure_of(db, name):
        warnings.append(error)
    elif last < change_set_at(db, NEWEST):
        warnings.append(
            f"{name} is still at change set {last}. Run `osm-pipeline refresh` to bring it up to date."
        )
    return TableRows(name, query, columns, geometries, last, " ".join(warnings) or None)


def failure_of(db: Database, product: str) -> str | None:
    error = db.value("SELECT error FROM internal.watermark WHERE product = ?", [product])
    return (
        f"The product {product} has its earlier rows, because its refresh failed: {error}" if error else None
    )


def _find(db: Database, wanted: str) -> tuple[str, int]:
    """Its name as the store spells it, and the change set that it has reached."""
    tables = {name.lower(): name for (name,) in db.rows(_TABLES)}
    products = {name: reached if is_built else None for name, reached, is_built in db.rows(_WATERMARKS)}
    name = tables.get(wanted.lower(), wanted)
    if (last := products.get(name, change_set_at(db, NEWEST))) is None:
        raise BadInput(f"The product {name} has not been built.", "Run `osm-pipeline refresh`.")
    if name.lower() not in tables:
        choices = ", ".join(each for each in products if each.lower() in tables)
        raise UsageError(
            f"The published copy has no table {wanted!r}.",
            f"Give a product, such as {choices or 'your own'}.",
        )
    return name, last


def _condition(
    db: Database, selection: Selection, columns: dict[str, str], geometries: list[GeometryColumn]
) -> str:
    """The box goes by a row's own geometry and the classes by its feature, where it has those."""
    names = set(map(str.lower, columns))
    conditions, classes, bbox = [], selection.classes, selection.bbox
    if bbox and geometries and geometries[0].is_in_degrees:
        conditions.append(selection.intersects(db, quoted(geometries[0].name)))
        bbox = None
    if "feature_key" in names and (classes or bbox):
        features = Selection(classes, bbox).features(db)
        conditions.append(f"feature_key IN (SELECT feature_key FROM ({features}))")
    elif bbox or (classes and "class_key" not in names):
        flag, needed = ("--bbox", "a geometry in degrees") if bbox else ("--class", "class_key")
        raise UsageError(
            f"{flag} cannot select from {selection.table}, which has neither feature_key nor {needed}.",
            f"Leave {flag} out, or add such a column to the product.",
        )
    elif classes:
        conditions.append(selection.fits(db, "[class_key]"))
    return " AND ".join(conditions) or "true"


def _described(db: Database, table: str, column: str) -> GeometryColumn:
    """A geometry does not say its coordinate system, and a product may have transformed it."""
    types: set[str] = set()
    is_in_degrees = True
    wkb = db.connection.sql(f"SELECT ST_AsWKB({quoted(column)}) FROM {quoted(table)}")
    for batch in wkb.to_arrow_reader(_ROWS_IN_BATCH):
        shapes = shapely.from_wkb(batch[0].drop_null().to_numpy(zero_copy_only=False))
        types.update(each.geom_type + " Z" * each.has_z for each in shapes)
        # A buffer may reach a little beyond 180°.
        is_in_degrees &= not (np.abs(shapely.bounds(shapes)) > (360, 90, 360, 90)).any()
    return GeometryColumn(column, sorted(types), is_in_degrees)
