"""GeoParquet 1.1: the features at one change set, or their net changes between two."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq

from osm_pipeline._util.files import work_folder
from osm_pipeline._util.sql_text import literal
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.export.hilbert import hilbert_sql
from osm_pipeline.export.history_range import NEWEST, HistoryPoint, change_set_at, check_since
from osm_pipeline.export.net_changes import net_changes
from osm_pipeline.export.output_file import NOTICE, Exported, writing
from osm_pipeline.store.database import Database
from osm_pipeline.store.format_version import format_of
from osm_pipeline.store.published import open_published
from osm_pipeline.store.user_queries import query_errors

_ROWS_IN_GROUP = 20_000
_MB_FOR_A_THREAD = 256  # what each needs to sort long geometries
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
    SELECT count(*), list(DISTINCT ST_AsWKB(geom)[2:2]) FILTER (geom IS NOT NULL),
           min(west), min(south), max(east), max(north)
    FROM ({source})
"""


def export_geoparquet(
    home: Home, out: Path, point: HistoryPoint = NEWEST, since: int | None = None
) -> Exported:
    """The table at `point`; or, with `since`, what turns the table at that change set into it."""
    with writing(home, out) as temporary, _sorting_on_disk(home, temporary.parent) as db:
        last = change_set_at(db, point)
        # A copy that store format 1 published has no classes until the first writer replaces it.
        columns = f"{_COLUMNS}, classes, subclasses" if format_of(db) > 1 else _COLUMNS
        if since is None:
            source = "FROM fact_feature" if point == NEWEST else f"FROM features_at_change_set({last})"
        else:
            check_since(db, since, last)
            columns, source = f"action, {columns}", net_changes(db, since, last)
        with query_errors():
            count, types, *extent = db.rows(_SUMMARY.format(source=source))[0]
        metadata = {
            "geo": json.dumps(_geo(types or [], extent)),
            "osm_pipeline": json.dumps(_position(db, since, last)),
            "license": NOTICE,
        }
        cells, index = hilbert_sql("(west + east) / 2", "(south + north) / 2")
        ordered = f"SELECT {columns} FROM (SELECT *, {cells} FROM ({source})) ORDER BY {index}, feature_key"
        batches = db.connection.sql(ordered).to_arrow_reader(_ROWS_IN_GROUP)
        with pq.ParquetWriter(
            temporary, batches.schema.with_metadata(metadata), compression="zstd"
        ) as writer:
            for batch in batches:
                writer.write_batch(batch)
    return Exported(count, "features" if since is None else "changes", last)


@contextmanager
def _sorting_on_disk(home: Home, folder: Path) -> Iterator[Database]:
    limit = home.settings.store.memory_limit_mb
    with work_folder(folder, "sort") as spill, open_published(home) as db:
        db.execute(f"SET temp_directory = {literal(spill)}; SET memory_limit = '{limit}MiB'")
        db.execute(f"SET threads = least(current_setting('threads'), {limit // _MB_FOR_A_THREAD})")
        try:
            yield db
        except (duckdb.OutOfMemoryException, duckdb.IOException, OSError) as error:
            if getattr(error, "errno", None):  # Arrow passes DuckDB's failures on without one
                raise
            raise BadInput(
                f"The features could not be sorted: {str(error).splitlines()[0]}",
                f"Free some space in {folder}, or raise the setting store.memory_limit_mb.",
            ) from None


def _geo(types: list[bytes], extent: list[float | None]) -> dict[str, Any]:
    """With no `crs`, coordinates are longitude and latitude on WGS84."""
    column: dict[str, Any] = {
        "encoding": "WKB",
        "geometry_types": [_GEOMETRY_TYPES[code[0] - 1] for code in sorted(types)],
        "covering": {"bbox": {side: ["bbox", side] for side in ("xmin", "ymin", "xmax", "ymax")}},
    }
    if None not in extent:
        column["bbox"] = extent
    return {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}


def _position(db: Database, since: int | None, last: int) -> dict[str, Any]:
    """A restored store issues the same ids again, so each end of the range comes with its time."""

    def applied_at(change_set_id: int | None) -> str | None:
        moment = db.value("SELECT applied_at FROM change_set WHERE change_set_id = ?", [change_set_id])
        return moment.isoformat() if moment else None

    sequence = "SELECT arg_max(sequence, change_set_id) FROM change_set WHERE change_set_id <= ?"
    return {
        "store_id": db.value("SELECT store_id FROM internal.store"),
        "change_set_id": last,
        "applied_at": applied_at(last),
        "sequence": db.value(sequence, [last]),
        "since_change_set_id": since,
        "since_applied_at": applied_at(since),
    }
