"""A writer that applies several diffs remembers much between them, and ends as if it had not."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import osm_pipeline
from osm_pipeline import ChangeSet, Pipeline
from osm_pipeline._util.processes import start_module
from osm_pipeline.errors import BadInput
from osm_pipeline.features import areas
from osm_pipeline.store import live
from osm_pipeline.store.database import Database
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.town import BARE, Town, contents, square, update

AREA = "Tboundary=administrative,admin_level=8"
WEST, EAST = square(10, 0, 0), square(20, 2, 0)
SHOPS = [f"n{number} v1 Tshop=tea x0.{number} y0.5" for number in range(1, 6)]
START = (*SHOPS, *WEST[0], *EAST[0], f"w2 v1 {AREA} {EAST[1]}", "w3 v1 Thighway=path Nn10,n99")
RECORD = """SELECT sequence, feature_key, action, old_area_key, new_area_key, old_bbox, new_bbox,
                   problems_total
            FROM feature_change JOIN change_set USING (change_set_id) ORDER BY ALL"""
DIFFS = [
    ["n1 v2 Tshop=tea x0.1 y0.6"],
    ["n1 v3 Tshop=tea x2.5 y0.5"],  # the same feature again, now into an area
    [f"w1 v1 {AREA} {WEST[1]}"],  # a new area gives new rows to shops that later diffs edit
    ["n2 v2 Tshop=books x0.2 y0.5"],
    ["n99 v1 x0 y2"],  # mends a problem
    ["n99 v2 dD"],  # and brings it back
    ["n3 v2 dD"],
    ["n3 v3 Tshop=tea x0.3 y0.5"],
    ["w4 v1 Thighway=path Nn4,n5"],
    ["n5 v2 Tshop=tea x0.9 y0.9"],  # moves a way that did not exist when the rows were read
    ["n21 v2 x2.1 y0", "n22 v2 x2.1 y1"],  # leaves a shop outside its area
]


@pytest.fixture(scope="module")
def singly(tmp_path_factory):
    town = Town(tmp_path_factory.mktemp("singly"))
    town.load(*START)
    for lines in DIFFS:
        town.apply(*lines)
    return contents(town.home), town.rows(RECORD)


@pytest.mark.xdist_group("catch-up")
@pytest.mark.parametrize("between", ["nothing", "checkpoints", "compactions", "forgotten areas"])
def test_a_run_ends_as_its_diffs_do_one_at_a_time(town, singly, monkeypatch, between):
    town.load(*START)
    for lines in DIFFS:
        town.announce(*lines)
    if between == "checkpoints":  # they move rows to other ids
        after_each_commit(monkeypatch, lambda db: db.connection.execute("CHECKPOINT"))
    if between == "forgotten areas":
        monkeypatch.setattr(areas, "_MOST_KEPT_BYTES", -1)
    with small_limits(compact_at=4) if between == "compactions" else nullcontext():
        update(town.home)
    assert (contents(town.home), town.rows(RECORD)) == singly
    assert town.pipeline.reconcile(**BARE).details == []


def test_each_sequence_is_a_change_set_and_a_bad_diff_stops_it_in_its_turn(town):
    town.load("n1 v1 Tshop=tea x0 y0")
    diffs = [town.announce(f"n1 v{version} Tshop=tea,name=茶{version} x0 y0") for version in range(2, 12)]
    whole = diffs[7].read_bytes()
    diffs[7].write_bytes(whole[:40])
    with pytest.raises(BadInput, match=r"008\.osc\.gz"):
        update(town.home)
    assert town.pipeline.status().sequence == 7
    diffs[7].write_bytes(whole)
    update(town.home)
    names = town.rows("SELECT name FROM feature_history WHERE snapshot_key > 1 ORDER BY snapshot_key")
    assert names == [(f"茶{version}",) for version in range(2, 12)]


def test_a_sequence_that_committed_is_reported_although_the_state_file_then_fails(town, monkeypatch):
    def unwritable(*arguments):
        raise PermissionError

    town.load("n1 v1 Tshop=tea x0 y0")
    town.announce("n1 v2 Tshop=tea x0 y1")
    town.announce("n1 v3 Tshop=tea x0 y2")
    reported = []
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        after_each_commit(patch, lambda db: patch.setattr(live, "write_state", unwritable))
        Pipeline(town.home.path, on_event=reported.append).update(**BARE)
    assert [each.sequence for each in reported if isinstance(each, ChangeSet)] == [1]
    assert town.rows("SELECT sequence FROM replication_state") == [(1,)]


def test_a_child_finds_its_code_where_its_parent_does(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("import osm_pipeline; print(osm_pipeline.__file__)")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    with start_module("only_here", stdout=subprocess.PIPE) as child:
        assert Path(child.stdout.read().decode().strip()) == Path(osm_pipeline.__file__)


def after_each_commit(monkeypatch, after):
    execute = Database.execute

    def with_hooks(db, sql, *arguments, **tables):
        execute(db, sql, *arguments, **tables)
        if sql == "COMMIT":
            after(db)

    monkeypatch.setattr(Database, "execute", with_hooks)


def test_status_has_the_totals_and_the_cases_in_the_middle_of_it(town):
    town.configure('[[guards.watch]]\naction = "quarantine"\nfeatures = ["node/1"]')
    town.load("n1 v1 Tshop=tea x0 y0")
    for line in "n2 v1 Tshop=tea x0 y0", "n1 v2 dD", "n3 v1 Tshop=tea x0 y0":
        town.announce(line)
    seen = []
    watching = Pipeline(town.home.path, on_event=lambda _: seen.append(town.pipeline.status()))
    watching.update(**BARE)
    assert [(each.sequence, each.features, each.open_cases) for each in seen[:3]] == [
        (1, 2, 0),
        (2, 2, 1),
        (3, 3, 1),
    ]
