"""Reads a region's outline from a box, a GeoJSON file or a .poly file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from osm_pipeline._util.plurals import counted
from osm_pipeline._util.world import within_the_world
from osm_pipeline.errors import BadInput, UsageError

MOST_MB, MOST_RINGS = 64, 20_000
# Checking and joining polygons takes time for each pair of edges whose boxes overlap, and more if they cross.
_MOST_OVERLAPS, _MOST_CROSSINGS, _SAMPLED_EDGES = 20_000_000, 20_000, 100
_SLIP = 0.01  # of a polygon's area; where its two readings differ by more, the user must choose
_SIMPLIFY = "Draw a simpler outline round it, or give a box or relation/ID."
FORMS = "Give a .geojson or .poly file, a box as WEST,SOUTH,EAST,NORTH, or relation/ID."
_IN_DEGREES = "Save it in longitude and latitude, as `ogr2ogr -t_srs EPSG:4326` does."
_WGS84 = re.compile(r"(CRS:?84|EPSG\D[\d./]*?[:/]*\b(4326|4979))\Z", re.IGNORECASE)
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_POINT = re.compile(rf"\s*{_NUMBER}\s+{_NUMBER}\s*")
_BOX = re.compile(rf"[\[(]?\s*({_NUMBER}(?:[,\s]+{_NUMBER})*)\s*[\])]?")


class _Polygon(NamedTuple):
    rings: list[Any]
    is_taken_away: bool = False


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
        raise BadInput(f"The region {path} is over the limit of {MOST_MB} MB.", _SIMPLIFY)
    text = content.decode(json.detect_encoding(content), "replace").strip()
    if text.startswith("{") or (text and path.suffix.lower().endswith("json")):
        polygons = _from_geojson(text, path)
    elif path.suffix.lower() == ".poly" or not text or text.upper().endswith("END"):
        polygons = _from_poly(text, path)
    else:
        raise BadInput(
            f"The region {path} is neither GeoJSON nor a .poly file.", f"{FORMS} ogr2ogr converts."
        )
    if (outline := _joined(polygons, path)).is_empty:
        raise BadInput(
            f"The region {path} is empty: it holds no polygon.", "Draw an area, not a line or a point."
        )
    return outline


def _from_geojson(text: str, path: Path) -> list[_Polygon]:
    try:
        return [
            _Polygon([np.array([(point[0], point[1]) for point in ring], float) for ring in rings])
            for rings in _polygons_in(json.loads(text), path)
            if rings
        ]
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        fault = f"{error.msg} at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else None
        raise BadInput(
            f"The region {path} is not valid GeoJSON: {fault or 'its objects or coordinates are malformed'}.",
            "Save it again from the program that made it.",
        ) from None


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


def _from_poly(text: str, path: Path) -> list[_Polygon]:
    """After a title come sections of points, each with a name and END. One named `!…` is taken away."""
    polygons = []
    points: list[str] = []
    name, is_closed, names_left = None, not text, 2
    for number, line in enumerate(text.splitlines(), start=1):
        words = line.split()
        if not words:
            continue
        is_end = line.strip().upper() == "END"
        if name is not None and _POINT.fullmatch(line):
            points += words
        elif is_end and points and name is not None:
            polygons.append(_Polygon([np.array(points, float).reshape(-1, 2)], name.startswith("!")))
            name, points, names_left = None, [], 1
        elif points or not (names_left or is_end):
            raise BadInput(
                f"The region {path} has neither a point nor END at line {number}.",
                "Write each point as a longitude and a latitude, with a space between them.",
            )
        else:  # the title, a section's name, or the last END
            name, is_closed, names_left = words[0], is_end, 1 if is_end else names_left - 1
    if not is_closed:
        raise BadInput(f"The region {path} is cut short.", "A .poly file ends with two lines that say END.")
    return polygons


def _joined(polygons: list[_Polygon], path: Path) -> BaseGeometry:
    if (rings := sum(len(each.rings) for each in polygons)) > MOST_RINGS:
        raise BadInput(f"The region {path} has {rings:,} rings, over the limit of {MOST_RINGS:,}.", _SIMPLIFY)
    if not polygons:
        return shapely.Polygon()
    shapes = np.array([_as_drawn(each.rings, path) for each in polygons])
    _refuse_if_tangled(shapes, path)
    for row in np.flatnonzero(~shapely.is_valid(shapes)):
        shapes[row] = _without_slips(shapes[row], path)
    # A hole takes away only from the sections before it, so each shape loses the later holes that it meets.
    are_holes = np.array([each.is_taken_away for each in polygons])
    shapes, holes = np.array([*map(within_the_world, shapes)]), np.flatnonzero(are_holes)
    tree, cuts = shapely.STRtree(shapes[holes]), 0
    for row in np.flatnonzero(~are_holes) if len(holes) else ():
        met = holes[tree.query(shapes[row])]
        if (cuts := cuts + int((met > row).sum())) > 2 * MOST_RINGS:
            raise _tangled(path, "holes lie within")
        shapes[row] -= shapely.union_all(shapes[met[met > row]])
    return shapely.disjoint_subset_union_all(shapes[~are_holes])


def _refuse_if_tangled(shapes: Any, path: Path) -> None:
    """It estimates from a sample of the edges, since counting would take as long as the work itself."""
    points, rings = shapely.get_coordinates(shapely.get_rings(shapes), return_index=True)
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)[rings[1:] == rings[:-1]])
    tree, overlaps, crossings = shapely.STRtree(edges), [], 0
    sample = np.random.default_rng(0).permutation(edges)[:_SAMPLED_EDGES]
    share = len(edges) / len(sample) / 2
    for edge in sample:
        overlaps.append(len(near := edges[tree.query(edge)]))
        if share * (sum(overlaps) - max(overlaps)) > _MOST_OVERLAPS:  # one long edge does no harm
            raise _tangled(path, "edges run close beside")
        if share * (crossings := crossings + shapely.crosses(edge, near).sum()) > _MOST_CROSSINGS:
            raise _tangled(path, "edges cross")


def _tangled(path: Path, how: str) -> BadInput:
    return BadInput(f"The region {path} is too tangled: too many of its {how} each other.", _SIMPLIFY)


def _without_slips(polygon: BaseGeometry, path: Path) -> BaseGeometry:
    """Drops spikes and tiny loops, which outlines that were drawn by hand often have."""
    mended = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    if abs(mended.area - polygon.area) >= _SLIP * mended.area:
        raise _invalid(path, shapely.is_valid_reason(polygon))
    return mended


def _invalid(path: Path, why: str) -> BadInput:
    return BadInput(
        f"The region {path} is not a valid polygon: {why}.",
        "Change the points there, so that each ring goes round its area once, in order, without crossing.",
    )


def _as_drawn(rings: list[Any], path: Path) -> BaseGeometry:
    if min(map(len, rings)) < 3:
        raise _invalid(path, "a ring has fewer than three points")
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
    return shapely.Polygon(shell, holes)


def _unwrapped(ring: Any) -> Any:
    """An edge takes the shorter way round the world, unless it runs all the way from -180° to 180°."""
    steps = np.diff(ring[:, 0], prepend=ring[0, 0])
    turns = np.where((np.abs(steps) > 180) & (np.abs(steps) != 360), -np.sign(steps), 0)
    return ring + np.stack([360 * np.cumsum(turns), np.zeros(len(ring))], axis=1)
