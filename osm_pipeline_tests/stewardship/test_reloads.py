"""What upstream changes without a diff is judged too, and a wrong extract costs nothing."""

import subprocess

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.errors import OnHold
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import program, shared
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED
from osm_pipeline_tests.town import Town, announce, day, everything_in

QUIET = {"no_refresh": True, "no_publish": True}
SHOPS = [f"n{id} v1 Tshop=tea x{id / 100} y0" for id in range(1, 201)]
ROADS = [f"w{id} v1 Thighway=path Nn{id},n{id + 1}" for id in range(1, 13)]


@pytest.fixture
def town(town):
    town.configure(NO_PRODUCTS)
    town.load(*SHOPS, *ROADS)
    return town


def test_a_large_removal_waits_for_resume_and_its_corrections_stand_again_later(town):
    town.pipeline.edit("n200", set={"name": "Mine"}, **SIGNED)
    before, cut = everything_in(town.home), town.extract(*SHOPS[:100], *ROADS)
    said = run(town.home, "load", cut, code=5).stderr
    assert "100 of 212 features would be deleted" in said and "osm-pipeline resume" in said
    assert everything_in(town.home) == before
    town.announce("n1 v2 Tshop=cake x0.01 y0")
    assert town.pipeline.update(**QUIET).sequence == 1  # the diffs do not wait

    assert (
        "Lifted the hold on the reload"
        in run(town.home, "resume", "--actor", "me", "--note", "Closed").stdout
    )
    (reload,) = town.pipeline.load(cut, **QUIET).change_sets
    assert (reload.features_deleted, reload.actor) == (100, "me") and "Closed" in reload.note
    assert not town.home.hold_file.exists()
    town.pipeline.load(town.extract(*SHOPS, *ROADS), **QUIET)
    assert town.get("node/200", "name") == "Mine"
    town.pipeline.withdraw(2, **SIGNED)
    assert town.get("node/200", "tags") == {"shop": "tea"}


def test_a_release_covers_one_file_and_a_repair_waits_too(town):
    with pytest.raises(OnHold, match="12 of 12 features that are ways"):
        town.pipeline.load(town.extract(*SHOPS), **QUIET)
    town.pipeline.resume(actor="me")
    with pytest.raises(OnHold, match="The reload"):
        town.pipeline.load(town.extract(*SHOPS[:5]), **QUIET)
    with pytest.raises(OnHold, match="The repair"):
        town.pipeline.reconcile(against=town.extract(*SHOPS[:5]), repair=True, **SIGNED)
    assert len(town.features()) == 212


def test_what_a_new_region_leaves_out_is_not_judged(town):
    town.configure(
        f"{NO_PRODUCTS}[guards.classes.shop]\nmax_deleted = 0\n[[guards.watch]]\nclasses = ['shop']"
    )
    town.pipeline.load(town.extract(*SHOPS, *ROADS), region="0,-1,0.205,1", **QUIET)
    assert len(town.features()) == 32


@pytest.mark.parametrize("how", ["reload", "repair", "switch"])
def test_guards_judge_it_as_they_do_a_diff(town, how):
    watch = '[[guards.watch]]\nfeatures = ["{}"]\naction = "{}"\n'.format
    town.configure(NO_PRODUCTS + watch("n50", "quarantine") + watch("n51", "alert") + watch("n52", "hold"))
    edits = [f"n{id} v2 Tshop=cake x{id / 100} y0" for id in (50, 51, 52)]
    extract, other = town.extract(*SHOPS[:49], *edits, *SHOPS[52:], *ROADS), town.folder / "other"
    announce(other, 70, [], day(-1))
    announce(other, 71, edits, day(1))
    request = {
        "reload": lambda: town.pipeline.load(extract, **QUIET),
        "repair": lambda: town.pipeline.reconcile(against=extract, repair=True, **QUIET),
        "switch": lambda: town.pipeline.switch_feed(other, **QUIET),
    }[how]
    with pytest.raises(OnHold, match="node/52"):
        request()
    town.pipeline.resume(actor="me")
    request()
    assert [town.get(f"node/{id}", "subclass") for id in (50, 51, 52)] == ["tea", "cake", "cake"]
    (findings,) = town.rows("SELECT guard_findings FROM change_set ORDER BY change_set_id DESC LIMIT 1")[0]
    assert [text.split(":")[0] for text in findings] == ["Quarantined", "Alert"]


@pytest.mark.slow
def test_monaco_without_its_ways_waits_and_its_next_month_does_not(tmp_path):
    monaco, options = Pipeline(tmp_path / "home"), {"feed": shared("monaco/updates"), **QUIET}
    monaco.load(before := shared("monaco/before.osm.pbf"), **options)
    subprocess.run(
        [program("osmium"), "cat", "-t", "node", before, "-o", cut := tmp_path / "cut.pbf"], check=True
    )
    with pytest.raises(OnHold, match="of 6,693 features would be deleted"):
        monaco.load(cut, sequence=3047, **options)
    monaco.load(shared("monaco/after.osm.pbf"), sequence=3076, **options)


def test_a_switch_by_sequence_ends_the_hold_on_an_earlier_try(tmp_path):
    town = Town(tmp_path / "own")
    town.configure(f"{NO_PRODUCTS}guards.classes.shop.max_deleted = 0")
    town.load("n1 v1 Tshop=tea x0 y0")
    other = town.folder / "other"
    announce(other, 10, [], day(-1))
    announce(other, 11, ["n1 v2 dD"], day(1))
    with pytest.raises(OnHold):
        town.pipeline.switch_feed(other)
    town.pipeline.switch_feed(other, sequence=11)
    assert town.pipeline.resume(actor="steward") == []
