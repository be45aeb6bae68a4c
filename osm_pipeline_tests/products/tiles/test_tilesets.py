"""Tilesets from the user's own queries, as an independent decoder reads them."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import shapely
from click.testing import CliRunner
from pmtiles.reader import MemorySource, all_tiles

from osm_pipeline.cli import cli
from osm_pipeline.errors import BadInput
from osm_pipeline_tests.products.outputs import (
    checked,
    decoded,
    differences,
    in_order,
    polygon,
    refreshed,
    tile_at,
    tileset_in,
)
from osm_pipeline_tests.web.serving import client_for

NOTHING_ELSE = "".join(f"{name}.enabled = false\n" for name in ("tiles", "neighbours", "statistics"))
SHOPS = "SELECT geom, name, 13 AS min_zoom FROM all_shop"
TWO_SHOPS = "n1 v1 Tshop=tea,name=Leaf x9.02 y47.0", "n2 v1 Tshop=books,name=Page x9.51 y47.0"
LEAF, PAGE = tile_at(9.02, 47.0), tile_at(9.51, 47.0)


def configure(town, more="", **layers):
    sections = (f"[tilesets.own.layers.{name}]\nsql = '''\n{sql}\n'''\n" for name, sql in layers.items())
    town.configure(f"{NOTHING_ELSE}{more}\n{''.join(sections)}")


def drawn(town, tile, layer):
    return decoded(tileset_in(town.home, "own")[tile])[layer]


def properties(town, tile, layer):
    return [each["properties"] for each in drawn(town, tile, layer)]


def export(town, *arguments):
    result = CliRunner().invoke(cli, ["export", *map(str, arguments), "--home", str(town.home.path)])
    assert result.exit_code == 0, result.output


def test_rows_give_typed_attributes_their_zooms_and_their_order(town):
    sql = """
        SELECT geom, -osm_id AS sort_key, 11 + osm_id AS min_zoom, 16 - 1.5 * osm_id AS max_zoom,
               name || chr(0) AS "na me", -osm_id AS below, 2::HUGEINT ** 3 AS double, 0.5::FLOAT AS float,
               1.25 AS decimal, osm_id = 1 AS flag, NULL AS nothing, DATE '2020-01-02' AS day, [1, 2] AS list,
               MAP {'flag': 7, 'n': osm_id - 1, 'none': NULL} AS more
        FROM all_shop -- a comment"""
    configure(town, shops=sql, bare="SELECT geom FROM all_shop WHERE osm_id = 1;")
    town.load("n1 v1 Tshop=tea,name=Leaf x9.02 y47.0", "n2 v1 Tshop=tea x9.0201 y47.0")
    checked(town)
    second, first = properties(town, tile_at(9.02, 47.0, 13), "shops")
    alike = {"double": 8.0, "float": 0.5, "decimal": 1.25, "day": "2020-01-02", "list": "[1, 2]"}
    assert first == alike | {"na me": "Leaf\0", "below": -1, "flag": True, "n": 0}
    assert [type(second[name]) for name in ("below", "double", "flag")] == [int, float, bool]
    tiles = {tile[0]: decoded(data) for tile, data in tileset_in(town.home, "own").items()}
    assert {zoom: len(each["shops"]) for zoom, each in tiles.items() if "shops" in each} == {
        12: 1,
        13: 2,
        14: 1,
    }
    assert [each["properties"] for each in tiles[0]["bare"]] == [{}]
    town.apply("n3 v1 Tshop=tea x9.0202 y47.0", "n1 v2 Tshop=tea,name=Bud x9.02 y47.0")
    assert checked(town)["own"].scope == "partial"


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        (SHOPS, ["feature_key"]),
        (
            "SELECT ST_Collect(geom) AS geom, subclass, 13 AS min_zoom FROM all_shop GROUP BY subclass",
            ["subclass"],
        ),
        (f"{SHOPS} ORDER BY osm_id LIMIT 5", None),
        ("SELECT geom, name, 13 AS min_zoom FROM named", ["feature_key"]),
    ],
)
def test_a_change_refreshes_only_the_tiles_of_the_rows_that_changed(town, sql, keys):
    configure(town, 'products.named.sql = "SELECT feature_key, name, geom FROM all_shop"', shops=sql)
    town.load(*TWO_SHOPS)
    town.pipeline.refresh(no_publish=True)
    assert town.rows("SELECT layer, keys FROM derivation_edge WHERE downstream = 'own'") == [("shops", keys)]
    before = tileset_in(town.home, "own")
    town.apply("n1 v2 Tshop=tea,name=Leaf x9.22 y47.0", "n3 v1 Tshop=tea x9.2201 y47.0")
    result, after = checked(town)["own"], tileset_in(town.home, "own")
    assert (result.scope, result.size) == ("partial", 4)
    assert LEAF not in after and after[PAGE] == before[PAGE]
    places = [shapely.geometry.shape(each["geometry"]) for each in drawn(town, tile_at(9.22, 47.0), "shops")]
    assert shapely.get_num_coordinates(places).sum() == 2
    town.apply("n2 v2 Tshop=books,name=Page,level=1 x9.51 y47.0")
    assert refreshed(town)["own"].scope == "skip"


def test_a_layer_follows_an_input_and_carries_its_credit(town):
    settings = 'inputs.stars = { file = "stars.csv", key = "shop", attribution = "A & B" }'
    views = "\ntilesets.own.views.rated.sql = 'FROM all_shop JOIN stars ON shop = name;'"
    configure(
        town,
        settings + views,
        shops="-- why\nWITH x AS (FROM rated) SELECT geom, stars, 14 AS min_zoom FROM x",
    )
    town.load(*TWO_SHOPS)
    for stars in (1, 5):
        (town.home.path / "stars.csv").write_text(f"shop,stars\nLeaf,{stars}\nPage,3\n")
        result = checked(town)["own"]
    assert (result.scope, result.size, properties(town, LEAF, "shops")) == ("partial", 1, [{"stars": 5}])
    described = client_for(town.home).get("/tilesets/own/tiles.json").json()
    assert described["attribution"].endswith("contributors</a> | A &amp; B")
    assert described["vector_layers"][0]["fields"] == {"stars": "Number"}


def test_large_polygons_cost_little_and_still_mix_with_other_rows(town):
    sql = "SELECT geom, osm_id, 9 AS min_zoom FROM fact_feature"
    configure(town, things=sql)
    town.load(
        *in_order(
            *polygon(1, "natural=water", 9, 47, 1), *polygon(2, "natural=wood", 9.6, 47.6, 0.3), TWO_SHOPS[0]
        )
    )
    assert checked(town)["own"].size == len(tileset_in(town.home, "own")) > 4000
    assert (town.home.path / "own.mbtiles").stat().st_size < 250_000

    def ids(lon, lat):
        return [each["osm_id"] for each in properties(town, tile_at(lon, lat), "things")]

    assert (ids(9.3, 47.3), ids(9.75, 47.75)) == ([1], [1, 2])
    town.apply("n5 v1 Tshop=tea x9.3 y47.3", "n12 v2 x9.5 y47.5")
    assert checked(town)["own"].scope == "partial"
    assert (ids(9.3, 47.3), ids(9.75, 47.75)) == ([1, 5], [2])
    assert tile_at(9.3, 47.9) not in tileset_in(town.home, "own")


def test_it_shows_in_impact_and_in_a_deep_check_and_is_exported(town, tmp_path):
    configure(town, shops=SHOPS)
    town.load(*TWO_SHOPS)
    town.pipeline.refresh()
    town.announce("n1 v2 Tshop=tea,name=Bud x9.02 y47.0")
    for _ in ("as a dry run", "once it is applied"):
        (step,) = town.pipeline.impact(sequence=1).plan.steps
        assert (step.product, step.scope, step.size) == ("own", "partial", 2)
        town.pipeline.update()
    export(town, "expiry", tmp_path / "stale.txt", "--tileset", "own", "--zoom", "14-15")
    _, x, y = LEAF
    within = [f"15/{2 * x + across}/{2 * y + down}" for across in (0, 1) for down in (0, 1)]
    assert (tmp_path / "stale.txt").read_text().split() == [f"14/{x}/{y}", *within]
    export(town, "expiry", tmp_path / "all.txt", "--tileset", "own", "--since", 0)
    assert {"/".join(map(str, each)) for each in tileset_in(town.home, "own")} <= {
        *(tmp_path / "all.txt").read_text().split()
    }
    export(town, "pmtiles", tmp_path / "own.pmtiles", "--tileset", "own")
    assert dict(all_tiles(MemorySource((tmp_path / "own.pmtiles").read_bytes()))) == tileset_in(
        town.home, "own"
    )
    town.apply("n2 v2 dD")
    town.pipeline.refresh(full=True)
    export(town, "expiry", tmp_path / "gone.txt", "--tileset", "own")
    assert "/".join(map(str, PAGE)) in (tmp_path / "gone.txt").read_text().split()
    with closing(sqlite3.connect(town.home.path / "own.mbtiles")) as file, file:
        file.execute("DELETE FROM tiles WHERE zoom_level = 13")
    assert differences(town)["own"].count == 1


def test_it_is_served_to_loopback_and_to_listed_sites_only(town):
    configure(town, 'serve.allowed_origins = ["https://maps.example.org/"]', shops=SHOPS)
    town.load(*TWO_SHOPS)
    town.pipeline.refresh()
    client = client_for(town.home)
    url = client.get("/tilesets/own/tiles.json").json()["tiles"][0]
    leaf, page = (url.format(z=z, x=x, y=y) for z, x, y in (LEAF, PAGE))
    tags = {each: {"if-none-match": client.get(each).headers["etag"]} for each in (leaf, page)}
    town.apply("n1 v2 Tshop=tea,name=Bud x9.02 y47.0")
    town.pipeline.refresh(full=True)
    assert [client.get(each, headers=tags[each]).status_code for each in (leaf, page)] == [200, 304]

    def may_read(origin, address=leaf):
        return (
            client.get(address, headers={"origin": origin}).headers.get("access-control-allow-origin")
            == origin
        )

    assert all(map(may_read, ("http://localhost:5173", "http://127.0.0.1", "https://maps.example.org")))
    assert not any(map(may_read, ("http://localhost.example.org", "http://maps.example.org", "null")))
    assert not may_read("http://localhost:5173", "/revision.json")
    assert client.get("/tilesets/tiles/tiles.json").status_code == 404


def test_a_redacted_name_and_a_removed_tileset_leave_the_home(town):
    configure(town, shops=SHOPS)
    town.load("n1 v1 Tshop=tea,name=Secret x9.02 y47.0")
    town.pipeline.refresh()
    town.apply("n1 v2 Tshop=tea x9.02 y47.0")
    configure(town, shops="SELECT geom FROM missing_table")  # so the tiles stay as they were
    town.pipeline.redact("node/1", version=1, actor="steward", note="private")
    assert not (town.home.path / "own.mbtiles").exists()
    configure(town, shops=SHOPS)
    checked(town)
    assert properties(town, LEAF, "shops") == [{}]
    shutil.copy(town.home.path / "own.mbtiles", town.home.path / "kept.mbtiles")
    town.configure(
        f'{NOTHING_ELSE}products.own.sql = "SELECT 1"\ntilesets.refresh_log.layers.a.sql = "{SHOPS}"'
    )
    assert "has a table or view of that name" in refreshed(town)["refresh_log"].error
    assert [file.name for file in town.home.path.glob("*.mbtiles")] == ["kept.mbtiles"]
    configure(town, shops=SHOPS)
    refreshed(town)
    assert town.rows("SELECT table_name FROM duckdb_tables() WHERE table_name IN ('own', 'refresh_log')") == [
        ("refresh_log",)
    ]


def test_a_layer_that_cannot_be_drawn_is_named_and_loses_nothing(town):
    configure(town, shops=SHOPS)
    town.load(*TWO_SHOPS)
    (town.home.path / "own.mbtiles").write_text("mine")
    assert "was not made by osm-pipeline" in refreshed(town)["own"].error
    (town.home.path / "own.mbtiles").unlink()
    refreshed(town)
    before = tileset_in(town.home, "own")
    for sql, words in (
        ("SELECT name FROM all_shop", "no column geom"),
        ("SELECT geom, name AS sort_key FROM all_shop", "sort_key is no number"),
        ("SELECT geom, name::INTEGER AS n FROM all_shop", "Could not convert"),
        ("SELECT 'POINT (1000000 5000000)'::GEOMETRY AS geom", "not in degrees"),
        ("DROP TABLE fact_feature", "not a single SELECT"),
    ):
        configure(town, shops=sql)
        error = refreshed(town)["own"].error
        assert words in error and "shops" in error
    assert tileset_in(town.home, "own") == before


def test_a_wrong_setting_is_named_with_its_tileset_and_layer(town):
    configure(
        town,
        "tilesets.other.layers.fine.sql = 'FROM x'\ntilesets.other.layers.b.sqll = 'FROM x'",
        shops=SHOPS,
    )
    with pytest.raises(BadInput, match=r"tilesets\.other\.layers\.b\.sqll: no such setting"):
        town.load(*TWO_SHOPS)
