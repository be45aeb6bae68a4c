"""Reads a region's outline from a box, a GeoJSON file or a .poly file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.plurals import counted
from osm_pipeline._util.world import within_the_world
from osm_pipeline.errors import BadInput, UsageError

MOST_MB = 64
FORMS = "Give a .geojson or .poly file, a box as WEST,SOUTH,EAST,NORTH, or relation/ID."
_IN_DEGREES = "Save it in longitude and latitude, as `ogr2ogr -t_srs EPSG:4326` does."
_WGS84 = re.compile(r"(CRS:?84|EPSG\D[\d./]*?[:/]*\b(4326|4979))\Z", re.IGNORECASE)
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_BOX = re.compile(rf"[\[(]?\s*({_NUMBER}(?:[,\s]+{_NUMBER})*)\s*[\])]?")


def is_box(text: str) -> bool:
    """Whether it is a list of numbers, and so meant as a box."""
    return bool(_BOX.fullmatch(text.replace("\N{MINUS SIGN}", "-").strip()))


def read_box(text: str) -> BaseGeometry:
    """A box whose west is greater than its east crosses 180°."""
    sides = [float(each) for each in re.findall(_NUMBER, text.replace("\N{MINUS SIGN}", "-"))]
    remedy = "Write WEST,SOUTH,EAST,NORTH in degrees with decimal points, such as 7.40,43.72,7.44,43.75."
    if len(sides) != 4:
        raise UsageError(f"The box {text!r} has {counted(len(sides), 'number')}, and needs four.", remedy)
    west, south, east, north = sides
    if max(abs(south), abs(north)) > 90 or max(abs(west), abs(east)) > 360:
        raise UsageError(f"The box {text!r} is not in longitude and latitude.", remedy)
    if south >= north or west == east:
        raise UsageError(
            f"The box {text!r} is empty: it needs a width, and its south below its north.", remedy
        )
    if west > east and west - east < 180:
        raise UsageError(f"The box {text!r} has its west and east the wrong way round.", remedy)
    return within_the_world(shapely.box(west, south, east + 360 * (west > east), north))


def read_file(path: Path) -> BaseGeometry:
    """All the polygons in the file, as one valid geometry that is cut at 180°."""
    try:
        with path.open("rb") as stream:
            content = stream.read((MOST_MB << 20) + 1)
    except OSError as error:
        raise BadInput(f"Cannot read the region {path}: {error.strerror}.", FORMS) from None
    if len(content) > MOST_MB << 20:
        raise BadInput(f"The region {path} is over the limit of {MOST_MB} MB.", "Simplify its outline.")
    text = content.decode(json.detect_encoding(content), "replace").strip()
    if text.startswith("{") or (text and path.suffix.lower().endswith("json")):
        outline = _from_geojson(text, path)
    elif path.suffix.lower() == ".poly" or not text or text.upper().endswith("END"):
        outline = _from_poly(text, path)
    else:
        raise BadInput(
            f"The region {path} is neither GeoJSON nor a .poly file.", f"{FORMS} ogr2ogr converts."
        )
    if outline.is_empty:
        raise BadInput(
            f"The region {path} is empty: it holds no polygon.", "Draw an area, not a line or a point."
        )
    return outline


def _from_geojson(text: str, path: Path) -> BaseGeometry:
    try:
        polygons = [
            _polygon([np.array([(point[0], point[1]) for point in ring], float) for ring in rings], path)
            for rings in _polygons_in(json.loads(text), path)
            if rings
        ]
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        fault = f"{error.msg} at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else None
        raise BadInput(
            f"The region {path} is not valid GeoJSON: {fault or 'its objects or coordinates are malformed'}.",
            "Save it again from the program that made it.",
        ) from None
    return shapely.union_all(polygons)


def _polygons_in(thing: dict[str, Any], path: Path) -> Iterator[list[Any]]:
    """Points and lines are passed over, since an exported boundary often comes with its centre."""
    if crs := thing.get("crs"):
        properties = crs.get("properties") or {}
        name = str(properties.get("name") or properties.get("href") or f"EPSG:{properties.get('code')}")
        if not _WGS84.search(name):
            raise BadInput(f"The region {path} is in another coordinate system, {name!r}.", _IN_DEGREES)
    if thing["type"] == "Polygon":
        yield thing["coordinates"]
    elif thing["type"] == "MultiPolygon":
        yield from thing["coordinates"]
    for part in filter(
        None, [thing.get("geometry"), *thing.get("features", ()), *thing.get("geometries", ())]
    ):
        yield from _polygons_in(part, path)


def _from_poly(text: str, path: Path) -> BaseGeometry:
    """After a title come sections of points, each with a name and END. One named `!…` is taken away."""
    outline: BaseGeometry = shapely.Polygon()
    points: list[list[str]] = []
    name, is_closed, names_left = None, not text, 2
    for number, line in enumerate(text.splitlines(), start=1):
        words = line.split()
        if not words:
            continue
        is_end = line.strip().upper() == "END"
        if len(words) == 2 and all(re.fullmatch(_NUMBER, word) for word in words) and name is not None:
            points.append(words)
        elif is_end and points and name is not None:
            ring = _polygon([np.array(points, float)], path)
            outline, name, points = outline - ring if name.startswith("!") else outline | ring, None, []
            names_left = 1
        elif points or not (names_left or is_end):
            raise BadInput(
                f"The region {path} has neither a point nor END at line {number}.",
                "Write each point as a longitude and a latitude, with a space between them.",
            )
        else:  # the title, a section's name, or the last END
            name, is_closed, names_left = words[0], is_end, 1 if is_end else names_left - 1
    if not is_closed:
        raise BadInput(f"The region {path} is cut short.", "A .poly file ends with two lines that say END.")
    return outline


def _polygon(rings: list[Any], path: Path) -> BaseGeometry:
    points = np.concatenate(rings)
    if not (np.abs(points) <= (360, 90)).all():
        lon, lat = points[(~(np.abs(points) <= (360, 90))).any(axis=1)][0]
        raise BadInput(
            f"The region {path} has the point {lon:.10g} {lat:.10g}, which is no longitude and latitude. "
            "It is in another coordinate system, or has the two the wrong way round.",
            _IN_DEGREES,
        )
    shell, *holes = map(_unwrapped, rings)
    middle = (shell[:, 0].min() + shell[:, 0].max()) / 2
    holes = [hole - (360 * np.rint((hole[0, 0] - middle) / 360), 0) for hole in holes]
    polygon = shapely.Polygon(shell, holes) if min(map(len, rings)) >= 3 else None
    if polygon is None or not polygon.is_valid:
        why = "a ring has fewer than three points" if polygon is None else shapely.is_valid_reason(polygon)
        raise BadInput(
            f"The region {path} is not a valid polygon: {why}.",
            "Mend it there, with `ogr2ogr -makevalid` or QGIS's Fix geometries.",
        )
    return within_the_world(polygon)


def _unwrapped(ring: Any) -> Any:
    """An edge takes the shorter way round the world, unless it runs all the way from -180° to 180°."""
    steps = np.diff(ring[:, 0], prepend=ring[0, 0])
    turns = np.where((np.abs(steps) > 180) & (np.abs(steps) != 360), -np.sign(steps), 0)
    return ring + np.stack([360 * np.cumsum(turns), np.zeros(len(ring))], axis=1)
