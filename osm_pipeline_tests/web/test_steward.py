"""A steward's ways through the map. The tests share one store, one server and one page."""

import json
import re

import pytest
from playwright.sync_api import expect

from osm_pipeline import Pipeline
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.homes import advance, rows
from osm_pipeline_tests.web.browsing import (
    FOLLOW,
    drawn_at,
    go,
    job_config,
    position,
    search,
    watched_page,
    words_of,
)
from osm_pipeline_tests.web.serving import client_for, local_maplibre, served, text_of
from osm_pipeline_tests.web.village import VANDAL, village

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("map")]

DAGSTER = "http://127.0.0.1:3000"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return village(tmp_path_factory.mktemp("a village's folder"))


@pytest.fixture(scope="module")
def page(store, browser):
    local_maplibre()
    with served(store.home, DAGSTER) as url, watched_page(browser) as page:
        page.goto(url)
        position(page)
        yield page


def pan(page):
    before = page.url
    page.locator("#map canvas").press("ArrowRight")
    expect(page).not_to_have_url(before)
    return position(page)


def scroll_of(page):
    return page.locator("main").evaluate("(panel) => panel.scrollTop")


def same_place(place):
    """As far as a URL can say it."""
    return [pytest.approx(value, abs=error) for value, error in zip(place, (0.006, 1e-6, 1e-6), strict=True)]


def test_back_and_forward_restore_the_position_and_the_scroll_and_a_link_can_be_shared(page):
    go(page, "/change-sets/1")
    listed = pan(page)
    page.locator("#source summary").click()
    link = page.locator("#changes a").nth(30)
    link.scroll_into_view_if_needed()
    scrolled = scroll_of(page)
    link.click()
    opened, shared = position(page), page.url
    assert scrolled > 0 and opened != same_place(listed)

    page.go_back()
    expect(page.locator("#source")).to_have_attribute("open", "")
    assert (position(page), scroll_of(page)) == (same_place(listed), scrolled)
    page.go_forward()
    expect(page.locator(".timeline")).to_be_visible()
    assert (position(page), page.url) == (same_place(opened), shared)

    panned = pan(page)
    page.reload()
    assert position(page) == same_place(panned)


def test_next_keeps_the_view_and_so_does_a_step_in_time_from_a_chosen_place(page):
    go(page, "/change-sets/1")
    place = pan(page)
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pages")).to_contain_text("Page 2 of 2")
    expect(page.locator("#changes li").first).to_be_in_viewport()
    assert position(page) == same_place(place)
    page.get_by_role("link", name="Later").click()
    expect(page.locator("h1")).to_contain_text("Change set 2")
    assert position(page) == same_place(place)


def test_a_shape_opens_the_version_that_it_shows_and_the_url_keeps_the_position(page):
    place = go(page, "/change-sets/2")
    page.locator("#map").click(position=drawn_at(page, 1.003, 1.001, "points"))
    expect(page.locator(".timeline > [aria-current]")).to_contain_text(
        re.compile("Change set 2.*Second", re.S)
    )
    assert [*map(float, page.url.partition("#map=")[2].split("/"))] == same_place(place)


def test_refreshed_tiles_are_filled_and_the_reasons_are_plain(page):
    go(page, "/change-sets/2")
    expect(page.locator("main dl").first).to_contain_text("OSM update")
    expect(page.locator("#refreshes")).to_contain_text(
        "2 features that it uses changed, so what lies there was redone."
    )
    expect(page.locator("#osm-changesets")).to_contain_text("Renamed the bakery")
    drawn_at(page, 1.004, 1.0012, "tile-fills")
    page.locator("#tiles summary").click()
    page.get_by_role("link", name="Zoom 14").click()
    assert 12 < position(page)[0] < 14


@pytest.mark.parametrize(
    ("text", "where", "shown"),
    [
        ("Pic de l’Estanyó", "#found", "Pic de l'Estanyó"),
        ("estanyo PIC", "#found", "deleted"),
        ("Mont roig", "#found", "Mont-roig"),
        ("montroig", "#found", "Mont-roig"),
        ("second", "#found", "Third formerly Second"),
        ("tarn", "#found", "broken outline"),
        ("sequence 3", "h1", "Change set 4"),
        ("sequence 99", "main", "This store has no sequence with that number"),
        ("https://www.openstreetmap.org/changeset/73#map=1/2/3", "main", "Tidied the shore"),
        ("o’brien", "#mappers", VANDAL),
        ("shore tidied", "#comments", "OSM changeset 73"),
        ("3", "main", "Sequence 3, in change set 4 Change set 3 node/3 way/3"),
    ],
)
def test_search(page, text, where, shown):
    search(page, text)
    expect(page.locator(where)).to_contain_text(shown, use_inner_text=True)


def test_a_hashtag_leads_to_its_edits_and_the_search_box_follows_the_page(page):
    search(page, "#ShopWeek")
    page.locator("#hashtags a").click()
    expect(page.locator("#counts")).to_have_text("1 created 1 modified")
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("#ShopWeek")


def test_a_page_that_is_loading_says_so(page):
    waiting = []
    page.route("**/problems", lambda route: waiting.append(route), times=1)
    page.evaluate(FOLLOW, "/problems")
    while not waiting:
        page.wait_for_timeout(20)
    expect(page.get_by_role("progressbar")).to_be_visible()
    waiting[0].continue_()
    expect(page.locator("h1")).to_contain_text("Unbuildable features")
    expect(page.get_by_role("progressbar")).to_be_hidden()


def test_a_deleted_feature_shows_the_tags_that_it_lost(page):
    go(page, "/features/node/1")
    lost = page.locator(".timeline > .deleted tr.deleted th")
    expect(lost).to_have_text(["ele", "name", "natural"])
    go(page, "/features/node/6")
    expect(lost).to_have_text(["shop"])


@pytest.mark.parametrize(
    ("feature", "edit", "where", "breaks", "piece"),
    [
        (
            "relation/1",
            "way/2 had its nodes changed.*bob.*Tidied the shore",
            "way/2 ends at node/23",
            (1.006, 1.005),
            (1.007, 1.0045),
        ),
        ("way/1", "node/12 deleted.*OSM changeset 74", "stops at node/11", (1.001, 1.003), (1.0035, 1.003)),
        ("way/3", "way/3 had its nodes changed", "crosses itself", (1.0085, 1.0045), (1.009, 1.0045)),
    ],
)
def test_an_unbuildable_feature_shows_its_pieces_its_breaks_and_the_edit(
    page, feature, edit, where, breaks, piece
):
    go(page, f"/features/{feature}")
    expect(page.locator("#breakage")).to_contain_text(re.compile(f"Change set 4:\\s+{edit}", re.S))
    drawn_at(page, *piece, "lines")
    drawn_at(page, *breaks, "breaks")
    page.locator("#breaks li", has_text=where).get_by_role("link").click()
    assert position(page) == same_place([18, *breaks[::-1]])


def test_the_regions_outline_is_drawn(page):
    go(page, "/#map=13/1/1.02")
    drawn_at(page, 1.02, 1, "region")
    expect(page.locator("#legend .region")).to_be_visible()


def test_the_dates_show_the_net_changes_between_them(page):
    go(page, "/changes")
    page.get_by_label("From").fill("2024-01-02")
    page.get_by_label("To", exact=True).fill("2024-01-03")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#counts")).to_have_text("1 created 1 modified")  # the kiosk came and went
    expect(page.locator("#changes b")).to_have_text(["Third", "node/7"])
    for lon in (1.003, 1.0035):  # the bakery, before and after
        drawn_at(page, lon, 1.001, "points")


def test_the_net_changes_are_the_differences_between_two_states_of_the_table(store):
    client = client_for(store.home)
    differences = """
        SELECT osm_type || '/' || osm_id,
               CASE WHEN old.geom IS NULL THEN 'created'
                    WHEN new.geom IS NULL THEN 'deleted' ELSE 'modified' END
        FROM features_at_sequence({}) AS old
        FULL JOIN features_at_sequence({}) AS new USING (osm_type, osm_id)
        WHERE old.snapshot_key IS DISTINCT FROM new.snapshot_key
    """
    for first, last in ((1, 1), (2, 3), (1, 4)):
        text = client.get(f"/changes.csv?from=2024-01-0{first + 1}&to=2024-01-0{last + 1}").text
        listed = {tuple(line.split(",")[:2]) for line in text.splitlines()[1:]}
        assert listed == set(rows(store.home, differences.format(first - 1, last)))
    assert "No change set falls on these days" in text_of(
        client.get("/changes?from=2020-01-01&to=2024-01-01")
    )
    assert "Write from as in 2024-12-31" in text_of(client.get("/changes?from=yesterday"))


def test_a_case_shows_before_and_after(page):
    go(page, "/quarantine")
    expect(page.locator("#cases b")).to_have_text(["Column", "Obelisk"])
    page.locator("#map").click(position=drawn_at(page, 1.004, 1.001, "points"))
    expect(page.locator("#comparison")).to_contain_text(re.compile("shape.*−.*Obelisk.*\\+.*Spam", re.S))
    expect(page.locator("main q").first).to_have_text("<b>Improved</b>")
    go(page, "/quarantine/1")
    for lat in (1.001, 1.002):
        drawn_at(page, 1.004, lat, "points")
    go(page, "/quarantine/2")
    expect(page.locator("#comparison")).to_contain_text("The edit deletes it.")


def test_a_command_survives_the_shell_and_a_dagster_link_fits_its_job(page, store):
    go(page, "/quarantine/1")
    assert [job_config(store.home, link)["cases"] for link in page.locator("#commands a").all()] == [[1], [1]]
    page.get_by_role("link", name=VANDAL).click()
    expect(page.locator("#cases li")).to_have_count(2)
    page.get_by_text("Undo these edits").click()
    assert job_config(store.home, page.locator("#commands a").first) == {"mapper": VANDAL, "dry_run": True}
    *words, home = words_of(page.locator("pre").first)
    assert (words, home) == (["revert", f"--mapper={VANDAL}", "--dry-run"], f"--home={store.home.path}")
    would = json.loads(run(store.home, *words, "--json").stdout)
    assert "node/2" in [each["feature"] for each in would["features"]]


def test_every_view_fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 640})
    too_wide = "(parts) => parts.filter((each) => each.scrollWidth > each.clientWidth).map(String)"
    try:
        for path in (
            "/health",
            "/problems",
            "/changes",
            "/change-sets/5",
            "/features/relation/1",
            "/quarantine/1",
            "/findings",
        ):
            go(page, path)
            assert page.locator("html, main, nav").evaluate_all(too_wide) == [], path
    finally:
        page.set_viewport_size(size)


# These two change the store, so they come last.
def test_an_open_page_shows_a_hold_and_says_when_the_server_is_gone(page, store):
    go(page, "/health")
    bar = page.locator("#freshness")
    Pipeline(store.home.path).hold(actor="ann", note="Vandalism reported")
    expect(bar).to_contain_text("Updates are on hold, by ann")
    expect(page.locator("main .warn").first).to_contain_text("Vandalism reported")
    page.route("**/freshness", lambda route: route.abort(), times=1)
    expect(bar.locator(".offline")).to_be_visible()
    page.get_by_text("Go on with updates").click()
    run(store.home, *words_of(page.locator("pre"))[:-1])
    expect(page.locator("main")).not_to_contain_text("on hold")
    expect(bar).not_to_have_class("warn")


def test_an_open_page_moves_on_and_leaves_the_reader_in_place(page, store):
    go(page, "/features/node/3")
    place = pan(page)
    page.locator("main").evaluate("(panel) => panel.scrollTo(0, 60)")
    page.get_by_role("searchbox").fill("half a wo")
    expect(page.locator("#freshness")).to_contain_text(re.compile("Data of 2024-01-05.*sequence 4", re.S))
    store.announce("n3 v4 x1.0035 y1.001 Tshop=bakery,name=Fourth")
    advance(store.home)
    expect(page.locator("h1")).to_have_text("Fourth")
    expect(page.locator("#freshness")).to_contain_text(re.compile("Data of 2024-01-06.*sequence 5", re.S))
    expect(page.get_by_role("searchbox")).to_have_value("half a wo")
    assert (position(page), scroll_of(page)) == (same_place(place), 60)
