"""A long catch-up parses in a child process, and behaves as a short one does."""

import subprocess
import sys
from pathlib import Path

import pytest

import osm_pipeline
from osm_pipeline._util.child_python import start_module
from osm_pipeline.errors import BadInput
from osm_pipeline.ingest.update import update
from osm_pipeline.store.writer import Store, open_store


def test_each_sequence_is_a_change_set_and_a_bad_diff_stops_it_in_its_turn(town):
    town.load("n1 v1 Tshop=tea x0 y0")
    diffs = [town.announce(f"n1 v{version} Tshop=tea,name=茶{version} x0 y0") for version in range(2, 12)]
    whole = diffs[7].read_bytes()
    diffs[7].write_bytes(whole[:40])
    with open_store(town.home) as store:
        with pytest.raises(BadInput, match=r"008\.osc\.gz"):
            update(store)
        assert store.position().sequence == 7
        diffs[7].write_bytes(whole)
        update(store)
    names = town.rows("SELECT name FROM feature_history WHERE snapshot_key > 1 ORDER BY snapshot_key")
    assert names == [(f"茶{version}",) for version in range(2, 12)]


def test_a_sequence_that_committed_is_reported_although_the_state_file_then_fails(town, monkeypatch):
    def unwritable(*arguments):
        raise PermissionError

    town.load("n1 v1 Tshop=tea x0 y0")
    town.announce("n1 v2 Tshop=tea x0 y1")
    town.announce("n1 v3 Tshop=tea x0 y2")
    monkeypatch.setattr(Store, "save_position", unwritable)
    reported = []
    with open_store(town.home) as store:
        with pytest.raises(PermissionError):
            update(store, on_applied=reported.append)
        assert [each.sequence for each in reported] == [store.position().sequence] == [1]


def test_a_child_finds_its_code_where_its_parent_does(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("import osm_pipeline; print(osm_pipeline.__file__)")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    with start_module("only_here", stdout=subprocess.PIPE) as child:
        assert Path(child.stdout.read().decode().strip()) == Path(osm_pipeline.__file__)
