"""A GeoPackage with a layer for each class and geometry type, or with the rows of a product."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from osm_pipeline._util.files import link_folder, work_folder
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.export.history_range import NEWEST, HistoryPoint, change_set_at, features_at, position
from osm_pipeline.export.output_file import NOTICE, Exported, destination, notice_for, writing
from osm_pipeline.export.selection import EVERYTHING, Selection
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.export.table_rows import TableRows, table_rows
from osm_pipeline.features.class_views import class_names
from osm_pipeline.store.database import Database
from osm_pipeline.store.user_queries import query_errors

_ROWS_IN_BATCH = 5000
_SAME_TYPES = {
    *("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"),
    *("FLOAT", "DOUBLE", "VARCHAR", "BLOB", "DATE"),
}
# Every feature that a class fits, as the view of that class shows it, typed columns included.
_OF_CLASS = """
    WITH fact_feature AS (
        SELECT * REPLACE ({name} AS class_key, subclasses[list_position(classes, {name})] AS subclass)
        FROM ({features}) WHERE list_contains(classes, {name}))
    {view}
"""
_CLASS_VIEW = """
    SELECT sql FROM duckdb_views()
    WHERE database_name = current_database() AND schema_name = 'main' AND view_name = 'class_' || ?
"""


@dataclass(frozen=True)
class _Shape:
    """The geometries of one layer. A layer has one type, so a single part is written as a multi-part."""

    suffix: str
    layer_type: str
    codes: tuple[int, ...]  # of WKB: the single type, then the multi-part one

    def holds(self, geometry: str) -> str:
        return f"{_code(geometry)} IN {self.codes}"

    def wkb(self, geometry: str) -> str:
        if not self.layer_type.startswith("Multi"):
            return f"ST_AsWKB({geometry})"
        single, multi = self.codes
        one_part = f"unhex('01{multi:02x}00000001000000')"
        return f"if({_code(geometry)} = {single}, {one_part}, ''::BLOB) || ST_AsWKB({geometry})"


_POINTS = _Shape("point", "Point", (1,))
_LINES = _Shape("line", "MultiLineString", (2, 5))
_POLYGONS = _Shape("polygon", "MultiPolygon", (3, 6))
_OTHERS = _Shape("other", "Unknown", (4, 7))
_SHAPES = (_POINTS, _LINES, _POLYGONS, _OTHERS)


@dataclass(frozen=True)
class _Layer:
    name: str
    query: str
    rows: int
    geometry: str | None = "geom"
    shape: _Shape = _OTHERS
    crs: str | None = "EPSG:4326"


def export_geopackage(
    home: Home, out: str | Path, point: HistoryPoint = NEWEST, selection: Selection = EVERYTHING
) -> Exported:
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        if selection.table:
            table = table_rows(db, selection, point)
            layers = _of_table(db, table)
            done = Exported(sum(each.rows for each in layers), "rows", table.change_set_id, table.warning)
        else:
            with query_errors():
                features, layers = _of_features(db, selection, point)
            done = Exported(features, "features", change_set_at(db, point))
        described = json.dumps(position(db, done.change_set_id) | vars(selection))
        # GDAL would otherwise build a spatial index in up to a tenth of the machine's memory.
        index_bytes = home.settings.store.memory_limit_mb << 18
        pyogrio.set_gdal_config_options({"OGR_GPKG_MAX_RAM_USAGE_RTREE": index_bytes})
        # GDAL wants the usual ending and keeps a journal beside the file, and pyogrio cuts a path at "!".
        with work_folder(temporary.parent, "geopackage") as work, tempfile.TemporaryDirectory() as plain:
            link_folder(Path(plain, "work"), work)
            file = Path(plain, "work", "export.gpkg")
            try:
                for layer in layers:
                    _write(
                        db,
                        layer,
                        file,
                        {"license": notice_for(db, selection.table), "osm_pipeline": described},
                    )
            except duckdb.ConversionException as error:
                raise BadInput(
                    f"A GeoPackage cannot hold a value in {layer.name}: {str(error).splitlines()[0]}",
                    "Give that column another type in the product, such as DOUBLE or VARCHAR.",
                ) from None
            except (DataLayerError, DataSourceError) as error:
                raise BadInput(
                    f"GDAL could not write the layer {layer.name}: {str(error).splitlines()[0][-300:]}",
                    f"Check that there is space in {temporary.parent}.",
                ) from None
            (work / file.name).replace(temporary)
        if isinstance(place := destination(home, out), Path):
            # SQLite would apply the log of an edit in QGIS to the new file.
            for suffix in ("-wal", "-shm", "-journal"):
                Path(f"{place.resolve()}{suffix}").unlink(missing_ok=True)
    return done


def _of_features(db: Database, selection: Selection, point: HistoryPoint) -> tuple[int, list[_Layer]]:
    features = selection.features(db, features_at(db, point))
    if point != NEWEST or selection.bbox:  # too costly to find again for each layer
        db.execute(f"CREATE TEMP TABLE _selected AS {features}")
        features = "FROM _selected"
    counted = f"SELECT unnest(classes) AS class, {_code('geom')} AS code FROM ({features})"
    counts = db.rows(f"SELECT class, code, count(*) FROM ({counted}) GROUP BY ALL")
    layers = []
    for name in filter((selection.classes or class_names(db)).__contains__, class_names(db)):
        view = db.value(_CLASS_VIEW, [name]).partition(" AS ")[2].rstrip("; \n")
        query = _OF_CLASS.format(name=literal(name), features=features, view=view)
        for shape in _SHAPES:
            rows = sum(number for each, code, number in counts if each == name and code in shape.codes)
            of_shape = f"FROM ({query}) WHERE {shape.holds('geom')}"
            layers.append(_Layer(f"{name}_{shape.suffix}", of_shape, rows, shape=shape))
    # GDAL cannot open a file without any layer.
    return db.value(f"SELECT count(*) FROM ({features})"), [each for each in layers if each.rows] or layers[
        :1
    ]


def _of_table(db: Database, table: TableRows) -> list[_Layer]:
    """One layer under the table's name, or one for each geometry type if it has several."""
    whole = _Layer(table.name, table.query, db.value(f"SELECT count(*) FROM ({table.query})"), geometry=None)
    if not table.geometries:
        return [whole]
    column = table.geometries[0]
    whole = replace(whole, geometry=column.name, crs=whole.crs if column.is_in_degrees else None)
    if any(" " in each for each in column.types):  # with heights
        return [whole]
    layers = []
    for shape in _SHAPES:
        missing = f" OR {quoted(column.name)} IS NULL" if shape is _OTHERS else ""
        query = f"FROM ({table.query}) WHERE {shape.holds(quoted(column.name))}{missing}"
        if rows := db.value(f"SELECT count(*) FROM ({query})"):
            layers.append(
                replace(whole, name=f"{table.name}_{shape.suffix}", query=query, rows=rows, shape=shape)
            )
    return layers if len(layers) > 1 else [replace(whole, shape=layers[0].shape) if layers else whole]


def _write(db: Database, layer: _Layer, file: Path, metadata: dict[str, str]) -> None:
    kinds = {name: kind for name, kind, *_ in db.rows(f"DESCRIBE {layer.query}")}
    columns = (
        f"{layer.shape.wkb(quoted(name)) if name == layer.geometry else _field(quoted(name), kind)} "
        f"AS {quoted(name)}"
        for name, kind in kinds.items()
    )
    reader = db.connection.sql(f"SELECT {', '.join(columns)} FROM ({layer.query})").to_arrow_reader(
        _ROWS_IN_BATCH
    )
    failures: list[BaseException] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from reader
        except BaseException as error:  # pyogrio would hide what it was
            failures.append(error)

    # GDAL would take a column with the name of the row id for that id.
    taken = set(map(str.lower, kinds))
    row_id = next(name for name in ("fid" + "_" * n for n in count()) if name not in taken)
    pyogrio.write_arrow(
        pa.RecordBatchReader.from_batches(reader.schema, batches()),
        file,
        layer=layer.name,
        driver="GPKG",
        geometry_name=layer.geometry,
        geometry_type=layer.geometry and layer.shape.layer_type,
        crs=layer.geometry and (layer.crs or 'LOCAL_CS["Undefined Cartesian SRS"]'),
        append=file.exists(),
        dataset_metadata=metadata,
        dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns of 1.4
        layer_options={"FID": row_id, "GEOMETRY_NAME": layer.geometry or "geom", "DESCRIPTION": NOTICE},
    )
    if failures:
        raise failures[0]
    # GDAL writes the last rows and the index on closing, where pyogrio does not see every failure.
    written = pyogrio.read_info(file, layer=layer.name)
    if written["features"] != layer.rows or (
        layer.geometry and not written["capabilities"]["fast_spatial_filter"]
    ):
        raise DataLayerError("it is incomplete.")


def _code(geometry: str) -> str:
    """The second byte of little-endian WKB is the type's number."""
    return f"('0x' || hex(ST_AsWKB({geometry})[2:2]))::INTEGER"


def _field(column: str, kind: str) -> str:
    """The column in a type that a GeoPackage has."""
    if kind in _SAME_TYPES:
        return column
    if kind.endswith("]") or kind.startswith(("MAP", "STRUCT")):
        return f"to_json({column})::VARCHAR"
    if kind.startswith("TIMESTAMP"):
        return f"{column}::TIMESTAMPTZ"
    if kind.startswith("DECIMAL"):
        return f"{column}::DOUBLE"
    return f"{column}::{'BIGINT' if kind == 'HUGEINT' else 'VARCHAR'}"  # DuckDB sums integers as HUGEINT
