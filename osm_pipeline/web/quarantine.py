"""The pages that show the edits which a guard holds back."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.history import last_shapes
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.stewardship.cases import cases_where
from osm_pipeline.stewardship.comparison import comparison_of, held_shapes
from osm_pipeline.web import commands
from osm_pipeline.web.overlay import Overlay, sketch
from osm_pipeline.web.rendering import home_of, page, pager_of, published, whole_number


def queue(request: Request) -> Response:
    closed = "closed" in request.query_params
    condition = f"closed_by IS {'NOT NULL' if closed else 'NULL'}"
    with published(request) as db:
        count = f"SELECT count(*) FROM quarantine_case WHERE {condition}"
        pager = pager_of(request, db.value(count))
        cases = cases_where(db, home_of(request), condition, window=pager.window)
        keys = [parse_reference(each.feature) for each in cases]
        shapes, overlay = last_shapes(db, keys), Overlay()
        unbuilt = held_shapes(db, {*keys} - shapes.keys())
    for key, each in zip(keys, cases, strict=True):
        role = "new" if closed else "held" if key in shapes else "wanted"
        shape = shapes.get(key) or unbuilt.get(key)
        overlay.add(role, shape, key, name=each.name, path=f"quarantine/{each.case_id}")
    return page(request, "quarantine.html", cases=cases, closed=closed, pager=pager, overlay=overlay)


def case(request: Request) -> Response:
    id, home = whole_number(request.path_params["id"]), home_of(request)
    with published(request) as db:
        if not (found := cases_where(db, home, "case_id = $id", {"id": id})):
            raise HTTPException(404, f"The quarantine has no case {id}.")
        comparison = comparison_of(db, home, id)
    key, status, overlay = parse_reference(found[0].feature), found[0].status, Overlay()
    before, after = comparison.before.shape, comparison.after.shape
    is_replaced = comparison.is_reshaped or status == "accepted"
    overlay.add("old" if is_replaced else "held", before, key, name=found[0].name)
    if (is_replaced and comparison.outcome != "unclassifies") or before is None:
        overlay.add("wanted", after)
    return page(
        request,
        "case.html",
        case=found[0],
        comparison=comparison,
        sketch=sketch(before.wkb, after.wkb) if comparison.is_reshaped and before and after else None,
        commands=commands.decide(request, id) if status == "open" else [],
        overlay=overlay,
    )
