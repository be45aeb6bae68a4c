import json

import pytest

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline_tests.command import run
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, PEAK, SIGNED, TOWN, assert_sound, by, shapes
from osm_pipeline_tests.town import everything_in

RAZED = "r1 v2 dD", "w1 v2 dD", "n2 v2 dD", "n3 v2 dD", "n4 v2 dD"
JUNK = "n8 v1 x5 y5", "n9 v1 x6 y5", "w9 v1 Thighway=path Nn8,n9"


@pytest.fixture
def town(town):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    return town


def revert(town, **target):
    result = town.pipeline.revert(**target, **SIGNED)
    return {each.element: each.why for each in result.conflicts}


@pytest.mark.parametrize("target", [{"sequence": 1}, {"osm_changeset": 7}, {"mapper": "vandal"}])
def test_it_restores_what_was_deleted_and_removes_what_was_created(town, target):
    town.apply(*by("vandal", 7, *RAZED, *JUNK, "n1 v2 Tname=Bad,natural=peak x0 y2"))
    assert revert(town, **target) == {} and shapes(town) == shapes(town, 0)
    assert town.rows("SELECT DISTINCT change_set_id, actor FROM correction WHERE standing") == [
        (3, "steward")
    ]
    assert town.pipeline.revert(**target, **SIGNED).change_sets == []
    assert_sound(town)
    town.pipeline.withdraw(3, **SIGNED)
    assert shapes(town) == shapes(town, 1)
    assert_sound(town)


def test_a_dry_run_shows_the_same_and_changes_nothing(town):
    town.apply(*by("vandal", 7, "n1 v2 dD", "n3 v2 x2 y1"))
    before = everything_in(town.home)
    said = run(town.home, "revert", "--sequence", 1, "--dry-run").stdout
    assert "would put back 2 elements" in said and "restored node/1 (natural) Top" in said
    assert everything_in(town.home) == before
    assert "needs --actor" in run(town.home, "revert", "--sequence", 1, code=2).stderr
    done = json.loads(run(town.home, "revert", "--sequence", 1, "--actor", "me", "--json").stdout)
    assert [each["feature"] for each in done["features"]] == ["node/1", "way/1", "relation/1"]


def test_a_version_that_was_superseded_within_the_diff_is_what_comes_back(town):
    town.apply(*by("ann", 6, "n1 v2 Tname=Good,natural=peak x0 y1"), *by("vandal", 7, "n1 v3 dD"))
    assert "deleted since by vandal in OSM changeset 7" in revert(town, osm_changeset=6)["node/1"]
    assert (revert(town, osm_changeset=7), town.get("node/1", "name")) == ({}, "Good")
    assert (revert(town, osm_changeset=6), town.get("node/1", "name")) == ({}, "Top")


def test_what_someone_else_has_edited_since_is_left_alone(town):
    town.apply(*by("vandal", 7, "n1 v2 Tname=Bad,natural=peak x0 y1", "n3 v2 x2 y1", *JUNK))
    town.apply(*by("ann", 8, "n1 v3 Tele=9,name=Bad,natural=peak x0 y1", "w10 v1 Thighway=path Nn9,n4"))
    assert revert(town, mapper="vandal") == {
        "node/1": "it was modified since by ann in OSM changeset 8, as version 3",
        "node/9": "a way or relation that stays uses it",
    }
    assert (town.features(), town.problems()) == (["node/1", "way/1", "relation/1", "way/10"], [])
    assert (town.get("node/1", "tags['ele']"), town.get("way/1", "north")) == ("9", 0)


def test_a_correction_or_a_reload_since_is_a_conflict_too(town):
    town.apply(*by("vandal", 7, "n1 v2 Tname=Bad,natural=peak x0 y1", "n3 v2 x2 y1"))
    town.pipeline.edit("node/1", set={"name": "Mine"}, **SIGNED)
    town.load("n1 v2 Tname=Bad,natural=peak x0 y1", TOWN[1], "n3 v3 x2 y2", *TOWN[3:])
    assert revert(town, osm_changeset=7) == {
        "node/1": "a correction or a quarantine stands on it",
        "node/3": "a reload or a repair has changed it since, or it has left the region",
    }


def test_a_way_gets_back_the_nodes_that_another_changeset_deleted(town):
    town.apply(*by("vandal", 7, "w1 v2 Thighway=path Nn2,n3"))
    town.apply(*by("tidy", 8, "n4 v2 dD"))
    assert revert(town, osm_changeset=7) == {} and (shapes(town), town.problems()) == (shapes(town, 0), [])


def test_a_vandal_who_comes_back_is_reverted_to_the_last_good_state(town):
    town.apply(*by("vandal", 7, "n1 v2 Tname=Bad,natural=peak x0 y1"))
    revert(town, sequence=1)
    town.apply(*by("vandal", 8, "n1 v3 Tname=Bad,natural=peak x0 y2"))
    assert revert(town, sequence=2) == {} and shapes(town) == shapes(town, 0)
    town.apply(*by("ann", 9, f"n1 v4 {PEAK} x0 y1"), *by("vandal", 10, "n1 v5 dD"))
    assert revert(town, mapper="vandal") == {} and shapes(town) == shapes(town, 0)


@pytest.mark.parametrize("only", [{"feature": "w1"}, {"classes": ["highway"]}])
def test_filters_choose_features_with_their_parts(town, only):
    town.apply(*by("vandal", 7, *RAZED, "n1 v2 dD"))
    assert revert(town, sequence=1, **only) == {}
    assert shapes(town) == [row for row in shapes(town, 0) if row[0] == 12]


def test_without_the_old_state_it_says_so_and_changes_nothing(town):
    town.configure(NO_PRODUCTS + 'history.granularity = "change_set"')
    town.apply(*by("vandal", 7, "n1 v2 dD"))
    before = everything_in(town.home)
    for target, why in [
        ({"sequence": 1}, "contents of node/1 were not kept"),
        ({"sequence": 0}, "got it with an extract"),
        ({"sequence": 2}, "No change set records sequence 2"),
        ({"mapper": "nobody"}, "no record of the edits of nobody"),
        ({"sequence": 1, "feature": "way/77"}, "None of those features"),
        ({"sequence": 1, "classes": "peaks"}, "no class 'peaks'"),
    ]:
        with pytest.raises(BadInput, match=why):
            revert(town, **target)
    with pytest.raises(UsageError, match="one thing"):
        revert(town, sequence=1, mapper="vandal")
    assert everything_in(town.home) == before


def test_an_edit_changes_tags_or_deletes_and_can_be_withdrawn(town):
    def edit(*arguments, code=0):
        return run(town.home, "edit", *arguments, "--actor", "me", code=code).output

    edit("way/1", "--set", "note=it's a=b; «x»", "--set", "access=no", "--unset", "name")
    assert town.get("way/1", "tags") == {"access": "no", "highway": "path", "note": "it's a=b; «x»"}
    assert "already" in edit("way/1", "--set", "access=no")
    edit("n1", "--delete")
    assert town.features() == ["way/1", "relation/1"]
    assert "part of way/1" in edit("n2", "--delete", code=3)
    assert "no tag 'name'" in edit("w1", "--unset", "name", code=3)
    assert "not in the store" in edit("n1", "--set", "a=b", code=3)
    assert "cannot be a tag" in edit("w1", "--set", "name=", code=2)
    assert "control characters" in edit("w1", "--set", "name=a\x0bb", code=2)
    assert "either" in edit("w1", "--delete", "--set", "a=b", code=2)
    for id in (2, 3):
        run(town.home, "withdraw", id, "--actor", "me")
    assert shapes(town) == town.rows(
        "SELECT feature_key, tags, ST_AsText(geom) FROM features_at_change_set(1) ORDER BY 1"
    )
    assert "No correction" in run(town.home, "withdraw", 2, "--actor", "me", code=3).stderr
    assert_sound(town)


def test_a_withdrawal_brings_back_the_correction_before_it(town):
    town.apply("n1 v2 dD")
    revert(town, sequence=1)
    for ele in ("1", "2"):
        town.pipeline.edit("n1", set={"ele": ele}, **SIGNED)
    for id, ele in (5, "1"), (4, None):
        town.pipeline.withdraw(id, **SIGNED)
        assert town.get("node/1", "[name, tags['ele']]") == ["Top", ele]
    town.pipeline.withdraw(3, **SIGNED)
    assert (shapes(town), town.rows("FROM correction WHERE standing")) == (shapes(town, 1), [])


def test_a_withdrawal_leaves_the_parts_that_another_feature_needs(town):
    town.apply(*JUNK[:2], "w9 v1 Thighway=path Nn4,n9")
    town.apply(*by("ann", 7, *RAZED[:4]), *by("bea", 8, "w9 v2 dD", "n4 v2 dD", "n9 v2 dD"))
    for changeset in (7, 8):
        revert(town, osm_changeset=changeset)
    assert town.pipeline.withdraw(4, **SIGNED).warnings == [
        "node/4 stays, because a way or relation uses it."
    ]
    assert (town.features(), town.problems()) == (["node/1", "way/9"], [])


def test_a_part_that_a_steward_has_deleted_comes_back_with_its_way(town):
    town.apply("w1 v2 Thighway=path,name=Lane Nn2,n3")
    town.pipeline.edit("n4", delete=True, **SIGNED)
    assert (revert(town, sequence=1), shapes(town), town.problems()) == ({}, shapes(town, 0), [])
