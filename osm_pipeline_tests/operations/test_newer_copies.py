"""Neither a restore nor a backup destroys the only record of newer corrections."""

import json
import re
import shlex

import pytest

from osm_pipeline import Pipeline
from osm_pipeline_tests.clock import clock_off_by
from osm_pipeline_tests.command import run
from osm_pipeline_tests.s3 import BUCKET, running_s3


@pytest.fixture
def pipeline(town):
    town.configure("tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false")
    town.load("n1 v1 Tshop=tea,name=Old x0 y0")
    return Pipeline(town.home.path)


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def place(request, town):
    if request.param == "folder":
        yield town.folder / "copies"
        return
    with running_s3() as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield f"s3://{BUCKET}/copies"


def correct(town, name):
    fix = town.file(".osc", f"n1 v1 Tshop=tea,name={name} x0 y0")
    Pipeline(town.home.path).apply(fix, reason="correction", actor="steward")


def name_after_following_the_advice(town, text):
    run(town.home, *shlex.split(re.findall(r"run `osm-pipeline (restore .*?)`", text)[-1]))
    return town.get("n1", "name")


@pytest.mark.parametrize(
    "store", ["lost", *(pytest.param(each, marks=pytest.mark.slow) for each in ("damaged", "loaded anew"))]
)
def test_a_published_copy_that_knows_more_is_kept_and_the_way_back_works(town, pipeline, caplog, store):
    older = pipeline.backup(town.folder / "backup").path
    correct(town, "Corrected")
    town.home.store_file.unlink()
    if store == "damaged":
        town.home.store_file.write_text("no database")
    if store == "loaded anew":
        pipeline.load(town.extract("n1 v1 Tshop=tea,name=Old x0 y0"))
    else:
        pipeline.restore(older, force=store == "damaged")
    assert town.get("n1", "name") == "Old"
    assert name_after_following_the_advice(town, caplog.text) == "Corrected"


def test_nothing_is_kept_of_a_copy_that_knows_no_more(town, pipeline):
    pipeline.refresh()
    town.home.store_file.unlink()
    pipeline.restore(town.home.published_file)
    assert not [*town.home.path.glob("backups/published-*")]


def test_backups_keep_their_order_whatever_the_clock_says_and_spare_newer_corrections(
    town, pipeline, place, caplog
):
    def backup(days, keep):
        with clock_off_by(days):
            return pipeline.backup(f"{place}/daily", keep=keep).path

    def exists(source):
        return "has a store already" in run(town.home, "restore", source, code=3).stderr

    made = [backup(365, 1), backup(0, 2), backup(-365, 2)]
    assert [*map(exists, made)] == [False, True, True]
    older = backup(-700, 1)
    assert [*map(exists, [*made, older])] == [False, False, False, True]

    correct(town, "Corrected")
    newer = backup(0, 2)
    pipeline.backup(f"{place}/today")
    pipeline.restore(older, force=True)
    correct(town, "Another")  # it has the same id
    backup(0, 1)
    assert (exists(older), exists(newer)) == (False, True) and f"{newer} may hold corrections" in caplog.text
    pipeline.backup(f"{place}/today")
    assert name_after_following_the_advice(town, caplog.text) == "Corrected"


def test_backups_without_a_number_count_as_the_oldest(town, pipeline):
    with clock_off_by(365):
        first = pipeline.backup(town.folder / "daily", keep=2).path
    manifest = json.loads((first / "backup.json").read_text())
    del manifest["number"], manifest["last_decision"]
    (first / "backup.json").write_text(json.dumps(manifest))
    made = {pipeline.backup(town.folder / "daily", keep=2).path for _ in range(2)}
    assert {*first.parent.iterdir()} == made
