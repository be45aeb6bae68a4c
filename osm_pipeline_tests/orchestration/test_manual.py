"""`service/test_demo.py` launches the jobs of dagster.md on the demo's town. This checks the rest."""

import re
import shutil
from importlib import import_module
from types import SimpleNamespace

import dagster as dg
import pytest
import yaml
from dagster._core.instance.config import dagster_instance_config

from osm_pipeline import build_definitions
from osm_pipeline.orchestration.headless import Headless
from osm_pipeline.orchestration.instance import dagster_home
from osm_pipeline.stewardship.holds import active_hold
from osm_pipeline_tests.orchestration.conftest import NO_CAPTURE, NO_PRODUCTS, shop
from osm_pipeline_tests.orchestration.manual import DOCS, yaml_blocks
from osm_pipeline_tests.town import announce


def test_the_table_of_jobs_has_every_job_with_its_op_and_its_keys(town):
    town.configure('postgis.url = "postgresql://127.0.0.1/unused"\ndelta.location = "unused"')
    listed = {}
    for row in re.findall(r"^\| `\w+_job`.*", (DOCS / "dagster.md").read_text(), re.MULTILINE):
        jobs, ops, keys = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:-1])
        listed |= {job: {op: set(keys) for op in ops} for job in jobs}
    definitions, actual = build_definitions(town.home.path), {}
    for job in definitions.jobs:
        ops = definitions.resolve_job_def(job.name).graph.node_defs
        actual[job.name] = {op.name: set(getattr(op.config_field.config_type, "fields", ())) for op in ops}
    assert listed.pop("replication_job").keys() <= actual.pop("replication_job").keys()
    assert listed == actual


def test_dagster_accepts_the_storage_in_postgresql(town, monkeypatch):
    with (dagster_home(town.home) / "dagster.yaml").open("a") as file:
        file.write(yaml_blocks("dagster.md")["dagster.yaml"])
    monkeypatch.setenv("DAGSTER_POSTGRES_URL", "postgresql+psycopg2://127.0.0.1/unused")
    config, _ = dagster_instance_config(str(dagster_home(town.home)))
    assert config["storage"].keys() == {"postgres"}


@pytest.mark.slow
def test_a_region_is_declared_loaded_and_held_as_the_page_says(town, blank_instance):
    blocks = yaml_blocks("your-own-dagster.md")
    town.configure(NO_PRODUCTS)
    announce(town.feed, 0, [])
    declared = yaml.safe_load(blocks.pop("defs.yaml"))
    here = {"home": str(town.home.path), "extract": str(town.extract(shop(1))), "feed": str(town.feed)}
    module, _, name = declared["type"].rpartition(".")
    component = getattr(import_module(module), name).from_attributes_dict(
        attributes=declared["attributes"] | here
    )
    folder = shutil.copytree(blank_instance, town.folder / "dagster")
    ours = yaml.safe_load((folder / "dagster.yaml").read_text())
    (folder / "dagster.yaml").write_text(blocks.pop("dagster.yaml") + NO_CAPTURE)
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        assert instance.get_settings("concurrency") == ours["concurrency"]
        dagster = Headless(component.build_defs(SimpleNamespace(path=town.folder)), instance)
        assert dagster.tick("monaco_load_sensor")[0].success
        for job, text in blocks.items():
            assert dagster.run(job, yaml.safe_load(text)).success
    assert town.features() == ["node/1"] and active_hold(town.home).actor == "data-team"
