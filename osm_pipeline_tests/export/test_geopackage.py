"""Reads each file with the system's GDAL, which is another build than the one that wrote it."""

import csv
import io
import json
import re
import resource
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import shapely

from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.export.homes import publish, rows
from osm_pipeline_tests.needs import program
from osm_pipeline_tests.town import square

pytestmark = pytest.mark.slow

SUFFIXES = ("point", "line", "polygon")


def gdal(name, *arguments):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def layers(path):
    """The description of each, by name."""
    parts = gdal("ogrinfo", "-ro", "-so", "-al", path).split("\nLayer name: ")[1:]
    return dict(part.split("\n", 1) for part in parts)


def records(path, *arguments):
    text = gdal("ogr2ogr", "-f", "CSV", "-lco", "GEOMETRY=AS_WKT", "/vsistdout/", path, *arguments)
    return list(csv.DictReader(io.StringIO(text)))


def count(layer):
    return int(re.search(r"Feature Count: (\d+)", layer)[1])


def test_each_class_and_geometry_type_is_a_layer(sample, export, tmp_path):
    out = tmp_path / "new! folder" / "town.gpkg"
    export(sample, "geopackage", out)
    expected = {}
    for classes, key, wkb in rows(sample, "SELECT classes, feature_key, ST_AsWKB(geom) FROM fact_feature"):
        for name in classes:
            shape = shapely.from_wkb(wkb)
            expected.setdefault(f"{name}_{SUFFIXES[shapely.get_dimensions(shape)]}", {})[key] = shape
    found = layers(out)
    assert {name: count(layer) for name, layer in found.items()} == {
        name: len(shapes) for name, shapes in expected.items()
    }
    assert all('ID["EPSG",4326]' in layer and "ODbL" in layer for layer in found.values())
    for name, kind in (("highway_line", "MultiLineString"), ("building_polygon", "MultiPolygon")):
        for record in records(out, name):
            shape = shapely.from_wkt(record["WKT"])
            assert shape.geom_type == kind and shape.equals(expected[name][int(record["feature_key"])])
    assert list(out.parent.iterdir()) == [out]


def test_columns_are_typed_and_a_feature_is_in_each_of_its_classes(town, export, tmp_path):
    nodes, ring = square(1, 0, 0, 0.001)
    town.load(
        *nodes,
        f"w1 v1 Tbuilding=yes,shop=bakery,height=10%20%ft,name=Pa%20%d'ahir%20%%1f956% {ring}",
        "w2 v1 Thighway=primary,maxspeed=30%20%mph,oneway=yes,lanes=many Nn1,n2",
    )
    town.apply("w2 v2 Thighway=primary,maxspeed=50 Nn1,n2")
    export(publish(town.home), "geopackage", out := tmp_path / "x.gpkg", "--sequence", 0)
    for field in ("maxspeed: Real", "lanes: Integer64", "oneway: Integer(Boolean)", "ref: String"):
        assert field in layers(out)["highway_line"]
    (road,), (house,), (bakery,) = (
        records(out, name) for name in ("highway_line", "building_polygon", "shop_polygon")
    )
    assert (float(road["maxspeed"]), road["oneway"], road["lanes"]) == (48.28032, "1", "")
    assert (house["subclass"], house["height"], bakery["subclass"]) == ("yes", "3.048", "bakery")
    assert bakery["name"] == json.loads(bakery["tags"])["name"] == "Pa d'ahir 🥖"

    assert "1 features" in export(town.home, "geopackage", out, "--class", "shop", "--bbox", "-1,-1,0.0005,1")
    assert list(layers(out)) == ["shop_polygon"]
    export(town.home, "geopackage", out, "--class", "shop", "--bbox", "5,5,6,6")
    assert [count(layer) for layer in layers(out).values()] == [0]


def test_a_product_keeps_every_row_and_column(town, export, tmp_path):
    town.configure('''
        tiles.enabled = false
        [products.odd]
        sql = """SELECT 7 AS fid, if(osm_id < 3, geom, NULL) AS shape, 5::HUGEINT AS total, 1.5 AS share,
                        [osm_id] AS "the ""ids", DATE '2024-05-01' AS day, geom AS second
                 FROM fact_feature"""
        [products.projected]
        sql = "SELECT ST_Transform(geom, 3857) AS geom FROM fact_feature WHERE osm_type = 'node'"
    ''')
    town.load("n1 v1 x1 y1 Tshop=tea", "n3 v1 x2 y1 Tshop=tea", "w2 v1 Thighway=path Nn1,n3")
    export(publish(town.home, refresh=True), "geopackage", out := tmp_path / "x.gpkg", "--table", "odd")
    assert {name: count(layer) for name, layer in layers(out).items()} == dict.fromkeys(
        ("odd_point", "odd_line", "odd_other"), 1
    )
    assert records(out, "odd_point") == [
        {"WKT": "POINT (1 1)", "fid": "7", "total": "5", "share": "1.5", 'the "ids': "[1]"}
        | {"day": "2024/05/01", "second": "POINT (1 1)"}
    ]
    assert "not in longitude" in export(town.home, "geopackage", out, "--table", "projected")
    assert "Geometry: Point" in (layer := layers(out)["projected"]) and "4326" not in layer
    export(town.home, "geopackage", out, "--table", "area_stats")
    assert "Geometry: None" in (layer := layers(out)["area_stats"]) and count(layer) == 2


def test_a_full_disk_leaves_the_earlier_file(sample, export, tmp_path):
    export(sample, "geopackage", out := tmp_path / "x.gpkg", "--class", "building")
    whole = out.read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) - 4096,) * 2)

    with start(sample, "export", "geopackage", out, "--class", "building", preexec_fn=limit) as process:
        printed = process.communicate()[0]
    assert process.returncode == 3 and "there is space" in printed, printed
    assert out.read_bytes() == whole and list(tmp_path.iterdir()) == [out]


def test_the_log_of_an_edit_does_not_outlive_the_file(sample, export, tmp_path):
    export(sample, "geopackage", out := tmp_path / "shops.gpkg", "--class", "shop")
    with closing(sqlite3.connect(out)) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; DELETE FROM shop_point")
        log = Path(f"{out}-wal").read_bytes()
    Path(f"{out}-wal").write_bytes(log)  # as an editor leaves it that has crashed
    export(sample, "geopackage", out, "--class", "shop")
    assert records(out, "shop_point")


def test_a_number_that_is_too_large_and_a_failed_product_are_explained(town, export, tmp_path):
    product = 'tiles.enabled = false\n[products.huge]\nsql = "SELECT {} AS n"'
    town.configure(product.format(2**70))
    town.load("n1 v1 Tshop=tea x0 y0")
    command = "geopackage", tmp_path / "huge.gpkg", "--table", "huge"
    assert "cannot hold a value in huge" in export(publish(town.home, refresh=True), *command, exit_code=3)
    town.configure(product.format("error('no')"))
    run(town.home, "refresh", code=1)
    assert "its refresh failed" in export(town.home, "geoparquet", tmp_path / "huge.parquet", *command[2:])
