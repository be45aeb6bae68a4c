"""Checks what callers give to `Pipeline`."""

import os
from collections.abc import Collection
from datetime import date, datetime
from numbers import Integral
from typing import Any

from osm_pipeline.errors import UsageError

Location = str | os.PathLike[str]
MAX_SEQUENCE = 999_999_999


def listed(texts: str | Collection[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else [*texts]


def valid_actor(actor: str | None) -> str | None:
    if actor is not None and not (isinstance(actor, str) and actor.strip()):
        raise UsageError(f"{actor!r} cannot be an actor.", "Give --actor a name, or leave it out.")
    return actor


def valid_day(day: date | str | None) -> date | None:
    try:
        day = date.fromisoformat(day.strip()) if isinstance(day, str) else day
    except ValueError:
        raise UsageError(f"{day!r} is no date.", "Write it as in 2024-12-31.") from None
    return day.date() if isinstance(day, datetime) else day


def valid_region(region: Location | None) -> str | None:
    if region is not None and not isinstance(region, str | os.PathLike):
        raise UsageError(
            f"{region!r} cannot be a region.", 'Give a path or a text, such as "7.40,43.72,7.44,43.75".'
        )
    return None if region is None else os.fspath(region)


def valid_sequence(sequence: int | None) -> int | None:
    if sequence is not None and not (isinstance(sequence, Integral) and 0 <= sequence <= MAX_SEQUENCE):
        raise UsageError(f"{sequence!r} is no sequence.", f"Give a whole number from 0 to {MAX_SEQUENCE:,}.")
    return None if sequence is None else int(sequence)  # it may be NumPy's, from a Reader's DataFrame


def valid_numbers(given: Any, what: str) -> list[int]:
    """They may be NumPy's, from a Reader's DataFrame."""
    numbers = [given] if isinstance(given, str) or not isinstance(given, Collection) else [*given]
    if bad := [each for each in numbers if not (isinstance(each, Integral) and 0 < int(each) < 2**63)]:
        raise UsageError(f"{bad[0]!r} cannot be the number of {what}.", "Give a whole number from 1 on.")
    return [*map(int, numbers)]


def valid_sequences(given: int | Collection[int] | None) -> list[int]:
    sequences = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
    return [each for each in map(valid_sequence, sequences) if each is not None]
