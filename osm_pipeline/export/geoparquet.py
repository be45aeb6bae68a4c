"""GeoParquet 1.1: the features at one change set, their net changes between two, or a product."""

import json
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from osm_pipeline._util.quoting import quoted
from osm_pipeline.config.home import Home
from osm_pipeline.export.hilbert import hilbert_sql
from osm_pipeline.export.history_range import (
    NEWEST,
    HistoryPoint,
    change_set_at,
    check_since,
    features_at,
    position,
)
from osm_pipeline.export.net_changes import net_changes
from osm_pipeline.export.output_file import Exported, notice_for, writing
from osm_pipeline.export.selection import EVERYTHING, Selection
from osm_pipeline.export.sorting import sorting_on_disk
from osm_pipeline.export.table_rows import TableRows, table_rows
from osm_pipeline.store.database import Database
from osm_pipeline.store.user_queries import query_errors

_ROWS_IN_GROUP = 20_000
_GEOMETRY_TYPES = (
    "Point",
    "LineString",
    "Polygon",
    "MultiPoint",
    "MultiLineString",
    "MultiPolygon",
    "GeometryCollection",
)
_COLUMNS = """
    feature_key, snapshot_key, class_key, subclass, area_key, osm_type, osm_id, osm_version, name,
    area_m2, length_m, tags, ST_AsWKB(geom) AS geometry,
    if(geom IS NULL, NULL, {'xmin': west, 'ymin': south, 'xmax': east, 'ymax': north}) AS bbox
"""
# The second byte of little-endian WKB is the type's number.
_SUMMARY = """
    SELECT list(DISTINCT ST_AsWKB(geom)[2:2]) FILTER (geom IS NOT NULL),
           min(west), min(south), max(east), max(north)
    FROM ({source})
"""


def export_geoparquet(
    home: Home,
    out: str | Path,
    point: HistoryPoint = NEWEST,
    since: int | None = None,
    selection: Selection = EVERYTHING,
) -> Exported:
    """The table at `point`; or, with `since`, what turns the table at that change set into it."""
    with writing(home, out) as temporary, sorting_on_disk(home, temporary.parent) as db:
        if selection.table:
            table = table_rows(db, selection, point, since)
            last, unit, warning = table.change_set_id, "rows", table.warning
            query, geo = _of_table(table)
        else:
            last, unit, warning = change_set_at(db, point), "features" if since is None else "changes", None
            query, geo = _of_features(db, selection, point, since)
        metadata = {
            "osm_pipeline": json.dumps(position(db, last, since) | vars(selection)),
            "license": notice_for(db, selection.table),
        }
        if geo:  # with no `crs`, coordinates are longitude and latitude on WGS84
            metadata["geo"] = json.dumps(
                {"version": "1.1.0", "primary_column": next(iter(geo)), "columns": geo}
            )
        batches, count = db.connection.sql(query).to_arrow_reader(_ROWS_IN_GROUP), 0
        with pq.ParquetWriter(
            temporary, batches.schema.with_metadata(metadata), compression="zstd"
        ) as writer:
            for batch in batches:
                writer.write_batch(batch)
                count += len(batch)
    return Exported(count, unit, last, warning)


def _of_features(
    db: Database, selection: Selection, point: HistoryPoint, since: int | None
) -> tuple[str, dict[str, Any]]:
    """The query, and GeoParquet's description of its geometry column."""
    columns = f"{_COLUMNS}, classes, subclasses"
    if since is None:
        source = selection.features(db, features_at(db, point))
    else:
        check_since(db, since, last := change_set_at(db, point))
        columns, source = f"action, {columns}", selection.changes(db, net_changes(db, since, last), since)
    with query_errors():
        types, *extent = db.rows(_SUMMARY.format(source=source))[0]
    described: dict[str, Any] = {
        "encoding": "WKB",
        "geometry_types": [_GEOMETRY_TYPES[code[0] - 1] for code in sorted(types or [])],
        "covering": {"bbox": {side: ["bbox", side] for side in ("xmin", "ymin", "xmax", "ymax")}},
    }
    if None not in extent:
        described["bbox"] = extent
    cells, index = hilbert_sql("(west + east) / 2", "(south + north) / 2")
    ordered = f"SELECT {columns} FROM (SELECT *, {cells} FROM ({source})) ORDER BY {index}, feature_key"
    return ordered, {"geometry": described}


def _of_table(table: TableRows) -> tuple[str, dict[str, Any]]:
    geo = {
        each.name: {"encoding": "WKB", "geometry_types": each.types}
        | ({} if each.is_in_degrees else {"crs": None})
        for each in table.geometries
    }

    def value(name: str, kind: str) -> str:
        if name in geo:
            return f"ST_AsWKB({quoted(name)})"
        # Arrow cannot write these to Parquet.
        return f"{quoted(name)}::VARCHAR" if "INTERVAL" in kind or "UNION(" in kind else quoted(name)

    columns = (f"{value(name, kind)} AS {quoted(name)}" for name, kind in table.columns.items())
    return f"SELECT {', '.join(columns)} FROM ({table.query})", geo
