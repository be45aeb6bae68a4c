"""A correction or a case never leaves a feature less whole than upstream has it."""

import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import in_order
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED, assert_sound, by

QUIET = {"no_refresh": True, "no_publish": True}
WATCH = '[[guards.watch]]\naction = "quarantine"\n'
MAP = (
    *("n1 v1 x0 y0", "n2 v1 x1 y0", "n3 v1 x1 y1", "n4 v1 x0 y1"),
    *("n21 v1 x3 y0", "n22 v1 x4 y0", "n23 v1 x6 y0", "n30 v1 Tamenity=cafe,name=Good x9 y9"),
    *("w1 v1 Tbuilding=yes Nn1,n2,n3,n4,n1", "w3 v1 Thighway=primary Nn21,n22,n23"),
    "r2 v1 Troute=bus,type=route Mw3@",
)
SQUARE, GABLED = "POLYGON ((0 0, 1 0, 1 1, 0 1, 0 0))", "POLYGON ((0 0, 1 0, 1 1, 0.5 2, 0 1, 0 0))"
GABLE = "n5 v1 Tamenity=atm x0.5 y2", "w1 v2 Tbuilding=yes Nn1,n2,n3,n5,n4,n1"
SPLIT = (
    "w3 v2 Thighway=primary Nn21,n22",
    "w9 v1 Thighway=primary Nn22,n23",
    "r2 v2 Troute=bus,type=route Mw3@,w9@",
)
# No segment stays as it was, and the middle way has none of the old nodes.
BRIDGE = (
    *("n24 v1 x4.5 y0", "n25 v1 x5 y0", "w3 v2 Thighway=primary Nn21,n22,n24"),
    *("w8 v1 Tbridge=yes,highway=primary Nn24,n25", "w9 v1 Thighway=primary Nn25,n23"),
    "r2 v2 Troute=bus,type=route Mw3@,w8@,w9@",
)


@pytest.fixture
def town(town):
    town.configure(NO_PRODUCTS)
    town.load(*MAP)
    return town


def diff(town, *lines):
    town.announce(*lines)
    town.pipeline.update(**QUIET)
    assert town.problems() == []


def revert(town, **target):
    return {each.element: each.why for each in town.pipeline.revert(**target, **SIGNED).conflicts}


def roads(town):
    """Their ids, if they add up to the road and its route, with no stretch double or gone."""
    ids, length = town.rows("SELECT list(osm_id ORDER BY osm_id), sum(east - west) FROM all_highway")[0]
    assert (length, town.get("relation/2", "round(length_m / 111320)")) == (3, 3)
    return ids


def standing(town):
    return [
        name
        for (name,) in town.rows("SELECT osm_type[1] || osm_id FROM correction WHERE standing ORDER BY 1")
    ]


def cases(town):
    return [status for (status,) in town.rows("SELECT status FROM quarantine_case ORDER BY case_id")]


def test_a_way_that_follows_upstream_again_takes_its_parts_along(town):
    diff(town, *GABLE, "n2 v2 x1.5 y0")
    assert (revert(town, sequence=1), town.wkt("way/1")) == ({}, SQUARE)
    diff(town, "w1 v3 Tbuilding=house Nn1,n2,n3,n5,n4,n1")
    assert (town.wkt("way/1"), standing(town)) == (GABLED.replace("0, 1 0", "0, 1.5 0"), [])
    assert "node/5" in town.features()


def test_a_new_way_gets_a_reverted_node_without_its_tags(town):
    diff(town, GABLE[0])
    revert(town, sequence=1)
    diff(town, GABLE[1])
    assert (town.wkt("way/1"), "node/5" in town.features()) == (GABLED, False)
    town.pipeline.withdraw(3, **SIGNED)
    assert (town.get("node/5", "subclass"), standing(town)) == ("atm", [])


@pytest.mark.parametrize("by_a_reload", [False, True])
def test_a_correction_keeps_what_upstream_deletes_for_as_long_as_it_needs_it(town, by_a_reload):
    shorter = "w3 v2 Thighway=primary Nn21,n22"
    diff(town, shorter, "n23 v2 Tbarrier=gate x6 y0")
    revert(town, sequence=1, feature="w3")
    if by_a_reload:
        lines = [line for line in MAP if not line.startswith("n23")]
        town.pipeline.load(town.extract(*lines[:-2], shorter, lines[-1]), **QUIET)
    else:
        diff(town, "n23 v3 dD")
    assert (roads(town), "node/23" in town.features(), standing(town)) == ([3], False, ["n23", "w3"])
    diff(town, "w3 v3 Thighway=secondary Nn21,n22")
    assert (town.wkt("way/3"), standing(town)) == ("LINESTRING (3 0, 4 0)", [])


def test_a_correction_gives_way_where_later_edits_would_cross_a_ring(town):
    diff(town, "n2 v2 x5 y0", "n3 v2 x5 y1", "n21 v2 x2 y0")
    revert(town, sequence=1)
    diff(town, "n1 v2 x4 y0")
    assert town.get("way/1", "ST_AsText(geom)").startswith("POLYGON ((4 0, ") and "n21" in standing(town)
    assert_sound(town)


def test_a_revert_leaves_alone_what_would_cross_a_ring_after_later_edits(town):
    diff(town, "n3 v2 x1 y5", "n30 v2 dD")
    diff(town, "n4 v2 x0.5 y4", "n2 v2 x3 y3")
    diff(town, "n1 v2 x0 y2.5")
    diff(town, "n4 v3 x0.5 y3")
    assert revert(town, sequence=1) == {"node/3": "after later edits, way/1 would break"}
    assert (town.problems(), standing(town)) == ([], ["n30"])


def test_half_of_a_reverted_split_does_not_come_back_with_the_edit_that_ended_it(town):
    diff(town, *SPLIT)
    revert(town, sequence=1)
    diff(town, SPLIT[0].replace("v2 T", "v3 Tlanes=2,"))
    assert (revert(town, sequence=2).keys(), roads(town)) == ({"way/3"}, [3, 9])


@pytest.mark.parametrize("split, halves", [(SPLIT, [3, 9]), (BRIDGE, [3, 8, 9])])
def test_a_split_goes_back_whole_or_stays_whole(town, split, halves):
    diff(town, *by("vic", 10, *split), *by("kim", 11, split[-1].replace("v2 T", "v3 Tref=7,")))
    assert {f"way/{id}" for id in halves} <= revert(town, osm_changeset=10).keys()
    assert (roads(town), standing(town)) == (halves, [])
    assert (revert(town, osm_changeset=[10, 11], feature="way/9"), roads(town)) == ({}, [3])
    town.pipeline.edit("w3", set={"name": "Main"}, **SIGNED)
    diff(town, split[-2].replace("v1 T", "v2 Tlanes=2,"))
    assert (roads(town), standing(town), town.get("way/3", "name")) == (halves, ["r2", "w3"], "Main")


@pytest.mark.parametrize("order", [1, -1])
def test_so_does_a_split_that_comes_in_two_diffs(town, order):
    for lines in ([SPLIT[0]], SPLIT[1:])[::order]:
        diff(town, *lines)
    for sequence in 1, 2:
        assert "revert that one with it" in str(revert(town, sequence=sequence))
    assert (revert(town, sequence=[1, 2]), roads(town)) == ({}, [3])


@pytest.mark.parametrize("order", [1, -1])
def test_a_case_holds_all_of_a_split_that_comes_in_two_diffs(town, order):
    town.configure(f'{NO_PRODUCTS}{WATCH}classes = ["highway"]\nchanges = ["geometry"]')
    for lines in ([SPLIT[0]], SPLIT[1:])[::order]:
        diff(town, *lines)
    assert (roads(town), cases(town)) == ([3], ["open"])
    town.pipeline.accept(1, **SIGNED)
    assert roads(town) == [3, 9]


@pytest.mark.parametrize("route_comes", ["before the revert", "after it", "during a case"])
def test_a_later_route_over_a_merged_way_is_as_long_as_upstreams(town, route_comes):
    diff(town, *SPLIT)
    if route_comes == "during a case":
        town.configure(f'{NO_PRODUCTS}{WATCH}classes = ["highway"]')
    diff(town, "w3 v3 Thighway=primary Nn21,n22,n23", "w9 v2 dD", "r2 v3 Troute=bus,type=route Mw3@")
    if route_comes == "after it":
        assert revert(town, sequence=2) == {}
    diff(town, "r7 v1 Troute=tram,type=route Mw3@")
    if route_comes == "before the revert":
        assert "way/3" in revert(town, sequence=2)
    if route_comes == "during a case":
        assert "relation/7" not in town.features()
        town.pipeline.accept(all=True, **SIGNED)
    assert (town.get("relation/7", "east - west"), roads(town)) == (3, [3])


def test_a_restored_route_keeps_its_course_through_a_split_and_a_merge(town):
    diff(town, "r2 v2 dD")
    revert(town, sequence=1)
    diff(town, *SPLIT[:2])
    assert roads(town) == [3, 9]
    diff(town, "w9 v2 Thighway=primary Nn21,n22,n23", "w3 v3 dD")
    assert (roads(town), standing(town)) == ([9], ["r2"])


def test_ways_whose_junction_was_merged_into_another_node_go_on_meeting(town):
    diff(town, "w4 v1 Thighway=path Nn3,n22,n30")
    diff(
        town,
        "n22 v2 dD",
        "n26 v1 x4.1 y0",
        "w3 v2 Thighway=primary Nn21,n26,n23",
        "w4 v2 Thighway=path Nn3,n26,n30",
    )
    assert revert(town, sequence=2, feature="way/3") == {}
    junction = "SELECT DISTINCT node_id FROM way_node WHERE way_id IN (3, 4) AND position = 2"
    assert town.rows(junction) == [(22,)]
    diff(town, "w4 v3 Thighway=track Nn3,n26,n30")
    assert town.rows(junction) == [(26,)]


def test_a_cafe_that_was_merged_into_its_building_is_there_once(town):
    diff(town, "n31 v1 Tamenity=bar,name=Tap x0.5 y0.5")
    diff(town, "n31 v2 dD", "w1 v2 Tamenity=bar,building=yes,name=Tap Nn1,n2,n3,n4,n1")
    bars = "SELECT feature_key FROM fact_feature WHERE name = 'Tap'"
    assert (revert(town, sequence=2, feature="way/1"), town.rows(bars)) == ({}, [(311,)])
    diff(town, "w1 v3 Tamenity=bar,building=retail,name=Tap Nn1,n2,n3,n4,n1")
    assert town.rows(bars) == [(12,)]


def test_a_house_that_was_moved_is_not_torn_apart_by_a_later_nudge(town):
    diff(town, "n1 v2 x20 y0", "n2 v2 x21 y0", "n3 v2 x21 y1", "n4 v2 x20 y1")
    revert(town, sequence=1)
    diff(town, "n3 v3 x21.01 y1")
    assert (town.get("way/1", "west"), standing(town)) == (20, [])


@pytest.mark.parametrize("edit", [SPLIT, ("w3 v2 Thighway=primary Nn21,n30,n23", "n22 v2 dD")])
def test_all_of_a_revert_stands_again_after_an_extract_has_lacked_one_of_its_ways(town, edit):
    diff(town, *edit)
    revert(town, sequence=1)
    upstream = {line.split()[0]: line for line in (*MAP, *edit)}
    lines = in_order(*(line for line in upstream.values() if " dD" not in line))
    town.configure(f"{NO_PRODUCTS}guards.max_reload_deleted_percent = 100")
    for extract in [line for line in lines if not line.startswith("w3 ")], lines:
        town.pipeline.load(town.extract(*extract), **QUIET)
    assert (roads(town), town.wkt("way/3")) == ([3], "LINESTRING (3 0, 4 0, 6 0)")


def test_a_merge_and_a_move_of_tags_come_back_whole(town):
    diff(town, *SPLIT)
    merge = "w3 v3 Thighway=primary Nn21,n22,n23", "w9 v2 dD", "r2 v3 Troute=bus,type=route Mw3@"
    diff(town, *merge, "w1 v2 Nn1,n2,n3,n4,n1", "r5 v1 Tbuilding=yes,type=multipolygon Mw1@outer")
    assert (revert(town, sequence=2), roads(town)) == ({}, [3, 9])
    diff(town, "w3 v4 Thighway=trunk Nn21,n22,n23", "r5 v2 Tbuilding=barn,type=multipolygon Mw1@outer")
    assert (roads(town), town.rows("SELECT osm_id FROM all_building"), standing(town)) == ([3], [(5,)], [])


def test_a_revert_takes_several_of_a_kind(town):
    diff(town, *by("vic", 10, "n30 v2 dD"))
    diff(town, *by("kim", 11, "w1 v2 dD"))
    for option, values in (("sequence", (1, 2)), ("osm-changeset", (10, 11)), ("mapper", ("vic", "kim"))):
        said = run(town.home, "revert", "--dry-run", *(f"--{option}={value}" for value in values)).stdout
        assert "restored node/30" in said and "restored way/1" in said
    with pytest.raises(BadInput, match="no record of the edits of kym"):
        revert(town, mapper=["vic", "kym"])


def test_holding_back_a_new_node_leaves_the_house_and_a_withdrawn_rejection_is_a_case_again(town):
    town.configure(f'{NO_PRODUCTS}{WATCH}classes = ["amenity"]')
    diff(town, *GABLE, "n30 v2 dD")
    steps = [
        (lambda: None, "open"),
        (lambda: town.pipeline.reject(all=True, **SIGNED), "rejected"),
        (lambda: town.pipeline.withdraw(3, **SIGNED), "open"),
    ]
    for step, status in steps:
        step()
        assert (town.wkt("way/1"), town.rows("SELECT osm_id FROM all_amenity")) == (GABLED, [(30,)])
        assert cases(town) == [status] * 2
    town.pipeline.accept(all=True, **SIGNED)
    assert (town.rows("SELECT osm_id FROM all_amenity"), standing(town)) == ([(5,)], [])


def test_withdrawing_an_edit_of_a_quarantined_feature_opens_its_case_again(town):
    town.configure(f'{NO_PRODUCTS}{WATCH}classes = ["amenity"]')
    diff(town, "n30 v2 Tamenity=cafe,name=Bad x9 y9")
    town.pipeline.edit("n30", set={"name": "Mine"}, **SIGNED)
    assert "Case 1 is open again" in town.pipeline.withdraw(3, **SIGNED).warnings[0]
    assert (town.get("node/30", "name"), cases(town), standing(town)) == ("Good", ["open"], [])
    assert town.pipeline.quarantine()[0].change == "name: Good -> Bad"


@pytest.mark.parametrize("changes", ["created", "geometry"])
def test_a_case_holds_all_of_a_split(town, changes):
    town.configure(f'{NO_PRODUCTS}{WATCH}classes = ["highway"]\nchanges = ["{changes}"]')
    diff(town, *SPLIT)
    assert (roads(town), cases(town)) == ([3], ["open"])
    town.pipeline.accept(1, **SIGNED)
    assert (roads(town), cases(town)) == ([3, 9], ["accepted"])


def test_a_case_also_holds_the_edits_that_would_break_a_neighbour(town):
    town.configure(f'{NO_PRODUCTS}{WATCH}classes = ["amenity"]')
    town.correct("n1 v1 Tamenity=atm x0 y0")
    diff(town, "n1 v2 Tamenity=atm x5 y0.5", "n2 v2 x4 y0.7", "n3 v2 x3 y-2", "n4 v2 x6 y-2")
    assert (town.wkt("way/1"), cases(town)) == (SQUARE, ["open"])
    town.pipeline.accept(1, **SIGNED)
    assert (town.get("way/1", "west"), town.problems()) == (3, [])


def test_a_file_may_break_a_feature_but_reconcile_finds_a_break_that_nobody_asked_for(town, caplog):
    town.pipeline.apply(town.file(".osc", "n2 v1 dD"), reason="correction", **SIGNED)
    assert "breaks 1 feature" in caplog.text and town.problems() == [("way/1", "missing_nodes")]
    assert_sound(town)
    town.rows("DELETE FROM internal.asked_break")  # as in a store of format 2
    assert "1 less_whole_than_upstream" in run(town.home, "reconcile", "--no-refresh", code=1).stdout
    assert town.pipeline.reconcile(repair=True, **SIGNED).passed and town.wkt("way/1") == SQUARE


def test_in_a_region_a_node_that_a_revert_brings_back_is_not_unknown(town):
    town.pipeline.load(town.extract(*MAP), region="8.9,8.9,9.1,9.1", **QUIET)
    diff(town, "n30 v2 Tamenity=cafe,name=Good x20 y9")
    assert (revert(town, sequence=1), town.features(), town.problems()) == ({}, ["node/30"], [])


def test_in_a_region_a_revert_refuses_to_do_without_a_node_that_was_dropped(town):
    town.pipeline.load(town.extract(*MAP), region="2.9,-0.1,3.1,0.1", **QUIET)
    with small_limits(compact_at=2):
        diff(town, "w3 v2 Thighway=primary Nn21,n22", "n22 v2 x4.1 y0")
    with pytest.raises(BadInput, match="its part node/23 has left the store"):
        revert(town, sequence=1)
    assert (town.wkt("way/3"), standing(town)) == ("LINESTRING (3 0, 4.1 0)", [])
