"""Neighbours, statistics and users' own products."""

import pyproj
import pytest

from osm_pipeline.products import neighbour_search
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.products.outputs import (
    DOCUMENTED_PRODUCTS,
    NO_TILES,
    checked,
    differences,
    in_order,
    polygon,
    refreshed,
    scopes,
)

NEAR = NO_TILES + "[statistics]\nenabled = false\n[neighbours]\n"
OWN = NEAR + "enabled = false\n"
SHOP = "n1 v1 Tshop=books x1 y1"


def house(number, west, south=47):
    return polygon(number, "building=yes", west, south, 0.0001)


def neighbours_in(town):
    return dict(town.rows("FROM feature_neighbours"))


def test_neighbours_touch_or_overlap(town, monkeypatch):
    monkeypatch.setattr(neighbour_search, "STRIP_POLYGONS", 2)
    town.configure(NEAR)
    town.load(
        *in_order(
            *(
                *house(1, 9),
                *house(2, 9.0001, 47.0001),
                *house(3, 9.00015, 47.00015),
                *house(4, 9.000101, 46.99999),
            ),
            *(*house(5, 179.9999), *house(6, -180), *polygon(7, "landuse=grass", 9, 47, 0.001)),
            "n1 v1 Tbuilding=hut x9 y47",
        )
    )
    checked(town)
    assert neighbours_in(town) == {12: [22], 22: [12, 32], 32: [22], 42: [], 52: [62], 62: [52]}
    town.apply("w2 v2 Tlanduse=grass Nn20,n21,n22,n23,n20", "w5 v2 dD")
    assert checked(town)["feature_neighbours"].scope == "partial"
    assert neighbours_in(town) == {12: [], 32: [], 42: [], 62: []}


@pytest.mark.parametrize(("lon", "lat"), [(9, 0), (9, 78), (179.9998, -47)])
def test_the_radius_is_in_metres_on_the_ellipsoid(town, lon, lat):
    go = pyproj.Geod(ellps="WGS84").fwd
    east, west = go(lon + 0.0001, lat, 90, 99.9)[0], go(lon, lat, 270, 100.1)[0] - 0.0001
    north, south = go(lon, lat + 0.0001, 0, 99.9)[1], go(lon, lat, 180, 100.1)[1] - 0.0001
    places = [(lon, lat), (east, lat), (west, lat), (lon, north), (lon, south)]
    town.configure(NEAR + "radius_m = 100")
    town.load(*in_order(*(line for number, place in enumerate(places, 1) for line in house(number, *place))))
    checked(town)
    assert neighbours_in(town) == {12: [22, 42], 22: [12], 32: [], 42: [12], 52: []}
    town.apply("w1 v2 dD")
    assert checked(town)["feature_neighbours"].scope == "partial"


def test_a_halo_edge_declared_without_its_halo_is_widened(town):
    town.configure(NEAR + 'radius_m = 50\n[[edges]]\ndownstream = "feature_neighbours"\nrule = "local"')
    town.load(*in_order(*house(1, 9), *house(2, 9.0005)))
    checked(town)
    town.apply("w2 v2 dD")
    assert checked(town)["feature_neighbours"].why.startswith("halo of 50 m")
    assert neighbours_in(town) == {12: []}
    town.rows("UPDATE feature_neighbours SET neighbours = [22]")
    (difference,) = differences(town).values()
    assert (difference.product, difference.count) == ("feature_neighbours", 1)
    assert "'neighbours': [22]" in difference.detail


def test_statistics_roll_up_and_a_broken_boundary_is_flagged(town):
    area = "boundary=administrative,admin_level={},name={}".format
    shops = [(1, 0.1), (2, 0.2), (3, 1.1), (4, 2.5), (5, 9)]
    town.configure(NO_TILES)
    town.load(
        *in_order(
            *(f"n{number} v1 Tshop=books x{lon} y0.5" for number, lon in shops),
            *(*polygon(1, area(2, "Land"), -1, -1, 4), *polygon(2, area(8, "West"), 0, 0, 1)),
            *(*polygon(3, area(8, "East"), 1, 0, 1), *polygon(4, area(8, "Empty"), 0, 1.5, 1)),
            "w5 v1 Thighway=path Nn1,n2,n3",
        )
    )
    checked(town)
    assert town.rows("SELECT sum(features), sum(area_m2) FROM area_stats") == [(10, 0)]
    assert town.rows("SELECT area_key, length_m FROM area_stats WHERE class_key = 'highway'") == [
        (22, pytest.approx(town.get("way/5", "length_m")))
    ]
    ranking = """SELECT name, features, share, rank, boundary_broken FROM area_ranking
                 WHERE coalesce(class_key, 'shop') = 'shop' ORDER BY area_key"""
    assert town.rows(ranking) == [
        ("Land", 4, 0.8, 1, False),
        ("West", 2, 0.4, 1, False),
        ("East", 1, 0.2, 2, False),
        ("Empty", 0, None, None, False),
        (None, 1, 0.2, None, False),
    ]
    town.apply("n20 v2 dD", f"w3 v2 T{area(8, 'Orient')} Nn30,n31,n32,n33,n30")
    checked(town)
    assert town.rows(ranking)[:3] == [
        ("Land", 4, 0.8, 1, False),
        ("West", None, None, None, True),
        ("Orient", 1, 0.2, 1, False),
    ]


@pytest.mark.parametrize(
    "loss", ["feature_change WHERE change_set_id = 2", "area_ranking WHERE area_key = 12"]
)
def test_the_ranking_does_not_build_on_rows_that_someone_has_deleted(town, loss):
    area = "boundary=administrative,admin_level=8,name="
    town.configure(NO_TILES)
    town.load(*in_order(SHOP, *polygon(1, f"{area}West", 0, 0, 2), *polygon(2, f"{area}East", 3, 0, 2)))
    checked(town)
    town.apply("w2 v2 dD")
    town.rows(f"DELETE FROM {loss}")
    checked(town)
    assert town.rows("SELECT DISTINCT name FROM area_ranking WHERE area_key IS NOT NULL") == [("West",)]


def test_the_documented_products_refresh_by_their_rules(town):
    town.configure(OWN + DOCUMENTED_PRODUCTS)
    road = ["n2 v1 x9 y48", "n3 v1 x9.01 y48", "w3 v1 Thighway=path Nn2,n3"]
    town.load(*in_order("n1 v1 Tamenity=cafe,cuisine=tea x9.004 y47", *road, *house(1, 9), *house(2, 9.1)))
    checked(town)
    assert town.rows("FROM cafes_nearby ORDER BY 1") == [(12, 1), (22, 0)]

    town.apply("n1 v2 Tamenity=cafe,cuisine=it's x9.104 y47")
    assert scopes(checked(town)) == {
        **{"long_roads": "skip", "longest_roads": "skip"},
        **{"cafes_nearby": "partial", "cuisines": "partial"},
    }
    assert town.rows("FROM cafes_nearby ORDER BY 1") == [(12, 0), (22, 1)]
    assert town.rows("FROM cuisines") == [(None, "it's", 1)]

    town.apply("w3 v2 Thighway=path,surface=sand Nn2,n3")
    assert scopes(checked(town)) == {
        **{"long_roads": "partial", "longest_roads": "full"},
        **{"cafes_nearby": "skip", "cuisines": "skip"},
    }
    assert town.rows("SELECT surface FROM longest_roads") == [("sand",)]

    town.configure(OWN + DOCUMENTED_PRODUCTS + '[history]\ngranularity = "change_set"')
    town.apply("n1 v3 Tamenity=cafe x9.104 y47")
    assert "was not kept" in checked(town)["cuisines"].why

    town.configure(OWN)
    checked(town)
    assert town.rows("FROM duckdb_tables() WHERE table_name = 'cuisines'") == []


def test_a_failing_product_blocks_only_its_readers_and_catches_up(town):
    town.configure(f"""{NO_TILES}
        [products.floors]
        sql = "SELECT feature_key, tags['level']::INT AS level FROM fact_feature; -- a comment"
        [products.highest]
        sql = '''WITH area_stats AS (SELECT 11 AS feature_key)
                 SELECT max(level) FROM floors NATURAL JOIN area_stats'''
        [[edges]]
        downstream = "floors"
        rule = "keyed"
        keys = ["feature_key"]
        [[edges]]
        upstream = "floors"
        downstream = "highest"
    """)
    town.load(SHOP)
    checked(town)
    town.apply("n1 v2 Tshop=books,level=top x1 y1")
    results = refreshed(town)
    assert "products.floors.sql" in results["floors"].error
    assert results["highest"].error.startswith("floors, which it reads, failed")
    state = read_state(town.home)
    assert state.failures.keys() == {"floors", "highest"}
    assert (state.watermarks["floors"], state.watermarks["area_stats"]) == (1, 2)
    assert town.rows("FROM floors") == [(11, None)]
    assert town.rows("SELECT count(error) FROM refresh_log") == [(2,)]

    town.apply("n1 v3 Tshop=books,level=3 x1 y1")
    assert checked(town)["floors"].scope == "partial"
    assert (town.rows("FROM highest"), read_state(town.home).failures) == ([(3,)], {})


def test_products_that_cannot_work_say_why_and_harm_nothing(town):
    town.configure(f"""{NEAR}
        classes = ["buildings"]
        [products]
        deleting.sql = "DELETE FROM fact_feature"
        two.sql = "SELECT 1; DELETE FROM fact_feature"
        misspelt.sql = "SELEKT 1"
        circular.sql = "FROM circular"
        unlinked.sql = "FROM feature_neighbours"
        reconciliation.sql = "SELECT 1"
        class_shop.sql = "SELECT 1"
    """)
    town.load(SHOP)
    expected = {
        "feature_neighbours": "neighbours.classes: the mapping has no class 'buildings'",
        "deleting": "not a single SELECT",
        "two": "not a single SELECT",
        "misspelt": "products.misspelt.sql",
        "circular": "it reads itself",
        "unlinked": "feature_neighbours, which it reads, failed",
        "reconciliation": "already has a table",
        "class_shop": "already has a table",
    }
    for name, result in refreshed(town).items():
        assert expected.pop(name) in result.error
    assert expected == {}
    town.configure(OWN)
    checked(town)
    assert town.rows("SELECT count(*), (SELECT count(*) FROM reconciliation) FROM class_shop") == [(1, 0)]
