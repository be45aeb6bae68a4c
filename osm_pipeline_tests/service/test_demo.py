import shutil
import signal

import pytest
import yaml

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.orchestration.headless import headless
from osm_pipeline.orchestration.partitions import key_of
from osm_pipeline.store.live import open_store
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run, start, wait_until
from osm_pipeline_tests.orchestration.conftest import Steward, shop
from osm_pipeline_tests.orchestration.manual import yaml_blocks
from osm_pipeline_tests.town import contents, everything_in, load

pytestmark = pytest.mark.slow

NAMES = "SELECT list(name ORDER BY name) FROM fact_feature WHERE feature_key IN (6202, 22241, 33)"


def value(home, sql):
    with open_store(home) as store:
        return store.value(sql)


def test_the_demo_survives_ctrl_c_tells_its_story_and_takes_the_manuals_jobs(town):
    town.load(shop(1))
    untouched, demo = everything_in(town.home), Home(town.home.path / "demo")
    with start(town.home, "demo", "--headless") as process:
        wait_until(lambda: (state := read_state(demo)) and state.position.sequence)
        process.send_signal(signal.SIGINT)  # the first run has applied its diff, and has the products to do
        first, _ = process.communicate()
    assert process.returncode == 130 and "Trace" not in first
    assert first.endswith("Interrupted. The store is at its last whole change set.\n")
    settings = demo.settings_file.read_text().replace("[sensor]", "[sensor]\ncatch_up_after = 1")
    demo.settings_file.write_text(settings)
    second = run(town.home, "demo", "--headless").output
    assert "A bakery opens" in first and "A bakery opens" not in second
    assert "Quarantined: the diff would change 2 features" in second and "at sequence 14" in second
    assert "at sequence 14" in run(town.home, "demo", "--headless").output
    assert everything_in(town.home) == untouched and demo.settings_file.read_text() == settings

    assert read_state(demo).published_sequence == 14
    assert [case.comments for case in Pipeline(demo.path).quarantine()] == [["school is out forever lol"]] * 2
    assert value(demo, NAMES) == ["Big Puddle", "Sampleford School", "Town Library"]
    assert value(demo, "SELECT count(*) FROM riverside_buildings") == 6
    house, lake, path = Pipeline(demo.path).findings()
    assert (house.status, house.causes[0].comment) == ("new", "New cottages by the river #housing")
    assert (lake.kind, lake.status, lake.causes[0].comment) == (
        "broken_area",
        "mended",
        "Tidy the shore of the lake",
    )
    assert (path.finding_id, path.kind) == (1, "road_island") and "osm-pipeline findings" in second
    assert_accepting_all_gives_the_map(demo, town.folder)

    with headless(demo) as dagster:
        assert all(each.is_success for each in dagster.instance.get_runs())
        assert Steward(town, dagster).skip() == "Up to date at sequence 14."
        with open_store(demo) as store:
            store.execute("UPDATE fact_feature SET name = 'By hand' WHERE name = 'Town Park'")
        for job, text in yaml_blocks("dagster.md").items():
            if job != "dagster.yaml":
                partition = {"partition_key": key_of(14)} if job == "replication_job" else {}
                assert dagster.run(job, yaml.safe_load(text), **partition).success, job
    assert value(demo, NAMES) == ["Mirror Lake", "Sampleford School", "Town Library"]
    assert value(demo, "SELECT count(*) FROM fact_feature WHERE name = 'By hand'") == 0
    now = Pipeline(demo.path).status()
    assert (now.open_cases, now.hold) == (0, None)


def assert_accepting_all_gives_the_map(demo, folder):
    copy, fresh = Home(shutil.copytree(demo.path, folder / "copy")), Home(folder / "fresh")
    Pipeline(copy.path).accept(all=True, actor="steward", no_refresh=True, no_publish=True)
    load(fresh, demo.path / "sample" / "after.osm.pbf")
    assert contents(copy) == contents(fresh)
