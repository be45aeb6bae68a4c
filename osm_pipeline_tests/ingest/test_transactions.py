import shutil
from contextlib import suppress

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.errors import BadInput, SequenceGap, TryLater
from osm_pipeline.ingest.update import apply_sequence, read_file
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.operations import load as load_module
from osm_pipeline.operations.session import Session
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import open_store
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.town import BARE, everything_in, square, update

NODES, RING = square(1, 0, 0)
MAP = [
    *NODES,
    "n9 v1 Tshop=tea x1.5 y0.5",
    "n10 v1 Tshop=tea x9 y9",
    f"w1 v1 Tboundary=administrative,admin_level=8 {RING}",
]
EDIT = [
    "n2 v2 x3 y0",
    "n3 v2 x3 y1",
    "n10 v2 dD",
    "w2 v1 Thighway=path Nn1,n2,n77",
    "r1 v1 Ttype=route,route=bus Mw2@",
]


class Failure(Exception):
    pass


def test_a_reapplied_diff_leaves_every_table_identical(town):
    town.load(*MAP)
    path = town.announce(*EDIT)
    assert town.pipeline.apply(path, sequence=1, **BARE).sequence == 1
    before = everything_in(town.home)
    assert town.pipeline.apply(path, sequence=1, **BARE).change_sets == update(town.home).change_sets == []
    assert everything_in(town.home) == before


def test_a_gap_is_refused_with_both_numbers(town):
    town.load(*MAP)
    before = everything_in(town.home)
    with pytest.raises(SequenceGap, match=r"Sequence 3 .* store is at 0"):
        town.pipeline.apply(town.file(".osc", *EDIT), sequence=3)
    assert everything_in(town.home) == before


def test_an_empty_diff_is_a_change_set(town):
    town.load(*MAP)
    change_set = town.apply()
    assert (change_set.change_set_id, change_set.sequence, change_set.features_total) == (2, 1, 3)
    assert read_state(town.home).position.sequence == 1


def test_a_broken_diff_is_named_and_those_before_it_stay(town):
    town.load(*MAP)
    town.announce(*EDIT)
    broken = town.announce("n9 v2 dD")
    town.announce("n9 v3 Tshop=tea x0 y0")
    broken.write_bytes(broken.read_bytes()[:-20])
    with pytest.raises(BadInput, match=r"002\.osc\.gz is truncated"):
        update(town.home)
    assert town.rows("SELECT sequence FROM replication_state") == [(1,)]
    assert "node/9" in town.features()


def test_a_failure_at_any_statement_leaves_data_and_sequence_agreeing(town, monkeypatch):
    town.load(*MAP)
    path = town.announce(*EDIT)
    statements = []
    registered = Database._registered

    def failing(self, tables):
        if writer._uncommitted is None:  # the state file is written after the commit
            return registered(self, tables)
        statements.append(tables)
        if len(statements) == fail_at:
            raise Failure
        return registered(self, tables)

    def snapshot(store):
        return [store.rows(f"SELECT count(*), sum(hash(t)) FROM {name} AS t") for (name,) in tables]

    with Session(town.home.path).open() as writer:  # one writer, so that what it remembers is tested too
        store, diff = writer.store, read_file(writer.store, path, 1)
        tables = store.rows("SELECT schema_name || '.' || table_name FROM duckdb_tables()")
        before, fail_at = snapshot(store), 0
        while store.position().sequence == 0:
            assert snapshot(store) == before
            statements.clear()
            fail_at += 1
            with monkeypatch.context() as patch, suppress(Failure):
                patch.setattr(Database, "_registered", failing)
                apply_sequence(writer, diff, Author())
    assert len(statements) < fail_at  # only the attempt that nothing interrupted moved the sequence
    assert fail_at > 25
    assert town.features() == ["way/1", "relation/1", "way/2", "node/9"]
    assert town.get("node/9", "area_key") == 12
    assert read_state(town.home).position.sequence == 1


def test_running_out_of_memory_in_a_commit_names_the_setting_and_changes_nothing(town):
    town.load(*MAP)
    before = everything_in(town.home)
    with (
        pytest.raises(TryLater, match=r"(?s)Failed to commit.*store\.memory_limit_mb"),
        open_store(town.home) as store,
        store.transaction(),
    ):
        store.execute("CREATE TABLE large AS SELECT repeat(md5(range::VARCHAR), 10_000) FROM range(120)")
        store.execute("SET memory_limit = '16MB'")
    assert everything_in(town.home) == before


def test_an_interrupted_load_leaves_no_store(town, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(load_module, "build_first", interrupt)
        town.load(*MAP)
    assert not list(town.home.path.rglob("*.duckdb*"))
    assert town.load(*MAP).reason == "initial_load"


def test_a_log_left_by_a_deleted_store_is_not_replayed_into_a_new_one(town):
    town.load(*MAP)
    log = town.home.path / "osm.duckdb.wal"
    town.announce(*EDIT)
    keep = Pipeline(town.home.path, on_event=lambda _: log.exists() and shutil.copy(log, town.folder / "log"))
    keep.update(**BARE)
    town.home.store_file.unlink()
    shutil.copy(town.folder / "log", log)
    town.load("n1 v1 Tshop=tea x0 y0")
    assert town.features() == ["node/1"]
