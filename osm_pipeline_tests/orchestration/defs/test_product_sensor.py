from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from osm_pipeline.config.service import PublishSettings
from osm_pipeline.store.state_file import Position, State, is_due_for_publishing
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, checks_of, failure_of, shop

pytestmark = pytest.mark.slow

# `numbered` fails while any shop's name is not a number.
PRODUCTS = f"""{NO_PRODUCTS}
    products.numbered.sql = "SELECT name::INTEGER AS number FROM fact_feature"
    products.counted.sql = "SELECT count(*) AS shops FROM fact_feature"
"""


def materialized(run):
    return sorted(
        (each.asset_key.path[-1], each.partition) for each in run.get_asset_materialization_events()
    )


def test_a_failed_product_holds_nothing_up_and_is_retried_with_backoff(town, start):
    steward = start(PRODUCTS + "sensor.backoff_seconds = 800", [shop(1, "1")])
    town.announce(shop(2, "two"))
    town.announce(shop(3, "3"))
    failed = steward.tick()
    assert failure_of(failed).description.startswith("numbered failed")
    assert not checks_of(failed)["numbered:product_lag"]
    assert steward.metadata("counted", 1) and not steward.metadata("numbered", 1)

    assert steward.tick().success
    assert town.rows("FROM counted") == [(3,)]
    (retry,) = steward.dagster.tick("product_sensor")
    assert not retry.success
    shown = steward.instance.get_latest_materialization_event(dg.AssetKey("published_store")).run_id
    assert retry.run_id != shown
    for job in ("refresh_job", "reconciliation_job"):
        assert ("published_store", None) not in materialized(steward.dagster.run(job))
    assert f"Backing off: numbered failed. See run {retry.run_id}" in steward.skip("product_sensor")

    town.correct(shop(2, "2"))
    town.configure(PRODUCTS + "sensor.backoff_seconds = 0\npublish.interval_seconds = 0")
    (mended,) = steward.dagster.tick("product_sensor")
    assert mended.success and checks_of(mended)["numbered:product_lag"]
    assert town.rows("FROM numbered ORDER BY 1") == [(1,), (2,), (3,)]
    assert steward.metadata("numbered", 1)["scope"] == "full"


def test_a_change_set_without_a_sequence_is_refreshed_reported_and_published_when_quiet(town, start):
    throttled = PRODUCTS + "publish = {interval_seconds = 9000, quiet_seconds = %d}"
    steward = start(throttled % 9000, [shop(1, "1")])
    steward.dagster.tick("product_sensor")
    assert steward.skip("product_sensor") == "Up to date."
    assert materialized(steward.launch("refresh_job", "refresh", full=True)) == [
        ("counted", "000000000"),
        ("numbered", "000000000"),
    ]
    assert materialized(steward.dagster.run("refresh_job")) == []

    town.correct(shop(1, "5"))
    (run,) = steward.dagster.tick("product_sensor")
    assert [name for name, _ in materialized(run)] == [
        "change_set_lineage",
        "counted",
        "fact_feature",
        "numbered",
    ]
    assert town.rows("FROM numbered") == [(5,)]
    assert steward.metadata("fact_feature")["reason"] == "correction"
    assert steward.state.published_change_set_id == 1
    assert steward.skip("product_sensor") == "Up to date."

    town.configure(throttled % 0)
    while not steward.state.is_published:  # it still rests nine times as long as the last copy took
        steward.dagster.tick("product_sensor")
    assert steward.state.published_change_set_id == 2

    town.home.state_file.unlink()
    assert "state file" in steward.skip()
    assert steward.request("product_sensor").tags["osm_pipeline/why"] == "the state file is missing"


@pytest.mark.parametrize(
    ("since_copy", "since_change", "interval", "due"),
    [(0, 0, 0, True), (29, 0, 30, False), (1, 15, 30, True), (30, 0, 30, True)],
)
def test_only_the_settings_hold_a_copy_back(since_copy, since_change, interval, due):
    now = datetime.now(UTC)
    position = Position(None, 1, None, None, 1, 2, now - timedelta(seconds=since_change))
    published_at = now - timedelta(seconds=since_copy)
    state = State("id", position, 0, 0, 0, published_at=published_at)
    assert (
        is_due_for_publishing(state, PublishSettings(interval_seconds=interval, quiet_seconds=15), now) is due
    )


def test_a_tileset_is_an_asset_that_each_sequence_refreshes(town, start):
    steward = start(
        NO_PRODUCTS + '\ntilesets.own.layers.shops.sql = "SELECT geom, name FROM all_shop"', [shop(1, "1")]
    )
    for number, scope in ((1, "full"), (2, "partial")):
        town.announce(shop(1 + number, "new"))
        assert steward.tick().success
        assert steward.metadata("own", number)["scope"] == scope
