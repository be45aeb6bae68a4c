"""What a load keeps of an extract, and changing a store's region."""

import json
import sqlite3
from contextlib import closing

import osmium
import pytest
import shapely
from pmtiles.tile import deserialize_header

from osm_pipeline import Pipeline, PipelineError
from osm_pipeline.config.home import Home
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import Fault, serve
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import in_order, polygon
from osm_pipeline_tests.region.regions import (
    BOX,
    FAR,
    IN_BUFFER,
    INSIDE,
    OUTSIDE,
    differing,
    effects,
    held_ways,
    load,
    node,
    outline_of,
    rows_by_label,
)
from osm_pipeline_tests.town import BARE, announce, day, stamp, write_osm
from osm_pipeline_tests.web.serving import client_for

pytestmark = pytest.mark.slow

ADMIN = "boundary=administrative,admin_level={},name={}".format
MAP = in_order(
    node(1, INSIDE, "amenity=cafe"),
    node(2, IN_BUFFER, "amenity=cafe"),
    node(3, OUTSIDE, "amenity=cafe"),
    # A cable that crosses the region between two far nodes, and a road from the region into another town.
    *(node(4, 9, lat=10.02), node(5, 11, lat=10.02), "w1 v1 Tpower=line Nn4,n5"),
    *(node(6, FAR), node(7, FAR + 1), "w2 v1 Thighway=primary Nn1,n6,n7"),
    *(
        node(8, FAR + 2),
        "w3 v1 Thighway=primary Nn7,n8",
        "w4 v1 Thighway=path Nn2,n3",
        "w5 v1 Thighway=path Nn3,n6",
    ),
    "r1 v1 Ttype=route,route=bus Mw2@,r2@",
    "r2 v1 Ttype=route,route=bus Mw3@",
    "r3 v1 Ttype=route,route=bus Mr1@",
    "r4 v1 Ttype=route,route=bus Mw5@",
    "r5 v1 Ttype=restriction Mw2@from,n7@via,w3@to",
    *polygon(10, "", 5, 5, 15),
    f"r10 v1 Ttype=boundary,{ADMIN(2, 'Country')} Mw10@outer",
    *polygon(11, "", 9.9, 9.9, 0.4),
    f"r11 v1 Ttype=boundary,{ADMIN(8, 'Ours')} Mw11@outer",
    *polygon(12, ADMIN(8, "Theirs"), 11.5, 9.5, 2),
    *polygon(13, ADMIN(8, "Remote"), 17, 17, 1),
    *polygon(14, "landuse=forest", 9.5, 9.5, 1),
)
IN_THE_BOX = {"node/1", "way/1", "way/2", "way/14", "relation/1", "relation/3", "relation/10", "relation/11"}


@pytest.fixture
def whole(town):
    home = Home(town.folder / "whole")
    Pipeline(home.path).load(town.extract(*MAP), **BARE)
    return home


def test_the_features_that_intersect_the_region_are_whole_and_have_their_areas(town, whole):
    loaded = load(town, *MAP)
    assert set(town.features()) == IN_THE_BOX
    assert differing(town.home, whole) == {}
    assert town.rows("SELECT name FROM outside_area WHERE area_key = ?", town.get("way/2", "area_key")) == [
        ("Theirs",)
    ]
    assert town.problems() == []
    assert held_ways(town) == [1, 2, 3, 4, 10, 11, 12, 14]
    assert town.rows("SELECT relation_id FROM osm_relation ORDER BY 1") == [
        (id,) for id in (1, 2, 3, 5, 10, 11)
    ]
    assert (loaded.elements_read, loaded.ignored_outside) == (len(MAP), 7)
    assert town.pipeline.reconcile(deep=True, **BARE).passed


@pytest.mark.parametrize("suffix", [".osm", ".osm.pbf"])
def test_an_unsorted_extract_gives_the_same_rows(town, whole, suffix):
    town.pipeline.load(town.file(suffix, *reversed(MAP)), region=BOX, **BARE)
    assert (set(town.features()), differing(town.home, whole)) == (IN_THE_BOX, {})


@pytest.mark.parametrize(
    "name, region",
    [
        ("odd/fiji-unsorted-antimeridian.osm.pbf", "179.8,-17.1,-179.8,-16.6"),
        ("odd/monaco-locations-on-ways.osm.pbf", "7.42,43.73,7.425,43.735"),
    ],
)
def test_odd_extracts_give_the_rows_of_a_whole_load(tmp_path, name, region):
    regional, whole = Home(tmp_path / "regional"), Home(tmp_path / "whole")
    loaded = Pipeline(regional.path).load(shared(name), region=region, buffer_km=0.2, **BARE).change_sets[0]
    assert (
        10
        < loaded.features_total
        < Pipeline(whole.path).load(shared(name), **BARE).change_sets[0].features_total
    )
    assert differing(regional, whole) == {}


def test_a_feature_in_a_hole_is_left_out_and_one_in_another_part_is_kept(town):
    outline = shapely.box(10, 10, 11, 11) - shapely.box(10.01, 10.01, 10.5, 10.5) | shapely.box(
        11.9, 10, 12.1, 11
    )
    (file := town.folder / "two.geojson").write_text(shapely.to_geojson(outline))
    extract = town.extract(
        *(node(id, lon, "amenity=cafe") for id, lon in enumerate((INSIDE, 10.7, 11.5, FAR), 1))
    )
    run(town.home, "load", extract, "--region", file, "--no-refresh")
    assert town.features() == ["node/2", "node/4"]
    assert outline_of(town.home).equals(outline)


def test_a_relation_is_resolved_once(town):
    town.configure('region = "relation/11"\nbuffer_km = 1')
    town.load(*MAP)
    outline = shapely.box(9.9, 9.9, 10.3, 10.3)
    assert town.rows("SELECT change_set_id, source, buffer_km FROM region") == [(1, "relation/11", 1)]
    town.apply(moved := node(112, 10.12, version=2, lat=10.12))
    town.load(*(moved if line.startswith("n112 ") else line for line in MAP))
    assert "node/3" in town.features() and outline_of(town.home).equals(outline)


def test_changing_the_region_is_a_reload_that_says_what_entered_and_left(town, whole):
    announce(town.feed, 0, [])
    extract = town.extract(*MAP)
    town.pipeline.load(extract, feed=town.feed, region=BOX)
    (reload,) = town.pipeline.load(extract, region="10.14,10.04,10.2,10.06").change_sets
    assert (reload.reason, differing(town.home, whole)) == ("reload", {})
    entered = [(key, "created", f"{name} entered_region") for key, name in ((31, "node/3"), (42, "way/4"))]
    assert [row for row in effects(town) if row[0] < 43] == [
        (11, "deleted", "node/1 left_region"),
        (12, "deleted", "way/1 left_region"),
        *entered,
    ]
    assert not any(town.pipeline.load(extract).change_sets[0].by_action.values())  # it keeps its region
    town.pipeline.load(extract, region="none")
    assert town.rows("SELECT count(*) FROM fact_feature") == [(len(rows_by_label(whole)),)]
    assert town.rows("SELECT change_set_id, source IS NULL FROM region") == [
        (n, n == 4) for n in (1, 2, 3, 4)
    ]
    assert (town.rows("FROM outside_area"), town.pipeline.status().region) == ([], None)
    assert town.pipeline.reconcile(deep=True).passed


def test_a_changed_setting_is_not_passed_over_in_silence(town):
    load(town, *MAP)
    assert f"{BOX}, with a buffer of 2 km; 0 features" in run(town.home, "status").stdout
    assert json.loads(run(town.home, "status", "--json").stdout)["warnings"] == []
    town.configure('region = "relation/11"')
    assert "Only `osm-pipeline load` changes that" in run(town.home, "status").stdout
    assert "The settings give the region 'relation/11'" in run(town.home, "update", "--no-refresh").stderr


@pytest.mark.parametrize(
    "options, message",
    [
        (
            {"region": "50,50,51,51"},
            "does not cover the region.*nodes lie within 5.0000,5.0000,20.0000,20.0000",
        ),
        ({"region": "relation/99"}, "relation/99 is not in"),
        ({"region": "relation/1"}, "neither boundary nor multipolygon"),
        ({"region": "relation/20"}, "1 of its ways and nodes are not there"),
        ({"region": "relation/21"}, "rings are open"),
        ({"region": "relation/22"}, "none of its ways"),
        ({"region": (1, 2, 3, 4)}, "cannot be a region"),
        ({"buffer_km": 3}, "needs a region"),
    ],
)
def test_a_region_that_the_extract_cannot_give_is_refused(town, options, message):
    broken = [
        f"r{20 + n} v1 Ttype=boundary M{members}" for n, members in enumerate(("w11@,w99@", "w2@", "w99@"))
    ]
    with pytest.raises(PipelineError, match=message):
        town.pipeline.load(town.extract(*MAP, *broken), **options)
    assert not town.home.store_file.exists()


def test_a_region_beyond_the_box_in_the_header_is_refused(town):
    failed = run(
        town.home, "load", shared("monaco/before.osm.pbf"), "--region", "7.42,43.73,7.6,43.74", code=3
    )
    assert "84% of that lies outside 7.4092,43.7234,7.4486,43.7517" in failed.stderr


def test_a_region_mostly_beyond_the_nodes_gets_a_warning(town, caplog):
    town.pipeline.load(town.extract(*MAP), region="10,10,80,80", **BARE)
    assert "may not cover the region: 98%" in caplog.text


def with_a_box(file, lines, *box):
    header = osmium.io.Header()
    header.add_box(osmium.osm.Box(*box))
    with osmium.SimpleWriter(file, header=header) as writer:
        osmium.apply(osmium.io.FileBuffer("\n".join([*in_order(*lines), ""]).encode(), "opl"), writer)
    return file


def test_a_whole_boundary_may_reach_beyond_the_box_and_edits_out_there_list_nothing(town, caplog):
    lines = [node(500, INSIDE, "shop=bakery"), *polygon(1, "", 10, 10, 0.1), "r1 v1 Ttype=boundary Mw1@outer"]
    coast = with_a_box(town.folder / "coast.osm.pbf", lines, 10.04, 9, 11, 11)
    announce(town.feed, 0, [])
    for region in ("relation/1", None):
        town.pipeline.load(coast, region=region, feed=town.feed, sequence=0, **BARE)
    assert "node/500" in town.features() and "40% of that lies outside 10.0400,9.0000" in caplog.text
    town.apply(node(7, 9.995, version=2), node(8, 10.105, version=2), node(9, 10.01, version=2))
    assert town.problems() == [("node/8", "unknown_parents"), ("node/9", "unknown_parents")]
    next_door = with_a_box(town.folder / "next.osm.pbf", lines, 10.1, 9, 11, 11)
    assert "100% of that lies outside" in run(town.home, "load", next_door, code=3).stderr


@pytest.mark.parametrize("region", ["relation/1", "none"])
def test_a_map_across_180_degrees_opens_there(town, region):
    halves = *polygon(1, "", 179.8, -17, 0.2), *polygon(2, "", -180, -17, 0.1)
    shops = node(1, 179.9, "shop=tea,name=A", lat=-16.95), node(2, -179.95, "shop=tea,name=B", lat=-16.95)
    extract = town.extract(*in_order(*shops, *halves, "r1 v1 Ttype=boundary Mw1@outer,w2@outer"))
    town.pipeline.load(extract, region=region)
    with closing(sqlite3.connect(town.home.tiles_file)) as db:
        centre = db.execute("SELECT value FROM metadata WHERE name = 'center'").fetchone()[0]
    lon, _, zoom = map(float, centre.split(","))
    assert 179.9 < lon <= 180 and zoom >= 7
    run(town.home, "export", "pmtiles", file := town.folder / "out.pmtiles")
    assert deserialize_header(file.read_bytes()[:127])["center_lon_e7"] == round(lon * 1e7)
    with client_for(town.home) as client:
        west, _, east, _ = client.get("/extent.json").json()
    assert 179 < west < 180 < east < 181


@pytest.mark.parametrize("lacks", ["the state file", "the header's time"])
def test_another_feeds_number_is_not_believed_for_want_of_times_to_compare(town, lacks):
    for sequence in range(11):
        announce(town.feed, sequence, [node(sequence + 1, INSIDE, "shop=tea")])
    header = {"sequence_number": 8, "timestamp": stamp(day(1)), "base_url": "http://127.0.0.1:9/daily"}
    if lacks == "the state file":
        (town.feed / "000/000/008.state.txt").unlink()
    else:
        del header["timestamp"]
    shops = [f"{node(id, INSIDE, 'shop=tea')} t{stamp(day(1))}" for id in (1, 2)]
    extract = write_osm(town.folder / "daily.osm.pbf", shops, **header)
    assert town.pipeline.load(extract, feed=town.feed, region=BOX, **BARE).sequence == 1


def test_a_providers_extract_finds_its_place_in_the_planets_feed_despite_an_outage(town):
    for sequence in range(500, 504):
        announce(
            town.feed,
            sequence,
            [node(1, INSIDE, f"amenity=cafe,ref={sequence}", sequence)],
            day(sequence - 500),
        )
    header = {"sequence_number": 7, "timestamp": stamp(day(1)), "base_url": "http://127.0.0.1:9/daily"}
    extract = write_osm(
        town.folder / "daily.osm.pbf", [node(1, INSIDE, "amenity=cafe,ref=501", 501)], **header
    )
    town.configure("feed = {retries = 1, backoff_seconds = 0}")
    with serve(town.feed) as server:
        server.fail("state.txt", Fault(status=503), times=3)
        run(town.home, "load", extract, "--feed", server.url, "--region", BOX, code=5)
        assert not town.home.store_file.exists()
        assert town.pipeline.load(extract, feed=server.url, region=BOX, **BARE).sequence == 501
        assert town.pipeline.update(**BARE).sequence == 503
