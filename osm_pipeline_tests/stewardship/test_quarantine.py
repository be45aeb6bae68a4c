import pytest

from osm_pipeline.errors import BadInput, OnHold
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import in_order, polygon
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, PEAK, SIGNED, TOWN, assert_sound, by, shapes

WATCH = '[[guards.watch]]\naction = "quarantine"\n'
PEAKS = WATCH + 'name = "peaks"\ntags = {natural = "peak", name = "*"}\nchanges = ["deleted", "tag:name"]'
VANDAL = WATCH + 'mappers = ["vandal"]'
SHOP = "n7 v1 Tshop=tea x9 y9"


def guarded(town, guards, *lines):
    town.configure(NO_PRODUCTS + guards)
    town.load(*(lines or TOWN))
    return shapes(town)


def cases(town):
    return [(case.feature, case.status) for case in town.pipeline.quarantine(closed=True)]


def test_the_suspect_keeps_its_row_while_everything_else_flows(town):
    guarded(town, PEAKS)
    row = town.rows("FROM fact_feature WHERE feature_key = 11")
    for lines in ([], by("vandal", 7, "n1 v2 dD", SHOP), ["n3 v2 x2 y1"], []):
        town.announce(*lines)
    updated = run(town.home, "update")
    assert "Quarantined: the diff would change 1 feature under the guard peaks (node/1)" in updated.stderr
    assert [line.split()[5] for line in updated.stdout.splitlines()[:4]] == ["1):", "2):", "3):", "4):"]
    assert town.rows("FROM fact_feature WHERE feature_key = 11") == row
    assert (town.get("node/7", "subclass"), town.get("way/1", "north")) == ("tea", 1)
    (case,) = town.pipeline.quarantine()
    assert (case.name, case.change, case.guard, case.sequence) == ("Top", "deleted", "peaks", 2)
    assert "by vandal in OSM changeset 7" in run(town.home, "quarantine").stdout
    assert "1 open case" in run(town.home, "status", "--check", "--max-lag", "999d", code=1).stderr
    assert "quarantine held them back" in run(town.home, "history", "n1").stdout
    assert town.rows("FROM correction") == []
    assert_sound(town)


def test_accepting_applies_the_newest_upstream_state_with_its_cause(town):
    guarded(town, PEAKS)
    town.apply(*by("ann", 7, "n1 v2 Tname=New,natural=peak x0 y1"))
    town.apply(*by("bea", 8, "n1 v3 Tele=5,name=New,natural=peak x0 y1"))
    assert town.pipeline.quarantine()[0].change == "ele: (none) -> 5; name: Top -> New"
    assert "needs --actor" in run(town.home, "accept", 1, code=2).stderr
    run(town.home, "accept", 1, "--actor", "me", "--note", "Renamed officially")
    assert town.get("node/1", "[name, tags['ele'], osm_version::VARCHAR]") == ["New", "5", "3"]
    assert town.rows("SELECT mapper FROM feature_change_cause WHERE change_set_id = 4") == [("bea",)]
    assert town.rows("SELECT status, actor, note FROM quarantine_case") == [
        ("accepted", "me", "Renamed officially. Accepts case 1")
    ]
    assert town.pipeline.status().open_cases == 0
    assert town.pipeline.quarantine(closed=True)[0].mappers == ["ann", "bea"]
    assert "no open case 1" in run(town.home, "reject", 1, "--actor", "me", code=3).stderr
    assert_sound(town)


def test_rejecting_makes_a_correction_and_the_guard_goes_on_watching(town):
    before = guarded(town, PEAKS)
    town.apply("n1 v2 Tname=Bad,natural=peak x0 y1")
    (decision,) = town.pipeline.reject(sequence=1, **SIGNED).change_sets
    assert town.rows("SELECT change_set_id, reason FROM correction WHERE standing") == [(3, decision.reason)]
    town.apply("n1 v3 Tele=5,name=Bad,natural=peak x0 y1")
    assert (shapes(town), cases(town)) == (before, [("node/1", "rejected"), ("node/1", "open")])
    assert_sound(town)


def test_an_upstream_revert_closes_the_case(town):
    before = guarded(town, VANDAL)
    town.apply(*by("vandal", 7, "r1 v2 dD", "w1 v2 dD", "n2 v2 dD", "n3 v2 dD", "n4 v2 dD", SHOP))
    assert (shapes(town), town.problems()) == (before, [])
    town.apply(*by("ann", 8, "n2 v3 x1 y0", "n3 v3 x2 y0", "n4 v3 x3 y0", "n7 v2 dD"))
    assert cases(town) == [("way/1", "open"), ("relation/1", "open"), ("node/7", "reverted")]
    town.apply(
        *by("vandal", 9, "w1 v3 Thighway=path,name=Lane Nn2,n3,n4", "r1 v3 Troute=bus,type=route Mw1@")
    )
    assert {status for _, status in cases(town)} == {"reverted"} and len(cases(town)) == 3
    assert (shapes(town), town.get("way/1", "osm_version"), town.pipeline.status().open_cases) == (
        before,
        3,
        0,
    )
    assert_sound(town)


@pytest.mark.parametrize(
    "how", ["diff", *(pytest.param(each, marks=pytest.mark.slow) for each in ("reload", "repair"))]
)
def test_no_further_edit_slips_through_even_by_a_part(town, how):
    before = guarded(town, WATCH + 'features = ["way/1"]\nchanges = ["tag:name"]')
    town.apply("w1 v2 Thighway=path,name=Bad Nn2,n3,n4")
    later = "n2 v2 Tbarrier=gate x1 y0", "n3 v2 x2 y5", "w1 v3 Thighway=road,name=Bad Nn2,n3"
    extract = (TOWN[0], *later, TOWN[-1])
    if how == "diff":
        town.apply(*later, "n4 v2 dD")
    elif how == "reload":
        town.load(*extract)
    else:
        assert town.pipeline.reconcile(against=town.extract(*extract), repair=True, **SIGNED).passed
    assert [row for row in shapes(town) if row[0] != 21] == before and "node/2" in town.features()
    assert_sound(town)
    town.pipeline.accept(all=True, **SIGNED)
    assert (town.wkt("way/1"), town.get("way/1", "subclass")) == ("LINESTRING (1 0, 2 5)", "road")
    assert town.pipeline.reconcile(against=town.extract(*extract), **SIGNED).details == []


def test_cases_that_share_an_edit_are_all_needed_to_let_it_through(town):
    before = guarded(town, '[guards]\nmax_move_metres = 1000\naction = "quarantine"')
    town.apply("n3 v2 x2 y5")
    assert "Case 2 still holds back 1 element" in town.pipeline.accept(1, **SIGNED).warnings[0]
    assert shapes(town) == before
    town.pipeline.accept(2, **SIGNED)
    assert town.get("relation/1", "north") == 5


def test_a_stewards_own_edit_ends_the_case(town):
    guarded(town, PEAKS)
    town.apply("n1 v2 dD")
    town.pipeline.edit("n1", set={"name": "Summit"}, **SIGNED)
    assert (cases(town), town.get("node/1", "name")) == ([("node/1", "corrected")], "Summit")


def test_a_listed_mapper_cannot_hide_behind_a_later_version(town):
    before = guarded(town, VANDAL + '\n[history]\nmappers = "drop"')
    town.apply(*by("vandal", 7, "n3 v2 x2 y5"), *by("ann", 8, "n3 v3 x2 y5.1"))
    assert shapes(town) == before


@pytest.mark.parametrize(
    "guards",
    [
        '[guards]\narea_lost = true\naction = "quarantine"',
        '[guards.classes.shop]\nmax_changed = 0\naction = "quarantine"',
    ],
)
def test_a_boundary_is_held_for_the_features_in_it(town, guards):
    area = polygon(1, "boundary=administrative,admin_level=8", 8, 8, 2)
    guarded(town, guards, *in_order(SHOP, *area))
    town.apply("w1 v2 dD")
    assert (town.get("node/7", "area_key"), cases(town)) == (12, [("way/1", "open")])


def test_an_alert_only_notifies_and_an_area_is_watched_by_its_outline(town):
    area = polygon(1, "boundary=administrative,admin_level=8", 8, 8, 2)
    guarded(
        town,
        '[[guards.watch]]\nareas = ["way/1"]\nclasses = ["shop"]\naction = "alert"',
        *in_order(SHOP, *area),
    )
    assert town.apply("n8 v1 Tshop=tea x0 y0", "n9 v1 Tamenity=bench x9 y9").guard_findings is None
    (finding,) = town.apply("n7 v2 Tshop=tea x0 y1").guard_findings
    assert finding.startswith("Alert: ") and (town.get("node/7", "west"), cases(town)) == (0, [])


def test_a_hold_judges_what_is_left_after_the_quarantine(town):
    guarded(town, f"[guards.classes.'*']\nmax_deleted = 0\n{PEAKS}")
    diff = town.announce("n1 v2 dD")
    assert "Quarantined" in run(town.home, "impact", diff).stdout and cases(town) == []
    town.pipeline.update()
    town.announce(f"n1 v3 {PEAK} x0 y1", "r1 v2 dD")
    with pytest.raises(OnHold):
        town.pipeline.update()
    assert cases(town) == [("node/1", "open")]


@pytest.mark.parametrize(
    "watch, said",
    [
        ("", "a watch needs"),
        ('features = ["peak"]', "names no OSM element"),
        ('areas = ["relation/9"]', "no feature of this store"),
        ('classes = ["peaks"]', "no class 'peaks'"),
        ('classes = ["shop"]\nchanges = ["name"]', "tag:KEY"),
    ],
)
def test_a_watch_that_could_never_fire_is_refused(town, watch, said):
    guarded(town, "")
    town.configure(WATCH + watch)
    with pytest.raises(BadInput, match=said):
        town.apply("n1 v2 dD")


def test_accepting_one_case_slips_nothing_past_the_guard_of_another_feature(town):
    guarded(town, WATCH + 'classes = ["highway"]', *TOWN[:-1], "w2 v1 Thighway=path Nn3,n1")
    town.apply("w1 v2 Thighway=path,name=New Nn2,n3,n4")
    town.apply(*by("vandal", 7, "n3 v2 x50 y50"))
    assert "Case 2 still holds" in town.pipeline.accept(1, **SIGNED).warnings[0]
    assert (town.get("way/1", "name"), town.get("way/2", "north")) == ("New", 1)
    assert [(case.feature, case.mappers) for case in town.pipeline.quarantine()] == [("way/2", ["vandal"])]


def test_a_boundary_that_moves_past_a_suspect_is_no_suspect(town):
    guarded(town, PEAKS, *in_order(TOWN[0], *polygon(1, "boundary=administrative,admin_level=8", 1, 0, 2)))
    town.apply("n1 v2 Tname=Bad,natural=peak x0 y1", "n10 v2 x-1 y0", "n13 v2 x-1 y2")
    assert (cases(town), town.get("node/1", "area_key")) == ([("node/1", "open")], 12)


def test_reverting_one_accepted_edit_keeps_the_one_before_it(town):
    guarded(town, PEAKS)
    town.apply(*by("ann", 7, "n1 v2 Tname=Better,natural=peak x0 y1"))
    town.apply(*by("vandal", 8, "n1 v3 Tele=99999,name=Better,natural=peak x0 y1"))
    town.pipeline.accept(1, **SIGNED)
    town.pipeline.revert(osm_changeset=8, **SIGNED)
    assert town.get("node/1", "tags") == {"name": "Better", "natural": "peak"}
