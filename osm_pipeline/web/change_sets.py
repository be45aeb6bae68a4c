"""The pages that list change sets and show what one of them did."""

from collections import Counter
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.change_sets import ACTIONS, describe_ignored
from osm_pipeline.lineage.listings import osm_changesets_of
from osm_pipeline.products.refresh.watermarks import products_behind
from osm_pipeline.stewardship.cases import cases_where
from osm_pipeline.stewardship.fates import Fate, fate_of, revertible_sequence
from osm_pipeline.store.database import Database
from osm_pipeline.web import commands
from osm_pipeline.web.changed_features import ChangedFeatures
from osm_pipeline.web.commands import Command
from osm_pipeline.web.findings import findings_of
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import PAGE_ROWS, home_of, page, pager_of, published, whole_number

_MAX_TILES = 500
_OWN = "change_set_id = $id"

_REFRESHES = f"""
    FROM refresh_log WHERE $id BETWEEN first_change_set_id AND change_set_id
    ORDER BY refresh_id LIMIT {PAGE_ROWS}
"""
_NEIGHBOURS = """
    SELECT max(change_set_id) FILTER (change_set_id < $id) AS earlier,
           min(change_set_id) FILTER (change_set_id > $id) AS later
    FROM change_set
"""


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
        id = row["change_set_id"]
        which, changes = {"id": id}, ChangedFeatures.of_change_set(id)
        pager = pager_of(request, sum(row[f"features_{action}"] for action in ACTIONS))
        refreshes = db.records(_REFRESHES, which)
        runs: list[dict[str, int]] = next((each["tiles"] for each in refreshes if each["tiles"]), [])
        shown, fate = changes.page_of(db, pager), fate_of(db, _OWN, which)
        _add_tiles(request, shown["overlay"], runs)
        return page(
            request,
            "change_set.html",
            row=row,
            ignored=describe_ignored(row),
            osm_changesets=osm_changesets_of(db, id, PAGE_ROWS),
            cases=cases_where(
                db, home_of(request), f"{_OWN} OR closed_by = $id", which, f"LIMIT {PAGE_ROWS}"
            ),
            fate=fate,
            undone=fate.undone_changes(db, [each["feature_key"] for each in shown["changes"]], _OWN, which),
            findings=findings_of(db, "change_set", id),
            refreshes=refreshes,
            pending=products_behind(db, id),
            tiles=_tiles_by_zoom(runs),
            max_tiles=_MAX_TILES,
            around=db.records(_NEIGHBOURS, which)[0],
            commands=_ways_to_undo(request, db, id, fate),
            **shown,
        )


def changes_csv(request: Request) -> Response:
    with published(request) as db:
        id = _asked_for(request, db)["change_set_id"]
        return ChangedFeatures.of_change_set(id).csv(db, f"change-set-{id}.csv")


def _asked_for(request: Request, db: Database) -> dict[str, Any]:
    id = whole_number(request.path_params["id"])
    if rows := db.records("FROM change_set WHERE change_set_id = ?", [id]):
        return rows[0]
    raise HTTPException(
        404,
        f"The published copy has no change set {id}. One that was just applied shows once it is published.",
    )


def _ways_to_undo(request: Request, db: Database, id: int, fate: Fate) -> list[Command]:
    if (sequence := revertible_sequence(db, id)) is not None:
        return commands.revert_the_rest(request, fate, sequence=sequence)
    return commands.withdraw_if_standing(request, db, id)


def _add_tiles(request: Request, overlay: Overlay, runs: list[dict[str, int]]) -> None:
    """Those of the zoom asked for, or else of the most detailed at which they are few enough to draw."""
    drawable = [z for z, count in _tile_counts(runs).items() if count <= _MAX_TILES]
    zoom = max(drawable, default=None)
    if (asked := request.query_params.get("tiles")) and whole_number(asked) in drawable:
        zoom, overlay.focus = int(asked), "tile"
    for run in runs:
        if run["z"] == zoom:
            overlay.add_tiles(**run)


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
