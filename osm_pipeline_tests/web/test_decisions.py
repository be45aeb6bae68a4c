"""What the map shows once a steward has acted. The tests share one store, one server and one page."""

import json
import re

import pytest
from playwright.sync_api import expect

from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.homes import advance, rows
from osm_pipeline_tests.town import announce, day
from osm_pipeline_tests.web.browsing import drawn_at, go, position, search, watched_page, words_of
from osm_pipeline_tests.web.serving import local_maplibre, served
from osm_pipeline_tests.web.valley import STEWARD, edit, valley

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("map-decisions")]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return valley(tmp_path_factory.mktemp("valley"))


@pytest.fixture(scope="module")
def page(store, browser):
    local_maplibre()
    with served(store.home) as url, watched_page(browser) as page:
        page.goto(url)
        position(page)
        yield page


def text_in(page, selector):
    return " ".join(page.locator(selector).inner_text().split())


def would_revert(page, store):
    page.locator("#commands summary").click()
    words = words_of(page.locator("#commands pre").first)[:-1]
    return {each["feature"] for each in json.loads(run(store.home, *words, "--json").stdout)["features"]}


def test_a_closed_case_names_the_steward_and_keeps_its_name_its_place_and_both_sides(page, store):
    go(page, "/quarantine?closed=1")
    assert text_in(page, "#cases") == (
        "Baix case 2, accepted accepted by sam · deleted · edited by eve · sequence 3 "
        "Alt case 1, rejected rejected by sam · name: Alt → Spam; another shape · edited by eve · sequence 3"
    )
    page.locator("#map").click(position=drawn_at(page, 1.002, 1.001, "points"))
    expect(page.locator("h1")).to_contain_text("Baix")
    assert "The edit deletes it. − name Baix" in text_in(page, "#comparison")
    drawn_at(page, 1.002, 1.001, "points")
    go(page, "/quarantine/1")
    assert "changes its shape and its tags. − name Alt + name Spam" in text_in(page, "#comparison")
    expect(page.locator("#commands")).to_have_count(0)
    for lat in (1.001, 1.002):
        drawn_at(page, 1.001, lat, "points")
    assert "node/2 Baix (natural)\n" in run(store.home, "quarantine", "--closed").stdout


def test_a_case_says_when_accepting_it_would_take_the_feature_away(page, store):
    for case, why in ((3, "its outline is broken"), (4, "no class fits it")):
        go(page, f"/quarantine/{case}")
        assert re.search(f"The edit deletes the feature: .*{why}", text_in(page, "#comparison"))
    assert store.pipeline.quarantine()[1].change.startswith("deleted, as no class fits it")


def test_an_edit_that_was_undone_or_rejected_says_so_and_is_not_offered_again(page, store):
    for path, told in {
        "/osm-changesets/11": "The edit was undone by sam in change set 7",
        "/osm-changesets/14": "The edit was rejected by sam in change set 5",
        "/features/node/4?change_set=2": "This change was undone by sam in change set 7",
    }.items():
        go(page, path)
        assert told in text_in(page, ".undone"), path
        expect(page.locator("#commands")).to_have_count(0)
    go(page, "/features/node/1")
    assert "rejected by sam" in text_in(page, "#cases")
    for path in ("/edits?mapper=ann", "/change-sets/2"):
        go(page, path)
        assert "1 of the 2 edits was undone by sam" in text_in(page, ".undone")
        expect(page.locator("#changes li", has_text="undone")).to_contain_text("node/4")
        expect(page.locator("#osm-changesets li", has_text="undone")).to_contain_text("changeset 11")
        expect(page.locator("#commands summary")).to_have_text("Undo the rest")
    assert would_revert(page, store) == {"node/5"}


def test_a_version_that_a_boundary_caused_leads_to_the_boundarys_change(page, store):
    go(page, "/features/node/6")
    expect(page.locator("#commands")).to_have_count(0)
    page.locator(".boundary a").click()
    expect(page.locator("h1")).to_have_text("Encamp")
    assert {"relation/1", "node/6"} <= would_revert(page, store)


def test_a_change_falls_on_the_day_of_its_edit_or_its_correction(page, store):
    [(corrected,)] = rows(store.home, "SELECT applied_at::DATE FROM change_set WHERE change_set_id = 7")
    for date, names in {"2024-01-03": ["Spam"], "2024-01-04": ["Tassa"], "2024-01-08": []}.items():
        go(page, f"/changes?from={date}&to={date}")
        expect(page.locator("#changes b")).to_have_text(names)
    go(page, f"/changes?from={corrected}&to={corrected}")
    expect(page.locator("#changes li", has_text="node/4")).to_contain_text("Forn")
    go(page, "/changes?from=2024-01-17&to=2024-01-17")
    expect(page.locator("#changes b")).to_have_text(["Baix"])  # accepted later
    expect(page.locator("#cases li")).to_have_count(4)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("CG-1", ["way/1", "way/2"]),
        ("N 22", ["way/1"]),
        ("forn", ["node/4", "node/7"]),
        ("Forn, Encamp", ["node/4"]),
        ("soldeu forn", ["node/7"]),
        ("cg10 encamp", ["way/2"]),
    ],
)
def test_search_finds_road_numbers_and_a_name_with_its_town(page, text, found):
    search(page, text)
    assert re.findall(r"\w+/\d+", text_in(page, "#found")) == found


def test_a_short_id_that_is_no_road_number_opens_its_element(page):
    search(page, "n 5")
    expect(page.locator("h1")).to_have_text("Tassa")


def test_a_command_can_be_copied_by_keyboard(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    go(page, "/quarantine/3")
    page.locator("#commands summary").focus()
    for keys, verb in ((("Tab", "Enter"), "reject"), (("Tab", "Tab", "Tab", "Control+c"), "accept")):
        for key in keys:
            page.keyboard.press(key)
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == page.locator("pre", has_text=f"{verb} 3").text_content()


def test_an_outline_without_ways_lists_its_members(page):
    go(page, "/features/relation/3")
    assert "None of its members is a way" in text_in(page, "#breakage")
    assert "relation/1 · Encamp · as subarea node/99 ↗ · not in the store" in text_in(page, "#unused")


# These change the store, so they come last.
def test_new_data_leaves_the_dates_that_are_being_typed(page, store):
    go(page, "/changes?from=2024-01-01&to=2024-02-28")
    page.get_by_label("From").fill("2024-01-05")
    page.get_by_label("To", exact=True).press("Backspace")
    page.locator("h1").click()
    announce(store.feed, 4, edit("dan", 16, 27, "n5 v3 x1.005 y1.001 Tshop=tea,name=Nova"), day(28))
    advance(store.home)
    expect(page.locator("#changes")).to_contain_text("Nova")
    expect(page.get_by_label("From")).to_have_value("2024-01-05")
    page.get_by_label("To", exact=True).press("3")  # the day and the year are still there
    expect(page.get_by_label("To", exact=True)).to_have_value("2024-03-28")


def test_an_accepted_edit_of_a_part_still_shows_what_it_did(page, store):
    store.pipeline.accept(3, **STEWARD)
    go(page, "/quarantine/3")
    assert "its outline is broken" in text_in(page, "#comparison")
    assert "Edited by eve OSM changeset 15" in text_in(page, "main dl")
    drawn_at(page, 1.0015, 1.006, "old-lines")


def test_no_revert_is_offered_for_what_a_later_edit_replaced_and_one_is_after_a_withdrawal(page, store):
    store.pipeline.withdraw(7, **STEWARD)
    go(page, "/osm-changesets/12")
    assert "later edits have replaced it" in text_in(page, "main")
    expect(page.locator("#commands")).to_have_count(0)
    go(page, "/osm-changesets/11")
    expect(page.locator(".undone")).to_have_count(0)
    assert would_revert(page, store) == {"node/4"}
