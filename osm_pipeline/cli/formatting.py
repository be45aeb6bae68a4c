"""Prints text, tables, CSV and JSON. Strangers' text must not steer a terminal or a spreadsheet."""

import io
import json
import math
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from osm_pipeline._util.plurals import counted
from osm_pipeline._util.quoting import write_csv
from osm_pipeline.model.keys import MAX_ID

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(text: str = "", *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    printable = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(printable.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def one_line(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _as_text(value))
    return text.replace("\n", "\\n").replace("\t", "\\t")


def size_of_work(size: int, unit: str) -> str:
    return counted(size, unit.removesuffix("s"))


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2))


def print_table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    cells = [[one_line(value) for value in row] for row in [names, *rows]]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(names))]
    numeric = [
        any(isinstance(row[column], int | float | Decimal) for row in rows) for column in range(len(names))
    ]
    lines = []
    for row in [cells[0], ["-" * min(width, 60) for width in widths], *cells[1:]]:
        pads = (" " * (min(width, 60) - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            pad + cell if right else cell + pad for cell, pad, right in zip(row, pads, numeric, strict=True)
        )
        lines.append("  ".join(padded).rstrip())
    say("\n".join(lines))


def print_csv(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    flat = ([_as_text(v) if isinstance(v, dict | list | tuple | bytes) else v for v in row] for row in rows)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write_csv(sys.stdout, names, flat)


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(_plain(value), ensure_ascii=False)
    if isinstance(value, bool):
        return str(value).lower()
    return value.hex() if isinstance(value, bytes) else str(value)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int):
        return str(value) if abs(value) > MAX_ID else value  # JavaScript would round it
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None else _as_text(value)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )
