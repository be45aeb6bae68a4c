"""Homes that cannot be written to, and homes whose path means something in a URL."""

import os
import subprocess
import sys

import pytest

from osm_pipeline.orchestration.headless import headless
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import program
from osm_pipeline_tests.town import Town

pytestmark = pytest.mark.slow

SHOP = "n1 v{} Tshop=tea,name={} x1 y1".format
READER = """
import sqlite3, sys
from pathlib import Path
from starlette.testclient import TestClient
from osm_pipeline import Reader
from osm_pipeline.config.home import Home
from osm_pipeline.web.app import create_app
from osm_pipeline_tests.command import run

home, out = Home(Path(sys.argv[1])), Path(sys.argv[2])
assert sqlite3.connect(home.tiles_file).execute("SELECT count(*) FROM tiles").fetchall() == [(1,)]
assert Reader(home.path).sequence == 1
for command in ("status --check", "history n1", "changes", "corrections", "sql SHOW/**/TABLES"):
    run(home, *command.split())
for kind in ("geoparquet", "pmtiles", "openlineage"):
    run(home, "export", kind, out / kind)
run(home, "export", "expiry", out / "expiry", "--since", 1)
with TestClient(create_app(home), base_url="http://localhost") as client:
    for url in ("/", "/health", "/tiles/14/8237/8146.pbf"):
        assert client.get(url).status_code == 200, url
for command in ("update", "hold", "reconcile"):
    assert "write" in run(home, command, code=3).stderr
"""


def test_read_commands_work_for_a_user_who_can_only_read_the_home(town):
    town.load(SHOP(1, "A"))
    run(town.home, "refresh")
    town.announce(SHOP(2, "B"))
    run(town.home, "update")
    for path in [*town.home.path.rglob("*"), town.home.path]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    as_a_user = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*as_a_user, sys.executable, "-c", READER, town.home.path, town.folder / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["what? #1 it's 100%41 [a]*"])
def test_a_path_may_hold_any_character(tmp_path, name):
    town = Town(tmp_path / name)
    town.load(SHOP(1, "A"))
    run(town.home, "refresh")
    town.announce(SHOP(2, "B"))
    assert "vector_tiles: partial" in run(town.home, "update").stdout
    run(town.home, "backup", town.folder / "backup")
    run(town.home, "restore", town.folder / "backup", "--force")
    for kind in ("geoparquet", "pmtiles"):
        run(town.home, "export", kind, town.folder / kind)
    assert "0 discrepancies" in run(town.home, "reconcile", "--deep").stdout
    assert "name = A -> B" in run(town.home, "history", "n1").stdout
    assert [path for path in tmp_path.iterdir() if path != town.folder and path.is_file()] == []


def test_dagster_keeps_its_history_inside_such_a_home(tmp_path):
    town = Town(tmp_path / "what? #1 100%41")
    town.load(SHOP(1, "A"))
    town.announce(SHOP(2, "B"))
    with headless(town.home) as dagster:
        assert list(dagster.run_until_idle())
    assert (town.home.path / "dagster" / "history" / "runs.db").exists()
    assert [path for path in tmp_path.iterdir() if path != town.folder and path.is_file()] == []
