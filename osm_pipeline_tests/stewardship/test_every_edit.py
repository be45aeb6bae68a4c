import json

import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline_tests.command import run
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED, TOWN, by

EDITS = "SELECT osm_type, osm_id, osm_version, action, osm_changeset, mapper, is_applied FROM element_edit"


def busy_week(town, settings=""):
    town.configure(NO_PRODUCTS + settings)
    town.load(*TOWN)
    town.apply(
        *by("bea", 12, "n2 v3 Tnote=x x1 y0.1"),
        *by("ann", 11, "n2 v2 x1 y0.1", "n9 v1 x5 y5"),
        *by("cat", 13, "n9 v2 dD", "n3 v1 x2 y0"),
    )
    run(town.home, "refresh")


def listed(town, *arguments):
    return json.loads(run(town.home, "changes", "--json", *arguments).stdout)


def test_every_version_is_recorded_and_is_a_cause_of_what_it_did(town):
    busy_week(town)
    assert town.rows(f"{EDITS} ORDER BY ALL") == [
        ("node", 2, 2, "modified", 11, "ann", True),
        ("node", 2, 3, "modified", 12, "bea", True),
        ("node", 3, 1, "created", 13, "cat", False),
        ("node", 9, 1, "created", 11, "ann", True),
        ("node", 9, 2, "deleted", 13, "cat", True),
    ]
    causes = (
        "SELECT feature_key, effect, mapper FROM feature_change_cause WHERE feature_key <> 21 ORDER BY ALL"
    )
    assert town.rows(causes) == [(12, "moved", "ann"), (13, "moved", "ann")]


def test_an_osm_changeset_that_changed_no_feature_is_found(town):
    busy_week(town)
    assert [
        (each["sequence"], each["features_modified"]) for each in listed(town, "--osm-changeset", 13)
    ] == [(1, 0)]
    assert [each["features_modified"] for each in listed(town, "--mapper", "ann")] == [2]
    assert {each["mapper"]: each["edits"] for each in listed(town, "--by", "mapper")} == {
        "ann": 2,
        "bea": 1,
        "cat": 2,
    }
    assert "deleted as version 2, in change set 2 (by cat" in run(town.home, "history", "n9").stdout


def test_history_leads_with_the_time_of_the_edit(town):
    busy_week(town)
    assert "\n2024-01-02 00:11:00 UTC  modified  (applied 20" in run(town.home, "history", "way/1").stdout


@pytest.mark.parametrize("policy, names", [("drop", 0), ("pseudonymise", 3)])
def test_the_mapper_settings_apply(town, policy, names):
    busy_week(town, f'history.mappers = "{policy}"')
    kept = {name for (name,) in town.rows("SELECT mapper FROM element_edit WHERE mapper NOT NULL")}
    assert len(kept) == names and kept.isdisjoint({"ann", "bea", "cat"})
    assert kept >= {
        name for (name,) in town.rows("SELECT mapper FROM feature_change_cause WHERE mapper NOT NULL")
    }
    if names:
        town.apply(*by("dan", 14, "n1 v2 dD"))
        assert "dan" not in town.pipeline.revert(mapper="dan", **SIGNED).change_sets[0].note


def test_pruning_removes_old_edits_and_a_revert_then_says_so(town):
    busy_week(town, "history.keep_days = 0")
    assert town.rows(EDITS) == []
    for target in {"sequence": 1}, {"mapper": "ann"}, {"osm_changeset": 11}:
        with pytest.raises(BadInput, match=r"cannot supply.*pruned"):
            town.pipeline.revert(**target, **SIGNED)
