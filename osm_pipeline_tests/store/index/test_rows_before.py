"""A catch-up reads a diff's old rows while the diff before it is still being written."""

import time

import pytest

from osm_pipeline.errors import TryLater
from osm_pipeline.features import areas
from osm_pipeline.ingest.shared_reads import SharedReads
from osm_pipeline.ingest.update import update
from osm_pipeline.lineage import checks
from osm_pipeline.store import writer
from osm_pipeline.store.file_layout import read_iteration
from osm_pipeline.store.writer import open_store
from osm_pipeline_tests.commit_hooks import on_commit
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.town import square

AREA = "Tboundary=administrative,admin_level=8"
WEST, EAST = square(10, 0, 0), square(20, 2, 0)
START = ("n1 v1 Tshop=tea x9 y9", "n2 v1 Tshop=tea x9 y8", *WEST[0], *EAST[0])
SHOPS = "SELECT osm_id, osm_version, area_key // 10 FROM fact_feature WHERE osm_type = 'node' ORDER BY ALL"


@pytest.fixture(autouse=True)
def each_diff_reads_for_itself(monkeypatch):
    monkeypatch.setattr(SharedReads, "run_from", lambda self, first: [])


def catch_up(town):
    with open_store(town.home) as store:
        update(store)
        assert checks.row_faults(store) + checks.history_faults(store) == []


@pytest.mark.parametrize("limits", ["usual", "small"])
def test_each_diff_sees_what_the_one_before_wrote_however_late_that_commits(town, monkeypatch, limits):
    town.load(*START)
    on_commit(monkeypatch, before=lambda: time.sleep(0.1))
    monkeypatch.setattr(areas, "_MOST_KEPT_BYTES", -1)
    town.announce("n1 v2 Tshop=tea x9 y7")
    town.announce("n2 v2 Tshop=tea x9 y6")  # another feature
    town.announce("n2 v3 Tshop=tea x9 y5")  # the same feature
    town.announce("n5 v1 Tshop=tea x9 y4")
    town.announce("n1 v3 Tshop=tea x9 y3")  # another feature
    town.announce("n5 v2 dD")  # written two diffs ago, since the rows were last found
    town.announce(f"w1 v1 {AREA} {WEST[1]}")
    town.announce("n3 v1 Tshop=tea x0.5 y0.5")  # in the new area
    town.announce("n4 v1 Tshop=tea x2.5 y0.5")
    town.announce(f"w2 v1 {AREA} {EAST[1]}")  # round the new shop
    town.announce("w3 v1 Thighway=path Nn10,n99")
    town.announce("n99 v1 x0 y2")  # mends the new problem
    with small_limits(compact_at=1000) if limits == "small" else monkeypatch.context():
        catch_up(town)
    assert town.rows(SHOPS) == [(1, 3, None), (2, 3, None), (3, 1, 1), (4, 1, 2)]
    assert town.problems() == []


def test_a_catch_up_makes_its_own_checkpoints_and_then_leaves_them_to_duckdb(town, monkeypatch):
    town.load(*START)
    monkeypatch.setattr(writer, "CHECKPOINT_BYTES", 0)
    for version in (2, 3):
        for node in (1, 2):
            town.announce(f"n{node} v{version} Tshop=tea x9 y{node}")
    with open_store(town.home) as store:
        settings = "SELECT name, value FROM duckdb_settings() ORDER BY name"
        checkpoints, before = read_iteration(store.raw), store.rows(settings)
        update(store)
        assert read_iteration(store.raw) >= checkpoints + 2
        assert store.rows(settings) == before
        assert store.rows("SELECT view_name FROM duckdb_views() WHERE temporary AND NOT internal") == []
    assert town.rows(SHOPS) == [(1, 3, None), (2, 3, None)]


def test_rows_that_were_read_before_an_unexpected_checkpoint_are_not_replaced(town, monkeypatch):
    town.load(*START)
    town.announce("n1 v2 dD")
    town.announce("n2 v2 Tshop=tea x9 y6")
    with monkeypatch.context() as patched:
        on_commit(patched, lambda: time.sleep(0.5), lambda db: db.connection.execute("CHECKPOINT"))
        with pytest.raises(TryLater, match="made a checkpoint"):
            catch_up(town)
    assert town.rows(SHOPS) == [(2, 1, None)]
    catch_up(town)
    assert town.rows(SHOPS) == [(2, 2, None)]
