"""How the templates write numbers, times and keys. Every result is plain text."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from osm_pipeline._util.plurals import counted
from osm_pipeline.model.keys import label
from osm_pipeline.web import wording


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}"


def moment(value: datetime | None) -> str:
    return "–" if value is None else f"{value.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def duration(seconds: float) -> str:
    for unit, size in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(value: datetime) -> str:
    seconds = (datetime.now(UTC) - value).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


_WORDING = wording.reason, wording.problem, wording.what_changed, wording.why_refreshed, wording.sentence
FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (number, counted, moment, duration, ago, label, wording.words, *_WORDING)
}
