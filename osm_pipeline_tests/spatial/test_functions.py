import json
import subprocess
import sys

import pytest
import shapely
from pyproj import Geod

from osm_pipeline import PipelineError, Reader
from osm_pipeline.spatial.declarations import FUNCTIONS
from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.products.outputs import in_order, polygon
from osm_pipeline_tests.test_manual import ROOT

pytestmark = pytest.mark.slow

GEOD = Geod(ellps="WGS84")


@pytest.fixture
def reader(town):
    town.configure("tiles.enabled = false")
    town.load(
        *in_order("n1 v1 Tshop=tea,name=Leaf x10.005 y50.005", *polygon(1, "building=yes", 10, 50, 0.01))
    )
    run(town.home, "refresh")
    with Reader(town.home.path) as reader:
        yield reader


def value(reader, expression):
    return reader.sql(f"SELECT {expression} FROM (SELECT geom AS house FROM class_building)").iloc[0, 0]


def test_each_function_takes_nulls_and_empty_shapes_and_is_in_the_manual(reader):
    given = {"GEOMETRY": "geom", "GEOMETRY[]": "[geom]", "DOUBLE": "0.001", "VARCHAR": "'4326'"}
    of_lines = (
        "PointN",
        "StartPoint",
        "LineSubstring",
        "LineInterpolatePoint",
        "LineLocatePoint",
        "ClosestPoint",
    )
    shapes = "(VALUES (NULL), ('POINT EMPTY'), ('POINT (1 2)')) AS t(wkt), (SELECT wkt::GEOMETRY AS geom)"
    manual = (ROOT / "docs" / "spatial.md").read_text()
    for each in FUNCTIONS:
        if each.name not in ("ST_UnionList", "ST_Reproject"):  # these serve macros
            assert f"`{each.name}" in manual
        if each.name[3:] in of_lines:  # an empty shape gives no result here; see test_edge_cases.py
            continue
        call = f"{each.name}({', '.join(given[kind] for kind in each.parameters.values())})"
        unknown = reader.sql(
            f"SELECT {call} IS NULL AS unknown FROM {shapes} ORDER BY wkt NULLS FIRST"
        ).unknown
        assert (unknown[0], unknown[1]) == ("geom" in call, False), call


@pytest.mark.parametrize("lon, lat", [(0, 0), (10, 50), (179.9999, -17), (-60, 85), (30, -89.9)])
def test_metres_are_metres_anywhere(reader, lon, lat):
    point, (x, y, _) = f"ST_Point({lon}, {lat})", GEOD.fwd(lon, lat, 70, 9000)
    assert value(reader, f"ST_Distance_m({point}, ST_Point({x}, {y}))") == pytest.approx(9000, rel=1e-4)
    assert value(reader, f"ST_Area_m2(ST_Buffer_m({point}, 100))") == pytest.approx(31_416, rel=1e-3)
    assert [value(reader, f"ST_DWithin_m({point}, ST_Point({x}, {y}), {m})") for m in (8990, 9010)] == [
        False,
        True,
    ]


def test_measures_agree_with_the_stored_ones(reader):
    (row,) = reader.sql("SELECT area_m2, ST_Area_m2(geom), ST_Length_m(geom) FROM class_building").to_numpy()
    assert (row[1], row[2]) == (pytest.approx(row[0]), 0)
    assert value(reader, "ST_Length_m(ST_Boundary(house))") == pytest.approx(3658, rel=1e-3)


@pytest.mark.parametrize(
    "expression, remedy",
    [
        ("ST_Distance(house, house)", "ST_Distance_m"),
        ("ST_DWithin(house, house, 100)", "ST_DWithin_m"),
        ("ST_Buffer(house, 100)", "ST_Buffer_m"),
        ("ST_Length(house)", "ST_Length_m"),
        ("ST_Area(house)", "ST_Area_m2"),
        ("ST_Simplify(house, 5)", "ST_Simplify_m"),
        ("ST_Area_m2(ST_Transform(house, 3857))", "Leave out ST_Transform"),
        ("ST_Transform(ST_Transform(house, 3857), 4326)", "Name their system"),
        ("ST_SetSRID(house, 3857)", "no SRID"),
        ("ST_Voronoi(house)", "lists those there are"),
        ("ST_Azimuth(house, house)", "lists those there are"),
        ("(SELECT 1 FROM all_shop, nearby(all_shop, all_shop, 1))", "Write 'all_shop' in quotes"),
        ("(SELECT 1 FROM nearby(all_shop, dim_area, 1))", "needs feature_key and geom"),
        ("ST_X(house)", "ST_PointOnSurface"),
        ("ST_Transform(house, 'nowhere')", "nowhere"),
    ],
)
def test_nothing_answers_in_the_wrong_unit(reader, expression, remedy):
    with pytest.raises(PipelineError, match=remedy) as raised:
        value(reader, expression)
    assert ".py" not in str(raised.value)


def test_the_command_line_has_them_and_loads_shapely_only_for_them(reader, town):
    query = "SELECT s.name FROM all_shop AS s, class_building AS b WHERE st_contains (b.geom, s.geom)"
    assert json.loads(run(town.home, "sql", "--json", query).stdout) == [{"name": "Leaf"}]
    command = [sys.executable, "-X", "importtime", "-m", "osm_pipeline", "--home", town.home.path, "sql"]
    for text, is_loaded in (query, True), ("SELECT ST_AsText(geom) FROM fact_feature", False):
        imports = subprocess.run([*command, text], capture_output=True, text=True, check=True).stderr
        assert ("shapely" in imports) == is_loaded


def test_a_reader_keeps_them_when_it_moves_to_a_newer_copy(reader, town):
    query = "SELECT ST_X(geom) FROM all_shop"
    assert reader.sql(query).iloc[0, 0] == 10.005
    town.apply("n1 v2 Tshop=tea x11 y50")
    run(town.home, "refresh")
    assert reader.sql(query).iloc[0, 0] == 11


def test_postgis_own_spellings_and_the_whole_world(reader):
    corner = "ST_SetSRID(ST_MakePoint(10, 50), 4326)"
    assert value(reader, f"ST_Equals({corner}, ST_GeomFromText('POINT (10 50)', 4326))")
    assert value(reader, "ST_GeometryType(ST_Union(house))") == "ST_Polygon"
    assert value(reader, "ST_Covers(ST_MakeEnvelope(-180, -90, 180, 90, 4326), house)")
    assert value(reader, "ST_Distance_m(ST_Point(0, 0), ST_Point(180, 0))") == pytest.approx(
        20_004_000, rel=1e-3
    )


def test_a_rollback_does_not_take_them_away(reader):
    for query in ("BEGIN", "SELECT ST_X(geom) FROM all_shop", "ROLLBACK"):
        reader.sql(query)
    assert value(reader, "ST_NPoints(house)") == 5


def test_transforms_on_duckdbs_own_threads_do_not_crash(reader, town):
    points = "SELECT ST_Point(range / 1e4, 40) AS geom FROM range(40_000)"
    query = "SELECT count(ST_Transform(geom, 3857)) + count(ST_Transform(geom, 25831)) AS n FROM points;"
    with start(town.home, "sql", f"CREATE TEMP TABLE points AS {points}; {query * 5}") as process:
        assert (process.stdout.read().split()[-1], process.wait()) == ("80000", 0)


def test_a_geodataframe_has_shapes_and_a_crs(reader):
    frame = reader.geodataframe("SELECT name, geom, NULL::GEOMETRY AS other, point_lon FROM all_shop")
    assert (frame.crs.to_epsg(), frame.geometry[0], frame.other[0]) == (
        4326,
        shapely.Point(10.005, 50.005),
        None,
    )
    moved = reader.geodataframe("SELECT ST_Transform(geom, 3857) AS place FROM all_shop", crs=3857)
    assert moved.geometry[0].distance(frame.to_crs(3857).geometry[0]) < 1e-6
    assert len(reader.geodataframe("FROM all_shop WHERE name = ?", ["none"])) == 0
    for column, crs, said in [
        ("name", 4326, "no GEOMETRY column"),
        ("geom", "nope", "no coordinate system"),
        ("ST_Transform(geom, 3857)", 4326, "with `crs`"),
    ]:
        with pytest.raises(PipelineError, match=said):
            reader.geodataframe(f"SELECT {column} FROM all_shop", crs=crs)


def test_listed_extensions_are_loaded_and_never_downloaded(reader, town):
    town.configure('store.extensions = ["json"]')
    assert "1" in run(town.home, "sql", "SELECT 1").stdout
    town.configure('store.extensions = ["no_such_one"]\nproducts.mine.sql = "SELECT 1 AS one"')
    assert (
        "store.extensions: no_such_one cannot be loaded" in run(town.home, "sql", "SELECT 1", code=3).stderr
    )
    assert "INSTALL no_such_one" in run(town.home, "refresh", code=1).output
    with Reader(town.home.path) as other:
        for _ in range(2):
            with pytest.raises(PipelineError, match="no_such_one"):
                other.sql("SELECT 1")
