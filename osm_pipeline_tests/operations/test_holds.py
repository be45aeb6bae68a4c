import json

import pytest

from osm_pipeline.errors import BadInput, OnHold
from osm_pipeline.ingest.load import load
from osm_pipeline.operations.holds import place_hold, resume
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.town import everything_in, square

NODES, RING = square(11, 0, 0)
MAP = [
    *(f"n{id} v1 Tshop=tea x0 y0" for id in range(1, 5)),
    *NODES,
    f"w1 v1 Tboundary=administrative,admin_level=8 {RING}",
]
GUARDS = {
    "[guards.classes.shop]\nmax_deleted = 1": (
        ["n1 v2 dD"],
        ["n2 v2 dD", "n3 v2 Tamenity=cafe x0 y0"],
        "2 of 3 shop",
    ),
    '[guards.classes."*"]\nmax_changed_percent = 25': (
        ["n1 v2 dD"],
        ["n2 v2 Tshop=x x0 y0"],
        "1 of 3 shop .* over 25 %",
    ),
    "[guards]\narea_lost = true": (["n12 v2 x2 y0"], ["n12 v3 dD"], r"areas would be lost \(way/1\)"),
    "[guards]\nmax_move_metres = 500": (["n12 v2 x1.001 y0"], ["n13 v2 x1 y1.01"], r"1,106 m.*way/1"),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_holds_a_sequence_before_it_commits(town, guard):
    harmless, harmful, message = GUARDS[guard]
    town.configure(guard)
    town.load(*MAP)
    town.apply(*harmless)
    before = everything_in(town.home)
    for _ in range(2):
        with pytest.raises(OnHold, match=f"Sequence 2 is on hold.*{message}"):
            town.apply(*harmful)
    assert everything_in(town.home) == before
    resume(town.home, "steward", "It is right")
    released = town.apply(*harmful)
    assert (released.sequence, released.actor, released.note) == (
        2,
        "steward",
        "Released from hold: It is right",
    )
    assert town.apply().note is None


def test_a_release_covers_only_the_diff_that_was_seen(town):
    town.configure("[guards.classes.shop]\nmax_deleted = 0")
    town.load(*MAP)
    for lines in (["n1 v2 dD"], ["n1 v2 dD", "n2 v2 dD"]):
        with pytest.raises(OnHold):
            town.apply(*lines)
        resume(town.home, "steward")


def test_a_guard_for_no_class_is_an_error_not_silence(town):
    town.configure("[guards.classes.shops]\nmax_deleted = 0")
    town.load(*MAP)
    with pytest.raises(BadInput, match=r"guards\.classes\.shops"):
        town.apply("n1 v2 dD")


def test_a_hold_stops_upstream_changes_but_not_corrections(town):
    town.load(*MAP)
    place_hold(town.home, "steward", sequence=2)
    town.apply()
    for blocked in (town.apply, lambda: town.load(*MAP)):
        with pytest.raises(OnHold, match="by steward"):
            blocked()
    assert town.correct("n1 v1 dD").features_deleted == 1
    resume(town.home, None)
    assert town.apply().sequence == 2


@pytest.mark.slow
def test_a_guard_catches_andorras_stripped_peaks(town):
    home = town.home
    town.configure("[guards.classes.natural]\nmax_deleted = 4")
    load(home, str(shared("andorra/before.osm.pbf")), feed=str(shared("andorra/updates")))
    assert "Sequence 25 is on hold" in run(home, "update", "--until", 26, code=5).stderr
    impact = json.loads(run(home, "impact", "--sequence", 25, "--json").stdout)
    peaks = [
        each for each in impact["examples"] if each["action"] == "deleted" and each["class_key"] == "natural"
    ]
    assert len([each for each in peaks if each["name"]]) == 5 and impact["findings"]
    run(home, "resume", "--actor", "steward")
    run(home, "update", "--until", 26)
    assert town.rows("SELECT actor FROM change_set WHERE sequence >= 25") == [("steward",), ("osm-pipeline",)]
