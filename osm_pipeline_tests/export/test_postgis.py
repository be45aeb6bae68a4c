"""Runs the manual's PostGIS recipe, as printed, against a PostgreSQL cluster of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from osm_pipeline.ingest.update import update
from osm_pipeline.sample import write_sample
from osm_pipeline.store.writer import open_store
from osm_pipeline_tests.export.homes import advance, loaded, publish, rows
from osm_pipeline_tests.postgres import query, running_postgres

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "exports.md"


@pytest.fixture
def postgres():
    with running_postgres() as url:
        yield url


def test_the_recipe_keeps_a_table_in_step(postgres, tmp_path):
    (recipe,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    sample = write_sample(tmp_path)
    home = loaded(tmp_path, sample.extract, sample.feed)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"OSM_PIPELINE_HOME": str(home.path), "PATH": path}

    def sync():
        command = [sys.executable, "-c", recipe, postgres]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def sync_and_compare():
        done = sync()
        assert done.returncode == 0, done.stderr
        features = "SELECT feature_key, class_key, name, tags, {}(geom) FROM {} ORDER BY 1"
        theirs = query(postgres, features.format("ST_AsBinary", "osm_feature"))
        assert theirs == rows(home, features.format("ST_AsWKB", "fact_feature"))
        return done.stdout

    assert "features" in sync_and_compare()
    advance(home, 10)
    assert "changes" in sync_and_compare()
    backup = shutil.copytree(home.path, tmp_path / "backup")
    advance(home)
    assert "3 changes" in sync_and_compare()

    shutil.rmtree(home.path)
    backup.rename(home.path)
    with open_store(home) as store:
        update(store)
    publish(home)
    assert "a restored one" in sync().stderr
    query(postgres, "DELETE FROM osm_position RETURNING 1")
    assert "features" in sync_and_compare()
