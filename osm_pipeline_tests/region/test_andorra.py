"""Parishes and boxes of Andorra on the whole country's feed."""

import subprocess

import pytest
import shapely

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import program, shared
from osm_pipeline_tests.products.outputs import in_order, polygon
from osm_pipeline_tests.region.regions import differing, node
from osm_pipeline_tests.town import BARE

PARISHES = [f"relation/{id}" for id in range(2804753, 2804760)]
BOXES = ["1.50,42.49,1.54,42.52", "1.58,42.55,1.62,42.58", "1.70,42.52,1.78,42.58", "1.44,42.58,1.47,42.60"]
on_andorra = pytest.mark.xdist_group("andorra-regions")


def caught_up(folder, extract="andorra/before.osm.pbf", **options):
    pipeline = Pipeline(folder)
    pipeline.load(shared(extract), feed=shared(extract).with_name("updates"), **options, **BARE)
    assert pipeline.update(**BARE).warnings == []
    return Home(folder)


@pytest.fixture(scope="module")
def country(tmp_path_factory):
    return caught_up(tmp_path_factory.mktemp("andorra"))


@pytest.mark.slow
@on_andorra
@pytest.mark.parametrize("region", [*PARISHES[:2], BOXES[0]])  # benchmarks/sweeps.py takes them all
def test_a_region_equals_the_country_filtered_by_it(country, region, tmp_path):
    home = caught_up(tmp_path, region=region)
    assert differing(home, country) == {}
    status = Pipeline(tmp_path).status()
    assert status.features > 50 and status.unknown_features <= 3
    if region in (PARISHES[1], BOXES[0]):
        extract = shared("andorra/after.osm.pbf" if region in BOXES else "andorra/before.osm.pbf")
        result = Pipeline(tmp_path).reconcile(deep=True, against=extract, repair=True, **BARE)
        assert result.discrepancies == status.unknown_features and result.passed
        assert (differing(home, country), Pipeline(tmp_path).status().unknown_features) == ({}, 0)


@pytest.mark.slow
@on_andorra
@pytest.mark.parametrize("strategy", ["smart", "simple"])
@pytest.mark.parametrize("parish", [PARISHES[0], PARISHES[1]])
def test_a_parish_without_a_region_stops_the_countrys_feed(country, parish, strategy, town):
    sql = f"SELECT ST_AsText(geom) FROM fact_feature WHERE feature_key = {parish.partition('/')[2]}3"
    with open_store(country) as store:
        outline = shapely.to_geojson(shapely.from_wkt(store.value(sql)))
    (file := town.folder / "parish.geojson").write_text(f'{{"type": "Feature", "geometry": {outline}}}')
    cut = town.folder / "parish.osm.pbf"
    command = [program("osmium"), "extract", "-s", strategy, "-p", file, "-o", cut]
    subprocess.run([*command, shared("andorra/before.osm.pbf")], check=True)
    run(town.home, "load", cut, "--feed", shared("andorra/updates"), "--sequence", 0, "--no-refresh")
    assert "--region" in run(town.home, "update", "--until", 8, "--no-refresh", code=4).stderr
    run(town.home, "status", "--check", code=1)
    if (parish, strategy) == (PARISHES[0], "smart"):
        # The way forward. The buffer now lies beyond the extract, and the feed has many edits there.
        run(town.home, "load", cut, "--region", file, "--sequence", 0, "--no-refresh")
        town.pipeline.update(until=30, **BARE)
        assert "unknown_parents" not in dict(town.problems()).values()
        town.configure("mend.every_days = 1e-9")
        town.pipeline.update(follow=True, **BARE, until=52)
        status = town.pipeline.status()
        assert status.mend.mended_at and not status.unknown_features


def test_a_providers_own_feed_gives_no_warning(town):
    """It merges a day's versions, and brings the old nodes of a way that has come to cross the edge."""
    town.load(node(100, 10, "amenity=cafe"))
    new = (node(id, 10.01, "amenity=cafe", version=2) for id in range(101, 140))
    ferry = [node(id, 10 + id / 100, version=3) for id in range(1, 60)]
    town.announce(*ferry, *new, "w1 v1 Troute=ferry N" + ",".join(f"n{id}" for id in range(1, 60)))
    assert town.pipeline.update(**BARE).warnings == []


def test_a_small_worldwide_diff_is_refused_by_a_store_without_a_region(town):
    town.load(node(1, -150, "amenity=cafe"))
    arguments = "apply", shared("odd/planet-minute.osc.gz"), "--sequence", 1, "--no-refresh"
    assert "--region" in run(town.home, *arguments, code=4).stderr and town.features() == ["node/1"]
    town.configure("[feed]\ncheck_extent = false")
    run(town.home, *arguments)
    assert len(town.features()) > 20 and town.pipeline.status().region_alert is None


@pytest.mark.parametrize("lon, version", [(10.05, 2), (11.3, 1)], ids=["old and near", "new and further"])
def test_many_small_diffs_from_next_door_add_up_to_a_warning_and_then_stop(town, lon, version):
    town.load(node(100, 10, "amenity=cafe"))
    for first in range(10, 30, 5):
        assert town.pipeline.update(**BARE).warnings == []
        town.announce(*(node(id, lon, "amenity=cafe", version) for id in range(first, first + 5)))
    assert "--region" in town.pipeline.update(**BARE).warnings[0]
    town.announce(*(node(id, lon, "amenity=cafe", version) for id in range(30, 60)))
    assert "50 features from elsewhere" in run(town.home, "update", code=4).stderr
    assert len(town.features()) == 21


def test_low_ids_alone_do_not_stop_a_feed(town):
    town.load(node(100, 10, "amenity=cafe"), node(101, 10.1, "amenity=cafe"))
    town.announce(*(node(id, 10.05, "amenity=cafe", 2) for id in range(1, 61)))
    assert town.pipeline.update(**BARE).sequence == 1


def test_new_houses_elsewhere_count_and_bare_nodes_do_not(town):
    town.load(node(1, 10, "amenity=cafe"))
    town.announce(*(node(id, 40) for id in range(5000, 5851)))
    assert town.pipeline.update(**BARE).warnings == []
    town.announce(
        *in_order(*(line for id in range(1, 51) for line in polygon(id, "building=yes", 10.5, 10, 0.001)))
    )
    assert "50 features from elsewhere" in run(town.home, "update", code=4).stderr
