"""The ways in which a region can be given, and the mistakes in them."""

import json

import numpy as np
import pytest
import shapely

from osm_pipeline.config.home import Home
from osm_pipeline.errors import PipelineError
from osm_pipeline.features import measures
from osm_pipeline.region import widening
from osm_pipeline.region.request import RegionRequest
from osm_pipeline.region.widening import widened
from osm_pipeline.region.zones import Zones
from osm_pipeline.sources.files import outline as outlines

SHELL, HOLE = [[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]], [[1, 1], [2, 1], [2, 2], [1, 2], [1, 1]]
ISLAND = [[6, 0], [7, 0], [7, 1], [6, 0]]
EXPECTED = shapely.MultiPolygon([(SHELL, [HOLE]), (ISLAND, [])])
MULTI = {"type": "MultiPolygon", "coordinates": [[SHELL, HOLE], [ISLAND]]}
ACROSS = shapely.box(178, -18, 180, -16) | shapely.box(-180, -18, -179, -16)


def feature(geometry):
    return {"type": "Feature", "properties": {"name": "Città"}, "geometry": geometry}


def polygon(*rings):
    return {"type": "Polygon", "coordinates": rings}


def with_crs(name):
    return json.dumps({**MULTI, "crs": {"type": "name", "properties": {"name": name}}})


def poly(**sections):
    lines = ["Città 2"]
    for name, ring in sections.items():
        lines += [name.replace("hole", "!2"), *(f"\t{lon:.7E}   {lat:.7E}" for lon, lat in ring), "END"]
    return "\n".join([*lines, "END", ""])


def read(tmp_path, content, name="region.geojson"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return RegionRequest.read(Home(tmp_path), str(tmp_path / name), None).outline


POLY = poly(first=SHELL, hole=HOLE, island=ISLAND[:-1])
COLLECTION = {
    "type": "FeatureCollection",
    "features": [
        feature(polygon(SHELL, HOLE)),
        feature({"type": "Point", "coordinates": [9, 9]}),
        feature(None),
        feature({"type": "GeometryCollection", "geometries": [polygon([[*each, 5] for each in ISLAND])]}),
        feature(polygon([[3, 3], [4, 3], [4, 4], [3, 3]])),
    ],
}


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.geojson", json.dumps(MULTI)),
        ("a.json", json.dumps(feature(MULTI), ensure_ascii=False).encode("utf-8-sig")),
        ("a.GEOJSON", json.dumps(COLLECTION, indent=2, ensure_ascii=False).encode("utf-16")),
        ("a.txt", json.dumps(feature(MULTI), ensure_ascii=False).encode("latin-1")),
        ("a.geojson", with_crs("urn:ogc:def:crs:OGC:1.3:CRS84")),
        ("a.geojson", with_crs("urn:ogc:def:crs:EPSG::4326")),
        ("a.geojson", with_crs("EPSG:4326")),
        ("a.poly", POLY),
        ("a.poly", POLY.replace("\n", "\r\n\r\n").lower().encode("utf-8-sig")),
        ("a.poly.txt", POLY.encode("cp1252")),
    ],
    ids=range(10),
)
def test_files_as_people_save_them_give_the_same_outline(tmp_path, name, content):
    assert read(tmp_path, content, name).equals(EXPECTED)


@pytest.mark.parametrize(
    "text", ["-1,2,3.5,4", " -1, 2, 3.50, 4 ", "[-1 2 3.5 4]", "\N{MINUS SIGN}1,2,35e-1,4"]
)
def test_a_box_as_people_type_it(tmp_path, text):
    assert RegionRequest.read(Home(tmp_path), text, None).outline.equals(shapely.box(-1, 2, 3.5, 4))


@pytest.mark.parametrize("text", ["relation/7", "r7", "https://www.openstreetmap.org/relation/7#map=9/42/1"])
def test_a_relation_as_people_paste_it(tmp_path, text):
    assert RegionRequest.read(Home(tmp_path), text, None).relation == 73


@pytest.mark.parametrize("east", [181, -179])
def test_a_region_may_cross_180_degrees(tmp_path, east):
    ring = [[178, -18], [east, -18], [east, -16], [178, -16], [178, -18]]
    assert outlines.read_box(f"178,-18,{east},-16").equals(ACROSS)
    assert read(tmp_path, json.dumps(polygon(ring))).equals(ACROSS)
    hole = [[-179.8, -17], [-179.4, -17], [-179.4, -16.5]]
    assert read(tmp_path, json.dumps(polygon(ring, hole))).area == pytest.approx(5.9)


def test_a_band_round_the_world_is_not_taken_to_cross(tmp_path):
    band = shapely.box(-180, 0, 180, 10)
    assert read(tmp_path, shapely.to_geojson(band)).equals(band)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.geojson", "", "is empty"),
        ("a.geojson", '{"type": "FeatureCollection", "features": []}', "is empty"),
        ("a.geojson", json.dumps({"type": "LineString", "coordinates": SHELL}), "holds no polygon"),
        ("a.geojson", json.dumps(MULTI)[:-9], "not valid GeoJSON: .* at line 1"),
        ("a.geojson", "[1, 2]", "not valid GeoJSON"),
        ("a.geojson", json.dumps(polygon([1, 2, 3])), "not valid GeoJSON"),
        ("a.geojson", json.dumps(polygon([[1], [2], [3]])), "not valid GeoJSON"),
        ("a.geojson", json.dumps(polygon([[0, 0], [2, 2], [2, 0], [0, 2]])), r"Self-intersection\[1 1\]"),
        ("a.geojson", json.dumps(polygon([[0, 0], [2, 2]])), "fewer than three points"),
        ("a.geojson", with_crs("urn:ogc:def:crs:EPSG::3857"), "another coordinate system, '.*3857'"),
        ("a.geojson", with_crs("EPSG:24326"), "another coordinate system"),
        ("a.geojson", json.dumps(polygon([[166e3, 5e6], [17e4, 5e6], [17e4, 6e6]])), "another coordinate"),
        ("a.geojson", json.dumps(polygon([[35, 139], [36, 139], [36, 140]])), "wrong way round"),
        ("a.poly", POLY.removesuffix("END\n"), "cut short"),
        ("a.poly", POLY[:80], "cut short|line 5"),
        ("a.poly", POLY.replace("4.0000000E+00", "4,0"), "line 4"),
        ("a.poly", POLY.replace("0.0000000E+00   0.0000000E+00", "0,0 0,0", 1), "line 3"),
        ("a.shp", b"\0\0\x27\x0a" + bytes(99), "neither GeoJSON nor a .poly"),
    ],
    ids=range(18),
)
def test_a_bad_file_is_explained(tmp_path, name, content, message):
    with pytest.raises(PipelineError, match=message) as caught:
        read(tmp_path, content, name)
    assert name in caught.value.cause and caught.value.exit_code == 3


@pytest.mark.parametrize(
    "slip", [[[2, 4], [2.1, 4]], [[2, 4], [2, 5], [2, 4]], [[2, 4], [2.01, 4.01], [1.99, 4.01], [2.01, 4]]]
)
def test_a_spike_or_a_tiny_loop_is_no_reason_to_refuse(tmp_path, slip):
    ring = [*SHELL[:3], *slip, *SHELL[3:]]
    for outline in (read(tmp_path, poly(first=ring), "a.poly"), read(tmp_path, json.dumps(polygon(ring)))):
        assert outline.is_valid and (outline ^ shapely.Polygon(SHELL)).area < 0.02


def test_a_hole_takes_away_only_from_the_sections_before_it(tmp_path):
    islet = [[1.2, 1.2], [1.4, 1.2], [1.4, 1.4]]
    found = read(tmp_path, poly(first=SHELL, hole=HOLE, islet=islet), "a.poly")
    assert found.equals(shapely.MultiPolygon([(SHELL, [HOLE]), (islet, [])]))


def zigzag(points, slant=0):
    up = np.arange(points) % 2
    return [*np.c_[np.linspace(0, 0.1, points) + slant * up, 0.01 + up / 10].tolist(), [0.1, 0], [0, 0]]


def test_a_tangle_and_too_many_rings_are_refused(tmp_path, monkeypatch):
    for ring in (np.random.default_rng(1).random((2000, 2)).tolist(), zigzag(20_000, slant=1)):
        with pytest.raises(PipelineError, match="too tangled"):
            read(tmp_path, json.dumps(polygon(ring)))
    monkeypatch.setattr(outlines, "MOST_RINGS", 2)
    with pytest.raises(PipelineError, match="3 rings, over the limit of 2"):
        read(tmp_path, POLY, "a.poly")


@pytest.mark.parametrize("most_edges, most_km", [(10_000, 2.15), (200, 3)])
def test_an_intricate_outline_is_widened_by_at_least_the_buffer(monkeypatch, most_edges, most_km):
    monkeypatch.setattr(widening, "_MOST_EDGES", most_edges)
    lake, islet = shapely.box(1.1, 0.1, 1.4, 0.4), shapely.box(2, 0, 2.00001, 0.00001)
    outline = shapely.Polygon(zigzag(2000)) | (shapely.box(1, 0, 1.5, 0.5) - lake) | islet
    points = shapely.points(np.random.default_rng(1).uniform((-0.05, -0.05), (2.05, 0.55), (3000, 2)))
    points = np.append(points, shapely.Point(2.0178, 0))
    km, is_in = shapely.distance(outline, points) * 111, shapely.intersects(widened(outline, 2), points)
    assert is_in[km <= 2].all() and not is_in[km > most_km].any()


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(outlines, "MOST_MB", 1)
    with pytest.raises(PipelineError, match="over the limit of 1 MB"):
        read(tmp_path, json.dumps(MULTI) + " " * (1 << 20))


@pytest.mark.parametrize(
    "text, buffer_km, message",
    [
        (" ", None, "is empty"),
        ("1,2,3", None, "has 3 numbers"),
        ("1,5,42,4,1,6,42,6", None, "has 8 numbers.*\n.*decimal points"),
        ("1,2,1,3", None, "is empty"),
        ("1,3,2,2", None, "south below its north"),
        ("2,2,1,3", None, "west and east the wrong way round"),
        ("166000,5200000,170000,5300000", None, "not in longitude and latitude"),
        ("2804753", None, "Did you mean relation/2804753"),
        ("way/5", None, "no relation"),
        ("Andorra la Vella", None, "Cannot read the region.*\n.*relation/ID"),
        ("1,2,3,4", -1, "buffer of -1 km"),
        ("1,2,3,4", float("nan"), "buffer of nan km"),
    ],
)
def test_a_bad_region_or_buffer_is_explained(tmp_path, text, buffer_km, message):
    with pytest.raises(PipelineError, match=message):
        RegionRequest.read(Home(tmp_path), text, buffer_km)


@pytest.mark.parametrize("lat", [0, 45, -78])
def test_the_buffer_is_as_wide_as_asked_at_any_latitude(lat):
    west, south, east, north = widened(shapely.box(10, lat, 10.1, lat + 0.1), 2).bounds
    ends = [[(west, lat), (10, lat)], [(10.1, lat + 0.1), (east, lat + 0.1)], [(10, south), (10, lat)]]
    ends.append([(10, lat + 0.1), (10, north)])
    metres = measures.lengths(shapely.get_coordinates(shapely.linestrings(ends)), 2 * np.arange(5))
    assert (metres >= 2000).all() and (metres < 2150).all()


def test_the_buffer_reaches_across_180_degrees():
    zones = Zones.around("", 2, shapely.box(179.9, 0, 180, 0.1))
    assert shapely.intersects_xy(zones.buffer, [-179.99, -179.9], 0.05).tolist() == [True, False]
