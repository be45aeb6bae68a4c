"""The example project under a real daemon, with towns in place of its two extracts."""

import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest

from osm_pipeline import OsmPipelineComponent, PipelineError
from osm_pipeline.config.home import Home
from osm_pipeline.orchestration.names import STORE_TAG
from osm_pipeline.orchestration.private_api import DAEMON_MODULE
from osm_pipeline.service import watchdog
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.orchestration.conftest import NO_CAPTURE, NO_PRODUCTS, shop, values
from osm_pipeline_tests.service.running import wait_until
from osm_pipeline_tests.town import Town, announce

EXAMPLE = Path(__file__).parents[2] / "examples" / "dagster_project"
# It is launched first, and runs until the test lets it end.
UNRELATED = """
import time
from pathlib import Path

import dagster as dg


@dg.op
def linger():
    while not Path("enough").exists():
        time.sleep(1)


@dg.job(executor_def=dg.in_process_executor)
def unrelated_job():
    linger()


@dg.sensor(job=unrelated_job, default_status=dg.DefaultSensorStatus.RUNNING)
def unrelated_sensor():
    return dg.RunRequest("once")
"""
ONE_PROCESS = "import dagster as dg\n\ndefs = dg.Definitions(executor=dg.in_process_executor)\n"
INSTANCE = """
telemetry: {enabled: false}
run_coordinator: {module: dagster.core.run_coordinator, class: DefaultRunCoordinator}
"""


@pytest.mark.slow
def test_the_example_keeps_two_regions_current_beside_an_unrelated_job_and_a_typo(tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project", ignore=shutil.ignore_patterns("var"))
    towns = {name: Town(tmp_path / name) for name in ("andorra", "monaco")}
    for name, town in towns.items():
        announce(town.feed, 0, [])
        file = project / "osm_regions" / "defs" / name / "defs.yaml"
        local = f"extract: {os.path.relpath(town.extract(shop(1)), file.parent)}\n  feed: {town.feed}"
        file.write_text(re.sub("extract: .*", local, file.read_text()))
        assert "://" not in file.read_text()
        (project / "var" / name).mkdir(parents=True)
        (project / "var" / name / "osm_pipeline.toml").write_text(NO_PRODUCTS)
    broken = shutil.copytree(file.parent, file.parent.with_name("broken")) / "defs.yaml"
    broken.write_text(re.sub("(name: |var/)monaco", r"\1broken", broken.read_text()))
    (project / "var" / "broken").mkdir()
    (project / "var" / "broken" / "osm_pipeline.toml").write_text("tiles.max_zom = 3")
    (project / "osm_regions" / "defs" / "unrelated.py").write_text(UNRELATED)
    (project / "osm_regions" / "defs" / "executor.py").write_text(ONE_PROCESS)
    (tmp_path / "dagster.yaml").write_text(INSTANCE + NO_CAPTURE)
    towns["andorra"].announce(shop(2))
    towns["andorra"].announce(shop(3))

    def counted():
        event = instance.get_latest_materialization_event(dg.AssetKey("shop_count"))
        return event and values(event.asset_materialization.metadata)

    def ticks_begun():
        return log.read_text().count("observable source assets for shop_count_sensor")

    def sequence_of(name):
        state = read_state(Home(project / "var" / name))
        return state and state.published_sequence

    python, log = [sys.executable, "-m"], tmp_path / "log"
    command = [*python, watchdog.__name__, *python, DAEMON_MODULE, "run"]
    options = {
        "cwd": project,
        "env": {**os.environ, "DAGSTER_HOME": str(tmp_path)},
        "start_new_session": True,
    }
    with (
        dg.DagsterInstance.from_config(str(tmp_path)) as instance,
        log.open("w") as out,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=out, **options),
    ):
        wait_until(lambda: counted() == {"sequence": 0, "shops": 1}, log=log)
        # `eager()` takes a new copy as handled if one tick sees both that and the asset's own last update.
        ticks = ticks_begun()
        wait_until(lambda: ticks_begun() > ticks, log=log)
        towns["monaco"].announce(shop(2))
        wait_until(lambda: counted() == {"sequence": 1, "shops": 2} and sequence_of("andorra") == 2, log=log)
        (unrelated,) = instance.get_runs(dg.RunsFilter(job_name="unrelated_job"))
        assert unrelated.status == dg.DagsterRunStatus.STARTED and STORE_TAG not in unrelated.tags
        (project / "enough").touch()
        wait_until(lambda: all(run.is_finished for run in instance.get_runs()), log=log)
        assert all(run.is_success for run in instance.get_runs()), log.read_text()[-5000:]
        assert re.search("Stopped: .*max_zom.*Then reload the definitions", log.read_text())
        replications = instance.get_run_records(
            dg.RunsFilter(job_name="andorra_replication_job"), ascending=True
        )
        assert len(replications) == 2 and all(a.end_time <= b.start_time for a, b in pairwise(replications))


def test_a_feed_without_an_extract_is_refused(tmp_path):
    component = OsmPipelineComponent(home=str(tmp_path), feed=str(tmp_path))
    with pytest.raises(PipelineError, match="describe an extract"):
        component.build_defs(SimpleNamespace(path=tmp_path))


@pytest.mark.parametrize("region", ["city.poly", "relation/7", "-1,2,3,4"])
def test_the_component_gives_its_region_to_the_first_load(tmp_path, region):
    component = OsmPipelineComponent(home="home", extract="a.osm.pbf", region=region, buffer_km=3)
    sensor = component.build_defs(SimpleNamespace(path=tmp_path)).resolve_sensor_def("load_sensor")
    with dg.DagsterInstance.ephemeral() as instance:
        config = sensor(dg.build_sensor_context(instance=instance)).run_config["ops"]["load"]["config"]
    expected = str(tmp_path / region) if region.endswith(".poly") else region
    assert (config["region"], config["buffer_km"]) == (expected, 3)
