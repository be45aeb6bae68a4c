"""On a real S3 server: Andorra's year with kills, regions that write at once, and Dagster."""

import random
import subprocess
import sys
from contextlib import ExitStack

import dagster as dg
import polars as pl
import pytest
from deltalake import DeltaTable

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.operations.reading import open_published
from osm_pipeline.orchestration.headless import headless
from osm_pipeline_tests.command import run, start
from osm_pipeline_tests.export.delta.conftest import bag
from osm_pipeline_tests.export.delta.test_regions import regions
from osm_pipeline_tests.export.postgis.conftest import NO_PRODUCTS, NO_TILES, shop
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.s3 import KEY_ID, SECRET

pytestmark = pytest.mark.slow

DIES_AT_A_STEP = """
import os, sys
from osm_pipeline import Pipeline
from osm_pipeline.export.delta.lake import Lake
from deltalake import DeltaTable

home, place, left = sys.argv[1], sys.argv[2], int(sys.argv[3])
def mortal(function):
    def counted(*arguments, **options):
        global left
        function(*arguments, **options)
        if not (left := left - 1):
            os.kill(os.getpid(), 9)
    return counted
Lake.put, DeltaTable.create_write_transaction = mortal(Lake.put), mortal(DeltaTable.create_write_transaction)
Pipeline(home).sync(delta=place, name="town", tables="feature_neighbours")
"""


def test_andorras_year_with_kills_ends_equal_to_a_fresh_load(tmp_path, bucket):
    def is_killed(step):
        code = subprocess.run(
            [sys.executable, "-c", DIES_AT_A_STEP, home.path, bucket.place, str(step)]
        ).returncode
        assert code in (0, -9)
        return bool(code)

    def assert_rows_fit_their_position():
        reached = DeltaTable(f"{bucket.place}/fact_feature").transaction_version(
            "osm-pipeline/town/change_set"
        )
        with open_published(home) as db:
            then = db.rows(f"SELECT feature_key, snapshot_key FROM features_at_change_set({reached})")
        assert sorted(bucket.read().select("feature_key", "snapshot_key").rows()) == sorted(then)

    andorra, home, chance = shared("andorra"), Home(tmp_path / "home"), random.Random(1)
    home.path.mkdir()
    home.settings_file.write_text(f"{NO_TILES}statistics.enabled = false")
    (pipeline := Pipeline(home.path)).load(andorra / "before.osm.pbf", feed=andorra / "updates")
    assert is_killed(3) and bucket.read().is_empty()
    bucket.sync(home, tables="feature_neighbours")
    first, kills = pipeline.status().sequence, 0
    for sequence in range(first + 4, first + 53, 4):
        pipeline.update(until=sequence)
        if chance.random() < 0.6:
            kills += is_killed(chance.randint(1, 24))
            assert_rows_fit_their_position()
        else:
            copied = [name for name, sent in bucket.sync(home).items() if isinstance(sent, str)]
            assert copied in ([], ["feature_problem"])
    bucket.sync(home)
    assert kills >= 5
    bucket.assert_equal(home, ["change_set", "feature_change", "feature_change_cause", "feature_neighbours"])

    Pipeline((fresh := Home(tmp_path / "fresh")).path).load(andorra / "after.osm.pbf", no_refresh=True)
    with open_published(fresh) as db:
        expected = db.arrow(
            "SELECT * EXCLUDE snapshot_key REPLACE (ST_AsWKB(geom) AS geom) FROM fact_feature"
        )
    assert bag(bucket.read().select(expected.column_names)) == bag(pl.from_arrow(expected))


def test_four_processes_start_one_table_at_once(town, bucket):
    boxes = {name: (number / 4, 2) for number, name in enumerate("abcd")}
    homes = regions(town, *(f"n{n} v1 x{n / 10} y0.5 Tshop=tea" for n in range(1, 20)), boxes=boxes)
    with ExitStack() as stack:
        syncs = [
            stack.enter_context(start(home, "sync", "--delta", bucket.place, "--name", name))
            for name, home in homes.items()
        ]
        outputs = [each.communicate()[0] for each in syncs]
        assert [each.returncode for each in syncs] == [0] * 4, outputs
    expected = [(n, [name for name, (west, _) in boxes.items() if n / 10 >= west]) for n in range(1, 20)]
    assert sorted(bucket.read().select("osm_id", "regions").rows()) == expected


def test_dagster_syncs_after_each_publish_and_shows_no_key(shops, bucket, monkeypatch):
    shops.configure(
        f"{NO_PRODUCTS}delta = {{location = '{bucket.place}', name = 'town'}}\nsensor.backoff_seconds = 0"
    )
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    said = run(shops.home, "sync", code=3).stderr
    assert "HTTP 403" in said and KEY_ID not in said
    with headless(shops.home) as dagster:
        dagster.tick("product_sensor")
        assert [each.success for each in dagster.tick("delta_sensor")] == [False]
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        shops.announce(shop(4))
        assert len([*dagster.run_until_idle()]) == 2
        assert dagster.requests("delta_sensor") == ([], "Up to date.")
        shown = dagster.instance.get_latest_materialization_event(dg.AssetKey("delta_tables"))
        assert shown.asset_materialization.metadata["sequence"].value == 1
    bucket.assert_equal(shops.home)
