"""The pages that show what an OSM changeset, a mapper or a hashtag did here."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.listings import BY_AUTHOR, osm_changesets_where
from osm_pipeline.stewardship.cases import cases_holding
from osm_pipeline.stewardship.fates import fate_of
from osm_pipeline.web import commands
from osm_pipeline.web.changed_features import ChangedFeatures
from osm_pipeline.web.findings import findings_of
from osm_pipeline.web.rendering import PAGE_ROWS, home_of, page, published, whole_number


def osm_changeset(request: Request) -> Response:
    return _edits(request, "osm_changeset", whole_number(request.path_params["id"]))


def by_mapper_or_hashtag(request: Request) -> Response:
    for kind in ("mapper", "hashtag"):
        if wanted := request.query_params.get(kind):
            return _edits(request, kind, wanted)
    raise HTTPException(400, "Say whose edits to show, with ?mapper=NAME or ?hashtag=TAG.")


def _edits(request: Request, kind: str, wanted: Any) -> Response:
    with published(request) as db:
        condition, which = BY_AUTHOR[kind], {"wanted": wanted}
        if not (found := osm_changesets_where(db, condition, which, PAGE_ROWS)):
            what = kind.replace("osm_", "OSM ")
            raise HTTPException(404, f"This store has recorded no edit of the {what} {wanted}.")
        changed = ChangedFeatures.caused_by(
            condition, which, found[0]["first_of_all"], found[0]["last_of_all"]
        ).listing(request, db)
        fate, listed = fate_of(db, condition, which), [row["feature_key"] for row in changed["changes"]]
        return page(
            request,
            "edits.html",
            kind=kind,
            wanted=wanted,
            osm_changesets=found,
            cases=cases_holding(db, home_of(request), condition, which, f"LIMIT {PAGE_ROWS}"),
            findings=findings_of(db, kind, wanted),
            fate=fate,
            undone=fate.undone_changes(db, listed, condition, which),
            commands=[] if kind == "hashtag" else commands.revert_the_rest(request, fate, **{kind: wanted}),
            **changed,
        )
