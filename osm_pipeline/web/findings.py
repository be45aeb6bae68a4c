"""The pages that list what the checks have found, and show the edits behind one finding."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import shapely
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.lineage.days import days_covered
from osm_pipeline.lineage.listings import BY_AUTHOR
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.products.refresh.watermarks import products_behind
from osm_pipeline.stewardship.fates import fate_of
from osm_pipeline.stewardship.finding_lists import SUBJECTS, FindingList, area_names
from osm_pipeline.stewardship.findings import NO_FINDINGS, STATUSES, Choice, Edit, Finding, checks_of
from osm_pipeline.store.database import Database
from osm_pipeline.web import commands
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.periods import date_in, latest_periods
from osm_pipeline.web.rendering import (
    MAX_SHAPES,
    csv_of,
    home_of,
    page,
    pager_of,
    published,
    whole_number,
)
from osm_pipeline.web.wording import finding_role, words

_ON_OTHER_PAGES = 5
_SUGGESTED_AREAS = 200
_CSV_OWN = "finding_id", "kind", "status", "feature", "name", "detail", "area", "lon", "lat"
_CSV_OF_AN_EDIT = "osm_changeset", "mapper", "comment"
_CSV_FOUND, _CSV_MENDED = ("found_at", "found_from", "found_in"), ("mended_at", "mended_from", "mended_in")


def listing(request: Request) -> Response:
    home, asked = home_of(request), _asked(request)
    with published(request) as db:
        # Each row of chips counts what a click on it would show, so these counts ignore kind and status.
        everything, chosen = _lists(request, db)
        counts, kind, status = everything.counts(db), asked.get("kind"), asked.get("status")
        by_kind = dict.fromkeys(checks_of(home), 0)
        by_status = dict.fromkeys((*STATUSES, *NO_FINDINGS), 0)
        shown = [status] if status else STATUSES
        for (its_kind, its_status), count in counts.items():
            by_kind[its_kind] = by_kind.get(its_kind, 0) + count * (its_status in shown)
            by_status[its_status] += count * (kind in (None, its_kind))
        pager = pager_of(request, sum(by_status[each] for each in shown))
        overlay = Overlay()
        for row in chosen.shapes(db, f"LIMIT {MAX_SHAPES} OFFSET {pager.drawn.start}")[::-1]:
            _draw(overlay, **row)
        head = db.value("SELECT change_set_id FROM replication_state")
        return page(
            request,
            "findings.html",
            asked=asked,
            address=lambda **changed: _address(asked | changed),
            subjects={name: asked[name] for name in SUBJECTS if name in asked},
            by_kind=by_kind,
            by_status={
                name: count for name, count in by_status.items() if count or name in (*STATUSES, status)
            },
            check=home.settings.products.get(kind or ""),
            settings_file=home.settings_file,
            behind=[each["product"] for each in products_behind(db, head) if each["product"] in by_kind],
            latest=latest_periods(*days_covered(db)),
            areas=area_names(db, _SUGGESTED_AREAS),
            findings=chosen.findings(db, pager.window),
            pager=pager,
            overlay=overlay,
        )


def listing_csv(request: Request) -> Response:
    with published(request) as db:
        found = _lists(request, db)[1].findings(db)
    mending = [f"mending_{name}" for name in _CSV_OF_AN_EDIT]
    names = [*_CSV_OWN, *_CSV_FOUND, *_CSV_OF_AN_EDIT, *_CSV_MENDED, *mending, "dismissed_by"]
    return csv_of("findings.csv", names, map(_csv_row, found))


def finding(request: Request) -> Response:
    id = whole_number(request.path_params["id"])
    with published(request) as db:
        if not (found := FindingList("finding_id = $id", {"id": id}).findings(db)):
            raise HTTPException(404, f"The published copy has no finding {id}.")
        (own,), overlay = found, Overlay()
        _draw(overlay, id, own.kind, own.status, own.lon, own.lat, own.wkb)
        return page(
            request,
            "finding.html",
            finding=own,
            check=home_of(request).settings.products.get(own.kind),
            **_undoing(request, db, own.causes[0] if own.causes else None),
            dismissal=commands.dismiss(request, id, undo=own.status == "dismissed"),
            overlay=overlay,
        )


def findings_of(db: Database, subject: str, wanted: str | int) -> dict[str, Any]:
    """For the page of one of the `SUBJECTS`: its newest findings, their number, and the address of all."""
    own = FindingList().of(subject, wanted)
    total = own.counts(db).total()
    return {
        "newest": own.findings(db, f"LIMIT {_ON_OTHER_PAGES}") if total else [],
        "total": total,
        "address": _address({subject: label(int(wanted)) if subject == "feature" else wanted}),
    }


def _asked(request: Request) -> dict[str, str]:
    names = "kind", "status", "area", "from", "to", *SUBJECTS
    return {name: text for name in names if (text := request.query_params.get(name, "").strip())}


def _address(asked: dict[str, Any]) -> str:
    query = urlencode({name: value for name, value in asked.items() if value})
    return f"?{query}"


def _lists(request: Request, db: Database) -> tuple[FindingList, FindingList]:
    """The findings that were asked for: of any kind and status, and of those that were chosen."""
    asked = _asked(request)
    kinds, statuses, areas = ([asked[name]] if name in asked else [] for name in ("kind", "status", "area"))
    since, until = date_in(request, "from"), date_in(request, "to")
    if since and until and since > until:
        since, until = until, since
    try:
        checks_of(home_of(request), kinds)
        everything = FindingList(*Choice((), (*STATUSES, *NO_FINDINGS), areas, since, until).condition(db))
        for name in SUBJECTS.keys() & asked.keys():
            everything = everything.of(name, _subject(name, asked[name]))
        condition, parameters = Choice(kinds, statuses).condition(db)
    except (UsageError, BadInput) as error:
        raise HTTPException(400, f"{error.cause} {error.remedy}") from None
    both = f"{everything.condition} AND {condition}"
    return everything, replace(everything, condition=both, parameters=everything.parameters | parameters)


def _subject(name: str, text: str) -> str | int:
    if name == "feature":
        return parse_reference(text)
    return whole_number(text) if name in ("change_set", "osm_changeset") else text


def _undoing(request: Request, db: Database, edit: Edit | None) -> dict[str, Any]:
    """What has become of the edit, and the commands that would undo it."""
    if not edit:
        return {"fate": None, "commands": []}
    if not (target := edit.revert):
        return {"fate": None, "commands": commands.withdraw_if_standing(request, db, edit.change_set_id)}
    if edit.osm_changeset:
        fate = fate_of(db, BY_AUTHOR["osm_changeset"], {"wanted": edit.osm_changeset})
    else:
        which = {"id": edit.change_set_id, "key": parse_reference(edit.element)}
        fate = fate_of(db, "change_set_id = $id AND key = $key", which)
    return {"fate": fate, "commands": commands.revert_the_rest(request, fate, **target)}


def _draw(
    overlay: Overlay,
    finding_id: int,
    kind: str,
    status: str,
    lon: float | None,
    lat: float | None,
    wkb: bytes | None,
) -> None:
    """With a point as well, since a short road would not show from afar."""
    shape, point = shapely.from_wkb(wkb), None if lon is None or lat is None else shapely.Point(lon, lat)
    for each in (point,) if shape is None or shape.geom_type == "Point" else (shape, point):
        name = f"{words(kind)}, finding {finding_id}"
        overlay.add(finding_role(status), each, name=name, path=f"findings/{finding_id}")


def _csv_row(each: Finding) -> tuple[Any, ...]:
    cause, mending = (edits[0] if edits else None for edits in (each.causes, each.mended_by))
    parts = (
        (each, (*_CSV_OWN, *_CSV_FOUND)),
        (cause, _CSV_OF_AN_EDIT),
        (each, _CSV_MENDED),
        (mending, _CSV_OF_AN_EDIT),
        (each, ("dismissed_by",)),
    )
    return tuple(source and getattr(source, name) for source, names in parts for name in names)
