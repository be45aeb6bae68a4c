"""A feature belongs to every class that fits."""

import pytest

from osm_pipeline.errors import OnHold
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import (
    ONLY_TILES,
    checked,
    decoded,
    in_order,
    polygon,
    tile_at,
    tiles_in,
)
from osm_pipeline_tests.town import load

BAKERY = "w2 v{} T{} Nn20,n21,n22,n23,n20".format
MAP = in_order(
    *("n1 v1 x9.001 y47.001", "n2 v1 x9.002 y47.001"),
    *polygon(1, "natural=coastline,place=island,name=Holm", 9.003, 47.001, 0.001),
    *polygon(2, "building=yes,shop=bakery,height=12%2c%5", 9.001, 47.002, 0.0002),
    "w3 v1 Tboundary=administrative,admin_level=2,waterway=river Nn1,n2",
    "w4 v1 Thighway=service,oneway=-1 Nn1,n2",
)


def layers_of(town, key):
    layers = decoded(tiles_in(town.home)[tile_at(9.001, 47.001)])
    return {
        name: each["properties"]["subclass"] for name in layers for each in layers[name] if each["id"] == key
    }


def test_the_views_and_the_tile_layers_have_every_class(town):
    town.configure(ONLY_TILES)
    town.load(*MAP)
    checked(town)
    assert town.rows(
        "SELECT class_key, classes, subclasses, area_m2 > 0 FROM fact_feature ORDER BY osm_id"
    ) == [
        ("natural", ["natural", "place"], ["coastline", "island"], True),
        ("building", ["building", "shop"], ["yes", "bakery"], True),
        ("boundary", ["boundary", "waterway"], ["administrative", "river"], None),
        ("highway", ["highway"], ["service"], None),
    ]
    assert town.rows("FROM class_shop") == town.rows("FROM class_waterway") == []
    assert town.rows("SELECT osm_id, subclass FROM all_shop") == [(2, "bakery")]
    assert town.rows("SELECT osm_id, subclass FROM all_waterway") == [(3, "river")]
    assert town.rows("SELECT height FROM class_building") == [(12.5,)]
    assert town.rows("SELECT oneway, direction FROM all_highway") == [(True, -1)]
    assert layers_of(town, 22) == {"building": "yes", "shop": "bakery"}
    assert layers_of(town, 32) == {"boundary": "administrative", "waterway": "river"}

    for version, (tags, layers) in enumerate(
        [
            ("building=yes,shop=tea", {"building": "yes", "shop": "tea"}),
            ("building=yes,amenity=cafe", {"building": "yes", "amenity": "cafe"}),
        ],
        start=2,
    ):
        town.apply(BAKERY(version, tags))
        assert checked(town)["vector_tiles"].scope == "partial"
        assert layers_of(town, 22) == layers
    run(town.home, "refresh")
    assert "class: now building, amenity" in run(town.home, "history", "w2").stdout
    assert town.rows("SELECT old_classes, new_classes FROM feature_change WHERE change_set_id = 3") == [
        (["building", "shop"], ["building", "amenity"])
    ]


def test_a_catch_all_class_takes_only_the_rest(town):
    town.load("n1 v1 Tshop=tea,colour=red x0 y0", "n2 v1 Tcolour=red x0 y0")
    assert town.rows("SELECT osm_id FROM all_other") == [(2,)]


def test_a_guard_sees_a_shop_that_is_also_a_building(town):
    town.configure("guards.classes.shop.max_deleted = 0")
    town.load(*MAP)
    with pytest.raises(OnHold, match="1 of 1 shop"):
        town.apply(BAKERY(2, "building=yes"))


@pytest.mark.slow
def test_andorras_shops_and_hotels_are_not_hidden_behind_buildings(town):
    load(town.home, shared("andorra/after.osm.pbf"), feed=shared("andorra/updates"))
    assert town.rows("""
        SELECT (SELECT count(*) FROM class_shop), (SELECT count(*) FROM all_shop),
               (SELECT count(*) FROM class_tourism WHERE subclass = 'hotel'),
               (SELECT count(*) FROM all_tourism WHERE subclass = 'hotel')""") == [(99, 115, 82, 96)]
