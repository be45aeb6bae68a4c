"""The pages that show what an OSM changeset, a mapper or a hashtag did here."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.store.database import Database
from osm_pipeline.store.format_version import internal_table
from osm_pipeline.web import commands
from osm_pipeline.web.changed_features import ChangedFeatures
from osm_pipeline.web.quarantine import cases_where
from osm_pipeline.web.rendering import PAGE_ROWS, page, published, whole_number

_CONDITIONS = {
    "osm_changeset": "osm_changeset = $wanted",
    "mapper": "mapper = $wanted",
    "hashtag": "osm_changeset IN (SELECT osm_changeset FROM {changesets} WHERE $wanted IN hashtags)",
}
_OSM_CHANGESETS = f"""
    SELECT *, count(*) OVER () AS total, min(first) OVER () AS first_of_all, max(last) OVER () AS last_of_all
    FROM (SELECT osm_changeset, any_value(mapper) AS mapper, count(*) FILTER (is_edit) AS edits,
                 max(edited_at) AS edited_at, min(change_set_id) AS first, max(change_set_id) AS last
          FROM ({{authors}}) WHERE {{condition}} GROUP BY osm_changeset)
    LEFT JOIN (SELECT osm_changeset, comment, hashtags, editor FROM {{changesets}}) USING (osm_changeset)
    ORDER BY last DESC, osm_changeset DESC LIMIT {PAGE_ROWS}
"""
_HOLDS_AN_EDIT = """
    closed_by IS NULL AND case_id IN (
        SELECT case_id FROM internal.quarantine_element
        JOIN internal.quarantine_case AS own USING (case_id) JOIN internal.element_edit AS edit USING (key)
        WHERE edit.change_set_id >= own.change_set_id AND {condition})
"""


def authors(db: Database) -> str:
    """A query for who did what. An edit may change no feature, and a cause may outlive its edit's record."""
    columns = "change_set_id, osm_changeset, mapper, edited_at"
    return f"""
        SELECT {columns}, true AS is_edit FROM {internal_table(db, "element_edit")}
        UNION ALL
        SELECT {columns}, false FROM feature_change_cause"""


def osm_changeset(request: Request) -> Response:
    return _edits(request, "osm_changeset", whole_number(request.path_params["id"]))


def by_mapper_or_hashtag(request: Request) -> Response:
    for kind in ("mapper", "hashtag"):
        if wanted := request.query_params.get(kind):
            return _edits(request, kind, wanted)
    raise HTTPException(400, "Say whose edits to show, with ?mapper=NAME or ?hashtag=TAG.")


def _edits(request: Request, kind: str, wanted: Any) -> Response:
    with published(request) as db:
        changesets, which = internal_table(db, "osm_changeset"), {"wanted": wanted}
        condition = _CONDITIONS[kind].format(changesets=changesets)
        query = _OSM_CHANGESETS.format(authors=authors(db), condition=condition, changesets=changesets)
        if not (found := db.records(query, which)):
            what = kind.replace("osm_", "OSM ")
            raise HTTPException(404, f"This store has recorded no edit of the {what} {wanted}.")
        changed = ChangedFeatures.caused_by(
            condition, which, found[0]["first_of_all"], found[0]["last_of_all"]
        )
        return page(
            request,
            "edits.html",
            kind=kind,
            wanted=wanted,
            osm_changesets=found,
            cases=cases_where(db, _HOLDS_AN_EDIT.format(condition=condition), which),
            commands=[] if kind == "hashtag" else commands.revert(request, **{kind: wanted}),
            **changed.listing(request, db),
        )
