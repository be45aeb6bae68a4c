"""Removed text stays removed, when the home gets another store, and when the store gets another home."""

import shutil

import pytest

from osm_pipeline import Pipeline, PipelineError
from osm_pipeline.config.home import Home
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store.database import Database
from osm_pipeline_tests.command import run
from osm_pipeline_tests.releases import released
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, PEAK, TOWN, assert_sound, by, shapes
from osm_pipeline_tests.stewardship.traces import DIGITS, NAME, PLACE, SECRET, dump, traces
from osm_pipeline_tests.town import announce

pytestmark = pytest.mark.slow

GONE = SECRET, NAME, DIGITS
BAD = f"n1 v2 Tname={SECRET},natural=peak x0 y1", f"n3 v2 {PLACE}"
GOOD = f"n1 v3 {PEAK},ele=9 x0 y1", "n3 v3 x2 y0.5"
COMMENTS = (7, NAME, "Mine"), (8, "ann", f"Reverts #{NAME} #peaks")
UPSTREAM = [
    (11, {"ele": "9", "name": "Top", "natural": "peak"}, "POINT (0 1)"),
    (12, {"highway": "path", "name": "Lane"}, "LINESTRING (1 0, 2 0.5, 3 0)"),
]
REMOVALS = [
    ("redact", "n1", "--version", 2, "--actor", "me"),
    ("redact", "n3", "--version", 2, "--actor", "me"),
    ("forget", "--mapper", NAME, "--actor", "me"),
]


@pytest.fixture
def cleaned(town):
    """With backups from before the abuse, from while it stood, and from after upstream had mended it."""

    def set_up():
        town.configure(NO_PRODUCTS)
        town.load(*TOWN)
        town.pipeline.changesets(dump(town, *COMMENTS))
        for backup, lines in ("before", by(NAME, 7, *BAD)), ("during", by("ann", 8, *GOOD)):
            town.pipeline.backup(town.folder / backup)
            town.announce(*lines)
            town.pipeline.update()
        town.pipeline.backup(town.folder / "after")
        for command in REMOVALS:
            run(town.home, *command)

    town.once("cleaned", set_up)
    return town


def assert_catches_up_without_the_text(town):
    assert traces(town.home, *GONE) == set()
    town.pipeline.changesets(dump(town, *COMMENTS))
    town.pipeline.update(until=1)
    assert traces(town.home, *GONE) == set()
    town.pipeline.update()
    assert shapes(town)[:2] == UPSTREAM and traces(town.home, *GONE) == set()
    assert_sound(town)


@pytest.mark.parametrize("backup", ["before", "during", "after"])
def test_a_restored_backup_gets_the_removals_that_it_lacks(cleaned, backup):
    said = run(cleaned.home, "restore", cleaned.folder / backup, "--force").output
    assert ("redacted version of node/1 was taken out" in said) == (backup == "during")
    assert cleaned.get("w1", "name") == "Lane" and cleaned.get("n1", "name") == "Top"
    assert cleaned.rows("SELECT count(*) FROM change_set WHERE reason = 'redaction'") == [(1,)]
    assert_catches_up_without_the_text(cleaned)


def test_so_does_an_older_store_that_is_put_in_place(cleaned):
    shutil.copyfile(cleaned.folder / "after" / "osm.duckdb", cleaned.home.store_file)
    cleaned.pipeline.update()
    assert_catches_up_without_the_text(cleaned)


@pytest.mark.parametrize("is_lost", [True, False])
def test_so_does_a_load_of_an_extract_that_has_the_text(cleaned, is_lost):
    if is_lost:
        cleaned.home.store_file.unlink()
    cleaned.sequence = 1
    extract = cleaned.extract(BAD[0], TOWN[1], BAD[1], *TOWN[3:])
    cleaned.pipeline.load(extract, feed=cleaned.feed)
    assert_catches_up_without_the_text(cleaned)


def test_a_correction_file_cannot_bring_a_redacted_version_back(cleaned):
    with pytest.raises(PipelineError, match="version 2 of node/1, which was redacted"):
        cleaned.correct(*BAD)
    assert traces(cleaned.home, *GONE) == set()


def test_a_replayed_diff_still_deletes_what_only_the_version_before_had_used(town, tmp_path):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN[:2], "n3 v1 Tamenity=bench x2 y0", *TOWN[3:])
    town.pipeline.backup(tmp_path / "backup")
    town.apply(f"w1 v2 Thighway=path,name={SECRET} Nn2,n4", "n3 v2 dD x2 y0")
    town.apply("w1 v3 Thighway=path Nn2,n4")
    upstream = shapes(town)
    town.pipeline.redact("w1", version=2, actor="me")
    town.pipeline.restore(tmp_path / "backup", force=True)
    town.pipeline.update()
    assert shapes(town) == upstream and traces(town.home, SECRET) == set()


@pytest.mark.parametrize("held_by", ["correction", "case"])
def test_a_restored_store_may_have_the_version_under_a_correction_or_in_quarantine(town, tmp_path, held_by):
    guard = 'guards.watch = [{tags = {name = "Top"}, action = "quarantine"}]'
    town.configure(NO_PRODUCTS + (guard if held_by == "case" else ""))
    town.load(*TOWN)
    town.apply(BAD[0])
    if held_by == "correction":
        town.pipeline.edit("n1", set={"name": "Hidden"}, actor="me")
    town.pipeline.backup(tmp_path / "backup")
    town.apply(f"n1 v3 {PEAK} x0 y1")
    town.pipeline.redact("n1", version=2, actor="me")
    town.pipeline.restore(tmp_path / "backup", force=True)
    assert traces(town.home, SECRET) == set() and town.pipeline.quarantine() == []
    town.pipeline.update()
    assert town.get("n1", "(name, osm_version)") == ("Top", 3)
    assert_sound(town)


def test_a_new_home_learns_them_from_the_published_copy(cleaned, tmp_path):
    home = Home(tmp_path / "new")
    home.path.mkdir()
    home.settings_file.write_text(NO_PRODUCTS)
    Pipeline(home.path).restore(cleaned.home.published_file)
    cleaned.announce(*by(NAME, 9, "n2 v2 x1 y1"), *by("ann", 10, "n4 v2 x3 y1"))
    Pipeline(home.path).update()
    with open_published(home) as db:
        rows = db.rows("SELECT mapper FROM element_edit WHERE osm_changeset > 8 ORDER BY osm_changeset")
        assert rows == [(None,), ("ann",)]
    assert traces(home, *GONE) == set()
    Pipeline(home.path).restore(cleaned.folder / "after", force=True)
    assert traces(home, *GONE) == set()


def test_the_stores_that_the_home_has_put_aside_lose_the_text_and_nothing_else(town, tmp_path):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    town.apply(*by(NAME, 7, BAD[0]))
    town.apply(GOOD[0])
    town.pipeline.backup(tmp_path / "backup")
    town.pipeline.edit("w1", set={"width": "2"}, actor="me")
    town.pipeline.restore(tmp_path / "backup", force=True)
    (damaged := town.home.path / "backups" / "replaced-damaged").mkdir()
    (damaged / "osm.duckdb").write_text("No store")
    assert any(each.startswith("backups/") for each in traces(town.home, SECRET))
    town.pipeline.redact("n1", version=2, actor="me")
    assert {*town.pipeline.forget(mapper=NAME, actor="me").backups} == {damaged, tmp_path / "backup"}
    assert traces(town.home, *GONE) == set()
    (aside,) = town.home.path.glob("backups/replaced-2*/osm.duckdb")
    town.pipeline.restore(aside, force=True)
    assert town.get("w1", "tags['width']") == "2"
    assert_sound(town)


@pytest.mark.parametrize("first", ["update", "restore"])
def test_the_removals_of_the_last_release_get_the_same_protection(town, tmp_path, first):
    def set_up():
        town.configure(
            NO_PRODUCTS + "products.heights.sql = 'SELECT tags[$$ele$$]::INT AS ele FROM fact_feature'"
        )
        announce(town.feed, 0, [])
        extract = town.extract(*TOWN)
        town.announce(*by(NAME, 7, BAD[0].replace("natural", f"ele={SECRET},natural"), BAD[1]))
        town.announce(*by("ann", 8, *GOOD))
        released(
            2,
            town.home,
            ("load", extract, "--feed", town.feed),
            ("update", "--until", 1),
            ("update",),
            ("changesets", dump(town, *COMMENTS)),
            ("backup", town.folder / "backup"),
            *REMOVALS,
            or_code=1,  # the product fails on the secret
        )

    town.once("removed by the release", set_up)
    left = {
        f"osm.duckdb:{table}" for table in ("refresh_log", "osm_changeset", "superseded", "feature_change")
    }
    assert left < traces(town.home, *GONE, "0.1234567")
    if first == "restore":
        town.home.store_file.unlink()
        town.pipeline.restore(town.folder / "backup")
    town.announce(*by(NAME, 9, "n2 v2 x1 y0"))
    town.pipeline.update()
    assert traces(town.home, *GONE, "0.1234567") == set() and shapes(town)[:2] == UPSTREAM
    assert shapes(town, 0)[1][2] == "LINESTRING (1 0, 2 0, 3 0)"
    assert town.rows("SELECT hashtags FROM osm_changeset WHERE osm_changeset = 8") == [(["#peaks"],)]
    with Database.open(town.home.path / "backups" / "format-2" / "osm.duckdb", read_only=True) as copy:
        assert copy.value("SELECT format_version FROM internal.store") == 2
    released(
        2, Home(tmp_path / "way back"), ("restore", copy.path, "--no-refresh"), ("reconcile", "--no-refresh")
    )
    assert_sound(town)
    said = run(Home(tmp_path / "new"), "restore", town.home.published_file, "--no-refresh").output
    assert "Copy pseudonym.key" in said
