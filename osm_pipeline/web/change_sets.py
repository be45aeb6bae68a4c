"""The pages that list change sets and show what one of them did."""

from collections import Counter
from typing import Any

import shapely
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.change_sets import ACTIONS, describe_ignored
from osm_pipeline.lineage.listings import osm_changesets_of
from osm_pipeline.model.keys import id_sql, type_name_sql
from osm_pipeline.store.database import Database
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import PAGE_ROWS, csv_download, page, pager_of, published, whole_number

_RECENT = 8
_MAX_SHAPES = 1000
_MAX_TILES = 500

_CHANGES = """
    WITH chosen AS MATERIALIZED (
        SELECT *, list_position(['deleted', 'restored', 'modified', 'created'], action) AS rank
        FROM feature_change WHERE change_set_id = $id ORDER BY rank, feature_key {window}),
    causes AS (
        SELECT feature_key, string_agg(DISTINCT mapper, ', ' ORDER BY mapper) AS mappers
        FROM feature_change_cause SEMI JOIN chosen USING (change_set_id, feature_key)
        WHERE change_set_id = $id GROUP BY feature_key)
    SELECT {columns} FROM chosen
    LEFT JOIN (FROM internal.version WHERE snapshot_key = $id) AS new USING (feature_key)
    LEFT JOIN (FROM internal.superseded WHERE closed_by = $id) AS old USING (feature_key)
    LEFT JOIN causes USING (feature_key)
    ORDER BY rank, feature_key
"""
_DESCRIPTION = f"""
    {type_name_sql("feature_key")} || '/' || {id_sql("feature_key")} AS element, action,
    coalesce(new_class_key, old_class_key) AS class_key, coalesce(new.name, old.name) AS name,
    array_to_string(changed_columns, ', ') AS changed_columns,
    array_to_string(changed_tags, ', ') AS changed_tags, mappers
"""
_SHAPES = """
    feature_key, action, ST_AsWKB(if(action = 'deleted', old.geom, new.geom)), coalesce(new_bbox, old_bbox),
    if(list_contains(changed_columns, 'geom'), ST_AsWKB(old.geom), NULL)
"""
_REFRESHES = f"""
    FROM refresh_log WHERE $id BETWEEN first_change_set_id AND change_set_id
    ORDER BY refresh_id LIMIT {PAGE_ROWS}
"""
_NEIGHBOURS = """
    SELECT max(change_set_id) FILTER (change_set_id < $id) AS earlier,
           min(change_set_id) FILTER (change_set_id > $id) AS later
    FROM change_set
"""


def overview(request: Request) -> Response:
    with published(request) as db:
        recent = db.records(f"FROM change_set ORDER BY change_set_id DESC LIMIT {_RECENT}")
        position = db.records("FROM replication_state")[0]
        classes = db.rows("SELECT class_key, count(*) FROM fact_feature GROUP BY 1 ORDER BY 2 DESC, 1")
    return page(request, "overview.html", recent=recent, position=position, classes=classes)


def listing(request: Request) -> Response:
    reason = request.query_params.get("reason") or None
    chosen = "FROM change_set WHERE reason = coalesce(?::VARCHAR, reason)"
    with published(request) as db:
        pager = pager_of(request, db.value(f"SELECT count(*) {chosen}", [reason]))
        rows = db.records(f"{chosen} ORDER BY change_set_id DESC {pager.window}", [reason])
        reasons = [each for (each,) in db.rows("SELECT DISTINCT reason FROM change_set ORDER BY 1")]
    return page(request, "change_sets.html", rows=rows, reason=reason, reasons=reasons, pager=pager)


def change_set(request: Request) -> Response:
    with published(request) as db:
        row = _asked_for(request, db)
        which = {"id": row["change_set_id"]}
        pager = pager_of(request, sum(row[f"features_{action}"] for action in ACTIONS))
        refreshes = db.records(_REFRESHES, which)
        runs: list[dict[str, int]] = next((each["tiles"] for each in refreshes if each["tiles"]), [])
        return page(
            request,
            "change_set.html",
            row=row,
            ignored=describe_ignored(row),
            osm_changesets=osm_changesets_of(db, row["change_set_id"], PAGE_ROWS),
            changes=db.records(_CHANGES.format(columns=_DESCRIPTION, window=pager.window), which),
            refreshes=refreshes,
            pending=db.records("FROM internal.watermark WHERE change_set_id < $id ORDER BY product", which),
            tiles=_tiles_by_zoom(runs),
            around=db.records(_NEIGHBOURS, which)[0],
            pager=pager,
            max_shapes=_MAX_SHAPES,
            overlay=_touched(db, which, runs),
        )


def changes_csv(request: Request) -> Response:
    with published(request) as db:
        id = _asked_for(request, db)["change_set_id"]
        query = _CHANGES.format(columns=_DESCRIPTION, window="")
        return csv_download(db, f"change-set-{id}.csv", query, {"id": id})


def _asked_for(request: Request, db: Database) -> dict[str, Any]:
    id = whole_number(request.path_params["id"])
    sql = "FROM change_set LEFT JOIN dim_reason USING (reason) WHERE change_set_id = ?"
    if rows := db.records(sql, [id]):
        return rows[0]
    raise HTTPException(
        404,
        f"The published copy has no change set {id}. One that was just applied shows once it is published.",
    )


def _touched(db: Database, which: dict[str, int], runs: list[dict[str, int]]) -> Overlay:
    overlay = Overlay()
    # The most detailed zoom at which the tiles are few enough to draw.
    zoom = max((z for z, count in _tile_counts(runs).items() if count <= _MAX_TILES), default=None)
    for run in runs:
        if run["z"] == zoom:
            overlay.add_tiles(**run)
    query = _CHANGES.format(columns=_SHAPES, window=f"LIMIT {_MAX_SHAPES}")
    for key, action, shape, box, old_shape in db.rows(query, which):
        overlay.add("old", old_shape, key)
        # Where the row's content was not kept, its box still says where it was.
        overlay.add(action, shape or (shapely.MultiPoint(_corners(**box)).envelope if box else None), key)
    return overlay


def _corners(west: float, south: float, east: float, north: float) -> list[tuple[float, float]]:
    return [(west, south), (east, north)]


def _tile_counts(runs: list[dict[str, int]]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for run in runs:
        counts[run["z"]] += run["last_y"] - run["first_y"] + 1
    return counts


def _tiles_by_zoom(runs: list[dict[str, int]]) -> list[tuple[int, int, list[dict[str, int]]]]:
    """Each zoom, its number of tiles, and its first runs."""
    return [
        (zoom, count, [run for run in runs if run["z"] == zoom][:PAGE_ROWS])
        for zoom, count in sorted(_tile_counts(runs).items(), reverse=True)
    ]
