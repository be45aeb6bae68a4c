"""The pages that find a feature and tell its story."""

from contextlib import suppress

import shapely
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from osm_pipeline.errors import UsageError
from osm_pipeline.lineage.history import Version, history_of
from osm_pipeline.model.keys import TYPE_NAMES, label, make_key, parse_reference
from osm_pipeline.web.overlay import Overlay, sketch
from osm_pipeline.web.rendering import PAGE_ROWS, page, pager_of, published, redirect, whole_number

# Deleted features are found too, under the last name that they had.
_NAMED = f"""
    WITH wanted AS (SELECT strip_accents(lower($text)) AS text),
    found AS (
        SELECT feature_key, name, class_key, subclass, area_key, point_lon, point_lat, is_deleted,
               snapshot_key, strip_accents(lower(name)) AS plain, text
        FROM internal.version, wanted
        WHERE (closed_by IS NULL OR is_deleted) AND contains(plain, text)
          AND NOT (is_deleted AND feature_key IN (SELECT feature_key FROM fact_feature))
        QUALIFY snapshot_key = max(snapshot_key) OVER (PARTITION BY feature_key))
    SELECT found.*, dim_area.name AS area, count(*) OVER () AS matches
    FROM found LEFT JOIN dim_area USING (area_key)
    ORDER BY plain <> text, NOT starts_with(plain, text), is_deleted, length(plain), plain, feature_key
    LIMIT {PAGE_ROWS}
"""
_AREA_NAMES = """
    SELECT feature_key, arg_max(name, snapshot_key) FROM internal.version
    WHERE feature_key IN (SELECT unnest(?::BIGINT[])) GROUP BY feature_key
"""
# Not the whole extent: borders, ferries and the pylons of power lines trail far beyond an extract.
_BULK = """
    SELECT approx_quantile(west, 0.04), approx_quantile(south, 0.04),
           approx_quantile(east, 0.96), approx_quantile(north, 0.96)
    FROM fact_feature
    WHERE name IS NOT NULL OR NOT EXISTS (FROM fact_feature WHERE name IS NOT NULL)
"""


def extent(request: Request) -> Response:
    """Where the map opens, or null in an empty store."""
    with published(request) as db:
        box = db.rows(_BULK)[0]
    return JSONResponse(None if None in box else box)


def search(request: Request) -> Response:
    text = request.query_params.get("q", "").strip()
    if not text:
        return redirect(request, "/")
    with suppress(UsageError):
        return redirect(request, f"/features/{label(parse_reference(text))}")
    with published(request) as db:
        found = db.records(_NAMED, {"text": text})
    overlay = Overlay()
    for row in found:
        if row["point_lon"] is not None:
            point = shapely.Point(row["point_lon"], row["point_lat"])
            overlay.add("deleted" if row["is_deleted"] else "found", point, row["feature_key"])
    return page(request, "search.html", text=text, found=found, overlay=overlay)


def feature(request: Request) -> Response:
    osm_type = request.path_params["osm_type"]
    if osm_type not in TYPE_NAMES[1:]:
        raise HTTPException(404, "A feature is a node, a way or a relation.")
    key = make_key(TYPE_NAMES.index(osm_type), whole_number(request.path_params["osm_id"]))
    with published(request) as db:
        versions = history_of(db, key)[::-1]
        problems = db.records("FROM feature_problem WHERE feature_key = ?", [key])
        areas = dict(db.rows(_AREA_NAMES, [list({each.area_key for each in versions} - {None})]))
    if not versions:
        return page(request, "no_feature.html", 200 if problems else 404, key=key, problems=problems)
    steps = list(zip(versions, [*versions[1:], None], strict=True))
    place = _chosen(request, versions)
    pager = pager_of(request, len(steps), default=place // PAGE_ROWS + 1)
    shown = steps[pager.offset : pager.offset + PAGE_ROWS]
    return page(
        request,
        "feature.html",
        key=key,
        now=versions[0],
        known=next((each for each in versions if each.tags is not None), versions[0]),
        chosen=versions[place],
        steps=shown,
        sketches={
            new.change_set_id: sketch(old.wkb, new.wkb)
            for new, old in shown
            if old and old.wkb and new.wkb and old.wkb != new.wkb
        },
        areas=areas,
        problems=problems,
        pager=pager,
        overlay=_before_and_after(*steps[place]),
    )


def _chosen(request: Request, newest_first: list[Version]) -> int:
    """The place of the version that was in force at the change set asked for."""
    if not (asked := request.query_params.get("change_set")):
        return 0
    for place, version in enumerate(newest_first):
        if version.change_set_id <= whole_number(asked):
            return place
    raise HTTPException(404, f"{newest_first[0].feature} was not yet a feature at change set {asked}.")


def _before_and_after(version: Version, before: Version | None) -> Overlay:
    overlay = Overlay()
    if before and before.wkb != version.wkb:
        overlay.add("old", before.wkb)
    overlay.add("new", version.wkb)
    return overlay
