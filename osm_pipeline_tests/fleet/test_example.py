"""A small town in four strips. `make bench ARGS="--only fleet"` does the same with Andorra."""

import runpy

import pytest

from osm_pipeline_tests.fleet.example import EXAMPLE, running_fleet
from osm_pipeline_tests.fleet.mishaps import survive_mishaps
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS
from osm_pipeline_tests.region.regions import node
from osm_pipeline_tests.town import Town, announce

SHOP = "shop=bakery"


def strip(number):
    return f"10.{number},10,10.{number + 1},10.1"


def test_a_folder_that_cannot_name_a_region_is_left_out(tmp_path, monkeypatch, caplog):
    for name in ("canillo", "canillo.old"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "osm_pipeline.toml").write_text(NO_PRODUCTS)
    monkeypatch.setenv("OSM_HOMES", str(tmp_path))
    definitions = runpy.run_path(str(EXAMPLE / "regions.py"))["defs"]
    assert [*definitions.resources] == ["canillo_store"] and "canillo.old is left out" in caplog.text


@pytest.mark.slow
def test_the_shared_table_equals_one_store_after_a_kill_a_cut_and_a_move(tmp_path):
    town = Town(tmp_path)
    announce(town.feed, 0, [])
    shops = [node(number + 1, 10.05 + number / 10, SHOP) for number in range(4)]
    points = [node(11, 10.01), node(12, 10.21), node(13, 10.39), node(14, 10.02), node(15, 11)]
    ways = ["w1 v1 Thighway=primary Nn11,n12,n13", "w2 v1 Thighway=path Nn11,n14"]
    extract = town.extract(*shops, *points, *ways)
    town.announce(node(1, 10.15, SHOP, version=2))  # into the region that moves
    town.announce(node(12, 10.22, version=2), node(2, 10.35, SHOP, version=2))  # and out of it
    town.announce(node(5, 10.2, SHOP), node(6, 12, SHOP), "n3 v2 dD")  # on a border, and outside
    town.announce(node(4, 10.36, SHOP, version=2), "w2 v2 Thighway=path Nn11,n14,n15")  # no region has n15
    regions = [{"west": strip(0)}, {"centre": strip(1), "park": strip(2)}, {"east": strip(3)}]
    with running_fleet(logs=tmp_path) as fleet:
        outcome = survive_mishaps(fleet, extract, town.feed, regions, (2, 2, 4), NO_PRODUCTS)
    assert (outcome.features, outcome.differing) == (6, {"way/2"})
    assert outcome.listed == {"way/2", "node/1", "node/2"}  # those came from beyond a region's buffer
