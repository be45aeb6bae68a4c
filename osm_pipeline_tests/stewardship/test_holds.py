import json
import re

import pytest

from osm_pipeline.errors import BadInput, OnHold
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.town import BARE, everything_in, load, square

pytestmark = pytest.mark.slow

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
    town.pipeline.resume(actor="steward", note="It is right")
    released = town.apply(*harmful)
    assert (released.sequence, released.actor) == (2, "steward")
    assert re.match(f"Released from hold: It is right. Held by a guard: .*{message}", released.note)
    assert town.apply().note is None


def test_a_release_covers_only_the_diff_that_was_seen(town):
    town.configure("[guards.classes.shop]\nmax_deleted = 0")
    town.load(*MAP)
    for lines in (["n1 v2 dD"], ["n1 v2 dD", "n2 v2 dD"]):
        with pytest.raises(OnHold):
            town.apply(*lines)
        town.pipeline.resume(actor="steward")


def test_a_guard_for_no_class_is_an_error_not_silence(town):
    town.configure("[guards.classes.shops]\nmax_deleted = 0")
    town.load(*MAP)
    with pytest.raises(BadInput, match=r"guards\.classes\.shops"):
        town.apply("n1 v2 dD")


def test_a_hold_stops_upstream_changes_but_not_corrections(town):
    town.load(*MAP)
    town.pipeline.hold(actor="steward", sequence=2)
    town.apply()
    for blocked in (town.apply, lambda: town.load(*MAP)):
        with pytest.raises(OnHold, match="by steward"):
            blocked()
    assert town.correct("n1 v1 dD").features_deleted == 1
    town.pipeline.resume()
    assert town.apply().sequence == 2


def test_a_guard_catches_andorras_stripped_peaks(town):
    home = town.home
    town.configure("[guards.classes.natural]\nmax_deleted = 4")
    load(home, shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"))
    assert "Sequence 25 is on hold" in run(home, "update", "--until", 26, code=5).stderr
    impact = json.loads(run(home, "impact", "--sequence", 25, "--json").stdout)
    peaks = [
        each for each in impact["examples"] if each["action"] == "deleted" and each["class_key"] == "natural"
    ]
    assert len([each for each in peaks if each["name"]]) == 5 and impact["findings"]
    run(home, "resume", "--actor", "steward")
    run(home, "update", "--until", 26)
    assert town.rows("SELECT actor FROM change_set WHERE sequence >= 25") == [("steward",), ("osm-pipeline",)]


def test_each_hold_stands_until_it_is_released_and_reaches_the_change_set(town):
    town.load(*MAP)
    for sequence, actor in ((2, "first"), (3, "second")):
        run(town.home, "hold", "--sequence", sequence, "--actor", actor, "--note", f"Check {sequence}")
    for _ in range(3):
        town.announce()
    status = run(town.home, "status").stdout
    assert "by first" in status and "by second" in status
    for sequence in (2, 3):
        assert f"Sequence {sequence} is on hold" in run(town.home, "update", "--no-refresh", code=5).stderr
        run(town.home, "resume", "--actor", "checker", "--note", "Fine")
    run(town.home, "update", "--no-refresh")
    assert town.rows("SELECT actor, note FROM change_set WHERE sequence > 1 ORDER BY sequence") == [
        ("checker", "Released from hold: Fine. Held by first: Check 2"),
        ("checker", "Released from hold: Fine. Held by second: Check 3"),
    ]
    assert not town.home.hold_file.exists()


def test_a_guards_hold_and_its_release_leave_a_stewards_alone(town):
    town.configure("guards.classes.shop.max_deleted = 0")
    town.load(*MAP)
    town.pipeline.hold(actor="steward", note="Later", sequence=2)
    with pytest.raises(OnHold, match="guard"):
        town.apply("n1 v2 dD")
    town.pipeline.resume(actor="checker")
    town.apply("n1 v2 dD")
    with pytest.raises(OnHold, match="by steward"):
        town.apply()


def holders(town):
    return re.findall("first|second|third|before|after", town.pipeline.status().hold)


def test_one_of_several_holds_can_be_chosen(town):
    town.load(*MAP)
    for actor, sequence in (("first", None), ("second", None), ("third", 5)):
        town.pipeline.hold(actor=actor, sequence=sequence)
    assert "no such hold" in run(town.home, "resume", "--sequence", 4, code=2).stderr
    run(town.home, "resume", "--sequence", 5)
    run(town.home, "resume", "--held-by", "second")
    assert holders(town) == ["first"]


def test_a_restore_keeps_the_holds_of_the_home_and_of_the_backup(town):
    town.load(*MAP)
    town.pipeline.hold(actor="before", sequence=5)
    saved = town.pipeline.backup(town.folder / "backup").path
    town.pipeline.hold(actor="after", sequence=2)
    town.pipeline.restore(saved, force=True, **BARE)
    assert holders(town) == ["after", "before"]


def test_an_applied_sequence_cannot_be_held(town):
    town.load(*MAP)
    town.apply()
    assert "already applied" in run(town.home, "hold", "--sequence", 1, code=2).stderr
    assert town.pipeline.status().hold is None


def test_a_release_does_not_hide_who_applied_the_sequence(town):
    town.load(*MAP)
    town.pipeline.hold(actor="steward")
    town.pipeline.resume(actor="checker", note="Fine")
    applied = town.apply(actor="operator")
    assert (applied.actor, applied.note) == (
        "operator",
        "Released from hold: lifted by checker (Fine). Held by steward",
    )


def test_a_guards_totals_follow_diffs_and_corrections(town):
    town.configure('guards.classes."*".max_changed = 100')
    town.load(*(f"n{id} v1 Tshop=tea x0 y0" for id in range(1, 6)))
    counted = "SELECT class, count(*) FROM (SELECT unnest(classes) AS class FROM fact_feature) GROUP BY 1"
    for step in (
        lambda: town.apply("n1 v2 dD", "n2 v2 Tshop=tea,amenity=cafe x0 y0"),
        lambda: town.correct("n3 v1 Tamenity=cafe x0 y0"),
        lambda: town.apply("n1 v3 Tamenity=bar x0 y0", "n2 v3 dD"),
    ):
        step()
        expected = town.rows(f"{counted} ORDER BY 1")
        town.apply("n5 v9 Tshop=tea,name=" + str(town.sequence) + " x0 y0")
        assert town.rows("SELECT class, features FROM internal.class_total ORDER BY 1") == expected
