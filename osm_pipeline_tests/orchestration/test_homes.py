"""Runs in containers of their own, and homes that claim one region."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import dagster as dg
import pytest

from osm_pipeline import OsmPipelineComponent, Pipeline, PipelineError, build_definitions
from osm_pipeline.config.home import Home
from osm_pipeline.orchestration import runs
from osm_pipeline.orchestration.headless import Headless
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import wait_until
from osm_pipeline_tests.feed_server import Fault, feed_path, serve
from osm_pipeline_tests.fleet.hosts import CONTAINER, require_namespaces
from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import NO_CAPTURE, NO_PRODUCTS, failure_of, shop
from osm_pipeline_tests.town import announce, load

pytestmark = pytest.mark.slow

Status = dg.DagsterRunStatus
RUN = """
import json, sys
import dagster as dg
from osm_pipeline import build_definitions
job = build_definitions(sys.argv[1], "east").resolve_job_def("east_replication_job")
job.execute_in_process(instance=dg.DagsterInstance.from_config(sys.argv[2]), tags=json.loads(sys.argv[3]))
"""


@pytest.fixture
def instance(tmp_path, blank_instance):
    folder = shutil.copytree(blank_instance, tmp_path / "dagster")
    (folder / "dagster.yaml").write_text(NO_CAPTURE)
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        yield instance


def machine(home, instance):
    return Headless(build_definitions(home.path, "east"), instance)


def request(dagster, sensor="east_replication_sensor"):
    (found,), _ = dagster.requests(sensor)
    return found


def said(dagster, sensor="east_replication_sensor"):
    requests, why = dagster.requests(sensor)
    assert not requests
    return why


@contextmanager
def container(*command):
    with subprocess.Popen(
        [*CONTAINER, *map(str, command)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as own:
        try:
            yield own
        finally:
            own.kill()


def test_a_run_in_a_container_is_waited_for_until_it_dies_and_names_itself(town, instance):
    require_namespaces()
    town.configure(NO_PRODUCTS + "sensor.backoff_seconds = 0\nstore.lock_wait_seconds = 0")
    announce(town.feed, 0, [])
    with serve(town.feed) as feed:
        load(town.home, town.extract(shop(1)), feed=feed.url)
        town.announce(shop(2))
        dagster = machine(town.home, instance)
        tags = json.dumps(request(dagster).tags)
        state = feed_path(1, ".state.txt")
        feed.fail(state, Fault(), Fault(stall=True))  # the second time, the store is open
        command = ("sh", "-c", 'hostname box && exec "$@"', "-", sys.executable, "-c", RUN)
        with container(*command, town.home.path, instance.root_directory, tags):
            wait_until(lambda: not feed.faults[state])
            assert said(dagster).startswith("In flight")
            with pytest.raises(PipelineError, match=r"locked by process 1 \(.*\) on box"):
                town.pipeline.refresh()
        wait_until(lambda: dagster.tick("east_replication_sensor"))
    second, first = instance.get_runs()
    assert second.is_success and "process is gone" in runs.failure_text(instance, first.run_id)
    assert town.features() == ["node/1", "node/2"]


def test_two_containers_write_one_file_and_only_a_dead_ones_leftovers_go(tmp_path):
    require_namespaces()
    script = """if True:
        import pathlib, sys
        from osm_pipeline._util.files import atomic_write
        with atomic_write(pathlib.Path(sys.argv[1])) as file:
            file.write_text(sys.argv[2]), print(flush=True), input()
    """
    target = tmp_path / "folder" / "file"

    def writer(text):
        return container(sys.executable, "-c", script, target, text)

    with writer("slow") as slow:
        slow.stdout.readline()
        with writer("killed") as killed:
            killed.stdout.readline()
            killed.kill()
            killed.stdout.read()  # it ends with the process inside
        with writer("quick") as quick:
            quick.communicate(b"\n")
        assert target.read_text() == "quick"
        slow.communicate(b"\n")
    assert target.read_text() == "slow" and [*target.parent.iterdir()] == [target]


@pytest.mark.parametrize("seen", ["nothing", "a copy in its image"])
def test_a_run_that_sees_another_folder_fails_and_writes_no_store(town, instance, tmp_path, seen):
    town.configure(NO_PRODUCTS)
    town.load(shop(1))
    dagster, other = machine(town.home, instance), Home(tmp_path / "other")
    said(dagster)
    if seen != "nothing":
        shutil.copytree(town.home.path, other.path)
    town.announce(shop(2))
    elsewhere = machine(other, instance)
    results = [elsewhere.run("east_replication_job", tags=request(dagster).tags)]
    results.append(elsewhere.run("east_hold_job"))  # by hand
    if seen == "nothing":
        config = {"ops": {"east_load": {"config": {"extract": str(town.extract(shop(1)))}}}}
        results.append(elsewhere.run("east_load_job", config))
    assert all("does not see the home" in failure_of(each).description for each in results)
    assert not other.path.exists() if seen == "nothing" else read_state(other).position.sequence == 0
    assert "does not see the home" in said(dagster)


def test_an_empty_home_loads_a_known_region_only_when_told_to(town, instance, tmp_path):
    def declared(home):
        home.mkdir()
        (home / "osm_pipeline.toml").write_text(NO_PRODUCTS)
        component = OsmPipelineComponent(home=str(home), name="east", extract=extract, feed=str(town.feed))
        return Headless(component.build_defs(SimpleNamespace(path=tmp_path)), instance)

    announce(town.feed, 0, [])
    extract = str(town.extract(shop(1)))
    first, second = declared(tmp_path / "first"), declared(tmp_path / "second")
    asked = request(first, "east_load_sensor")
    assert first.run("east_load_job", asked.run_config, tags=asked.tags).success
    assert "has no store, and Dagster knows the region" in said(second, "east_load_sensor")
    assert not second.run("east_load_job", {"ops": {"east_load": {"config": {"extract": "none"}}}}).success
    assert "up to date" in said(first)
    assert second.run("east_load_job", asked.run_config).success
    assert "up to date" in said(second)
    assert "up to date" in said(first) and "has moved" in said(second)  # as when its disk is mounted again


def test_the_old_home_leaves_the_new_one_alone_until_the_region_moves_back(town, instance, tmp_path):
    town.configure(NO_PRODUCTS + f'sensor.max_attempts = 1\nbackup.folder = "{tmp_path / "daily"}"')
    town.load(shop(1))
    town.pipeline.backup(tmp_path / "backup")
    town.announce(shop(2))
    old = machine(town.home, instance)
    job, late = old.repository.get_job("east_replication_job"), request(old).tags
    scheduled = instance.create_run_for_job(job, tags=job.run_tags)

    Pipeline(tmp_path / "new").restore(tmp_path / "backup")
    new = machine(Home(tmp_path / "new"), instance)
    started = instance.create_run_for_job(job, tags=request(new).tags, status=Status.STARTED)
    queued = instance.create_run_for_job(job, tags=late)  # by a tick that the move overtook
    assert started.run_id in said(new)
    assert {instance.get_run_by_id(each.run_id).status for each in (scheduled, queued)} == {Status.CANCELED}
    for sensor in ("replication", "product", "mend"):
        tick = old.repository.get_sensor_def(f"east_{sensor}_sensor").evaluate_tick(
            dg.build_sensor_context(instance, repository_def=old.repository)
        )
        assert "has moved" in tick.skip_message and not tick.asset_events
    assert instance.get_run_by_id(started.run_id).status == Status.STARTED
    instance.report_run_canceled(started)
    for dagster, wanted in ((old, 0), (new, 1)):
        schedule = dagster.repository.get_schedule_def("east_backup_schedule")
        assert len(schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests) == wanted
    assert "has moved" in failure_of(old.run(job.name, tags=late)).description
    assert new.tick("east_replication_sensor")[0].success  # that failure has used up none of its attempts

    Pipeline(tmp_path / "new").backup(tmp_path / "later")
    town.pipeline.restore(tmp_path / "later", force=True)
    assert "up to date at sequence 1" in said(old) and "has moved" in said(new)


def test_another_store_gives_way_again_and_says_so_once(town, instance, tmp_path):
    town.load(shop(1))
    other = Home(tmp_path / "other")
    load(other, town.extract(shop(2)), feed=town.feed)
    with webhook() as hook:
        other.settings_file.write_text(hook.setting)
        real, stray = machine(town.home, instance), machine(other, instance)
        assert all("up to date" in said(each) for each in (real, stray, real))
        for _ in range(2):
            assert f"delete {other.id_file}" in said(stray, "east_check_alert_sensor")
    assert len(hook.posts) == 1 and "has moved" in hook.posts[0]["text"]
    other.id_file.unlink()
    assert not stray.run("east_hold_job").success and "up to date" in said(stray)


def test_launches_that_found_no_machine_use_up_no_attempts(town, instance):
    town.configure(NO_PRODUCTS + "sensor = {max_attempts = 1, backoff_seconds = 0}")
    town.load(shop(1))
    town.announce(shop(2))
    dagster = machine(town.home, instance)
    job = dagster.repository.get_job("east_replication_job")
    instance.report_run_failed(instance.create_run_for_job(job, tags=request(dagster).tags))
    assert request(dagster).tags["osm_pipeline/attempt"] == "2"


def test_a_run_that_died_before_its_first_step_is_failed_after_a_silence(town, instance, monkeypatch):
    town.configure(NO_PRODUCTS)
    town.load(shop(1))
    town.announce(shop(2))
    dagster = machine(town.home, instance)
    job = dagster.repository.get_job("east_replication_job")
    run = instance.create_run_for_job(job, tags=request(dagster).tags)
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", job.name), run.run_id)
    assert said(dagster).startswith("In flight")
    monkeypatch.setattr(runs, "_START_SECONDS", 0)
    assert "process is gone" in said(dagster)


def test_dagster_plus_is_refused(town, instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_CLOUD_DEPLOYMENT_NAME", "prod")
    dagster = machine(town.home, instance)
    with pytest.raises(PipelineError, match=r"cannot run on Dagster\+"):
        said(dagster)
    assert "cannot run on Dagster+" in failure_of(dagster.run("east_hold_job")).description
