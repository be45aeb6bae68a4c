import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from osm_pipeline.orchestration import runs
from osm_pipeline.orchestration.headless import headless
from osm_pipeline.orchestration.store_checks import LAG
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.clock import Clock
from osm_pipeline_tests.feed_server import ALWAYS, Fault, feed_path, serve
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, Steward, checks_of, shop
from osm_pipeline_tests.town import announce, load

pytestmark = pytest.mark.slow


def test_one_run_a_sequence_in_order(town, start):
    steward = start()
    town.announce(shop(2))
    town.announce(shop(1, "Renamed", 2))
    both = [steward.tick(), steward.tick()]

    assert [run.dagster_run.tags["dagster/partition"] for run in both] == ["000000001", "000000002"]
    assert town.rows("SELECT sequence, run_id FROM change_set WHERE sequence > 0 ORDER BY 1") == [
        (1, both[0].run_id),
        (2, both[1].run_id),
    ]
    assert [steward.metadata("fact_feature", n)["reason"] for n in (0, 1)] == ["initial_load", "replication"]
    assert steward.metadata("fact_feature", 2)["modified"] == 1
    assert list(checks_of(both[1]).values()) == [True] * 6
    assert steward.partitions() == [0, 1, 2]
    assert steward.skip().startswith("Upstream stalled: the store is up to date at sequence 2")

    town.configure(NO_PRODUCTS + "sensor.stalled_after_minutes = 0")
    assert steward.skip() == "Up to date at sequence 2."
    for setting in ('backup.folder = "copies"', 'products.one.sql = "SELECT 1"'):
        town.configure(NO_PRODUCTS + setting)
        assert steward.skip().endswith("some apply only after you reload the definitions.")


def test_skip_reasons_tell_the_causes_apart(town, start):
    steward = start(elements=())
    assert steward.skip().startswith("No store yet")
    town.load(shop(1))
    town.apply(shop(2))
    announce(town.feed, 2, [], datetime.now(UTC))
    with open_store(town.home):
        assert steward.skip().startswith("Store busy: process")
    steward.tick()
    assert steward.skip() == "Up to date at sequence 2."

    for sequence in range(3, 9):
        announce(town.feed, sequence, [], datetime.now(UTC) + timedelta(days=sequence))
    town.feed.rename(town.folder / "away")
    assert steward.skip().startswith("Feed unreachable")
    (town.folder / "away").rename(town.feed)
    (town.feed / "000/000/003.osc.gz").unlink()
    assert steward.skip().startswith("Gap in the feed")
    for file in town.feed.glob("000/000/00[0-5].*"):
        file.unlink()
    assert steward.skip().startswith("Diffs expired")


def test_a_server_is_asked_only_as_often_as_configured(town, start):
    steward = start(elements=())
    with serve(town.feed) as server:
        on_a_server(town, server)
        server.fail("state.txt", Fault(status=503), times=ALWAYS)
        assert steward.skip().startswith("Feed unreachable")
        server.heal()
        town.announce(shop(2))
        assert steward.skip().startswith("Feed unreachable")
        assert server.count("state.txt") == 1
        town.configure(NO_PRODUCTS + "feed.poll_seconds = 0.001")
        assert steward.request().partition_key == "000000001"


def on_a_server(town, server):
    announce(town.feed, 0, [])
    load(town.home, town.extract(shop(1)), feed=server.url)


def test_a_retry_after_that_a_run_met_keeps_the_sensor_away(town, start, monkeypatch):
    clock = Clock(monkeypatch)
    steward = start(NO_PRODUCTS + "feed.poll_seconds = 1\nsensor.backoff_seconds = 0", elements=())
    with serve(town.feed) as server:
        on_a_server(town, server)
        town.announce(shop(2))
        server.fail(feed_path(1), Fault(), Fault(status=429, headers={"Retry-After": "7200"}))
        assert not steward.tick().success
        server.requests.clear()
        for seconds in (2, 7000):
            clock.sleep(seconds)
            assert "no requests until" in steward.skip()
        assert server.requests == []
        clock.sleep(200)
        assert steward.request().partition_key == "000000001"


def test_a_long_pause_delays_neither_an_alert_nor_an_old_cursors_recovery(town, start):
    steward = start(NO_PRODUCTS + "checks.max_lag_minutes = 60", elements=())
    cursors = steward.dagster._cursors
    with serve(town.feed) as server:
        on_a_server(town, server)
        server.fail("state.txt", Fault(status=503), times=2)
        steward.skip()
        cursor = json.loads(cursors["replication_sensor"]) | {"stuck_since": "2024-01-01T00:00:00Z"}
        cursors["replication_sensor"] = json.dumps(cursor)
        steward.skip()
        released = {"asked_at": "2024-01-01T00:00:00Z", "asked_for": "a/1 False", "answer": "Old"}
        incident = json.loads(cursors["replication_sensor"])["incident"]
        cursors["replication_sensor"] = json.dumps(released | {"stuck_since": None, "incident": incident})
        assert steward.skip().startswith("Upstream stalled")
    history = steward.instance.event_log_storage.get_asset_check_execution_history(
        dg.AssetCheckKey(dg.AssetKey("fact_feature"), LAG), limit=9
    )
    assert [each.evaluation.passed for each in history] == [True, False]


def test_a_failed_apply_backs_off_gives_up_and_holds_later_sequences(town, start):
    steward = start(NO_PRODUCTS + "sensor = {max_attempts = 2, backoff_seconds = 800}")
    diff = town.announce(shop(2))
    town.announce(shop(3))
    whole = diff.read_bytes()
    diff.write_bytes(whole[:40])
    first_key = steward.request().run_key
    first = steward.tick()
    assert not first.success
    assert steward.skip().startswith(f"Backing off: sequence 1 failed in run {first.run_id}")

    town.configure(NO_PRODUCTS + "sensor = {max_attempts = 2, backoff_seconds = 0}")
    assert steward.request().run_key != first_key
    second = steward.tick()
    reason = steward.skip()
    assert reason.startswith(f"Gave up on sequence 1 after 2 attempts. Look at run {second.run_id}")
    assert "001.osc.gz" in reason and "materialize partition 000000001" in reason
    assert steward.state.position.sequence == 0

    diff.write_bytes(whole)
    assert steward.backfill(1, 1, ["fact_feature"]).success
    assert steward.request().partition_key == "000000002"


def test_a_reader_of_the_live_file_uses_up_no_attempts(town, start):
    patient = NO_PRODUCTS + "store.lock_wait_seconds = 0\nsensor = {max_attempts = 1, backoff_seconds = %d}"
    steward = start(patient % 800)
    town.announce(shop(2))
    script = (
        "import duckdb, sys; db = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, town.home.store_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        assert not steward.tick().success
        reader.communicate(b"\n")
    reason = steward.skip()
    assert reason.startswith("Store busy") and f"process {reader.pid}" in reason
    town.configure(patient % 0)
    assert steward.request().tags["osm_pipeline/attempt"] == "2"


def test_it_waits_for_a_queued_run_until_that_has_ended(town, start):
    steward = start()
    town.announce(shop(2))
    job = steward.dagster.repository.get_job("replication_job")
    run = steward.instance.create_run_for_job(job, tags=steward.request().tags)
    assert steward.skip() == f"In flight: run {run.run_id} is applying sequence 1."
    town.sequence = 0
    town.apply(shop(2))
    town.announce(shop(3))
    assert steward.skip() == f"In flight: run {run.run_id} is finishing sequence 1."
    steward.instance.report_run_canceled(run)
    assert steward.request().partition_key == "000000002"


@pytest.mark.parametrize("patience", ["_SUBMIT_SECONDS", "_START_SECONDS"])
def test_a_run_that_never_got_its_process_is_cleared_away(town, start, monkeypatch, patience):
    steward = start(NO_PRODUCTS + "sensor.max_attempts = 1")
    town.announce(shop(2))
    job = steward.dagster.repository.get_job("replication_job")
    run = steward.instance.create_run_for_job(job, tags=steward.request().tags)
    if patience == "_START_SECONDS":
        steward.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", job.name), run.run_id)
    assert steward.skip().startswith("In flight")
    monkeypatch.setattr(runs, patience, 0)
    assert steward.request().partition_key == "000000001"
    assert steward.instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED


def test_far_behind_it_makes_range_runs(town, start):
    steward = start()
    for number in range(2, 22):
        town.announce(shop(number))
    assert steward.request().partition_key == "000000001"
    for number in range(22, 35):
        town.announce(shop(number))
    assert steward.request().tags["dagster/asset_partition_range_end"] == "000000033"

    town.configure(NO_PRODUCTS + "sensor = {catch_up_after = 30, catch_up_batch = 3}")
    run = steward.tick()
    assert town.rows("SELECT sequence FROM change_set WHERE run_id = ? ORDER BY 1", run.run_id) == [
        (1,),
        (2,),
        (3,),
    ]
    facts = [steward.metadata("fact_feature", n) for n in (1, 2, 3)]
    assert [(each["features_after"], each["dagster/row_count"]) for each in facts] == [(2, 4), (3, 4), (4, 4)]
    assert not checks_of(run)["fact_feature:replication_lag"]
    assert steward.request().partition_key == "000000004"


def test_it_resumes_after_a_wipe_the_command_line_and_a_reload(town, start):
    steward = start()
    town.announce(shop(2))
    steward.request()
    town.sequence = 0
    town.apply(shop(2))
    town.announce(shop(3))
    shutil.rmtree(town.home.path / "dagster")
    with headless(town.home) as dagster:
        steward = Steward(town, dagster)
        assert steward.tick().success
        assert steward.metadata("fact_feature", 1)["created"] == 1

        town.sequence = 7
        town.announce()
        town.load(shop(1))
        town.announce(shop(4))
        assert steward.request().partition_key == "000000009"
        assert steward.partitions() == [0, 1, 2, 8, 9]


def test_a_feed_switch_replaces_the_partitions(town, start):
    steward = start()
    town.apply(shop(2))
    town.apply(shop(3))
    assert steward.dagster.run("refresh_job").success
    assert steward.instance.get_materialized_partitions(dg.AssetKey("fact_feature")) >= {"000000002"}

    other = town.folder / "other"
    for sequence in (1, 2, 3):
        announce(other, sequence, [])
    town.pipeline.switch_feed(other, sequence=1, no_refresh=True, no_publish=True)
    assert steward.request().partition_key == "000000002"
    assert steward.partitions() == [1, 2, 3]
    assert not steward.instance.get_materialized_partitions(dg.AssetKey("fact_feature"))


def test_keys_added_by_hand_are_put_in_order(town, start):
    steward = start()
    steward.instance.add_dynamic_partitions("osm_sequence", ["000000002", "7", "next"])
    town.announce()
    town.announce()
    steward.request()
    assert steward.partitions() == [0, 1, 2]


@pytest.mark.parametrize(("diffs", "passes"), [(1, True), (2, False)])
def test_a_load_is_not_late_for_the_one_diff_that_is_due(start, town, diffs, passes):
    steward, extract = start(elements=()), town.extract(shop(1))
    announce(town.feed, 0, [])
    for _ in range(diffs):
        town.announce()
    assert steward.launch("load_job", "load", extract=str(extract), feed=str(town.feed)).success
    assert steward.passes("replication_lag") == passes
