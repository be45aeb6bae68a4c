"""Two regions and somebody else's job in one Dagster instance."""

import re
import shutil
import threading
from urllib.parse import unquote

import dagster as dg
import pytest
import yaml
from dagster_duckdb import DuckDBResource
from filelock import FileLock
from starlette.testclient import TestClient

from osm_pipeline import Pipeline, PipelineError, build_definitions
from osm_pipeline.orchestration import runs
from osm_pipeline.orchestration.headless import Headless
from osm_pipeline.orchestration.names import STORE_TAG
from osm_pipeline.web.app import create_app
from osm_pipeline_tests.command import wait_until
from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import NO_CAPTURE, NO_PRODUCTS, failure_of, shop, values
from osm_pipeline_tests.postgres import running_postgres
from osm_pipeline_tests.town import Town, announce


@dg.op
def unrelated(context: dg.OpExecutionContext):
    raise ValueError("This is somebody else's failure.")


@dg.job
def their_job():
    unrelated()


@pytest.fixture
def instance(tmp_path, blank_instance):
    folder = shutil.copytree(blank_instance, tmp_path / "dagster")
    (folder / "dagster.yaml").write_text(NO_CAPTURE)  # otherwise Dagster's defaults, as in anybody's instance
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        yield instance


def region(folder, name, settings=""):
    town = Town(folder / name)
    town.configure(NO_PRODUCTS + settings)
    town.load(shop(1))
    return town, build_definitions(town.home.path, name)


def sharing(instance, *definitions):
    return Headless(dg.Definitions.merge(*definitions, dg.Definitions(jobs=[their_job])), instance)


def test_a_name_prefixes_everything_and_nothing_is_imposed(tmp_path):
    east, west = (build_definitions(tmp_path / name, name) for name in ("east", "west"))
    theirs = dg.Definitions(
        jobs=[their_job], resources={"store": "theirs"}, executor=dg.multiprocess_executor
    )
    dg.Definitions.validate_loadable(dg.Definitions.merge(east, west, theirs))
    specs = east.resolve_all_asset_specs()
    assert {spec.key.path[0] for spec in specs} | {
        dep.asset_key.path[0] for spec in specs for dep in spec.deps
    } == {"east"}
    assert dg.AssetKey(["east", "fact_feature"]) in east.resolve_all_asset_keys()
    assert {spec.partitions_def.name for spec in specs if spec.partitions_def} == {"east_osm_sequence"}
    tables = [
        spec.metadata["dagster/table_name"]
        for spec in (*specs, *west.resolve_all_asset_specs())
        if "dagster/table_name" in spec.metadata
    ]
    assert "east.fact_feature" in tables and len(tables) == len({*tables})
    names = [*(each.name for each in (*east.jobs, *east.sensors, *east.schedules)), *east.resources]
    assert len(names) == 29 and all(name.startswith("east_") for name in names)
    others = {job.name: job.run_tags[STORE_TAG] for job in east.jobs if job.run_tags != {STORE_TAG: "east"}}
    assert others == {"east_hold_job": "east-holds", "east_release_job": "east-holds"}
    with pytest.raises(PipelineError, match="cannot name a region"):
        build_definitions(tmp_path, "east-1")


def test_a_typo_in_one_region_leaves_loadable_what_names_that_region(tmp_path):
    (tmp_path / "east").mkdir()
    (tmp_path / "east" / "osm_pipeline.toml").write_text("tiles.max_zom = 3")

    @dg.asset(deps=[["east", "published_store"]], required_resource_keys={"east_store"})
    def theirs():
        pass

    job = dg.define_asset_job("audit", dg.AssetSelection.assets(["east", "reconciliation_report"], "theirs"))
    regions = (build_definitions(tmp_path / name, name) for name in ("east", "west"))
    merged = dg.Definitions.merge(*regions, dg.Definitions(assets=[theirs], jobs=[job]))
    dg.Definitions.validate_loadable(merged)
    with pytest.raises(dg.Failure, match="max_zom"):
        merged.resolve_sensor_def("east_replication_sensor")()


@pytest.mark.parametrize("sensor", ["east_replication_sensor", "east_check_alert_sensor"])
def test_a_typo_is_posted_once_whether_it_came_before_the_definitions_or_after(tmp_path, sensor):
    definitions = build_definitions(tmp_path, "east")
    with webhook() as hook:
        (tmp_path / "osm_pipeline.toml").write_text(f'alerts.webhook = "{hook.url}"\ntiles.max_zom = 3')
        definitions = build_definitions(tmp_path, "east") if "replication" in sensor else definitions
        for _ in range(2):
            with pytest.raises((dg.Failure, PipelineError), match="max_zom"):
                definitions.resolve_sensor_def(sensor)(dg.build_sensor_context())
    (body,) = hook.posts
    assert "max_zom" in body["text"]


@pytest.fixture
def on_postgres(tmp_path):
    with running_postgres() as url:
        storage = {"postgres": {"postgres_url": url.replace("://", "+psycopg2://")}}
        (tmp_path / "dagster.yaml").write_text(f"{NO_CAPTURE}storage: {storage}")
        with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
            yield instance


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["instance", "on_postgres"])
def test_a_feed_switch_and_housekeeping_leave_the_other_region_and_other_runs_alone(
    tmp_path, request, storage
):
    instance = request.getfixturevalue(storage)
    east, east_definitions = region(tmp_path, "east", "housekeeping.keep_runs = 1")
    west, west_definitions = region(tmp_path, "west")
    dagster = sharing(instance, east_definitions, west_definitions)
    theirs = dagster.run("their_job")
    east.announce(shop(2))
    west.announce(shop(2))
    (old,), (kept,) = (dagster.tick(f"{name}_replication_sensor") for name in ("east", "west"))
    assert old.success and kept.success

    for sequence in (6, 7):
        announce(tmp_path / "other", sequence, [])
    Pipeline(east.home.path).switch_feed(tmp_path / "other", sequence=6)
    assert dagster.requests("east_replication_sensor")[0][0].partition_key == "000000007"
    for name, partitions, materialized in (("east", [6, 7], []), ("west", [0, 1], [0, 1])):
        assert list(map(int, instance.get_dynamic_partitions(f"{name}_osm_sequence"))) == partitions
        found = instance.get_materialized_partitions(dg.AssetKey([name, "fact_feature"]))
        assert sorted(map(int, found)) == materialized

    tidy = dagster.run("east_housekeeping_job")
    assert instance.get_run_ids() == [tidy.run_id, kept.run_id, old.run_id, theirs.run_id]
    dagster.tick("east_replication_sensor")  # its run now holds all that is on show
    tidy = dagster.run("east_housekeeping_job")
    assert instance.get_run_ids()[2:] == [kept.run_id, theirs.run_id]


@pytest.mark.slow
def test_advice_and_links_name_the_regions_own_jobs(tmp_path, instance):
    east, definitions = region(tmp_path, "east", 'public_url.dagster = "http://localhost:1"')
    dagster = sharing(instance, definitions)

    def remedy(op, **config):
        run = dagster.run(f"east_{op}_job", {"ops": {f"east_{op}": {"config": {"actor": "me", **config}}}})
        return values(failure_of(run).metadata)["remedy"]

    assert remedy("accept", cases=[7]) == "east_quarantine_job lists the cases."
    assert remedy("revert").startswith("Give one of `sequence`, `osm_changeset` and `mapper`")
    assert remedy("revert", sequence=5).startswith(f"`osm-pipeline changes --home {east.home.path}` lists")
    east.pipeline.hold(actor="me")
    assert "east_release_job lets it through" in dagster.requests("east_replication_sensor")[1]

    east.pipeline.refresh()
    with TestClient(create_app(east.home), base_url="http://127.0.0.1") as client:
        link = re.search(
            r'http://localhost:1/guess/(\w+)/playground/setup\?config=([^"]+)', client.get("/health").text
        )
    config = yaml.safe_load(unquote(link[2]).replace('actor: ""', "actor: me"))
    assert dagster.run(link[1], config).success and not east.pipeline.status().hold


def test_other_runs_neither_block_the_sensor_nor_are_ended_or_alerted_on(tmp_path, instance, monkeypatch):
    monkeypatch.setattr(runs, "_START_SECONDS", 0)
    with webhook() as hook:
        east, definitions = region(tmp_path, "east", hook.setting)
        dagster = sharing(instance, definitions)
        dagster.requests("east_run_failure_alert_sensor")
        assert not dagster.run("their_job").success
        queued, starting = (
            instance.create_run_for_job(their_job, tags=tags) for tags in ({}, {STORE_TAG: "west"})
        )
        instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "their_job"), starting.run_id)
        east.announce(shop(2))
        assert len(dagster.requests("east_replication_sensor")[0]) == 1
        dagster.requests("east_run_failure_alert_sensor")
    assert not any(instance.get_run_by_id(run.run_id).is_finished for run in (queued, starting))
    assert hook.posts == []


@pytest.mark.slow
def test_a_downstream_asset_reads_the_sequence_that_triggered_it(tmp_path, instance):
    east, definitions = region(tmp_path, "east")
    published = dg.AssetKey(["east", "published_store"])

    @dg.asset(deps=[published])
    def shops(duckdb: DuckDBResource):
        with duckdb.get_connection() as connection:
            return connection.execute("SELECT count(*) FROM all_shop").fetchone()[0]

    def seen():
        resources = {"duckdb": DuckDBResource(database=str(east.home.published_file))}
        shown = values(instance.get_latest_materialization_event(published).asset_materialization.metadata)
        return shown["sequence"], dg.materialize([shops], resources=resources).output_for_node("shops")

    dagster = sharing(instance, definitions)
    for sequence in (1, 2):
        east.announce(shop(sequence + 1))
        dagster.tick("east_replication_sensor")
        assert seen() == (sequence, sequence + 1)

    east.configure(NO_PRODUCTS + "publish = {interval_seconds = 9000, quiet_seconds = 9000}")
    east.announce(shop(4))
    assert dagster.tick("east_replication_sensor")[0].success
    assert seen() == (2, 3)
    Pipeline(east.home.path).refresh()
    dagster.tick("east_product_sensor")
    assert seen() == (3, 4)


@pytest.mark.slow
def test_a_step_waits_for_its_turn_at_the_store_and_a_hold_does_not(tmp_path, instance):
    east, definitions = region(tmp_path, "east", "store.lock_wait_seconds = 0")
    dagster, results = sharing(instance, definitions), []
    waiting = threading.Thread(target=lambda: results.append(dagster.run("east_refresh_job")))

    def is_waiting():
        logs = (entry for run_id in instance.get_run_ids() for entry in instance.all_logs(run_id))
        return any("Waiting for another step" in entry.user_message for entry in logs)

    with FileLock(east.home.path / "locks" / "dagster_step.lock"):
        assert dagster.run("east_hold_job").success
        waiting.start()
        wait_until(is_waiting)
        assert not results
    waiting.join()
    assert results[0].success


def test_no_run_key_repeats_one_of_the_first_releases_untagged_runs(town, start):
    steward = start()
    town.announce(shop(2))
    request = steward.request()
    assert request.run_key != f"{request.tags['osm_pipeline/goal']} after none"
