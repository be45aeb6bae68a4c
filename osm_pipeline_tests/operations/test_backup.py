import shutil
import subprocess
import sys

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.operations.backup_manifest import read_manifest
from osm_pipeline.store.live import open_store
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run, start, wait_until
from osm_pipeline_tests.feed_server import Fault, serve
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.town import BARE, contents, everything_in, load

pytestmark = pytest.mark.slow


@pytest.fixture
def saved(town):
    def set_up():
        run(town.home, "init")
        town.load("n1 v1 Tshop=tea x0 y0")
        town.correct("n1 v1 Tshop=cake x0 y0")
        return town.pipeline.backup(town.folder / "backup").path

    return town.once(__name__, set_up)


def test_a_restore_brings_back_the_store_and_its_configuration(town, saved):
    before = everything_in(town.home)
    shutil.rmtree(town.home.path)
    for file in saved.iterdir():
        file.chmod(0o444)
    town.pipeline.restore(saved, **BARE)
    assert everything_in(town.home) == before
    assert (town.home.path / town.home.settings.mapping).exists()


def test_a_store_is_replaced_only_when_told_and_then_kept(town, saved):
    town.apply("n2 v1 Tshop=tea x0 y0")
    assert "--force" in run(town.home, "restore", saved, code=3).stderr
    run(town.home, "restore", saved, "--force")
    assert town.features() == ["node/1"]
    assert town.home.tiles_file.exists() and read_state(town.home).is_published
    (replaced,) = town.home.path.glob("backups/replaced-*")
    assert len(contents(Home(replaced))["features"]) == 2


@pytest.mark.parametrize("name", ["osm.duckdb", "mapping.toml", "backup.json"])
@pytest.mark.parametrize("damage", ["flip", "remove"])
def test_a_damaged_backup_is_refused(town, saved, name, damage):
    data = bytearray((saved / name).read_bytes())
    (saved / name).unlink()
    if damage == "flip":
        data[-10] ^= 1
        (saved / name).write_bytes(data)
    with pytest.raises(BadInput, match=r"damaged|no backup"):
        town.pipeline.restore(saved, force=True, **BARE)
    assert town.features() == ["node/1"]


def test_a_backup_replaces_only_a_backup_of_the_same_store(town, saved):
    town.apply()
    assert read_manifest(town.pipeline.backup(saved).path).sequence == 1
    (saved / "notes.txt").write_text("mine")
    for taken in (saved, saved / "notes.txt", town.home.path):
        with pytest.raises(BadInput, match="exists"):
            town.pipeline.backup(taken)


def test_dated_backups_keep_the_newest(town, saved):
    made = [town.pipeline.backup(town.folder / "dated", keep=2).path for _ in range(3)]
    assert sorted((town.folder / "dated").iterdir()) == made[1:]


def history(home):
    with open_store(home) as store:
        return [
            store.rows(
                "SELECT * EXCLUDE (valid_from, valid_to) FROM feature_history "
                "ORDER BY feature_key, snapshot_key"
            ),
            store.rows("SELECT * EXCLUDE (started_at, applied_at) FROM change_set ORDER BY 1"),
            *(
                store.rows(f"FROM {table} ORDER BY ALL")
                for table in ("feature_change", "feature_change_cause")
            ),
        ]


def test_a_backup_taken_during_a_run_goes_on_to_the_same_end(tmp_path):
    home, restored = Home(tmp_path / "home"), Home(tmp_path / "restored")
    with serve(shared("andorra/updates")) as server:
        load(home, shared("andorra/before.osm.pbf"), feed=server.url)
        # The run must still be going, with the lock in its hands, when the backup asks for it.
        server.fail("000/000/020.osc.gz", Fault(status=429, headers={"Retry-After": "6"}))
        with start(home, "update") as running:
            wait_until(
                lambda: read_state(home).position.sequence == 19 and server.count("000/000/020.osc.gz") > 1
            )
            manifest = Pipeline(home.path).backup(tmp_path / "backup")
            assert running.wait() == 0
        assert manifest.sequence == 20
        expected = contents(home), history(home)
        shutil.rmtree(home.path)
        run(restored, "restore", tmp_path / "backup")
        run(restored, "update")
    assert (contents(restored), history(restored)) == expected
    run(restored, "reconcile", "--deep")


@pytest.mark.parametrize("moment", ["_read_through", "move_durably"])
def test_the_next_backup_clears_away_what_a_killed_one_left(town, moment):
    town.load("n1 v1 Tshop=tea x0 y0")
    folder = town.folder / "copies"
    town.pipeline.backup(folder / "today")
    script = f"""
import os, sys
from osm_pipeline import Pipeline
from osm_pipeline.operations import backup
backup.{moment} = lambda *arguments: os._exit(9)
Pipeline(sys.argv[1]).backup(sys.argv[2])
"""
    assert subprocess.call([sys.executable, "-c", script, town.home.path, folder / "today"]) == 9
    assert len(list(folder.iterdir())) == 2
    town.pipeline.backup(folder / "today")
    assert list(folder.iterdir()) == [folder / "today"]
