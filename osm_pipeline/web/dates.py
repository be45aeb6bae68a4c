"""The page that shows how the map changed between two dates."""

from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.checks import damage_between
from osm_pipeline.lineage.days import EDITED_THEN, Days, days_covered
from osm_pipeline.lineage.listings import osm_changesets_where
from osm_pipeline.stewardship.cases import cases_holding
from osm_pipeline.store.database import Database
from osm_pipeline.web.changed_features import ChangedFeatures
from osm_pipeline.web.periods import LATEST, Period, date_in, latest_periods
from osm_pipeline.web.rendering import PAGE_ROWS, home_of, page, published


def changes(request: Request) -> Response:
    with published(request) as db:
        known, latest, period = _asked_for(request, db)
        changed, which = ChangedFeatures.on_days(db, period), period.parameters
        first, last = changed.parameters["first"], changed.parameters["last"]
        return page(
            request,
            "changes.html",
            known=known,
            period=period,
            latest=latest,
            change_sets=period.change_sets(db),
            osm_changesets=osm_changesets_where(db, EDITED_THEN, which, PAGE_ROWS),
            cases=cases_holding(db, home_of(request), EDITED_THEN, which, f"LIMIT {PAGE_ROWS}"),
            damage=damage_between(db, first, last) if first <= last else None,
            **changed.listing(request, db),
        )


def changes_csv(request: Request) -> Response:
    with published(request) as db:
        *_, period = _asked_for(request, db)
        return ChangedFeatures.on_days(db, period).csv(db, f"changes-{period.start}-to-{period.end}.csv")


def _asked_for(request: Request, db: Database) -> tuple[Days, dict[str, Period], Period]:
    """The days of the data, its latest periods, and the days asked for."""
    known, last_day = days_covered(db)
    latest, start, end = latest_periods(known, last_day), date_in(request, "from"), date_in(request, "to")
    if start:
        return known, latest, Period(*sorted((start, end or max(last_day, start))))
    return known, latest, Period.ending(end, LATEST["week"]) if end else latest["week"]
