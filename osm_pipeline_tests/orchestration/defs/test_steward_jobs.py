import gzip

import dagster as dg
import pytest

from osm_pipeline.orchestration.step import StoreResource
from osm_pipeline.store.lock import WriterLock
from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import (
    NO_PRODUCTS,
    checks_of,
    failure_of,
    observed,
    shop,
    values,
)
from osm_pipeline_tests.town import announce, everything_in

pytestmark = pytest.mark.slow


def test_a_load_and_a_reload(town, start):
    steward = start(elements=())
    announce(town.feed, 0, [])
    missing = steward.launch("load_job", "load", extract=str(town.folder / "none.osm.pbf"))
    assert "none.osm.pbf" in failure_of(missing).description
    steward.launch("load_job", "load", extract=str(town.extract(shop(1))), feed=str(town.feed))
    assert steward.metadata("fact_feature", 0)["reason"] == "initial_load"
    steward.launch("load_job", "load", extract=str(town.extract(shop(2))), actor="steward")
    facts = steward.metadata("fact_feature", 0)
    assert (facts["reason"], facts["actor"], facts["deleted"]) == ("reload", "steward", 1)
    assert steward.state.is_published


@pytest.mark.slow
def test_a_region_is_loaded_by_the_job_and_a_check_tells_of_what_it_cannot_know(town, start):
    steward = start(elements=())
    announce(town.feed, 0, [])
    extract = town.extract("n1 v1 Tshop=tea x10.05 y10.05", "n2 v1 Tshop=tea x10.14 y10.05")
    config = {"extract": str(extract), "feed": str(town.feed), "region": "10,10,10.1,10.1", "buffer_km": 0.5}
    steward.launch("load_job", "load", **config)
    assert (town.features(), steward.state.region.buffer_km) == (["node/1"], 0.5)
    town.announce("w1 v1 Thighway=path Nn1,n2")
    assert checks_of(steward.tick())["fact_feature:region_complete"] is False


def test_reconciliation_finds_a_hand_edit_and_repair_mends_it(town, start):
    steward = start()
    town.rows("UPDATE fact_feature SET name = 'Edited'")
    assert checks_of(steward.dagster.run("reconciliation_job")) == {
        "reconciliation_report:no_discrepancies": False
    }
    facts = steward.metadata("reconciliation_report")
    assert facts["discrepancies"] == 1 and "node/1" in facts["details"]

    repair = steward.launch("repair_job", "reconciliation_report", actor="steward")
    assert checks_of(repair)["reconciliation_report:no_discrepancies"] and all(checks_of(repair).values())
    assert town.get("node/1", "name") == "Shop"
    facts = steward.metadata("fact_feature")
    assert (facts["reason"], facts["actor"]) == ("reconstruction", "steward")

    town.rows("UPDATE fact_feature SET name = 'Edited'")
    steward.dagster.run("repair_job")
    assert town.get("node/1", "name") == "Shop"


def test_a_guard_holds_a_sequence_until_a_steward_has_seen_and_released_it(town, start):
    steward = start(NO_PRODUCTS + "sensor.max_attempts = 1\nguards.classes.shop.max_deleted = 0")
    town.announce("n1 v2 dD")
    untouched = everything_in(town.home)
    stopped = values(failure_of(steward.tick()).metadata)
    assert "1 of 1 shop features would be deleted" in stopped["guards"]
    assert steward.skip().startswith("On hold: Sequence 1 is on hold, stopped by a guard")

    (seen,) = steward.dagster.run("preview_job").asset_observations_for_node("preview")
    assert "node/1) | deleted | shop | Shop" in seen.metadata["features"].value
    assert everything_in(town.home) == untouched

    steward.launch("release_job", "release", actor="steward", note="It did close")
    assert steward.tick().success
    facts = steward.metadata("fact_feature", 1)
    assert facts["actor"] == "steward"
    assert facts["note"].startswith("Released from hold: It did close. Held by a guard: 1 of 1 shop")


def test_a_range_run_stops_short_of_a_hold(town, start):
    steward = start(NO_PRODUCTS + "sensor.catch_up_after = 1")
    for _ in range(4):
        town.announce()
    steward.launch("hold_job", "hold", sequence=3)
    assert steward.request().partition_key_range == dg.PartitionKeyRange("000000001", "000000002")


def test_a_hold_shows_while_the_store_is_up_to_date_and_each_is_an_alert(town, start):
    with webhook() as hook:
        steward = start(NO_PRODUCTS + hook.setting)
        assert "no such sequence yet" in observed(steward.dagster.run("preview_job"))["would_change"]
        pipeline = town.pipeline
        pipeline.hold(sequence=9, actor="ann")
        assert "Sequence 9 is on hold, by ann" in steward.skip()

        assert "by bob" in observed(steward.launch("hold_job", "hold", actor="bob"))["holds"]
        assert steward.skip().startswith("On hold: Updates are on hold, by bob") and not steward.passes(
            "replication_lag"
        )
        steward.skip("check_alert_sensor")
        assert steward.backfill(0, 0, ["fact_feature"]).success and not steward.passes("replication_lag")
        steward.skip("check_alert_sensor")
        assert len(hook.posts) == 1

        pipeline.resume(held_by="bob", actor="bob")
        assert not steward.skip().startswith("On hold") and steward.passes("replication_lag")
        pipeline.hold(actor="cat")
        steward.skip()
        steward.skip("check_alert_sensor")
    assert len(hook.posts) == 2 and "by cat" in hook.posts[1]["text"]


def test_housekeeping_keeps_a_window_and_the_lineage(town, start):
    steward = start(NO_PRODUCTS + "housekeeping = {keep_runs = 2, keep_partitions = 3, keep_diffs = 1}")
    town.announce(shop(2))
    old = steward.tick()
    town.apply()
    town.announce()
    on_show = steward.tick()
    town.announce()
    steward.request()
    kept = steward.dagster.run("hold_job")
    cached = town.home.cache / "diffs" / "server"
    cached.mkdir(parents=True)
    for name in ("000000001.osc.gz", "000000002.osc.gz"):
        (cached / name).touch()
    assert list(town.home.path.rglob(f"{old.run_id}*"))

    tidy = steward.dagster.run("housekeeping_job")
    assert steward.instance.get_run_ids() == [tidy.run_id, kept.run_id, on_show.run_id]
    assert not list(town.home.path.rglob(f"{old.run_id}*"))
    check = dg.AssetCheckKey(dg.AssetKey("fact_feature"), "replication_lag")
    results = steward.instance.event_log_storage.get_asset_check_execution_history(check, limit=9)
    assert [each.run_id for each in results] == [on_show.run_id]
    assert steward.partitions() == [2, 3, 4]
    assert len(list(cached.iterdir())) == 1
    assert town.rows("SELECT count(*) FROM change_set") == [(4,)]


def test_housekeeping_leaves_nothing_looking_unbuilt(town, start):
    steward = start(NO_PRODUCTS + "housekeeping.keep_runs = 1")
    for number in (2, 3):
        town.announce(shop(number))
        steward.tick()
    steward.dagster.run("reconciliation_job")
    steward.launch("edit_job", "edit", element="n1", set={"name": "Mine"}, actor="me")
    steward.dagster.run("housekeeping_job")
    for asset in ("osm_diff", "fact_feature", "published_store", "reconciliation_report"):
        assert steward.metadata(asset), asset
    assert steward.partitions() == [2] and steward.metadata("fact_feature", 2)
    assert steward.passes("guards_quiet")


def test_checks_that_a_failed_run_left_without_a_result_get_one(town, start):
    steward = start(NO_PRODUCTS + "sensor.max_attempts = 1")
    steward.dagster.tick("product_sensor")
    town.announce(shop(2)).write_bytes(gzip.compress(b"<osmChange>"))
    assert not steward.tick().success
    assert steward.skip().startswith("Gave up")
    assert steward.request("product_sensor").tags["osm_pipeline/why"] == "some checks have no result"
    steward.dagster.tick("product_sensor")
    assert steward.passes("guards_quiet") and not steward.passes("replication_lag")
    assert steward.skip("product_sensor") == "Up to date."


def test_checks_follow_what_happens_without_the_sensor_or_outside_dagster(town, start):
    steward = start()
    steward.launch("hold_job", "hold", actor="me")
    steward.launch("edit_job", "edit", element="n1", set={"name": "Mine"}, actor="me")
    assert not steward.passes("replication_lag")
    steward.launch("release_job", "release", actor="me")
    steward.skip()
    assert steward.passes("replication_lag")

    town.rows("UPDATE fact_feature SET name = 'Edited'")
    assert not all(checks_of(steward.dagster.run("reconciliation_job")).values())
    town.pipeline.reconcile(repair=True)
    assert checks_of(steward.dagster.tick("product_sensor")[0])["reconciliation_report:no_discrepancies"]
    assert not steward.launch("reconciliation_job", "reconciliation_report", against="nowhere.pbf").success
    assert checks_of(steward.dagster.tick("product_sensor")[0])["reconciliation_report:no_discrepancies"]
    assert steward.skip("product_sensor") == "Up to date."

    steward.instance.report_runless_asset_event(dg.AssetMaterialization("fact_feature"))
    assert steward.request("product_sensor").tags["osm_pipeline/why"] == "some checks have no result"


def test_the_newest_diff_stays_the_latest_when_its_run_reports_earlier_ones(town, start):
    steward = start()
    town.apply(shop(2))
    town.announce(shop(3))
    steward.tick()
    assert steward.metadata("osm_diff", 1) and steward.metadata("osm_diff") == steward.metadata("osm_diff", 2)


def test_a_backup_folder_turns_the_schedule_on(town, start):
    steward = start(NO_PRODUCTS + 'backup = {folder = "copies", keep = 1}')
    schedule = steward.dagster.repository.get_schedule_def("backup_schedule")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    assert steward.dagster.run("backup_job").success and steward.dagster.run("backup_job").success
    assert len(list(town.home.path.glob("copies/*/osm.duckdb"))) == 1


def test_the_resource_lets_go_of_the_store_after_an_exception(town):
    town.load(shop(1))
    resource = StoreResource(database=str(town.home.store_file), connection_config={"threads": 1})
    with pytest.raises(ZeroDivisionError), resource.get_connection() as connection:
        assert connection.execute("SELECT name, current_setting('threads') FROM fact_feature").fetchall() == [
            ("Shop", 1)
        ]
        raise ZeroDivisionError
    assert not WriterLock(town.home).is_taken()


def test_an_applied_sequence_cannot_be_held(town, start):
    assert "already applied" in failure_of(start().launch("hold_job", "hold", sequence=0)).description
    assert not town.home.hold_file.exists()
