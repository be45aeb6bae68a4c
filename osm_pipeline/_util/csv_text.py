"""CSV in which text stays text when a spreadsheet opens it."""

import csv
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, TextIO


def write_csv(stream: TextIO, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    csv.writer(stream).writerows([_defused(value) for value in row] for row in chain([names], rows))


def _defused(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(tuple("=+-@"))
    ):
        return f"'{value}"
    return value
