"""The pages that show the edits which a guard holds back."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.model.keys import parse_reference
from osm_pipeline.stewardship.cases import Case, cases_where
from osm_pipeline.stewardship.pieces import pieces_of
from osm_pipeline.store.database import Database
from osm_pipeline.web import commands
from osm_pipeline.web.overlay import Overlay, sketch
from osm_pipeline.web.rendering import page, pager_of, published, whole_number

_SHAPES = (
    "SELECT feature_key, ST_AsWKB(geom) FROM fact_feature WHERE feature_key IN (SELECT unnest(?::BIGINT[]))"
)
_CHANGE_SETS = "SELECT change_set_id AS opened, closed_by AS closed FROM quarantine_case WHERE case_id = ?"


def queue(request: Request) -> Response:
    closed = "closed" in request.query_params
    condition = f"closed_by IS {'NOT NULL' if closed else 'NULL'}"
    with published(request) as db:
        count = f"SELECT count(*) FROM quarantine_case WHERE {condition}"
        pager = pager_of(request, db.value(count))
        cases = cases_where(db, condition, window=pager.window)
        shapes, overlay = _shapes(db, cases), Overlay()
    for each in cases:
        key = parse_reference(each.feature)
        path = f"quarantine/{each.case_id}"
        overlay.add("new" if closed else "held", shapes.get(key), key, name=each.name, path=path)
    return page(request, "quarantine.html", cases=cases, closed=closed, pager=pager, overlay=overlay)


def case(request: Request) -> Response:
    id = whole_number(request.path_params["id"])
    with published(request) as db:
        if not (found := cases_where(db, "case_id = $id", {"id": id})):
            raise HTTPException(404, f"The quarantine has no case {id}.")
        key, is_open = parse_reference(found[0].feature), found[0].status == "open"
        before, after = pieces_of(db, key), pieces_of(db, key, upstream=True)
        shape, overlay = _shapes(db, found).get(key), Overlay()
        change_sets = db.records(_CHANGE_SETS, [id])[0]
    is_reshaped = is_open and key in after.elements and before.shape != after.shape
    overlay.add("old" if is_reshaped else "held" if is_open else "new", shape, key, name=found[0].name)
    if is_reshaped:
        overlay.add("wanted", after.shape)
    return page(
        request,
        "case.html",
        case=found[0],
        change_sets=change_sets,
        before=before.elements.get(key),
        after=after.elements.get(key),
        sketch=sketch(before.shape.wkb, after.shape.wkb)
        if is_reshaped and before.shape and after.shape
        else None,
        is_reshaped=is_reshaped,
        commands=commands.decide(request, id) if is_open else [],
        overlay=overlay,
    )


def _shapes(db: Database, cases: list[Case]) -> dict[int, bytes]:
    return dict(db.rows(_SHAPES, [[parse_reference(each.feature) for each in cases]]))
