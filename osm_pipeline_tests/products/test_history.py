"""Products with history, and checks of the user's own."""

import json

import pytest

from osm_pipeline import PipelineError
from osm_pipeline.alerts.events import KINDS
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.clock import clock_off_by
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import checked, refreshed
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, by
from osm_pipeline_tests.stewardship.traces import NAME, SECRET, traces
from osm_pipeline_tests.web.serving import client_for

RIVERSIDE = f"""{NO_PRODUCTS}
[products.riverside]
history = true
key = "feature_key"
sql = "SELECT DISTINCT left_key AS feature_key FROM nearby('all_shop', 'all_waterway', 100)"
"""
NAMELESS = f"""{NO_PRODUCTS}
[products.nameless]
check = true
sql = "SELECT feature_key, 'It sells ' || subclass AS detail FROM all_shop WHERE name IS NULL"
"""
SHOPS = "n1 v1 Tshop=tea,name=Cha x0 y0", "n2 v1 Tshop=wine,name=Vin x1 y0", "n3 v1 Tshop=hats x2 y0"
RIVER = "n8 v1 x0.01 y-1", "n9 v1 x0.01 y1", "w1 v1 Twaterway=river Nn8,n9"
STAYS = "SELECT feature_key, came_from, came_in, went_from, went_in FROM product_history ORDER BY row_id"
CAUSES = """
    SELECT row_id, event, cause_type || '/' || cause_id, osm_changeset, mapper
    FROM product_history_cause ORDER BY row_id, event, rank
"""


def started(town, settings):
    town.configure(settings)
    town.load(*SHOPS, *RIVER)
    town.once(settings, lambda: checked(town) and None)
    return town


def move_the_river(mapper, changeset, version, lon):
    return by(mapper, changeset, f"n8 v{version} x{lon} y-1", f"n9 v{version} x{lon} y1")


def test_a_catch_up_gives_each_row_its_own_diff_and_the_edit_of_another_feature(town):
    started(town, RIVERSIDE)
    town.announce(*move_the_river("ann", 11, 2, 0), *by("bob", 12, "n2 v2 Tshop=wine x1 y0.001"))
    town.announce()
    town.announce(*move_the_river("cat", 13, 3, 2))
    town.pipeline.update(no_publish=True)
    assert town.rows(STAYS) == [(11, 2, 2, 4, 4), (31, 4, 4, None, None)]
    assert [(row, event, *who) for row, event, _, *who in town.rows(CAUSES)] == [
        (1, "came", 11, "ann"),
        (1, "went", 13, "cat"),
        (2, "came", 13, "cat"),
    ]


def test_a_late_refresh_gives_the_range_without_the_empty_diffs_at_its_ends(town):
    started(town, RIVERSIDE)
    town.apply()
    town.apply(*move_the_river("ann", 11, 2, 0))
    town.apply(*by("bob", 12, "n2 v2 Tshop=wine x1 y0.001"))
    town.apply()
    checked(town)
    assert town.rows(STAYS) == [(11, 3, 4, None, None)]
    assert town.rows("SELECT change_set_id, mapper FROM product_history_cause") == [(3, "ann")]


def test_groups_have_history_through_a_product_and_through_a_full_rebuild(town):
    settings = f"""{NO_PRODUCTS}
        [products]
        shop.sql = "SELECT feature_key, subclass FROM all_shop"
        kind.sql = "SELECT subclass, count(*) AS n FROM all_shop GROUP BY 1"
        kind.key = "subclass"
        kind.history = true
        first = {{ sql = "FROM shop ORDER BY subclass LIMIT 1", history = true, key = "feature_key" }}
        told.sql = "SELECT count(*) AS stays FROM product_history"
    """
    started(town, settings)
    town.apply(*by("ann", 11, "n4 v1 Tshop=art x3 y0"), *by("bob", 12, "n5 v1 Tshop=tea x4 y0"))
    checked(town)
    sql = """SELECT product, content, event, mapper
             FROM product_history JOIN product_history_cause USING (row_id)
             WHERE rank = 1 AND event = 'came' ORDER BY ALL"""
    assert town.rows(sql) == [
        ("first", '{"feature_key":41,"subclass":"art"}', "came", "ann"),
        ("kind", '{"subclass":"art","n":1}', "came", "ann"),
    ]
    assert town.rows('SELECT came_in FROM product_history WHERE content LIKE \'%tea","n":2%\'') == [(1,)]
    assert town.rows("FROM told") == [(6,)]


def test_a_repeated_key_fails_the_product_and_leaves_its_history(town):
    sql = "SELECT feature_key, subclass FROM all_shop"
    started(town, f'{NO_PRODUCTS}products.kind = {{ sql = "{sql}", history = true, key = "subclass" }}')
    before = town.rows(STAYS)
    town.apply("n4 v1 Tshop=tea x3 y0")
    assert "several rows have the key" in (error := refreshed(town)["kind"].error) and "tea" in error
    assert town.rows(STAYS) == before


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ("history = true", "needs a `key`"),
        ('key = "a"', "no use without `history"),
        ("inside_only = true", "no use without `check"),
        ('same_fault = "a"', "no use without `check"),
        ('keep_open = "own.py:own"', "no use without `check"),
        ('check = true\nkeep_open = "own.py"', "`keep_open` is written as"),
    ],
)
def test_settings_that_make_no_sense_are_refused(town, given, fault):
    town.configure(f'[products.own]\nsql = "SELECT 1 AS a"\n{given}')
    with pytest.raises(PipelineError, match=fault):
        town.load(*SHOPS)


def test_a_check_is_one_query_and_its_findings_are_listed_and_dismissed(town):
    started(town, NAMELESS)
    town.announce(*by("ann", 11, "n1 v2 Tshop=tea x0 y0"))
    town.pipeline.update()
    new, old = town.pipeline.findings()
    assert (new.status, new.feature, new.detail, new.lon, new.causes[0].mapper) == (
        "new",
        "node/1",
        "It sells tea",
        0,
        "ann",
    )
    assert (old.status, old.found_from, old.causes) == ("open", None, [])
    said = run(town.home, "findings", "--since", "2024-01-02").output
    assert "revert --osm-changeset 11" in said and "node/3" not in said
    assert json.loads(run(town.home, "findings", "--until", "2023-12-31", "--json").output) == []
    assert "There is no check 'typo'" in run(town.home, "findings", "--kind", "typo", code=2).output

    run(town.home, "dismiss", new.finding_id, "--actor", "steward", "--note", "A kiosk")
    assert "dismissed by steward: A kiosk" in run(town.home, "findings", "--status", "dismissed").output
    with pytest.raises(PipelineError, match="is dismissed"):
        town.pipeline.dismiss([old.finding_id, new.finding_id], actor="steward")
    # It lasts through a change of the row and of the query, which drops what it no longer finds.
    town.configure(NAMELESS.replace("IS NULL", "IS NULL AND subclass <> 'hats'"))
    town.announce("n1 v3 Tshop=coffee x0 y0")
    town.pipeline.update()
    assert [(each.status, each.detail) for each in town.pipeline.findings()] == [
        ("dismissed", "It sells coffee")
    ]
    town.pipeline.dismiss(new.finding_id, undo=True, actor="steward", no_publish=True)
    assert town.rows("SELECT status, mapper FROM quality_finding") == [("new", "ann")]


def test_a_finding_moves_with_its_feature_and_a_lagging_check_says_so(town):
    started(town, NAMELESS)
    town.announce("n3 v2 Tshop=hats x5 y0")
    town.pipeline.update(no_refresh=True)
    assert "the check nameless is behind" in run(town.home, "findings").stderr
    checked(town)
    assert town.rows("SELECT lon, found_in FROM quality_finding") == [(5, 1)]


def test_a_check_of_ones_own_tells_another_key_from_another_fault(town):
    started(town, NAMELESS)
    town.apply(*by("ann", 11, "n3 v2 dD", "n4 v1 Tshop=hats x2.00002 y0"))
    checked(town)
    sql = "SELECT finding_id, feature_key, status, mapper FROM quality_row ORDER BY 1"
    assert town.rows(sql) == [(1, 41, "open", None)]
    town.apply(*by("bob", 12, "n4 v2 Tshop=hats,name=Hut x2.00002 y0", "n5 v1 Tshop=caps x2.00003 y0"))
    checked(town)
    assert town.rows(sql) == [(1, 41, "mended", None), (2, 51, "new", "bob")]
    town.configure(f'{NAMELESS}same_fault = "typo"')
    town.apply("n6 v1 Tshop=tea x3 y0")
    assert "products.nameless.same_fault" in refreshed(town)["nameless"].error


@pytest.mark.slow
def test_rows_at_the_edge_and_parts_of_old_faults_are_shown_but_raise_no_alert(town):
    sql = "SELECT feature_key FROM all_waterway WHERE name IS NULL"
    town.configure(f'{NO_PRODUCTS}products.nameless = {{ check = true, inside_only = true, sql = "{sql}" }}')
    town.load("n8 v1 x0.8 y0", "n9 v1 x0.9 y0", "w1 v1 Twaterway=river Nn8,n9")
    checked(town)  # so that its finding is one before the region cuts it
    extract = town.extract(*(f"n{n} v1 x0.{n} y0" for n in range(1, 10)), "w1 v1 Twaterway=river Nn8,n9")
    town.pipeline.load(extract, feed=town.feed, region="0,-1,0.85,1")
    town.announce(*by("ann", 11, "n21 v1 x0.1 y0.1", "n22 v1 x0.2 y0.1", "n23 v1 x0.3 y0.1",
                      "w2 v1 Twaterway=river Nn21,n22,n23"))  # fmt: skip
    town.announce(*by("bob", 12, "w2 v2 Twaterway=river Nn21,n22", "w3 v1 Twaterway=river Nn22,n23"))
    town.announce(*by("cat", 13, "n24 v1 x0.86 y0.1", "w4 v1 Twaterway=river Nn23,n24"))
    town.announce(*by("dan", 14, "w2 v3 Twaterway=river Nn21,n22,n23", "w3 v2 dD"))
    town.pipeline.update()
    with open_store(town.home) as store:
        total, events = KINDS["findings"].between(store, 0, 99)
    assert (total, [(each["feature"], each["mappers"]) for each in events]) == (1, [("way/2", ["ann"])])
    said = run(town.home, "findings", "--limit", "1").output
    assert "2 findings: 1 new, 1 unknown." in said and "edge of the data: 1 row" in said
    assert "way/4" not in said
    assert "may have been mended there" in run(town.home, "findings", "--status", "unknown").output
    said = run(town.home, "findings", "--status", "at_edge", "--status", "merged").output
    assert "way/4" in said and "goes on in finding 2" in said and "way/1" not in said
    with pytest.raises(PipelineError, match="is at_edge"):
        town.pipeline.dismiss(4, actor="steward")
    client = client_for(town.home)
    assert "/findings/4" not in (page := client.get("/findings").text) and "status=at_edge" in page
    assert "/findings/4" in client.get("/findings?status=at_edge").text
    assert "where the data may end" in client.get("/findings/4").text
    assert "/findings/2" in client.get("/findings/3").text
    assert "/findings/1" in page and "may have been mended there" in client.get("/findings/1").text
    town.pipeline.dismiss(1, actor="steward")

    town.announce(*by("eve", 15, "n24 v2 x0.84 y0.1"))
    town.pipeline.update()
    assert town.rows("SELECT finding_id, status FROM quality_row WHERE feature_key = 42") == [(5, "new")]


@pytest.mark.parametrize(
    "meanwhile", ["switched off", "edited", pytest.param("a removal", marks=pytest.mark.slow)]
)
def test_a_rebuild_of_a_lagging_check_keeps_what_was_mended(town, meanwhile):
    started(town, NAMELESS)
    if meanwhile == "switched off":
        town.configure(NAMELESS + "enabled = false")
        town.pipeline.refresh(no_publish=True)
    town.apply(*by("ann", 11, "n3 v2 Tshop=hats,name=Hut x2 y0"), *by("bob", 12, "n1 v2 Tshop=tea x0 y0"))
    town.configure(NAMELESS.replace("sells", "has") if meanwhile == "edited" else NAMELESS)
    if meanwhile == "a removal":
        town.pipeline.forget(mapper="bob", actor="steward")
    checked(town)
    sql = "SELECT feature_key, status, osm_changeset, mending_osm_changeset FROM quality_finding ORDER BY 1"
    newer = (11, "open", None, None) if meanwhile == "edited" else (11, "new", 12, None)
    assert town.rows(sql) == [newer, (31, "mended", None, 11)]


def test_retention_empties_the_rows_that_have_gone(town):
    started(town, f"history.keep_days = 1\n{NAMELESS}")
    town.apply("n3 v2 Tshop=hats,name=Hut x2 y0", "n1 v2 Tshop=tea x0 y0")
    checked(town)
    with clock_off_by(3):
        town.pipeline.prune(no_publish=True)
    sql = "SELECT feature_key, status, detail, geom NOT NULL FROM quality_finding ORDER BY 1"
    assert town.rows(sql) == [(11, "new", "It sells tea", True), (31, "mended", None, False)]


@pytest.mark.slow
def test_removals_reach_the_history(town):
    started(town, NAMELESS)
    town.announce(*by(NAME, 11, f"n1 v2 Tshop={SECRET} x0 y0"))
    town.announce(*by("bob", 12, "n1 v3 Tshop=tea,name=Cha x0 y0"))
    town.pipeline.update()
    assert "osm.duckdb:product_row" in traces(town.home, SECRET)
    town.pipeline.redact("node/1", version=2, actor="steward")
    town.pipeline.forget(mapper=NAME, actor="steward")
    assert traces(town.home, SECRET, NAME) == set()
    found = [(each.status, each.detail, each.found_in) for each in town.pipeline.findings()]
    assert found == [("mended", None, 2), ("open", "It sells hats", 1)]
