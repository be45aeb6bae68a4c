import pytest

from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline_tests.command import run

OLD, DELETED, LATER = (f"t2024-0{month}-01T00:00:00Z" for month in (1, 2, 3))


def shop(version, name, time=OLD):
    return f"n1 v{version} {time} Tshop=tea,name={name} x0 y0"


@pytest.fixture
def town(town):
    town.load(shop(3, "Old"))
    return town


def name(town):
    return town.get("node/1", "name")


def test_the_highest_version_wins_and_file_order_breaks_ties(town):
    town.apply(shop(6, "First"), shop(6, "Second"), shop(5, "Lower"))
    assert town.get("node/1", "(name, osm_version)") == ("Second", 6)
    town.apply(f"n1 v6 dD {OLD}", shop(6, "Back"))
    assert name(town) == "Back"
    town.apply(shop(6, "Back"), f"n1 v6 dD {OLD}")
    assert town.features() == []


def test_the_store_decides_between_created_and_modified(town):
    # osmium writes version 1 in a create block, and any other in a modify block.
    town.apply("n2 v7 Tshop=tea x0 y0", "n3 v1 Tshop=tea x0 y0")
    assert [action for _, action, _ in town.changes()] == ["created", "created"]
    town.apply("n3 v1 Tshop=cake x0 y0")
    assert town.changes() == [("node/3", "modified", "node/3")]


def test_a_delete_of_an_unknown_element_is_a_no_op(town):
    change_set = town.apply(f"n9 v5 dD {OLD}", "w9 v2 dD", "r9 v2 dD")
    assert (change_set.sequence, change_set.elements_changed) == (1, 0)
    town.apply(f"n9 v1 {LATER} Tshop=tea x0 y0")
    assert town.changes() == [("node/9", "created", "node/9")]


def test_lower_versions_are_stale_and_equal_ones_apply(town):
    town.apply(shop(2, "Stale"))
    town.apply("n1 v2 dD")
    assert name(town) == "Old"
    town.apply(shop(3, "Equal"))
    assert name(town) == "Equal"


def test_a_delete_may_repeat_the_live_version_and_the_element_return_at_it(town):
    town.apply(f"n1 v3 dD {OLD}")
    assert town.features() == []
    town.apply(shop(3, "Old"))
    assert town.changes() == [("node/1", "restored", "node/1")]


def test_a_replayed_version_does_not_revive_a_deleted_element(town):
    town.apply(f"n1 v4 dD {DELETED}")
    town.apply(shop(3, "Old"))
    assert town.features() == []
    town.apply(shop(5, "Undeleted", LATER))
    assert town.changes() == [("node/1", "restored", "node/1")]


@pytest.mark.parametrize("in_one_diff", [False, True])
@pytest.mark.parametrize("version", [1, 4])
def test_identifier_reuse_is_refused_until_someone_overrides(town, version, in_one_diff):
    lines = [f"n1 v4 dD {DELETED}", shop(version, "Other", LATER)]
    if not in_one_diff:
        town.apply(lines.pop(0))
    before = town.sequence
    with pytest.raises(BadInput, match=r"node/1 was deleted at version 4(?s:.*)--allow-reuse"):
        town.apply(*lines)
    with pytest.raises(UsageError, match="--actor"):
        town.apply(*lines, allow_reuse=True)
    assert town.rows("SELECT sequence FROM replication_state") == [(before,)]
    change_set = town.apply(*lines, allow_reuse=True, actor="steward")
    assert (change_set.reason, change_set.actor, name(town)) == ("reuse_override", "steward", "Other")


def test_missing_authorship_is_null(town):
    town.apply("n1 v4 Tshop=cake x0 y0", f"n2 v1 c12 i5 uMa%20%Pper {LATER} Tshop=tea x0 y0")
    assert town.rows(
        "SELECT osm_changeset, mapper, edited_at::DATE::TEXT FROM feature_change_cause ORDER BY cause_id"
    ) == [
        (None, None, None),
        (12, "Ma Pper", "2024-03-01"),
    ]


def test_tag_order_means_nothing(town):
    town.apply(f"n1 v3 {OLD} Tname=Old,shop=tea x0 y0")
    assert town.changes() == []
    assert town.get("node/1", "map_keys(tags)") == ["name", "shop"]


def test_whatever_a_diff_carries_in_vain_is_counted_and_shown(town):
    town.apply("n2 v1 Tshop=tea x0 y0")
    town.announce(
        *(shop(2, "Stale"), "n8 v2 dD", "w8 v2 dD", "n2 v1 Tshop=tea x0 y0"),
        *("n3 v1 Tshop=tea x0 y0", "n3 v2 Tshop=cake x0 y0"),
    )
    assert (
        "ignored 1 stale version, 2 deletes of unknown elements, 1 version superseded in the same file, "
        "1 element that the store had already"
    ) in run(town.home, "update", "--no-refresh").stdout
    assert town.rows(
        "SELECT elements_read, elements_changed, COLUMNS('ignored_.*') FROM change_set WHERE sequence = 2"
    ) == [(6, 1, 1, 2, 1, 1, 0)]


def test_an_element_that_one_diff_creates_and_deletes_is_no_unknown_delete(town):
    applied = town.apply("n7 v1 Tshop=tea x0 y0", "n7 v2 dD")
    assert (applied.ignored_superseded, applied.ignored_unknown_deletes, applied.ignored_unchanged) == (
        2,
        0,
        0,
    )
