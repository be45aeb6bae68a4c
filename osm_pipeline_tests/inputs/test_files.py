"""The kinds of file that an input can be, whole and damaged."""

import json

import geopandas
import pytest
import shapely

from osm_pipeline_tests.command import run
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS

ZONES = geopandas.GeoDataFrame(
    {"id": [1, 2], "name": ["Riu d'Àneu", "B, 2"]},
    geometry=[shapely.box(1, 42, 2, 43), shapely.box(2, 42, 3, 43)],
    crs=4326,
)
CSV = "id,name,size\n1,Àneu,1.5\n2,B,2\n"


@pytest.fixture
def read(town):
    """Names a file in the home as the input `zones`, and gives the warnings."""
    town.configure(NO_PRODUCTS)
    town.load("n1 v1 Tshop=tea x1.5 y42.5")

    def run(name, more=""):
        town.configure(f'{NO_PRODUCTS}[inputs.zones]\nfile = "{name}"\nkey = "id"\n{more}')
        return town.pipeline.refresh(no_publish=True).warnings

    return run


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "parquet", "csv"])
def test_shapes_are_converted_and_a_file_that_is_cut_short_changes_nothing(town, read, suffix):
    file, projected = town.home.path / f"zones.{suffix}", ZONES.to_crs(25831)
    {"parquet": projected.to_parquet, "csv": lambda file: projected.to_csv(file, index=False)}.get(
        suffix, projected.to_file
    )(file)
    assert read(file.name, 'crs = "EPSG:25831"' * (suffix == "csv")) == []
    rows = town.rows("SELECT id, name, ST_AsWKB(geom) FROM zones ORDER BY id")
    assert [row[:2] for row in rows] == [(1, "Riu d'Àneu"), (2, "B, 2")]
    assert (
        shapely.hausdorff_distance(shapely.from_wkb([row[2] for row in rows]), ZONES.geometry.array).max()
        < 1e-7
    )
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) * 4 // 5])
    (warning,) = read(file.name, 'crs = "EPSG:25831"' * (suffix == "csv"))
    assert "keeps its last good rows" in warning and str(file) in warning
    assert town.rows("SELECT id, name, ST_AsWKB(geom) FROM zones ORDER BY id") == rows


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode("utf-8-sig"),
        CSV.replace("\n", "\r\n").encode() + b",,\r\n\r\n",
        b"sep=;\n" + CSV.replace(",", ";").replace("1.5", "1,5").encode(),
        CSV.replace(",", "\t").encode(),
        CSV.replace(",", " , ").encode(),
        CSV.replace("\n1,", "\n1.0,").encode(),
    ],
)
def test_a_csv_file_as_people_save_it(town, read, content):
    (town.home.path / "zones.csv").write_bytes(content)
    assert read("zones.csv") == []
    assert town.rows("SELECT id, name, size FROM zones") == [(1, "Àneu", 1.5), (2, "B", 2)]


def test_what_cannot_be_read_keeps_the_table_and_says_why(town, read):
    (file := town.home.path / "zones.csv").write_text(CSV)
    read("zones.csv")
    for content, said in {
        CSV + "1,C,3\n": "id = '1' is there more than once",
        CSV + ",C,3\n": "A row has no id",
        CSV.replace("id", "code"): "no column id",
        CSV + "3,C": "line 4 has 2 values",
        "": "is empty",
        "Zones,,\n" + CSV: "remove any title",
        "id;size\n1;1.250\n": "1.250, which may be a fraction or thousands",
        "id,name,Name\n1,a,b\n": "two columns called name",
        "id,lon,lat\n1,380000,4700000\n": "not in longitude and latitude",
        None: "There is no file",
    }.items():
        file.unlink() if content is None else file.write_text(content)
        (warning,) = read("zones.csv")
        assert said in warning and len(town.rows("FROM zones")) == 2
    assert warning in run(town.home, "status", "--check", code=1).stderr
    with file.open("w") as stream:
        print(CSV.removesuffix("2,B,2\n"), file=stream, flush=True)
        assert "still being written" in read("zones.csv")[0]
        stream.write("2,B,2\n")
    assert read("zones.csv") == [] and town.rows("FROM input_change WHERE change_set_id > 2") == []


def test_thousands_are_read_where_they_are_clear(town, read):
    for text in ('id,size\n1,"1,250.5"\n2,3', "id;size\n1;1.250,5\n2;3", "id;size\n1;1\u00a0250,5\n2;3"):
        (town.home.path / "zones.csv").write_text(text)
        assert read("zones.csv") == [] and town.rows("SELECT size FROM zones") == [(1250.5,), (3,)]


@pytest.mark.parametrize("fault", [('"Feature"', '"feature"'), ("2.0,", '"2.0",')])
def test_geojson_is_not_read_in_part(town, read, fault):
    (town.home.path / "zones.geojson").write_text(ZONES.to_json(drop_id=True).replace(*fault, 1))
    assert "no valid GeoJSON" in read("zones.geojson")[0]


@pytest.mark.parametrize("ids, said", [((1, 1), "more than once"), ((7, None), "has no id"), ((7, 3), None)])
def test_the_ids_of_geojson_features_are_taken_as_they_are(town, read, ids, said):
    features = [
        {"type": "Feature", "geometry": None, "properties": None} | ({"id": id} if id else {}) for id in ids
    ]
    (town.home.path / "zones.json").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    warnings = read("zones.json")
    assert said in warnings[0] if said else town.rows("SELECT id FROM zones") == [(7,), (3,)]
