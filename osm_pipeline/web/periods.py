"""Ranges of days, as addresses give them."""

from contextlib import suppress
from datetime import date, timedelta

from starlette.exceptions import HTTPException
from starlette.requests import Request

from osm_pipeline.lineage.days import Days

LATEST = {"day": 1, "week": 7, "month": 30, "year": 365}
_YEARS = range(1970, 3000)


class Period(Days):
    @classmethod
    def ending(cls, end: date, days: int) -> "Period":
        return cls(end - timedelta(days - 1), end)

    def shifted(self, times: int) -> "Period":
        days = (self.end - self.start).days + 1
        return Period.ending(self.end + timedelta(days * times), days)

    @property
    def query(self) -> str:
        return f"from={self.start}&to={self.end}"


def latest_periods(data: Days, last_day: date) -> dict[str, Period]:
    """The data's last day, week and so on, each with all that stewards have changed since."""
    return {name: Period(Period.ending(data.end, days).start, last_day) for name, days in LATEST.items()}


def date_in(request: Request, name: str) -> date | None:
    if not (text := request.query_params.get(name)):
        return None
    with suppress(ValueError):
        if (day := date.fromisoformat(text)).year in _YEARS:
            return day
    raise HTTPException(400, f"{text!r} is no date of the map. Write `{name}` as in 2024-12-31.")
