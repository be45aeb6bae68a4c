"""A user's product harms nothing but itself, and months of following leave nothing to pile up."""

import json
import os
import time
from types import SimpleNamespace

import duckdb
import pytest

from osm_pipeline import Pipeline
from osm_pipeline._util.files import stamp_of
from osm_pipeline.model.edges import SOURCES
from osm_pipeline.operations import idle
from osm_pipeline_tests.clock import Clock, clock_off_by
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import serve

SETTINGS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.ranking = false\n"
SHOP = "n1 v1 Tshop=tea,name=A x0 y0"
FAILING = """
from pathlib import Path
from osm_pipeline import product

@product(edges=[{"rule": "global"}])
def rows(scope, db):
    with Path(__file__).with_name("tries").open("a") as tries:
        tries.write("x")
    raise ValueError("out of order")
"""


@pytest.fixture
def pipeline(town):
    town.configure(SETTINGS)
    town.load(SHOP)
    return Pipeline(town.home.path)


def published(town, sql):
    return [tuple(row.values()) for row in json.loads(run(town.home, "sql", sql, "--json").stdout)]


def test_a_damaged_file_that_a_product_reads_fails_that_product_alone(town, pipeline):
    with duckdb.connect(other := town.folder / "other.duckdb") as db:
        db.execute("CREATE TABLE t AS SELECT 1 AS n")
    town.configure(f"""{SETTINGS}products.mine.sql = "FROM read_duckdb('{other}')" """)
    assert not pipeline.refresh().failures
    was = other.stat()
    other.write_bytes(b"x" * was.st_size)
    os.utime(other, ns=(was.st_atime_ns, was.st_mtime_ns))  # as a failing disk would leave it
    assert "cannot be compared" in pipeline.reconcile(deep=True).details[0].detail
    other.touch()
    town.announce("n2 v1 Tshop=tea x0 y0")
    assert [each.product for each in pipeline.update().failures] == ["mine"]
    assert published(town, "SELECT count(*) FROM fact_feature") == [(2,)]
    assert "osm-pipeline restore" not in run(town.home, "status", "--check", code=1).output


def test_no_product_takes_the_place_of_a_built_in_name_and_a_removed_one_leaves_the_copy(town, pipeline):
    catalog = """
        SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'main' UNION ALL
        SELECT function_name, 'MACRO' FROM duckdb_functions() WHERE NOT internal ORDER BY ALL"""
    before = town.rows(catalog)
    refused = (*SOURCES, "feature_neighbours", "area_stats", "area_ranking")
    names = {
        name: kind for name, kind in before if name not in refused and not name.startswith(("all_", "class_"))
    }
    names |= {"all_shop": "VIEW", "class_shop": "VIEW"}
    town.configure(SETTINGS + "".join(f'products.{name}.sql = "SELECT 7 AS n"\n' for name in names))
    failed = {each.product for each in pipeline.refresh().failures if "Choose another name" in each.error}
    assert failed == {name for name, kind in names.items() if kind != "MACRO"} > {"element_edit"}
    assert published(town, "SELECT name, n FROM features_as_of(now()), features_as_of AS own") == [("A", 7)]
    for name in (*refused, "Element_Edit"):
        town.configure(f'{SETTINGS}products.{name}.sql = "SELECT 7 AS n"')
        assert f"products.{name}" in run(town.home, "refresh", code=3).stderr

    town.configure(SETTINGS)
    pipeline.update()
    assert town.rows(catalog) == before
    assert published(town, "FROM duckdb_tables() WHERE table_name = 'features_as_of'") == []
    town.configure(f"{SETTINGS}statistics.enabled = false")
    pipeline.update()
    assert published(town, "FROM area_stats") == []


@pytest.mark.slow
def test_following_prunes_the_cache_and_pauses_for_a_failing_product(town, monkeypatch):
    town.configure(f'{SETTINGS}housekeeping.keep_diffs = 2\nproducts.mine.python = "mine.py:rows"')
    (town.home.path / "mine.py").write_text(FAILING)
    tries, extract = town.home.path / "tries", town.extract(SHOP)
    for _ in range(5):
        town.announce()
    clock, began, seen = Clock(monkeypatch), time.time(), []
    monkeypatch.setattr(idle, "time", SimpleNamespace(time=clock.time))

    def watch():
        seen.append((stamp_of(town.home.published_file), len(tries.read_text())))
        if clock.now > began + 600 and town.sequence == 5:
            town.announce()

    with serve(town.feed) as server:
        Pipeline(town.home.path).load(extract, feed=server.url, no_refresh=True)
        town.configure(town.home.settings_file.read_text() + "\nfeed.poll_seconds = 30")
        clock.on_sleep = watch
        output = run(town.home, "update", "--follow", "--until", 6, code=1).stderr
        assert server.count("state.txt") > 20
    assert len({stamp for stamp, _ in seen}) == 1 and 3 < seen[-1][1] < 9
    assert output.count("out of order") == 1
    assert town.rows("SELECT change_set_id FROM refresh_log WHERE product = 'mine'") == [(6,), (7,)]
    assert sorted(file.name for file in town.home.cache.glob("diffs/*/*")) == [
        f"{n:09d}{ending}" for n in (5, 6) for ending in (".label", ".osc.gz")
    ]

    before = len(tries.read_text()), stamp_of(town.home.published_file)
    assert Pipeline(town.home.path).refresh().failures
    assert (len(tries.read_text()) - 1, stamp_of(town.home.published_file)) == before


def test_the_log_keeps_a_month_and_an_export_says_what_it_lacks(town, caplog):
    town.configure(SETTINGS)
    pipeline = Pipeline(town.home.path)
    with clock_off_by(-60):
        town.load(SHOP)
        pipeline.refresh()
    for days in (-50, -20, 0):
        with clock_off_by(days):
            town.announce(f"n{town.sequence + 2} v1 Tshop=tea x0 y0")
            pipeline.update()
    assert published(town, "SELECT refresh_id, change_set_id FROM refresh_log") == [(3, 3), (4, 4)]
    assert town.rows("SELECT refresh_id FROM internal.refreshed_groups") == [(3,), (4,)]
    assert [step.scope for step in pipeline.impact(sequence=1).plan.steps] == ["partial"]
    run(town.home, "export", "openlineage", town.folder / "new.jsonl", "--since", 3)
    assert "pruned" not in caplog.text
    run(town.home, "export", "openlineage", town.folder / "all.jsonl")
    assert "refreshes up to change set 3 may be missing" in caplog.text
