"""A regional store on a wider feed: this data, this change, these rows."""

import sqlite3
from contextlib import closing

import pytest

from osm_pipeline import PipelineError, Reader
from osm_pipeline.errors import OnHold
from osm_pipeline.region import recent_diffs
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import in_order, polygon
from osm_pipeline_tests.region.regions import (
    FAR,
    IN_BUFFER,
    INSIDE,
    NEAR,
    OUTSIDE,
    effects,
    held_ways,
    load,
    node,
)
from osm_pipeline_tests.small_limits import compact
from osm_pipeline_tests.town import BARE, announce, day, everything_in

pytestmark = pytest.mark.slow

CAFE = "amenity=cafe"
TOWN = "boundary=administrative,admin_level=8"
MAP = [
    *(node(1, INSIDE, CAFE), node(2, IN_BUFFER, CAFE), node(3, OUTSIDE, CAFE)),
    *(
        node(4, INSIDE),
        node(5, INSIDE + 0.01),
        "w1 v1 Thighway=path Nn4,n5",
        "r1 v1 Ttype=route,route=bus Mw1@",
    ),
    *(
        node(6, OUTSIDE),
        node(7, OUTSIDE + 0.01),
        "w2 v1 Thighway=path Nn6,n7",
        "r2 v1 Ttype=route,route=bus Mw2@",
    ),
    *polygon(10, TOWN, 10.13, 10, 0.1),
]


@pytest.fixture
def town(town):
    load(town, *MAP)
    return town


def is_sound(town):
    return town.pipeline.reconcile(deep=True, **BARE).passed


def test_a_feature_leaves_and_comes_back(town):
    town.apply(node(1, IN_BUFFER, CAFE, 2))
    assert effects(town) == [(11, "deleted", "node/1 left_region"), (11, "deleted", "node/1 moved")]
    town.apply(f"n1 v3 c77 ukim T{CAFE} x{INSIDE} y10.05")
    assert effects(town) == [(11, "restored", "node/1 entered_region"), (11, "restored", "node/1 moved")]
    assert town.problems() == []
    town.pipeline.refresh(product="area_stats")
    assert (
        "node/1 entered the region (by kim in OSM changeset 77)" in run(town.home, "history", "node/1").stdout
    )


def test_a_way_and_its_route_leave_when_their_nodes_do(town):
    town.apply(node(4, FAR, version=2), node(5, FAR + 1, version=2))
    left = [row for row in effects(town) if "region" in row[2]]
    assert left == [(12, "deleted", "way/1 left_region"), (13, "deleted", "relation/1 left_region")]


def test_what_is_made_or_deleted_inside_has_not_crossed(town):
    town.apply("n1 v2 dD", node(4, INSIDE, CAFE, 2), node(8, INSIDE, CAFE))
    assert [cause for _, _, cause in effects(town)] == ["node/1 deleted", "node/4 retagged", "node/8 created"]
    town.apply(node(1, INSIDE, CAFE, 3))
    assert (effects(town), town.problems()) == ([(11, "restored", "node/1 created")], [])


def test_a_worldwide_diff_leaves_nothing_but_its_change_set(town):
    before = everything_in(town.home)
    applied = town.pipeline.apply(shared("odd/planet-minute.osc.gz"), sequence=1, **BARE).change_sets[0]
    assert (applied.elements_read, applied.ignored_outside, applied.elements_changed) == (641, 641, 0)
    changed = {table for table, rows in everything_in(town.home).items() if rows != before[table]}
    assert changed == {"main.change_set", "main.replication_state", "internal.store"}  # its highest ids


def test_a_new_way_brings_its_far_nodes_and_a_route_its_far_ways(town):
    far_way = node(21, FAR), node(22, FAR + 1), "w21 v1 Thighway=path Nn21,n22"
    town.apply(
        node(20, OUTSIDE), *far_way, "w20 v1 Thighway=path Nn5,n20", "r1 v2 Ttype=route,route=bus Mw1@,w21@"
    )
    assert (town.get("way/20", "east"), town.get("relation/1", "east")) == (OUTSIDE, FAR + 1)
    assert "way/21" not in town.features()
    town.apply(node(22, FAR + 2, version=2))
    assert town.changes() == [("relation/1", "modified", "node/22")]


@pytest.mark.parametrize("in_one_run", [False, True])
def test_the_parts_of_an_upload_may_come_in_earlier_diffs(town, in_one_run):
    *nodes, ring = polygon(30, "", 9, 9, 2)
    for lines in (
        [*nodes, node(20, OUTSIDE + 1), node(21, 9), node(22, 11)],
        [node(20, OUTSIDE, version=2)],
        *[[]] * 4,
        [ring, "w20 v1 Thighway=path Nn5,n20", "w21 v1 Tpower=line Nn21,n22"],
        ["r30 v1 Ttype=multipolygon,landuse=forest Mw30@outer"],
    ):
        town.announce(*lines)
        if not in_one_run:
            town.pipeline.update(**BARE)
    town.pipeline.update(**BARE)
    assert {"way/20", "way/21", "relation/30"} <= set(town.features())
    assert (town.get("way/20", "east"), town.problems()) == (OUTSIDE, [])


def test_a_node_that_is_dragged_in_finds_its_ways_in_the_recent_diffs(town):
    town.apply(node(20, FAR), node(21, FAR + 1), "w20 v1 Thighway=path Nn20,n21")
    town.apply("r20 v1 Ttype=route,route=bus Mw20@")
    town.apply(node(20, INSIDE, version=2))
    assert [row for row in effects(town) if "region" in row[2]] == [
        (202, "created", "way/20 entered_region"),
        (203, "created", "relation/20 entered_region"),
    ]
    assert town.problems() == []


def test_only_so_many_recent_diffs_are_kept(town, monkeypatch):
    monkeypatch.setattr(recent_diffs, "MOST_DIFFS", 2)
    for id in (20, 21, 22):
        town.apply(node(id, OUTSIDE + id / 100))
    town.apply("w20 v1 Thighway=path Nn5,n20", "w21 v1 Thighway=path Nn5,n21")
    assert town.problems() == [("way/20", "unknown_parts")]
    assert sorted(file.name for file in town.home.recent_diffs.glob("*/*")) == ["2", "3", "4"]
    monkeypatch.setattr(recent_diffs, "MOST_BYTES", 1)
    town.apply()
    assert sorted(file.name for file in town.home.recent_diffs.glob("*/*")) == ["4", "5"]


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
def test_a_recent_diff_is_not_used_when_a_later_one_is_lost(town, damage):
    town.apply(node(20, OUTSIDE))
    town.apply(node(20, FAR, version=2))
    damage(next(town.home.recent_diffs.glob("*/2")))
    town.apply("w20 v1 Thighway=path Nn5,n20")
    assert town.problems() == [("way/20", "unknown_parts")]


def test_a_dry_run_leaves_no_recent_diff_that_counts(town):
    town.pipeline.impact(town.file(".osc", node(20, OUTSIDE), node(6, INSIDE, version=2)))
    town.apply()
    town.apply("w20 v1 Thighway=path Nn5,n20")
    assert town.problems() == [("way/20", "unknown_parts")]


@pytest.mark.parametrize(
    "edit, listed",
    [
        ("w1 v2 Thighway=path Nn4,n5,n6", [("way/1", "unknown_parts"), ("relation/1", "unknown_parts")]),
        ("w1 v2 Thighway=path Nn7,n6", [("way/1", "unknown_parts"), ("relation/1", "unknown_parts")]),
        ("r1 v2 Ttype=route,route=bus Mw1@,w2@", [("relation/1", "unknown_parts")]),
        (node(6, INSIDE, version=2), [("node/6", "unknown_parents")]),
        (node(3, NEAR, CAFE, 2), [("node/3", "unknown_parents")]),
        ("w2 v2 Thighway=path Nn4,n5", [("way/2", "unknown_parents")]),
    ],
)
def test_what_cannot_be_known_is_listed_and_a_newer_extract_mends_it(town, edit, listed):
    town.apply(edit)
    assert town.problems() == listed and is_sound(town)
    assert town.pipeline.status().unknown_features == len(listed)
    assert "reconcile --against" in run(town.home, "status", "--check", code=1).stderr

    newer = town.extract(*in_order(edit, *(line for line in MAP if line.split()[0] != edit.split()[0])))
    found = town.pipeline.reconcile(against=newer, **BARE)
    assert {name for name, _ in listed} <= {each.feature for each in found.details}
    assert town.pipeline.reconcile(against=newer, repair=True, **BARE).passed
    assert (town.problems(), town.pipeline.status().region_alert) == ([], None)
    assert is_sound(town)


def test_an_older_extract_is_brought_up_to_the_store_before_it_is_compared(town):
    town.apply(dragged := node(6, INSIDE, version=2))
    last_night = town.extract(*in_order(dragged, *(line for line in MAP if not line.startswith("n6 "))))
    town.apply(node(7, FAR, version=2))
    assert town.pipeline.reconcile(against=last_night, repair=True, **BARE).passed
    assert (town.get("way/2", "[west, east]"), town.problems()) == ([INSIDE, FAR], [])
    town.announce()
    with pytest.raises(PipelineError, match="Run `osm-pipeline update` first"):
        town.pipeline.reconcile(against=town.extract(*in_order(*MAP)))


def test_ordinary_edits_at_the_buffers_edge_list_nothing(town):
    edits = [node(3, IN_BUFFER, CAFE, 2), node(2, OUTSIDE, CAFE, 2), node(6, IN_BUFFER, version=2)]
    town.apply(*edits, way := "w20 v1 Thighway=path Nn3,n7")
    assert town.problems() == []
    newer = town.extract(
        *in_order(*edits, way, *(line for line in MAP if line.split()[0] not in ("n2", "n3", "n6")))
    )
    assert town.pipeline.reconcile(against=newer, **BARE).details == []
    town.apply(node(6, INSIDE, version=3))  # the store has not forgotten where it came from
    assert town.problems() == [("node/6", "unknown_parents")]


def test_an_older_extract_has_what_later_edits_came_to_need(town):
    town.apply(*(away := [node(4, FAR, version=2), node(5, FAR + 1, version=2)]))
    last_night = town.extract(*in_order(*away, *(line for line in MAP if line[:3] not in ("n4 ", "n5 "))))
    town.apply(node(4, INSIDE, version=3), node(5, INSIDE + 0.01, version=3), "n1 v2 dD")
    town.apply("w1 v2 Thighway=path Nn4,n5,n7")
    assert town.pipeline.reconcile(against=last_night, repair=True, **BARE).passed
    assert (town.features(), town.problems()) == (["way/1", "relation/1"], [])
    assert town.get("way/1", "[west, east]") == [INSIDE, OUTSIDE + 0.01]


@pytest.mark.parametrize("how", ["reload", "repair"])
def test_corrections_outlast_a_new_cut_and_get_what_they_need(town, how):
    town.apply(
        *(edits := [node(1, FAR, CAFE, 2), "w20 v1 Thighway=path Nn4,n6", node(6, OUTSIDE, version=2)])
    )
    town.correct(node(1, INSIDE, CAFE), node(6, INSIDE + 0.02), "w1 v1 Thighway=path Nn4,n5,n3")
    assert [name for name, _ in town.problems()] == ["node/1", "way/1", "relation/1", "node/6"]
    lines = in_order(*edits, *(line for line in MAP if line[:3] not in ("n1 ", "n6 ")))
    if how == "reload":
        town.load(*lines)
    else:
        assert town.pipeline.reconcile(against=town.extract(*lines), repair=True, **BARE).passed
    assert (town.features(), town.problems()) == (
        ["node/1", "way/1", "relation/1", "way/2", "relation/2", "way/20"],
        [],
    )
    assert town.rows("SELECT count(*) FROM correction WHERE standing") == [(3,)]


def test_a_corrected_node_that_upstream_drags_in_is_listed_too(town):
    town.apply("w20 v1 Thighway=path Nn4,n6", node(6, OUTSIDE, version=2))
    town.correct(node(6, OUTSIDE, "note=x"))
    town.apply(node(6, INSIDE + 0.02, version=3))
    assert town.problems() == [("node/6", "unknown_parents")]


def test_an_element_with_a_new_id_is_new_whatever_its_version(town, monkeypatch):
    monkeypatch.setattr(recent_diffs, "MOST_DIFFS", 0)
    town.apply(node(500, INSIDE + 0.02, version=2), "w500 v3 Thighway=path Nn4,n500", node(501, FAR))
    assert (town.problems(), effects(town)[0]) == ([], (5002, "created", "node/500 created"))
    town.apply(node(501, INSIDE, version=2))
    assert town.problems() == [("node/501", "unknown_parents")]


def test_a_problem_ends_when_the_edit_is_reverted_or_the_part_arrives(town):
    town.apply("w1 v2 Thighway=path Nn4,n5,n7", node(6, INSIDE, version=2))
    town.apply(node(6, OUTSIDE, version=3), node(7, FAR, version=2))
    assert (town.problems(), town.get("way/1", "east")) == ([], FAR)
    assert town.pipeline.status().unknown_features == 0


def test_area_keys_follow_the_boundaries_outside_the_region(town):
    town.apply(node(20, OUTSIDE), node(21, OUTSIDE + 0.01), "w20 v1 Thighway=path Nn5,n20,n21")
    assert town.get("way/20", "area_key") == 102
    town.apply(*polygon(11, "boundary=administrative,admin_level=9", 10.14, 10.04, 0.02))
    assert town.changes() == [("way/20", "modified", "way/11")]
    town.apply(node(110, 10.05, version=2, lat=10.04))
    assert town.changes() == [("way/11", "created", "node/110 way/11")]
    town.apply("w11 v2 dD")
    assert town.get("way/20", "area_key") == 102 and is_sound(town)


def test_the_area_of_a_far_point_is_unknown_once_a_far_boundary_has_been_dropped(town):
    town.apply(node(20, FAR), node(21, FAR + 1), "w20 v1 Thighway=path Nn5,n20,n21")
    assert town.problems() == []
    town.apply(*(far := polygon(11, TOWN, 11, 9, 2)))
    assert town.problems() == [("way/20", "unknown_area")] and is_sound(town)
    newer = town.extract(
        *in_order(*MAP, *far, node(20, FAR), node(21, FAR + 1), "w20 v1 Thighway=path Nn5,n20,n21")
    )
    assert town.pipeline.reconcile(against=newer, repair=True, **BARE).passed
    assert (town.get("way/20", "area_key"), town.problems()) == (112, [])


def test_the_area_of_a_far_point_is_unknown_if_the_load_left_out_a_boundary(town):
    load(town, *MAP, *polygon(11, TOWN, 11, 9, 2))
    town.apply(node(20, FAR), node(21, FAR + 1), "w20 v1 Thighway=path Nn5,n20,n21")
    assert town.problems() == [("way/20", "unknown_area")]


def test_a_hand_edit_of_an_outside_area_is_found_and_mended(town):
    town.rows("DELETE FROM internal.outside_area")
    result = town.pipeline.reconcile(deep=True, repair=True, **BARE)
    assert ([each.feature for each in result.details], result.passed) == (["way/10"], True)


def test_guards_pass_over_what_happens_outside(town):
    guards = "[guards]\narea_lost = true\nmax_move_metres = 100\n[guards.classes.'*']\nmax_deleted = 0"
    town.configure(guards)
    town.apply("w10 v2 dD", node(2, FAR, CAFE, 2), "n3 v2 dD")
    with pytest.raises(OnHold, match="node/1"):
        town.apply(node(1, IN_BUFFER, CAFE, 2))


def test_a_correction_respects_the_region(town):
    town.correct(node(1, FAR, CAFE), node(2, INSIDE, CAFE))
    assert [(name, action) for name, action, _ in town.changes()] == [
        ("node/1", "deleted"),
        ("node/2", "created"),
    ]
    with pytest.raises(PipelineError, match="lies in the store's region"):
        town.correct(node(3, INSIDE, CAFE))
    town.correct("w1 v1 Thighway=path Nn4,n5,n6")
    assert town.problems() == [("way/1", "unknown_parts"), ("relation/1", "unknown_parts")]
    town.apply(node(1, INSIDE, CAFE, 2))
    assert "node/1" in town.features() and len(town.problems()) == 2 and is_sound(town)


def test_a_compaction_drops_what_has_left_but_not_what_a_correction_covers(town):
    town.apply(
        node(20, FAR), node(21, INSIDE), "w20 v1 Thighway=path Nn21,n20", "w21 v1 Thighway=path Nn5,n4"
    )
    town.correct("w20 v1 dD")
    town.apply(node(4, FAR, version=2), node(5, FAR + 1, version=2))
    assert held_ways(town) == [1, 10, 21]
    compact(town)
    assert held_ways(town) == [10] and is_sound(town)
    town.correct("w20 v1 Thighway=path Nn21,n20")
    assert (town.get("way/20", "east"), town.problems()) == (FAR, [])


def test_products_hold_the_region_alone(town):
    town.apply(node(20, OUTSIDE), node(21, OUTSIDE + 0.01), "w20 v1 Thighway=path Nn5,n20,n21")
    town.pipeline.refresh()
    town.announce(node(1, IN_BUFFER, CAFE, 2), node(102, 10.24, version=2, lat=10.1))
    assert not town.pipeline.update().failures
    with Reader(town.home.path) as reader:
        for table in ("area_stats", "area_ranking"):
            assert reader.sql(f"SELECT sum(features) AS n FROM {table}").n[0] == len(town.features()) == 3
    with closing(sqlite3.connect(town.home.tiles_file)) as tiles:
        (bounds,) = tiles.execute("SELECT value FROM metadata WHERE name = 'bounds'").fetchone()
    assert [*map(float, bounds.split(","))] == [10, 10, 10.1, 10.1]
    assert town.pipeline.reconcile(deep=True).passed


def test_switching_from_a_daily_feed_to_the_planets(town):
    town.apply(node(1, INSIDE, CAFE + ",name=A", 2))
    planet, minute = town.folder / "planet", (day(1) - day(0)) / 1440
    announce(planet, 100, [], day(0))
    announce(planet, 101, [node(1, INSIDE, CAFE + ",name=A", 2), node(30, -70, CAFE)], day(1) - minute)
    announce(
        planet, 102, [node(20, OUTSIDE), *(node(id, -70) for id in range(100_000, 101_100))], day(1) + minute
    )
    announce(planet, 103, ["w20 v1 Thighway=path Nn5,n20", node(31, -70, CAFE)], day(1) + 2 * minute)
    (switched,) = town.pipeline.switch_feed(planet, **BARE).change_sets
    assert (switched.sequence, switched.elements_changed) == (102, 0)
    assert not town.pipeline.update(**BARE).warnings
    assert (town.features(), town.problems()) == (["node/1", "way/1", "relation/1", "way/20"], [])
