"""The incident that the manual walks through, and Andorra's whole history."""

import shlex
import shutil
import subprocess

import osmium
import pytest

from osm_pipeline import Pipeline, Reader
from osm_pipeline.config.home import Home
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import program, shared
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SHAPES
from osm_pipeline_tests.test_manual import ROOT, blocks
from osm_pipeline_tests.town import features_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("andorra-stewardship")]

GUIDE = ROOT / "docs" / "stewardship.md"
PEAKS = "SELECT feature_key FROM all_natural WHERE subclass = 'peak' AND name NOT NULL"


def rows(home, sql):
    with open_store(home) as store:
        return store.rows(sql)


def as_in_the_manual(home, *starts):
    lines = [
        line
        for line in GUIDE.read_text().splitlines()
        if line.startswith(tuple(f"osm-pipeline {each}" for each in starts))
    ]
    return "".join(run(home, *shlex.split(line, comments=True)[1:]).stdout for line in lines)


def assert_clean(home):
    assert Pipeline(home.path).reconcile(deep=True).details == []


@pytest.fixture(scope="module")
def week_24(tmp_path_factory):
    pipeline = Pipeline(folder := tmp_path_factory.mktemp("andorra"))
    (folder / "osm_pipeline.toml").write_text("tiles.max_zoom = 10\n")
    pipeline.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"), no_refresh=True)
    pipeline.update(until=24)
    return folder


@pytest.fixture
def home(week_24, tmp_path):
    return Home(shutil.copytree(week_24, tmp_path / "home"))


def test_every_changeset_and_mapper_can_be_found(home):
    Pipeline(home.path).update(no_refresh=True)
    with Reader(home.path) as reader:
        edits = reader.sql("FROM element_edit")
        assert (len(edits), edits.osm_changeset.nunique(), len(reader.changes(by="mapper"))) == (
            28_535,
            862,
            232,
        )
        assert len(reader.changes(osm_changeset=41306709)) == 1


def test_reverting_week_25_gives_week_24(home):
    run(home, "update", "--until", 25)
    result = Pipeline(home.path).revert(sequence=25, actor="steward")
    assert result.conflicts == [] and result.elements == 27
    assert rows(home, SHAPES.format("fact_feature")) == rows(home, SHAPES.format("features_at_sequence(24)"))
    assert_clean(home)
    run(home, "update")
    assert_clean(home)


def test_the_manuals_steps_bring_the_peaks_back(home):
    before = rows(home, PEAKS)
    run(home, "update", "--until", 25)
    assert len({*before} - {*rows(home, PEAKS)}) == 5
    assert "restored node/" in as_in_the_manual(
        home, "impact", "history", "changes", "revert", "edit", "corrections", "withdraw"
    )
    assert {*before} <= {*rows(home, PEAKS)}


def test_the_peaks_never_leave_the_published_copy(tmp_path):
    home, pipeline = Home(tmp_path), Pipeline(tmp_path)
    home.settings_file.write_text(NO_PRODUCTS + dict(blocks(GUIDE))["toml"])
    pipeline.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"))
    peaks = set()
    with Reader(tmp_path) as reader:
        for sequence in range(1, 53):
            pipeline.update(until=sequence)
            assert reader.sequence == sequence and peaks <= (peaks := {*reader.sql(PEAKS).feature_key})
    assert sum(case.sequence == 25 and "peak -> (none)" in case.change for case in pipeline.quarantine()) == 5
    assert_clean(home)
    assert pipeline.reconcile(against=shared("andorra/after.osm.pbf")).details == []
    assert "quarantine_rejected" in as_in_the_manual(home, "quarantine", "accept", "reject")
    assert_clean(home)


@pytest.mark.parametrize("steward", ["reverts every fifth sequence", "quarantines every amenity"])
def test_no_way_breaks_in_a_year_in_which_a_steward(tmp_path, steward):
    home, pipeline, quiet = Home(tmp_path), Pipeline(tmp_path), {"no_refresh": True, "no_publish": True}
    guard = '[[guards.watch]]\nclasses = ["amenity"]\naction = "quarantine"'
    home.settings_file.write_text(NO_PRODUCTS + guard * ("quarantine" in steward))
    pipeline.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"), **quiet)
    for sequence in range(5, 53, 5) if "revert" in steward else ():
        pipeline.update(until=sequence, **quiet)
        assert pipeline.revert(sequence=sequence, actor="steward", **quiet).elements
    pipeline.update(**quiet)
    assert rows(home, "FROM feature_problem WHERE osm_type = 'way'") == []
    tagged = osmium.FileProcessor(shared("andorra/after.osm.pbf"), osmium.osm.WAY)
    upstream = {way.id for way in tagged if "building" in way.tags or "highway" in way.tags}
    accounted_for = """SELECT osm_id FROM fact_feature WHERE osm_type = 'way'
                       UNION SELECT osm_id FROM correction WHERE osm_type = 'way' AND standing
                       UNION SELECT osm_id FROM quarantine_case WHERE osm_type = 'way' AND status = 'open'"""
    assert len(upstream) > 3000 and upstream <= {id for (id,) in rows(home, accounted_for)}
    assert pipeline.reconcile(**quiet).details == []


def test_each_state_of_the_history_equals_a_fresh_load_of_that_moment(tmp_path):
    history, home = shared("andorra/history.osh.pbf"), Home(tmp_path / "home")
    options = {"feed": shared("andorra/updates"), "no_refresh": True, "no_publish": True}
    loaded = Pipeline(home.path).load(history, history_from="2008-01-01", every="1mo", **options)
    assert (len(loaded.change_sets), loaded.sequence) == (111, 52)
    for step in loaded.change_sets[::22]:
        time, fresh = f"{step.source_time:%Y-%m-%dT%H:%M:%SZ}", Home(tmp_path / str(step.change_set_id))
        subprocess.run(
            [program("osmium"), "time-filter", history, time, "-Oo", cut := tmp_path / "cut.osm.pbf"],
            check=True,
        )
        Pipeline(fresh.path).load(cut, sequence=0, **options)
        with open_store(home) as store, open_store(fresh) as other:
            assert features_of(store, f"features_at_source_time('{time}')") == features_of(other), time
    assert Pipeline(home.path).update(no_refresh=True).warnings == []
    assert Pipeline(home.path).reconcile(deep=True, no_refresh=True).details == []
