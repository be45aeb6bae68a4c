"""Runs the manual's PostGIS recipe, as printed, against a PostgreSQL cluster of its own."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from osm_pipeline.ingest.update import update
from osm_pipeline.sample import write_sample
from osm_pipeline.store.writer import open_store
from osm_pipeline_tests.export.homes import advance, loaded, publish, rows
from osm_pipeline_tests.needs import missing

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "exports.md"


@pytest.fixture
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(initdb or missing("PostgreSQL")).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
            if not query(url, "SELECT 1 FROM pg_available_extensions WHERE name = 'postgis'"):
                missing("PostGIS")
            yield url
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def query(url, sql):
    with psycopg.connect(url) as db:
        return db.execute(sql).fetchall()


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
