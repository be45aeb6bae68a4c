import dagster as dg
import pytest

from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, checks_of, observed, shop
from osm_pipeline_tests.stewardship.edits import by
from osm_pipeline_tests.stewardship.test_osm_changesets import FIRST, announce_changesets, comments, xml

pytestmark = pytest.mark.slow


def test_a_revert_an_edit_and_a_withdrawal(town, start):
    steward = start()
    town.apply(*by("vandal", 7, "n1 v2 dD"))
    trial = observed(steward.launch("revert_job", "revert", mapper="vandal", classes=["shop"], dry_run=True))
    assert "restored" in trial["features"] and town.features() == []
    assert trial["outcome"].startswith("A dry run.")
    unsigned = {
        "revert": {"sequence": 1},
        "withdraw": {"correction": 1, "actor": " "},
        "release": {"actor": ""},
    }
    for op, config in unsigned.items():
        with pytest.raises(dg.DagsterError) as refusal:
            dg.validate_run_config(
                steward.dagster.repository.get_job(f"{op}_job"), {"ops": {op: {"config": config}}}
            )
        assert "needs `actor`" in str(refusal.value.__cause__)
    steward.launch("revert_job", "revert", osm_changeset=7, actor="me")
    assert steward.metadata("fact_feature")["note"] == "Reverts OSM changeset 7"
    again = steward.launch("revert_job", "revert", osm_changeset=7, actor="me")
    assert observed(again)["outcome"] == "There was nothing to do: no edit is left to undo."
    steward.launch("edit_job", "edit", element="n1", set={"name": "Mine"}, actor="me")
    assert town.get("node/1", "name") == "Mine"
    steward.launch("withdraw_job", "withdraw", correction=4, actor="me")
    assert town.get("node/1", "name") == "Shop" and steward.state.is_published


def test_a_quarantine_fails_a_check_shows_the_comment_and_is_decided_by_jobs(town, start):
    settings = (
        'changesets.feed = "../changesets"\nguards.watch = [{mappers = ["vandal"], action = "quarantine"}]'
    )
    steward = start(NO_PRODUCTS + settings, (shop(1), shop(2)))
    announce_changesets(town.folder / "changesets", FIRST, xml((7, "[Gone](http://x) | <b>")))
    assert steward.skip("changeset_sensor") == "The feed was read."
    town.announce(*by("vandal", 7, "n1 v2 dD", "n2 v2 dD"), *by("ann", 8, shop(3)))
    run = steward.tick()
    assert run.success and checks_of(run)["fact_feature:guards_quiet"] is False
    for text in (
        steward.metadata("fact_feature", 1)["osm_changesets"],
        observed(steward.dagster.run("quarantine_job"))["cases"],
    ):
        assert "Gone" in text and "[Gone]" not in text and "<b>" not in text

    announce_changesets(town.folder / "changesets", FIRST + 1, xml((8, "Late")))
    steward.dagster.tick("product_sensor")
    steward.skip("changeset_sensor")
    steward.dagster.tick("product_sensor")
    assert comments(town)[8] == "Late"

    steward.launch("accept_job", "accept", cases=[1], actor="me")
    assert not steward.passes("guards_quiet")
    steward.launch("reject_job", "reject", all=True, actor="me")
    assert steward.passes("guards_quiet")
    assert (town.features(), steward.metadata("fact_feature")["reason"]) == (
        ["node/2", "node/3"],
        "quarantine_rejected",
    )
    town.announce()
    assert checks_of(steward.tick())["fact_feature:guards_quiet"] is True
