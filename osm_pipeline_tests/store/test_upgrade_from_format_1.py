"""A home that the release of store format 1 wrote, under today's program."""

import json
import os
import shutil
from pathlib import Path

import pytest

from osm_pipeline import Reader
from osm_pipeline.features.mapping import DEFAULT_MAPPING
from osm_pipeline.operations.reading import open_published
from osm_pipeline.orchestration.headless import headless
from osm_pipeline.store.database import Database
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import in_order, polygon, tiles_in
from osm_pipeline_tests.releases import folder_of, released
from osm_pipeline_tests.town import Town, announce, contents

RELEASED_MAPPING = folder_of(1) / "osm_pipeline" / "features" / DEFAULT_MAPPING.name
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("release")]

SETTINGS = """
[products.speeds]
sql = "SELECT feature_key, maxspeed, oneway FROM class_highway"
[products.shops_by_area]
sql = "SELECT area.name, count(*) AS shops FROM class_shop JOIN dim_area AS area USING (area_key) GROUP BY 1"
[products.amenities]
sql = "SELECT count(*) AS amenities FROM class_amenity"
[[edges]]
downstream = "speeds"
rule = "keyed"
keys = ["feature_key"]
[[edges]]
downstream = "shops_by_area"
rule = "global"
classes = ["shop"]
[[edges]]
upstream = "dim_area"
downstream = "shops_by_area"
rule = "global"
[[edges]]
downstream = "amenities"
rule = "global"
"""
AREA = "boundary=administrative,admin_level=8,name={}".format
MAP = in_order(
    *("n1 v1 Tshop=tea,name=A x9.001 y47.001", "n2 v1 Tamenity=cafe x9.002 y47.002"),
    *polygon(1, AREA("Town"), 9, 47, 0.02),
    *polygon(2, "building=yes,shop=bakery", 9.003, 47.003, 0.001),
    "w3 v1 Thighway=primary,oneway=-1,maxspeed=30 Nn1,n2",
)
HISTORY = ("change_set", "feature_change", "feature_change_cause", "correction", "reconciliation")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    town = Town(tmp_path_factory.mktemp("release") / "town")
    town.configure(SETTINGS)
    announce(town.feed, 0, [])
    extract = town.extract(*MAP)
    town.announce("n1 v2 Tshop=tea,name=B x9.001 y47.001")
    town.announce("n21 v2 x9.0041 y47.003")
    fix = town.file(".osc", "n2 v1 Tamenity=bar x9.002 y47.002")
    released(
        1,
        town.home,
        ("load", extract, "--feed", town.feed),
        ("update",),
        ("apply", fix, "--reason", "correction", "--actor", "steward"),
        ("reconcile",),
        ("hold", "--sequence", 4, "--actor", "steward", "--note", "Wait for the survey"),
        ("backup", town.folder / "backup"),
    )
    town.folder.rename(town.folder.with_name("original"))
    return town.folder.with_name("original")


@pytest.fixture
def town(original):
    """Always in the same folder, since the store records where its feed is."""
    town = Town(original.with_name("town"))
    shutil.rmtree(town.folder, ignore_errors=True)
    shutil.copytree(original, town.folder)
    town.sequence = 2
    return town


def reasons_since_the_release(town):
    return [reason for (reason,) in town.rows("SELECT reason FROM change_set WHERE change_set_id > 4")]


def test_it_goes_on_updating_with_its_history_correction_hold_and_products(town, tmp_path):
    with Database.open(town.home.store_file, read_only=True) as db:
        sources = [*HISTORY, *(f"features_at_change_set({id})" for id in range(1, 5))]
        before = {source: db.records(f"FROM {source} ORDER BY ALL") for source in sources}
    town.announce(f"w1 v2 T{AREA('City')} Nn10,n11,n12,n13,n10")
    town.announce("n1 v3 Tshop=tea,name=C x9.001 y47.001")

    stopped = run(town.home, "update", code=5)
    assert "Sequence 4 is on hold, by steward" in stopped.stderr
    assert reasons_since_the_release(town) == ["reclassification", "replication"]
    with open_published(town.home) as db:
        for source, rows in before.items():
            columns = ", ".join(rows[0])
            assert db.records(f"SELECT {columns} FROM {source} ORDER BY ALL LIMIT {len(rows)}") == rows
        assert db.rows("FROM speeds") == [(32, 30, True)]
        assert db.rows("FROM shops_by_area") == [("City", 1)]
        assert db.rows("FROM amenities") == [(1,)]
        assert db.rows("SELECT count(*) FROM all_shop") == [(2,)]

    run(town.home, "resume", "--actor", "surveyor")
    run(town.home, "update")
    assert (
        "Held by steward: Wait for the survey"
        in town.rows("SELECT max(note) FROM change_set WHERE sequence = 4")[0][0]
    )
    assert "0 discrepancies" in run(town.home, "reconcile", "--deep").stdout
    run(town.home, "status", "--check")

    edited = {
        "n1": "n1 v3 Tshop=tea,name=C x9.001 y47.001",
        "n2": "n2 v1 Tamenity=bar x9.002 y47.002",
        "n21": "n21 v2 x9.0041 y47.003",
        "w1": f"w1 v2 T{AREA('City')} Nn10,n11,n12,n13,n10",
    }
    fresh = Town(tmp_path)
    fresh.load(*(edited.get(line.split()[0], line) for line in MAP))
    run(fresh.home, "refresh")
    assert (contents(town.home), tiles_in(town.home)) == (contents(fresh.home), tiles_in(fresh.home))


def test_the_first_reader_upgrades_it(town, tmp_path):
    assert json.loads(run(town.home, "status", "--json").stdout)["sequence"] == 2
    assert "node/21 moved" in run(town.home, "history", "way/2").stdout
    assert "steward" in run(town.home, "corrections").stdout
    run(town.home, "changes")
    for kind, *options in (("geoparquet",), ("geoparquet", "--since", 1), ("pmtiles",), ("openlineage",)):
        run(town.home, "export", kind, tmp_path / f"{kind}{len(options)}", *options)
    run(town.home, "export", "expiry", tmp_path / "expired", "--since", 1)
    with Reader(town.home.path) as reader:
        assert list(reader.features(sequence=0)["name"].dropna()) == ["A", "Town"]
    assert reasons_since_the_release(town) == ["reclassification"]
    assert (town.home.path / "backups" / "format-1" / "osm.duckdb").exists()


def test_a_reader_that_may_not_write_is_told_what_to_do(town, monkeypatch):
    before = town.home.store_file.read_bytes()
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may write anywhere
    assert "Run `osm-pipeline refresh`" in run(town.home, "sql", "SELECT 1", code=3).stderr
    assert town.home.store_file.read_bytes() == before


def test_a_users_own_mapping_is_kept_and_a_change_to_it_still_waits_for_reclassify(town):
    mapping = town.home.path / "mapping.toml"
    mapping.write_text(RELEASED_MAPPING.read_text() + "# Ours\n")
    town.configure('mapping = "mapping.toml"' + SETTINGS)
    unchanged = mapping.read_text()
    mapping.write_text(unchanged.replace("min_zoom = 4", "min_zoom = 5"))
    town.announce()
    assert "reclassify" in run(town.home, "update", code=3).stderr
    assert reasons_since_the_release(town) == []
    mapping.write_text(unchanged)
    run(town.home, "update")
    assert reasons_since_the_release(town) == ["reclassification", "replication"]
    assert town.rows("SELECT min_zoom FROM dim_class WHERE class_key = 'highway'") == [(10,)]
    assert town.get("way/2", "classes") == ["building", "shop"]


def test_the_mapping_that_init_copied_follows_the_release_while_it_is_unedited(town):
    mapping = Path(shutil.copy(RELEASED_MAPPING, town.home.path / "mapping.toml"))
    town.configure('mapping = "mapping.toml"' + SETTINGS)
    assert "the upgrade rebuilt" in run(town.home, "refresh").stderr
    assert town.rows("SELECT direction FROM class_highway") == [(-1,)]
    (kept,) = (town.home.path / "backups").glob("mapping-*.toml")
    assert (kept.read_text(), mapping.read_text()) == (
        RELEASED_MAPPING.read_text(),
        DEFAULT_MAPPING.read_text(),
    )
    run(town.home, "update")
    assert reasons_since_the_release(town) == ["reclassification"]


def test_its_backup_is_restored_with_the_hold(town):
    shutil.rmtree(town.home.path)
    assert "Sequence 4 is on hold" in run(town.home, "restore", town.folder / "backup").stdout
    assert reasons_since_the_release(town) == ["reclassification"]
    assert "0 discrepancies" in run(town.home, "reconcile", "--deep").stdout


@pytest.mark.parametrize("pending", [0, 1])
def test_dagster_upgrades_it_whether_or_not_a_diff_is_pending(town, pending):
    for _ in range(pending):
        town.announce("n1 v3 Tshop=tea x9.001 y47.001")
    with headless(town.home) as dagster:
        assert list(dagster.run_until_idle())
    assert reasons_since_the_release(town) == ["reclassification", *["replication"] * pending]
    assert "0 discrepancies" in run(town.home, "reconcile", "--deep").stdout
    assert town.rows("FROM speeds") == [(32, 30, True)]
