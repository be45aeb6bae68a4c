"""The values of XML attributes. Each function gives None for text that is no such value."""

import re
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal

from osm_pipeline.model.elements import UNITS_PER_DEGREE

_INTEGER = re.compile(r"\s*[+-]?\d{1,30}\s*", re.ASCII)
_DECIMAL = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?\s*", re.ASCII)
_UNIT = Decimal(1) / UNITS_PER_DEGREE


def integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def version(text: str) -> int | None:
    return _counter(text, 2**31)


def changeset(text: str) -> int | None:
    return _counter(text, 2**63)


def _counter(text: str, limit: int) -> int | None:
    """Some programs write -1 for "none", which is 0 here."""
    number = integer(text)
    return max(number, 0) if number is not None and -1 <= number < limit else None


def timestamp(text: str) -> datetime | None:
    """In whole seconds. A time without a zone is in UTC, as all of OSM's are."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC, microsecond=0).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def location(attributes: dict[str, str]) -> tuple[int, int] | None:
    x, y = _units(attributes.get("lon", ""), 180), _units(attributes.get("lat", ""), 90)
    return None if x is None or y is None else (x, y)


def _units(text: str, limit: int) -> int | None:
    """Rounded as osmium rounds, which a float cannot promise."""
    if not _DECIMAL.fullmatch(text) or abs(float(text)) > limit + 1:
        return None
    units = int(Decimal(text).quantize(_UNIT, ROUND_HALF_UP) * UNITS_PER_DEGREE)
    return units if abs(units) <= limit * UNITS_PER_DEGREE else None
