"""`export pbf` and `export osc`."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings

from osm_pipeline.store.elements import in_file_order
from osm_pipeline_tests.export.homes import publish
from osm_pipeline_tests.export.osm_files import applied, elements_in, header_of, osc, pbf
from osm_pipeline_tests.histories import histories
from osm_pipeline_tests.small_limits import compact, small_limits
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, PEAK, SIGNED, TOWN
from osm_pipeline_tests.town import Town

pytestmark = pytest.mark.slow

AWKWARD = "a%20%b%2c%c%3d%d%25%20%25%e%40%f%0a%g%09%h%0d%<%26%\"'>ñ"


class Follower:
    """Takes an extract, and then a diff after each step."""

    def __init__(self, town):
        self.town, self.diffs = town, []
        self.start = self.latest = pbf(publish(town.home), town.folder / "start.osm.pbf")
        self.since = town.pipeline.status().change_set_id

    def follow(self):
        """One diff at a time, all diffs merged and one long diff must each give what the store holds."""
        home, folder = publish(self.town.home), self.town.folder
        self.diffs.append(osc(home, folder / f"{len(self.diffs)}.osc.gz", self.since))
        self.since = self.town.pipeline.status().change_set_id
        self.latest = applied(self.latest, self.diffs[-1]).rename(folder / "latest.osm.pbf")
        expected = elements_in(pbf(home, folder / "now.osm.pbf"))
        assert elements_in(self.latest) == expected
        assert elements_in(applied(self.start, *self.diffs)) == expected
        assert elements_in(applied(self.start, osc(home, folder / "all.osc", 1))) == expected
        return expected


def test_an_extract_has_every_element_as_it_is_now_and_the_feeds_position(town):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    changed = [
        f"n1 v2 T{AWKWARD}={AWKWARD},empty= x-179.9999999 y-0.0000001",
        "n9007199254740 v1 x180 y90",
        "w2 v1 Nn77,n2",
        f"r1 v2 Mw1@{AWKWARD},n1@,r1@x",
        "r2 v1 Ttype=empty",
    ]
    town.apply(*changed, "n4 v2 dD")
    town.correct("n3 v1 x2 y5")
    out = pbf(publish(town.home), town.folder / "out.osm.pbf")
    lines = [changed[0], TOWN[1], "n3 v1 x2 y5", changed[1], TOWN[4], *changed[2:]]
    expected = elements_in(town.extract(*lines), versions=True)
    assert list(elements_in(out, versions=True).items()) == list(expected.items())
    assert header_of(out) == ("", "1", "2024-01-02T00:00:00Z")
    assert elements_in(
        applied(town.extract(*TOWN), osc(town.home, town.folder / "out.osc", 1))
    ) == elements_in(out)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("--class natural", "n1"),
        ("--class highway", "n2 n3 n4 n5 w1 w2 r1 r2"),
        ("--class route", "n2 n3 n4 n6 w1 r1 r3"),
        ("--bbox 3.5,-1,5,1 --class highway", "n4 n5 w2"),
        ("--bbox -0.5,0.5,0.5,1.5", "n1"),
        ("--bbox 50,50,51,51", ""),
    ],
)
def test_a_selection_has_all_that_it_refers_to(town, selection, expected):
    def set_up():
        town.configure(NO_PRODUCTS)
        town.load(*TOWN[:4], "n5 v1 x4 y0", "n6 v1 x9 y9", TOWN[4], "w2 v1 Thighway=path Nn2,n5", TOWN[5])
        town.apply(
            "w2 v2 Thighway=path Nn4,n5",
            "r2 v1 Trestriction=no_u_turn,type=restriction Mw1@from,n4@via,w2@to",
            "r3 v1 Troute=bus,type=route Mr1@,r3@,n6@stop,w1@,w99@",
        )
        publish(town.home)

    town.once("selections", set_up)
    out = pbf(town.home, town.folder / "out.osm.pbf", *selection.split())
    assert list(elements_in(out)) == expected.split()
    assert header_of(out) == ("", "", "2024-01-02T00:00:00Z")


def test_diffs_carry_reverts_quarantines_and_versions_that_go_back(town):
    town.configure(f'{NO_PRODUCTS}[[guards.watch]]\naction = "quarantine"\nclasses = ["natural"]')
    # osmium 1.15 drops a relation that comes right after a way with the same id.
    town.load(*TOWN[:5], route := TOWN[5].replace("r1", "r7"))
    follower, steward = Follower(town), town.pipeline
    start = elements_in(follower.start)
    follow = follower.follow
    town.apply("r7 v2 dD", "w1 v2 dD", "n2 v2 dD", "n3 v5 x7 y7", "n8 v3 Tshop=bakery x0 y0", "n1 v2 dD")
    assert list(follow()) == ["n1", "n3", "n4", "n8"]
    compact(town)
    steward.revert(sequence=1, **SIGNED)
    assert {name: each for name, each in follow().items() if name != "n8"} == start
    steward.accept(all=True, **SIGNED)
    town.apply("n4 v7 x8 y8", "n9 v1 x1 y1")
    town.apply("n9 v4 dD")
    follow()
    town.sequence = 0  # an older extract, for which the store forgets its deletes
    town.load(f"n1 v1 {PEAK} x0 y2", *TOWN[1:4], "n9 v1 x2 y2", TOWN[4], route)
    compact(town)
    assert follow()["n4"] == start["n4"]
    town.apply("n4 v2 x6 y6")
    assert follow()["n4"][1] == (60_000_000, 60_000_000)


def test_a_diff_deletes_what_a_regional_store_has_dropped(town):
    town.configure(f'region = "0,0,0.1,0.1"\nbuffer_km = 1\n{NO_PRODUCTS}')
    town.load("n1 v1 Tshop=bakery x0.05 y0.05", "n2 v3 Tshop=bakery x0.06 y0.05")
    follower = Follower(town)
    town.apply("n2 v4 Tshop=bakery x5 y5")
    follower.follow()
    compact(town)
    town.apply("n1 v2 Tshop=books x0.05 y0.05")
    assert list(follower.follow()) == ["n1"]
    town.load("n1 v2 Tshop=books x0.05 y0.05", "n2 v3 Tshop=bakery x0.06 y0.05")
    compact(town)
    assert list(follower.follow()) == ["n1", "n2"]


def test_a_diff_cannot_start_before_the_elements_were_recorded(town, export):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    town.apply("n2 v2 x5 y5")
    town.rows("UPDATE internal.store SET element_writes_after = 2")  # as an upgrade from format 1 leaves it
    said = export(publish(town.home), "osc", town.folder / "out.osc", "--since", 1, exit_code=3)
    assert "only since change set 2, not since 1" in said
    assert elements_in(osc(town.home, town.folder / "out.osc", 2)) == {}


def test_a_cursor_is_refused_after_a_restore(town, export):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    backup = town.pipeline.backup(town.folder / "backup").path
    town.correct("n2 v1 x5 y5")
    cursor = export(publish(town.home), "pbf", town.folder / "start.osm.pbf").split()[-1]
    since = "osc", town.folder / "out.osc", "--since", cursor
    town.correct("n3 v1 x6 y6")
    assert "1 changed element" in export(publish(town.home), *since)
    town.pipeline.restore(backup, force=True)
    town.correct("n4 v1 x7 y7")
    assert "restored from a backup" in export(publish(town.home), *since, exit_code=4)


def test_text_that_xml_cannot_carry_is_refused_until_it_is_mended(town, export):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    town.load("n1 v2 Tname=a%0b%b x0 y1", *TOWN[1:])
    said = export(publish(town.home), "osc", out := town.folder / "out.osc", "--since", 1, exit_code=3)
    assert "node/1 has a control character" in said
    town.pipeline.edit("node/1", set={"name": "a b"}, actor="steward")
    assert elements_in(osc(town.home, out, 1))["n1"][0] == {"name": "a b"}


@settings(max_examples=3)
@given(histories())
def test_whatever_the_edits_a_follower_has_the_map(tmp_path_factory, history):
    town = Town(tmp_path_factory.mktemp("town"))
    town.configure(NO_PRODUCTS)
    with small_limits(), patch.dict(in_file_order._AT_ONCE, {1: 7, 2: 3, 3: 2}):
        town.load(*history.start)
        follower = Follower(town)
        for lines, state in zip(history.diffs, history.states, strict=True):
            town.apply(*lines)
            assert follower.follow() == elements_in(town.extract(*state))
