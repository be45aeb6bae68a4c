import pytest

from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, shop

pytestmark = pytest.mark.slow


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


def tick_alerts(steward):
    steward.dagster.requests("run_failure_alert_sensor")
    return steward.skip("check_alert_sensor")


def test_retries_and_giving_up_are_one_incident_and_the_next_failure_another(town, start, hook):
    steward = start(NO_PRODUCTS + hook.setting + "sensor = {max_attempts = 2, backoff_seconds = 0}")
    tick_alerts(steward)
    town.announce().write_text("broken")
    first, _ = steward.tick(), steward.tick()
    assert steward.skip().startswith("Gave up")
    tick_alerts(steward)
    assert [(post["kind"], post["run_id"]) for post in hook.posts] == [("run_failure", first.run_id)]
    assert "001.osc.gz" in hook.posts[0]["text"]

    town.sequence = 0
    town.apply()
    town.announce().write_text("broken")
    steward.tick()
    tick_alerts(steward)
    assert len(hook.posts) == 2


def test_a_failed_check_is_posted_once_until_it_has_passed(town, start, hook):
    steward = start(NO_PRODUCTS + hook.setting)
    posts = []
    for name in ("Edited", "Edited", "Shop", "Edited"):
        town.rows("UPDATE fact_feature SET name = ?", name)
        steward.dagster.run("reconciliation_job")
        tick_alerts(steward)
        posts.append(len(hook.posts))
    assert posts == [1, 1, 1, 2]
    assert "no_discrepancies failed. node/1" in hook.posts[0]["text"]


def test_a_stuck_sensor_alerts_without_a_run_even_if_the_webhook_was_down(town, start, hook):
    steward = start(NO_PRODUCTS + hook.setting + "checks.max_lag_minutes = 0")
    town.feed.rename(town.folder / "away")
    steward.skip()
    hook.status = 503
    said = tick_alerts(steward)
    assert "answered 503" in said and "secret" not in said
    hook.status = 200
    for _ in range(2):
        steward.skip()
        tick_alerts(steward)
    assert len(hook.posts) == 1 and "Feed unreachable" in hook.posts[0]["text"]


def test_a_failed_product_with_its_check_and_its_retry_is_one_incident(town, start, hook):
    steward = start(
        NO_PRODUCTS + hook.setting + 'products.numbered.sql = "SELECT name::INT AS n FROM fact_feature"'
    )
    tick_alerts(steward)
    town.announce(shop(2))
    assert not steward.tick().success
    assert not steward.dagster.tick("product_sensor")[0].success
    tick_alerts(steward)
    assert len(hook.posts) == 1 and "numbered failed" in hook.posts[0]["text"]
