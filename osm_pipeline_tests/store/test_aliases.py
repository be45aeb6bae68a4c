"""Other tools attach the published copy under a name of their own, and seldom USE it."""

import shutil

import duckdb
import pytest

from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline_tests.command import run
from osm_pipeline_tests.town import Town, load

AT_FIRST = ("at_sequence(0)", "at_change_set(1)", "at_source_time('2024-01-01 12:00:00Z')")


@pytest.fixture
def published(town):
    town.configure("tiles.enabled = false")
    town.load("n1 v1 Tshop=tea x0 y0", "n2 v1 Tshop=tea x1 y0")
    town.apply("n2 v2 dD")
    run(town.home, "refresh")
    return town.home.published_file


def attach(db, file, alias):
    db.execute(f"ATTACH {literal(file)} AS {quoted(alias)} (READ_ONLY)")


def count(db, source):
    return db.execute(f"SELECT count(*) FROM {source}").fetchone()[0]


@pytest.mark.parametrize("alias", ["osm", "My Map.v2", 'it\'s "ours" or not'])
def test_every_view_and_macro_works_without_use(published, alias):
    with duckdb.connect() as db:
        attach(db, published, alias)
        db.execute("CREATE TABLE fact_feature AS SELECT 1; CREATE TABLE change_set AS SELECT 1")
        prefix = quoted(alias)
        for (name,) in db.execute(f"SHOW TABLES FROM {prefix}.main").fetchall():
            db.execute(f"SELECT max(t::VARCHAR) FROM {prefix}.{name} AS t")
        assert [count(db, f"{prefix}.features_{call}") for call in AT_FIRST] == [2, 2, 2]
        assert count(db, f"{prefix}.main.features_as_of(now())") == 1
        assert count(db, f"{prefix}.feature_history") == 2
        assert db.execute(
            f"SELECT features FROM {prefix}.feature_counts('day') ORDER BY period"
        ).fetchall() == [(2,), (1,)]
        with pytest.raises(duckdb.Error, match="nothing at sequence 9"):
            count(db, f"{prefix}.features_at_sequence(9)")


def test_a_macro_reads_its_own_store_even_while_another_is_in_use(published, tmp_path):
    other = Town(tmp_path)
    load(other.home, other.extract("n1 v1 Tshop=tea x0 y0"))
    with duckdb.connect() as db:
        attach(db, published, "ours")
        attach(db, other.home.store_file, "theirs")
        db.execute("USE theirs")
        assert [count(db, f"{prefix}features_at_sequence(0)") for prefix in ("ours.", "theirs.", "")] == [
            2,
            1,
            1,
        ]


def test_two_copies_of_one_store_are_not_taken_for_each_other(published, town, tmp_path):
    earlier = shutil.copy(published, tmp_path / "earlier.duckdb")
    town.apply("n1 v2 dD")
    run(town.home, "refresh")
    with duckdb.connect() as db:
        attach(db, earlier, "earlier")
        attach(db, published, "later")
        with pytest.raises(duckdb.Error, match="Several copies"):
            count(db, "later.features_as_of(now())")
        for alias, features in ("earlier", 1), ("later", 0):
            db.execute(f"USE {alias}")
            assert count(db, "features_as_of(now())") == features
