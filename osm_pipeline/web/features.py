"""The page that tells a feature's story."""

from typing import Any

import shapely
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.history import Version, edits_without_a_row, history_of, last_names
from osm_pipeline.model.keys import TYPE_NAMES, make_key
from osm_pipeline.stewardship.breakage import Breakage, breakage_of
from osm_pipeline.stewardship.cases import cases_where
from osm_pipeline.stewardship.fates import fate_of_versions, revertible_sequence
from osm_pipeline.stewardship.pieces import elements_in, pieces_of
from osm_pipeline.store.database import Database
from osm_pipeline.web import commands
from osm_pipeline.web.findings import findings_of
from osm_pipeline.web.overlay import Overlay, sketch
from osm_pipeline.web.rendering import PAGE_ROWS, home_of, page, pager_of, published, whole_number


def feature(request: Request) -> Response:
    osm_type = request.path_params["osm_type"]
    if osm_type not in TYPE_NAMES[1:]:
        raise HTTPException(404, "A feature is a node, a way or a relation.")
    key = make_key(TYPE_NAMES.index(osm_type), whole_number(request.path_params["osm_id"]))
    with published(request) as db:
        versions = history_of(db, key)[::-1]
        problems = db.records("FROM feature_problem WHERE feature_key = ?", [key])
        breakage = breakage_of(db, key, problems[0]["problem"], versions) if problems else None
        cases = cases_where(db, home_of(request), "feature_key = $key", {"key": key}, f"LIMIT {PAGE_ROWS}")
        common = {"key": key, "problems": problems, "breakage": breakage, "cases": cases}
        common["findings"] = findings_of(db, "feature", key)
        if not versions:
            return _never_a_feature(request, db, common)
        areas = last_names(db, {each.area_key for each in versions} - {None})
        remains = elements_in(db, [key]).get(key) if versions[0].action == "deleted" else None
        steps = list(zip(versions, [*versions[1:], None], strict=True))
        place = _chosen(request, versions)
        pager = pager_of(request, len(steps), default=place // PAGE_ROWS + 1)
        shown, chosen = steps[pager.offset : pager.offset + PAGE_ROWS], versions[place]
        undoings = fate_of_versions(db, [version for version, _ in shown]).undoings
        fate, sequence = fate_of_versions(db, [chosen]), revertible_sequence(db, chosen.change_set_id)
    overlay = _before_and_after(*steps[place])
    if breakage and not place:
        _draw(breakage, overlay)
    return page(
        request,
        "feature.html",
        200,
        **common,
        now=versions[0],
        known=next((each for each in versions if each.tags is not None), versions[0]),
        chosen=chosen,
        remains=remains,
        steps=shown,
        sketches={
            new.change_set_id: sketch(old.wkb, new.wkb)
            for new, old in shown
            if old and old.wkb and new.wkb and old.wkb != new.wkb
        },
        areas=areas,
        commands=[]
        if sequence is None
        else commands.revert_the_rest(request, fate, sequence=sequence, feature=[chosen.feature]),
        fate=fate,
        undoings=undoings,
        pager=pager,
        overlay=overlay,
    )


def _never_a_feature(request: Request, db: Database, common: dict[str, Any]) -> Response:
    """The element may be unbuildable, held back, or a plain part of something else."""
    key, overlay = common["key"], Overlay()
    element = elements_in(db, [key]).get(key)
    edits = edits_without_a_row(db, key)[::-1][:PAGE_ROWS]
    if common["breakage"]:
        _draw(common["breakage"], overlay)
    elif element:
        overlay.add("found", pieces_of(db, key).shape)
    status = 200 if element or edits or common["cases"] or common["findings"]["total"] else 404
    return page(request, "no_feature.html", status, **common, element=element, edits=edits, overlay=overlay)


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


def _draw(breakage: Breakage, overlay: Overlay) -> None:
    for way in breakage.ways:
        overlay.add("piece", breakage.pieces.line_of(way), way.key, name=way.tags.get("name"))
    for each in breakage.breaks:
        overlay.add("break", shapely.Point(each.place))
