"""A home in which a steward has worked with the release of store format 2, under today's program."""

import shutil

import psycopg
import pytest

from osm_pipeline import Pipeline, Reader
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store.database import Database
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.osm_files import applied, elements_in
from osm_pipeline_tests.export.postgis.conftest import Postgis, sent
from osm_pipeline_tests.postgres import running_postgres
from osm_pipeline_tests.products.outputs import in_order, tiles_in
from osm_pipeline_tests.releases import released
from osm_pipeline_tests.stewardship.edits import assert_sound, by
from osm_pipeline_tests.stewardship.traces import NAME, traces
from osm_pipeline_tests.town import Town, announce, contents, square

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("format 2")]

SETTINGS = '[[guards.watch]]\naction = "quarantine"\nclasses = ["amenity"]\n'
BOX = "8.9,46.9,9.1,47.1"
EVERYTHING = """
replication.folder = "outgoing"
products.buildings.sql = "SELECT feature_key, subclass, area_m2 FROM class_building"
edges = [{ downstream = "buildings", rule = "keyed", keys = ["feature_key"] }]
"""
(HOUSE_NODES, HOUSE), (SHED_NODES, SHED) = square(1, 9, 47, 0.001), square(11, 9.01, 47, 0.001)
MAP = (
    *(*HOUSE_NODES, *SHED_NODES, "n30 v1 Tamenity=cafe x9.02 y47", "n31 v1 Tamenity=bar x9.03 y47"),
    *(f"w1 v1 Tbuilding=yes {HOUSE}", f"w2 v1 Tbuilding=shed {SHED}"),
)
GABLE, RETAGGED = "n5 v1 x9.0005 y47.002", "w1 v3 Tbuilding=house Nn1,n2,n3,n5,n4,n1"
HISTORY = ("change_set", "feature_change", "element_edit", "correction", "quarantine_case")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    town, signed = Town(tmp_path_factory.mktemp("format-2") / "town"), ("--actor", "steward")
    town.configure(SETTINGS)
    announce(town.feed, 0, [])
    extract = town.extract(*MAP)
    town.announce(GABLE, "w1 v2 Tbuilding=yes Nn1,n2,n3,n5,n4,n1")
    town.announce("n30 v2 dD", "n31 v2 dD", RETAGGED)
    released(
        2,
        town.home,
        ("load", extract, "--feed", town.feed),
        ("update", "--until", 1),
        ("revert", "--sequence", 1, *signed),
        ("update",),
        ("reject", 1, *signed),
        ("edit", "way/2", "--set", "name=Shed", *signed),
        ("hold", "--sequence", 4, *signed),
        ("backup", town.folder / "backup"),
    )
    return town.folder.rename(town.folder.with_name("original"))


@pytest.fixture
def town(original):
    """Always in the same folder, since the store records where its feed is."""
    town = Town(original.with_name("town"))
    shutil.rmtree(town.folder, ignore_errors=True)
    shutil.copytree(original, town.folder)
    town.sequence = 2
    return town


@pytest.mark.parametrize("is_restored", [False, True])
def test_it_goes_on_with_its_history_cases_and_hold(town, is_restored):
    with Database.open(town.home.store_file, read_only=True) as db:
        sources = [*HISTORY, *(f"features_at_change_set({id})" for id in range(1, 7))]
        before = {source: db.records(f"FROM {source}") for source in sources}
    assert "node/31" in run(town.home, "quarantine").stdout and "way" in run(town.home, "corrections").stdout
    if is_restored:
        shutil.rmtree(town.home.path)
        run(town.home, "restore", town.folder / "backup")
    town.announce()
    town.announce()
    assert "Sequence 4 is on hold" in run(town.home, "update", code=5).stderr
    with open_published(town.home) as db:
        for source, rows in before.items():
            now = db.records(f"SELECT {', '.join(rows[0])} FROM {source}")
            assert [each for each in rows if each not in now] == [], source


def test_the_house_that_it_broke_is_found_and_mended_and_its_decisions_can_be_undone(town, tmp_path):
    assert "way/1" not in town.features()
    found = town.pipeline.reconcile(deep=True).details
    assert [(each.kind, each.feature_key) for each in found] == [("less_whole_than_upstream", 12)]
    town.pipeline.reconcile(repair=True)
    assert "open again" in town.pipeline.withdraw(5, actor="steward").warnings[0]
    assert town.features() == ["way/1", "way/2", "node/30", "node/31"]
    town.pipeline.accept(all=True, actor="steward")
    town.pipeline.withdraw(6, actor="steward")
    assert_sound(town)

    fresh = Town(tmp_path)
    fresh.load(*HOUSE_NODES, GABLE, *SHED_NODES, RETAGGED, MAP[-1])
    run(fresh.home, "refresh")
    assert (contents(town.home), tiles_in(town.home)) == (contents(fresh.home), tiles_in(fresh.home))


def test_a_home_that_uses_everything_opens_whole_and_goes_on(tmp_path):
    town, signed, out = Town(tmp_path / "town"), ("--actor", "steward"), tmp_path / "start.osm.pbf"
    town.configure(EVERYTHING + SETTINGS)
    announce(town.feed, 0, [])
    extract = town.extract(*in_order(*MAP, "n40 v1 Tshop=tea x20 y47"))
    town.announce(*by(NAME, 7, GABLE, "w1 v2 Tbuilding=yes Nn1,n2,n3,n5,n4,n1"))
    town.announce("n31 v2 dD")
    with running_postgres() as url, psycopg.connect(url, autocommit=True) as connection:
        released(
            2,
            town.home,
            ("load", extract, "--feed", town.feed, "--region", BOX),
            ("export", "pbf", out),
            ("update",),
            ("edit", "way/2", "--set", "name=Shed", *signed),
            ("forget", "--mapper", NAME, *signed),
            ("sync", url, "--table", "fact_feature", "--table", "buildings"),
        )
        with Database.open(town.home.store_file, read_only=True) as db:
            before = {source: db.records(f"FROM {source}") for source in (*HISTORY, "region", "buildings")}
        assert all(before.values())

        for lines in by(NAME, 8, RETAGGED), ["n40 v2 Tshop=tea x20 y48", "n2 v2 x9.0015 y47"]:
            town.announce(*lines)
            updated = town.pipeline.update()
            synced = Postgis(url, connection, "osm").sync(town.home)
        assert {each.product: each.scope for each in updated.refreshed}["buildings"] == "partial"
        assert sent(synced) == {"fact_feature": (1, 1), "buildings": (1, 1)}

    with open_published(town.home) as db:
        for source in (*HISTORY, "region"):
            now = db.records(f"SELECT {', '.join(before[source][0])} FROM {source}")
            assert [each for each in before[source] if each not in now] == [], source
    assert [case.feature for case in town.pipeline.quarantine()] == ["node/31"]
    assert (town.get("way/2", "name"), traces(town.home, NAME)) == ("Shed", set())
    assert_sound(town)

    fresh = Town(tmp_path / "fresh")
    fresh.configure(EVERYTHING)
    now = {line.split()[0]: line for line in (*MAP, GABLE, RETAGGED, "n2 v2 x9.0015 y47")}
    now["w2"] = f"w2 v1 Tbuilding=shed,name=Shed {SHED}"
    fresh.pipeline.load(fresh.extract(*in_order(*now.values())), region=BOX)
    assert (contents(town.home), tiles_in(town.home)) == (contents(fresh.home), tiles_in(fresh.home))
    followed = applied(out, *sorted((town.home.path / "outgoing").rglob("*.osc.gz")))
    assert elements_in(followed) == elements_in(fresh.extract(*in_order(*now.values())))


def test_a_reader_only_upgrades_it_and_need_not_wait_for_the_writer_that_does(town):
    def newest():
        with Reader(town.home.path) as reader:
            return reader.sql("SELECT max(change_set_id) AS id FROM change_set")["id"][0]

    town.configure(f"history.keep_days = 0\nstore.lock_wait_seconds = 0\n{SETTINGS}")
    shutil.copytree(town.home.path, other := town.folder / "other")
    assert newest() == 6
    shutil.rmtree(town.home.path)
    other.rename(town.home.path)
    town.announce()
    seen = []
    Pipeline(town.home.path, on_event=lambda _: seen.append(newest())).update()
    assert seen[0] == 6 < seen[-1]


def test_a_product_gives_up_the_name_of_a_new_table(tmp_path):
    town = Town(tmp_path)
    announce(town.feed, 0, [])
    town.configure('tiles.enabled = false\nproducts.input_change.sql = "SELECT 1 AS one"')
    released(2, town.home, ("load", town.extract("n1 v1 Tshop=tea x0 y0"), "--feed", town.feed))
    (failure,) = town.pipeline.refresh().failures
    assert "Choose another name" in failure.error and town.rows("SELECT action FROM input_change") == []
