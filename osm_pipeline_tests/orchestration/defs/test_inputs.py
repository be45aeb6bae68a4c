"""Inputs, files and audits under Dagster."""

import dagster as dg
import pytest

from osm_pipeline import build_definitions
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, checks_of, shop

pytestmark = pytest.mark.slow

SETTINGS = f"""{NO_PRODUCTS}
inputs.stars = {{ file = "stars.csv", key = "name" }}
products.rated.sql = "SELECT feature_key, stars, note FROM all_shop JOIN stars USING (name), 'notes.csv'"
"""


def last_check(steward, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    return steward.instance.get_latest_asset_check_evaluation_record(key).evaluation


def test_the_sensor_notices_a_changed_file_and_a_check_tells_of_a_bad_one(start, town):
    steward = start(SETTINGS)

    def save(name, text):
        (town.home.path / name).write_text(text)
        (result,) = steward.dagster.tick("product_sensor")
        assert result.success and steward.skip("product_sensor") == "Up to date."
        return town.rows("SELECT stars, note FROM rated"), last_check(steward, "stars", "input_read").passed

    (town.home.path / "notes.csv").write_text("note\nold\n")
    assert save("stars.csv", "name,stars\nShop,1\n") == ([(1, "old")], True)
    assert save("stars.csv", "name,stars\nShop,2\nShop,3\n") == ([(1, "old")], False)
    assert last_check(steward, "stars", "input_read").target_materialization_data
    assert save("stars.csv", "name,stars\nShop,2\n") == ([(2, "old")], True)
    assert (steward.metadata("stars")["modified"], steward.metadata("rated")["scope"]) == (1, "partial")
    assert save("notes.csv", "note\nnew\n") == ([(2, "new")], True)

    definitions = build_definitions(town.home.path)
    rated = definitions.resolve_asset_graph().get(dg.AssetKey("rated"))
    assert rated.parent_keys == {dg.AssetKey("fact_feature"), dg.AssetKey("stars")}
    assert "derived" in rated.description
    job = definitions.resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(instance=steward.instance, asset_selection=[dg.AssetKey("stars")])
    assert (
        checks_of(result) == {"stars:input_read": True}
        and steward.metadata("stars")["dagster/row_count"] == 1
    )


def test_an_audits_finding_fails_the_products_check(start, town):
    steward = start(f"""{NO_PRODUCTS}refresh.audit_share = 100
        products.ranked.sql = "SELECT feature_key, rank() OVER (ORDER BY name) AS place FROM all_shop"
        [[edges]]
        downstream = "ranked"
        rule = "keyed"
        keys = ["feature_key"]
        trust = true""")
    steward.dagster.tick("product_sensor")
    town.announce(shop(2, "Aaa"))
    assert checks_of(steward.tick())["ranked:product_lag"] is False
    assert "An audit" in last_check(steward, "ranked", "product_lag").metadata["finding"].value
    assert town.rows("FROM ranked ORDER BY 1") == [(11, 2), (21, 1)]
