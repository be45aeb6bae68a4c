import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline_tests.town import day, stamp

MAP = ["n1 v3 Tshop=tea,name=Wrong x0 y0", "n2 v1 x1 y0", "w1 v1 Thighway=path Nn1,n2"]
FIX = "n1 v99 Tshop=tea,name=Right x0 y1"


@pytest.fixture
def town(town):
    town.load(*MAP)
    return town


def corrections(town):
    return town.rows("SELECT osm_id, standing, ended_because FROM correction ORDER BY change_set_id")


def test_a_correction_changes_features_but_not_the_sequence_or_the_version(town):
    change_set = town.correct(FIX)
    assert (change_set.reason, change_set.actor, change_set.sequence) == ("correction", "steward", None)
    assert town.get("node/1", "(name, osm_version)") == ("Right", 3)
    assert town.wkt("way/1") == "LINESTRING (0 1, 1 0)"
    assert town.apply("n2 v2 x2 y0").sequence == 1
    assert town.wkt("way/1") == "LINESTRING (0 1, 2 0)"


def test_it_survives_reloads_and_replays_but_not_upstreams_next_edit(town):
    town.correct(FIX)
    town.apply(MAP[0])
    assert town.load(*MAP).features_modified == 0
    assert (town.get("node/1", "name"), corrections(town)) == ("Right", [(1, True, None)])
    town.apply("n1 v4 Tshop=tea,name=Upstream x0 y0")
    assert town.get("node/1", "name") == "Upstream"
    assert town.wkt("way/1") == "LINESTRING (0 0, 1 0)"
    assert corrections(town) == [(1, False, "upstream has a newer version")]


def test_a_reload_with_a_newer_version_ends_it(town):
    town.correct(FIX)
    town.load("n1 v4 Tshop=tea,name=Upstream x0 y0", *MAP[1:])
    assert (town.get("node/1", "name"), corrections(town)[0][1]) == ("Upstream", False)


def test_an_upstream_delete_ends_it(town):
    town.correct(FIX)
    town.apply("n1 v3 dD")
    assert (town.features(), corrections(town)) == ([], [(1, False, "upstream deleted the element")])


def test_a_local_delete_stands_until_upstream_edits(town):
    town.correct("w1 v1 dD")
    town.apply(MAP[2], "n2 v2 x2 y0")
    town.load(MAP[0], "n2 v2 x2 y0", MAP[2])
    assert town.features() == ["node/1"]
    town.apply("w1 v2 Thighway=track Nn1,n2")
    assert town.get("way/1", "subclass") == "track"


def test_a_correction_can_bring_back_what_upstream_deleted(town):
    town.apply(f"w1 v2 dD t{stamp(day(1))}")
    town.correct(MAP[2])
    town.load(*MAP[:2])
    assert town.get("way/1", "subclass") == "path"
    town.apply(f"w1 v3 t{stamp(day(2))} Thighway=track Nn1,n2")
    assert (town.get("way/1", "subclass"), corrections(town)[0][1]) == ("track", False)


def test_a_correction_is_replaced_and_withdrawn(town):
    town.correct(FIX)
    town.correct(FIX.replace("Right", "Better"))
    town.correct(MAP[0])
    assert corrections(town) == [(1, False, "replaced by a later correction"), (1, False, "withdrawn")]
    assert town.get("node/1", "name") == "Wrong"


def test_an_unknown_element_is_refused(town):
    with pytest.raises(BadInput, match="node/7 is not in the store"):
        town.correct(FIX, "n7 v1 Tshop=tea x0 y0")
    assert corrections(town) == []
