"""The page that shows how the map changed between two dates."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.checks import damage_between
from osm_pipeline.lineage.listings import change_sets_between, days_covered
from osm_pipeline.store.database import Database
from osm_pipeline.web.changed_features import ChangedFeatures
from osm_pipeline.web.rendering import page, published

_LATEST = {"day": 1, "week": 7, "month": 30, "year": 365}
_YEARS = range(1970, 3000)


@dataclass(frozen=True)
class Period:
    """Whole days in UTC, with both ends included."""

    start: date
    end: date

    @classmethod
    def ending(cls, end: date, days: int) -> "Period":
        return cls(end - timedelta(days - 1), end)

    def shifted(self, times: int) -> "Period":
        days = (self.end - self.start).days + 1
        return Period.ending(self.end + timedelta(days * times), days)

    @property
    def query(self) -> str:
        return f"from={self.start}&to={self.end}"


def changes(request: Request) -> Response:
    with published(request) as db:
        known, period, first, last = _asked_for(request, db)
        return page(
            request,
            "changes.html",
            known=known,
            period=period,
            latest={name: Period.ending(known.end, days) for name, days in _LATEST.items()},
            first=first,
            last=last,
            damage=damage_between(db, first, last) if first <= last else None,
            **ChangedFeatures.over(first, last).listing(request, db),
        )


def changes_csv(request: Request) -> Response:
    with published(request) as db:
        _, period, first, last = _asked_for(request, db)
        return ChangedFeatures.over(first, last).csv(db, f"changes-{period.start}-to-{period.end}.csv")


def _asked_for(request: Request, db: Database) -> tuple[Period, Period, int, int]:
    """The days that the store covers, those asked for, and the first and last change set of those."""
    known = Period(*days_covered(db))
    start = _date(request, "from")
    end = _date(request, "to") or max(known.end, start or known.end)
    period = Period(*sorted((start, end))) if start else Period.ending(end, _LATEST["week"])
    first, last = change_sets_between(db, period.start, period.end)
    return known, period, first, last


def _date(request: Request, name: str) -> date | None:
    if not (text := request.query_params.get(name)):
        return None
    with suppress(ValueError):
        if (day := date.fromisoformat(text)).year in _YEARS:
            return day
    raise HTTPException(400, f"{text!r} is no date of the map. Write `{name}` as in 2024-12-31.")
