"""Reads a CSV file as people save it: with any usual separator, and with shapes as WKT or as columns."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from osm_pipeline._util.arrays import Objects, to_numpy
from osm_pipeline.config.toml_file import read_text
from osm_pipeline.errors import BadInput

_SEPARATORS = ",;\t|"
_WKT = ("wkt", "geom", "geometry", "the_geom")
_LONGITUDE, _LATITUDE = ("lon", "lng", "long", "longitude"), ("lat", "latitude")
_WHOLE = r"-?(0|[1-9]\d{0,17})"  # a leading zero marks a code, which stays text
_AGAIN = "Mend that line, or save the file again."


def read_csv(file: Path, origin: Path, has_crs: bool) -> tuple[pa.Table, Objects | None]:
    try:
        text = read_text(file)
    except BadInput as error:
        raise BadInput(error.cause.replace(str(file), str(origin)), error.remedy) from None
    text = re.sub(r"\A\s*(sep=.\n)?", "", text)  # Excel's own note of the separator
    separator = max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", text[:65536]).partition("\n")[0].count)
    header, *rows = _rows_of(text, separator, origin)
    columns = [pa.array([row[place] or None for row in rows], pa.string()) for place in range(len(header))]
    kept = [
        (name, column)
        for name, column in zip(header, columns, strict=True)
        if name or column.null_count < len(column)
    ]
    if not all(name for name, _ in kept[1:]):  # pandas gives its index no name
        raise BadInput(
            f"{origin} has a column without a name in its first line.",
            "Name each column there, and remove any title above those names.",
        )
    typed = [_typed(column, separator, f"{origin}: the column {name}") for name, column in kept]
    table = pa.table(typed, [name or "column_1" for name, _ in kept])
    return _with_shapes(table, origin, has_crs)


def _rows_of(text: str, separator: str, origin: Path) -> list[list[str]]:
    """Without the empty ones, which spreadsheets leave at the end."""
    if "\0" in text:
        raise BadInput(f"{origin} is no text in UTF-8.", "Save it as CSV in UTF-8.")
    csv.field_size_limit(1 << 30)
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    rows: list[list[str]] = []
    try:
        for row in ([value.strip() for value in each] for each in reader):
            if any(row) and rows and (len(row) < len(rows[0]) or any(row[len(rows[0]) :])):
                fault = f"line {reader.line_num} has {len(row)} values, where the heading has {len(rows[0])}"
                raise BadInput(f"{origin} is cut short or damaged: {fault}.", _AGAIN)
            rows += [row] * any(row)
    except csv.Error as error:
        raise BadInput(
            f"{origin} is cut short or damaged at line {reader.line_num}: {error}.", _AGAIN
        ) from None
    if not rows:
        raise BadInput(f"{origin} is empty.", "Give it a line with the names of its columns.")
    return rows


def _typed(column: pa.Array, separator: str, place: str) -> pa.Array:
    """A column stays text unless all of its values have one other type."""

    def all_match(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(column, f"^({pattern})$", ignore_case=True)).as_py())

    readings = []
    for mark, between in ((".", ","), (",", "."))[: 1 if separator == "," else 2]:
        gap = f"[{between}\u00a0\u202f]"
        if all_match(rf"({_WHOLE}|-?[1-9]\d{{0,2}}({gap}\d{{3}}){{1,5}})([{mark}]\d+)?(e[-+]\d+)?"):
            readings.append(pc.replace_substring(pc.replace_substring_regex(column, gap, ""), mark, "."))
    if not readings:
        return column.cast(pa.bool_()) if all_match("true|false") else column
    if readings[0] != readings[-1] and (separator == ";" or readings[0] != column):
        value = column.filter(pc.not_equal(*readings))[0]
        raise BadInput(
            f"{place} has {value}, which may be a fraction or thousands.",
            "Save it with commas between the columns, and points as decimal marks.",
        )
    column = pc.replace_substring_regex(readings[0], r"\.0+$", "")
    return column.cast(pa.int64() if all_match(_WHOLE) else pa.float64())


def _with_shapes(table: pa.Table, origin: Path, has_crs: bool) -> tuple[pa.Table, Objects | None]:
    def named(choices: tuple[str, ...]) -> str | None:
        return next((name for name in table.column_names if name.lower() in choices), None)

    if len({*map(str.lower, table.column_names)}) < table.num_columns:
        return table, None  # the caller refuses it
    if wkt := named(_WKT):
        try:
            return table.drop_columns(wkt), shapely.from_wkt(table[wkt].cast(pa.string()).to_numpy())
        except shapely.errors.GEOSException as error:
            raise BadInput(
                f"{origin}: the column {wkt} is not all WKT: {error}.", "Mend it, or rename it."
            ) from None
    x, y = named(_LONGITUDE + ("x", "easting") * has_crs), named(_LATITUDE + ("y", "northing") * has_crs)
    if not (x and y):
        return table, None
    try:
        xs, ys = (to_numpy(table[name].cast(pa.float64()), np.nan) for name in (x, y))
    except pa.ArrowInvalid as error:
        raise BadInput(
            f"{origin}: {x} and {y} are not all numbers: {error}.", "Mend them, or rename them."
        ) from None
    return table, np.where(np.isnan(xs + ys), np.array(None), np.asarray(shapely.points(xs, ys)))
