"""A store that is damaged or has gone back never misleads its readers."""

import json
import shutil
import subprocess
import sys

import pytest

from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run
from osm_pipeline_tests.town import Town

NAME = "Unmistakable"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    town = Town(tmp_path_factory.mktemp("damage") / "town")
    town.configure("tiles.enabled = false\nneighbours.enabled = false\nstatistics.ranking = false")
    town.load(f"n1 v1 Tshop=tea,name={NAME} x0 y0")
    run(town.home, "refresh")
    return town.folder.rename(town.folder.with_name("original"))


@pytest.fixture
def town(original):
    town = Town(original.with_name("town"))
    shutil.rmtree(town.folder, ignore_errors=True)
    shutil.copytree(original, town.folder)
    run(town.home, "refresh")
    return town


def published_names(town):
    rows = json.loads(run(town.home, "sql", "SELECT name FROM fact_feature ORDER BY 1", "--json").stdout)
    return [row["name"] for row in rows]


def spoil(file, how):
    data = bytearray(file.read_bytes())
    if how == "truncated":
        del data[len(data) // 2 :]
    else:
        data[data.index({"row": NAME.encode(), "catalog": b"acknowledged_discrepancy"}[how])] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("how", ["row", "catalog", "truncated"])
def test_damage_is_reported_with_the_way_back_and_replaces_no_good_copy(town, how):
    home = town.home
    good = home.published_file.read_bytes()
    spoil(home.store_file, how)
    town.announce("n2 v1 Tshop=tea,name=New x0 y0")
    assert "is damaged" in run(home, "status", "--check", code=1).output
    for command in (["update"], ["reconcile"], ["refresh"], ["backup", town.folder / "backup"]):
        message = run(home, *command, code=3).stderr
        assert "is damaged" in message and "osm-pipeline restore" in message
    assert home.published_file.read_bytes() == good and not (town.folder / "backup").exists()

    run(home, "restore", home.published_file, "--force")
    run(home, "update")
    run(home, "status", "--check")
    assert published_names(town) == ["New", NAME]


def test_damage_that_no_query_reads_and_no_file_time_shows_is_found_on_publishing(town):
    town.rows("CREATE TABLE notes AS SELECT repeat('Seldom read ', 50000) AS note")
    good = town.home.published_file.read_bytes()
    town.apply()
    with town.home.store_file.open("r+b") as file:
        file.seek(file.read().index(b"Seldom read"))
        file.write(b"s")
    assert "is damaged" in run(town.home, "refresh", code=3).stderr
    assert "is damaged" in run(town.home, "status", "--check", code=1).output
    assert town.home.published_file.read_bytes() == good


def test_a_clients_log_beside_the_published_copy_does_not_outlive_it(town):
    script = """
import duckdb, os, sys
client = duckdb.connect(sys.argv[1])
client.execute("DELETE FROM fact_feature")
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, town.home.published_file], check=True)
    assert town.home.published_file.with_suffix(".duckdb.wal").exists()
    run(town.home, "refresh")
    assert published_names(town) == [NAME]
    town.announce("n2 v1 Tshop=tea,name=New x0 y0")
    run(town.home, "update")
    assert published_names(town) == ["New", NAME]


@pytest.mark.parametrize("state_file", ["kept", "lost", "older too"])
def test_a_store_that_went_back_says_so_and_is_published_again(town, state_file):
    home = town.home
    older, older_state = home.store_file.read_bytes(), home.state_file.read_bytes()
    town.correct("n1 v1 Tshop=tea,name=Lost x0 y0")
    run(home, "refresh")
    home.store_file.write_bytes(older)
    if state_file == "lost":
        home.state_file.unlink()
    elif state_file == "older too":
        home.state_file.write_bytes(older_state)
    assert "went back, from change set 2" in run(home, "status", "--check", code=1).output

    town.announce("n2 v1 Tshop=tea,name=New x0 y0")
    run(home, "update")
    assert read_state(home).position.change_set_id == 2
    assert published_names(town) == ["New", NAME]
    (kept,) = home.path.glob("backups/published-*/osm.duckdb")
    assert b"Lost" in kept.read_bytes()
    run(home, "status", "--check", code=1)
    assert "went back" in run(home, "reconcile").stdout
    run(home, "status", "--check")


def apply_and_die(town):
    town.announce("n2 v1 Tshop=tea,name=New x0 y0")
    script = """
import os, sys
from osm_pipeline import ChangeSet, Pipeline
Pipeline(sys.argv[1], on_event=lambda event: isinstance(event, ChangeSet) and os._exit(0)).update()
"""
    subprocess.run([sys.executable, "-c", script, town.home.path], check=True)


def test_a_restore_of_a_file_takes_in_its_log(town):
    apply_and_die(town)
    for name in ("osm.duckdb", "osm.duckdb.wal"):
        (town.home.path / name).rename(town.folder / name)
    assert "Restored sequence 1" in run(town.home, "restore", town.folder / "osm.duckdb").stdout
    assert published_names(town) == ["New", NAME]


def test_the_published_copy_of_a_lost_store_is_offered_and_outlives_a_new_load(town):
    last_copy = town.home.published_file.read_bytes()
    town.home.store_file.unlink()
    assert f"restore {town.home.published_file}" in run(town.home, "update", code=3).stderr
    run(town.home, "load", town.extract("n1 v1 Tshop=tea x0 y0"))
    assert [file.read_bytes() for file in town.home.path.glob("backups/published-*/*")] == [last_copy]


def test_a_lost_log_is_noticed(town):
    apply_and_die(town)
    town.home.store_file.with_suffix(".duckdb.wal").unlink()
    run(town.home, "update")
    assert "went back" in run(town.home, "status", "--check", code=1).output
    assert published_names(town) == ["New", NAME]


def test_a_restore_is_not_taken_for_going_back(town):
    run(town.home, "backup", town.folder / "backup")
    town.correct("n1 v1 Tshop=tea,name=Undone x0 y0")
    run(town.home, "refresh")
    run(town.home, "restore", town.folder / "backup", "--force")
    run(town.home, "status", "--check")
    assert published_names(town) == [NAME]
