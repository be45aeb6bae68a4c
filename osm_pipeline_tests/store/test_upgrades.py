"""Every store in `formats/` must open and update for ever. `write_fixture` makes one for a new format."""

import lzma
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.ingest import update
from osm_pipeline.lineage.change_sets import Source
from osm_pipeline.sample import write_sample
from osm_pipeline.store import schema
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.command import run, wait_until
from osm_pipeline_tests.feed_server import serve
from osm_pipeline_tests.town import contents, everything_in, features_of, load, write_osm

FORMATS = Path(__file__).with_name("formats")
FIXTURE_SEQUENCE = 8


def write_fixture():
    """The sample town with eight diffs, a withdrawn correction, products and a reconciliation."""
    # Served, and with bare file names, so that the fixture records no path of this machine.
    bare = patch.object(update, "Source", lambda path, *rest: Source(Path(path).name, *rest))
    with tempfile.TemporaryDirectory() as name, serve(Path(name)) as server, bare:
        sample, home = write_sample(Path(name)), Home(Path(name, "home"))
        run(home, "load", f"{server.url}/{sample.extract.name}", "--feed", f"{server.url}/{sample.feed.name}")
        run(home, "update", "--until", FIXTURE_SEQUENCE)
        with open_store(home) as store:
            id, x, y, key, value = store.rows("""
                SELECT osm_id, west, south, map_keys(tags)[1], map_values(tags)[1] FROM fact_feature
                WHERE osm_type = 'node' AND cardinality(tags) = 1 ORDER BY osm_id LIMIT 1""")[0]
        for tags in (f"{key}={value},note=checked", f"{key}={value}"):
            fix = write_osm(Path(name, "fix.osc"), [f"n{id} v1 T{tags} x{x} y{y}"])
            run(home, "apply", fix, "--reason", "correction", "--actor", "steward")
        run(home, "reconcile")
        FORMATS.mkdir(exist_ok=True)
        (FORMATS / f"{schema.newest_format()}.duckdb.xz").write_bytes(
            lzma.compress(home.store_file.read_bytes())
        )


def test_the_newest_format_has_a_fixture():
    assert (FORMATS / f"{schema.newest_format()}.duckdb.xz").exists()


@pytest.mark.parametrize("fixture", sorted(FORMATS.glob("*.xz")), ids=lambda path: path.name)
def test_a_released_store_opens_whole_and_updates(town, fixture):
    sample, home = write_sample(town.folder / "sample"), town.home
    home.path.mkdir()
    home.store_file.write_bytes(lzma.decompress(fixture.read_bytes()))
    run(home, "switch-feed", sample.feed)
    run(home, "update")
    run(home, "reconcile", "--deep")
    before, after = Home(town.folder / "before"), Home(town.folder / "after")
    load(before, sample.extract)
    load(after, sample.after)
    assert contents(home) == contents(after)
    with open_store(home) as store:
        assert len(features_of(store, "features_at_sequence(0)")) == len(contents(before)["features"])
        assert store.rows("SELECT ended_because FROM correction") == [("withdrawn",)]


@pytest.mark.parametrize(("name", "key"), [("region", "source"), ("all_shop", "feature_key")])
def test_an_upgrade_gives_a_view_its_name_back_and_says_to_rename_the_product(town, name, key):
    town.configure(f'tiles.enabled = false\nproducts.{name}.sql = "SELECT 7 AS n"')
    town.home.store_file.write_bytes(lzma.decompress((FORMATS / "1.duckdb.xz").read_bytes()))
    with Database.open(town.home.store_file) as db:
        db.execute(f"CREATE TABLE {name} AS SELECT 7 AS n")
        db.execute("INSERT INTO internal.watermark VALUES (?, 1, 'built', NULL)", [name])
    assert "Choose another name" in run(town.home, "refresh", code=1).stderr
    town.configure(f'tiles.enabled = false\nproducts.my_{name}.sql = "SELECT 7 AS n"')
    run(town.home, "refresh")
    assert town.rows(f"FROM my_{name}") == [(7,)]
    run(town.home, "sql", f"SELECT {key} FROM {name}")


def test_an_upgrade_brings_back_lost_views_and_spares_the_copy_from_a_later_upgrade(town):
    town.configure("tiles.enabled = false")
    town.home.store_file.write_bytes(lzma.decompress((FORMATS / "2.duckdb.xz").read_bytes()))
    with Database.open(town.home.store_file) as db:
        edits = db.rows("FROM element_edit ORDER BY ALL")
        db.execute("DROP VIEW element_edit; DROP VIEW area_ancestor; DROP VIEW quarantine_case")
    (later := town.home.path / "backups/format-2/osm.duckdb").parent.mkdir(parents=True)
    shutil.copy(town.home.store_file, later)
    with Database.open(later) as db:
        db.execute("UPDATE replication_state SET change_set_id = change_set_id + 1")
    before = later.read_bytes()
    assert edits and town.rows("FROM element_edit ORDER BY ALL") == edits
    assert town.rows("FROM area_ancestor") and not town.rows("FROM quarantine_case")
    assert later.read_bytes() == before and len([*town.home.path.glob("backups/format-2*/osm.duckdb")]) == 2


def test_a_newer_format_is_refused_untouched(town):
    town.load("n1 v1 Tshop=tea x0 y0")
    town.rows("UPDATE internal.store SET format_version = 99")
    before = town.home.store_file.read_bytes()
    with pytest.raises(BadInput, match="format version 99, newer"):
        town.apply()
    assert town.home.store_file.read_bytes() == before


def test_a_file_that_is_no_store_is_refused(town):
    town.home.path.mkdir()
    town.home.store_file.write_text("not a database" * 1000)
    assert "restore" in run(town.home, "update", code=3).stderr
    town.home.store_file.unlink()
    Database.open(town.home.store_file).close()
    assert "no osm-pipeline store" in run(town.home, "update", code=3).stderr


def test_a_migration_killed_midway_loses_nothing_and_then_runs_after_a_backup(town, monkeypatch):
    town.load("n1 v1 Tshop=tea x0 y0")
    town.apply("n1 v2 Tshop=cake x0 y0")
    before, version = everything_in(town.home), schema.newest_format()
    migrations, reached = (
        shutil.copytree(schema.MIGRATIONS, town.folder / "migrations"),
        town.folder / "reached",
    )
    change = "DELETE FROM feature_change; CREATE TABLE internal.added (n INTEGER);"
    step = migrations / f"{version + 1:03d}_later.sql"
    step.write_text(
        f"{change} COPY (SELECT 1) TO '{reached}'; SELECT sum(hash(range)) FROM range(1000000000000);"
    )
    script = f"""
from pathlib import Path
from osm_pipeline.config.home import Home
from osm_pipeline.store import schema
from osm_pipeline.store import live
schema.MIGRATIONS = Path({str(migrations)!r})
live.open_store(Home(Path({str(town.home.path)!r}))).__enter__()
"""
    with subprocess.Popen([sys.executable, "-c", script]) as migrating:
        try:
            wait_until(reached.exists)
        finally:
            migrating.kill()
    assert everything_in(town.home) == before

    step.write_text(change)
    with monkeypatch.context() as later:
        later.setattr(schema, "MIGRATIONS", migrations)
        with open_store(town.home) as store:
            assert store.rows(
                "SELECT format_version, (SELECT count(*) FROM internal.added) FROM internal.store"
            ) == [(version + 1, 0)]
    assert everything_in(Home(town.home.path / "backups" / f"format-{version}")) == before
