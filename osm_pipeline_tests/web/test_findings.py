"""The pages of the findings, on a town whose roads are cut off and mended. The tests share one page."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.homes import advance, publish, rows
from osm_pipeline_tests.stewardship.test_osm_changesets import xml
from osm_pipeline_tests.town import Town, square
from osm_pipeline_tests.web.browsing import drawn_at, go, job_config, position, watched_page, words_of
from osm_pipeline_tests.web.serving import HOSTILE, client_for, local_maplibre, opl, served, text_of
from osm_pipeline_tests.web.valley import edit

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("map-findings")]

_SETTINGS = """
presets = ["quality"]
neighbours.enabled = false
statistics.enabled = false

[products.unnamed_shop]
sql = "SELECT feature_key, 'It has no name.' AS detail FROM all_shop WHERE name IS NULL"
check = true
"""
_WEST, _WEST_NODES = square(20, 0.99, 0.97, 0.025)
_EAST, _EAST_NODES = square(30, 1.015, 0.98, 0.04)
_AREA = "Tboundary=administrative,admin_level=7,name="
_ELEMENTS = (
    *(f"n{n + 1} v1 x1.0{n} y0.99" for n in range(4)),
    *("n11 v1 x1.01 y0.991", "n12 v1 x1.01 y0.992", "n13 v1 x1.02 y0.991", "n14 v1 x1.02 y0.992"),
    *_WEST,
    *_EAST,
    *(f"n{100 + n} v1 x{1.03 + n / 10_000:.4f} y1 Tshop=tea" for n in range(55)),
    "w1 v1 Thighway=primary Nn1,n2,n3,n4",
    "w2 v1 Thighway=residential,name=Lane Nn2,n11,n12",
    f"w3 v1 Thighway=residential,name={opl('=' + HOSTILE)} Nn3,n13,n14",
    f"w4 v1 {_AREA}West {_WEST_NODES}",
    f"w5 v1 {_AREA}East {_EAST_NODES}",
)
# Sequence n is change set n + 1, on January n + 1.
_DIFFS = (
    edit("ann", 11, 1, "w2 v2 Thighway=residential,name=Lane Nn11,n12"),
    edit("bob", 12, 2, f"w3 v2 Thighway=residential,name={opl('=' + HOSTILE)} Nn13,n14"),
    edit("cat", 13, 3, "w2 v3 Thighway=residential,name=Lane Nn2,n11,n12"),
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    town = Town(tmp_path_factory.mktemp("roads"))
    town.configure(_SETTINGS)
    town.load(*_ELEMENTS)
    publish(town.home, refresh=True)
    for lines in _DIFFS:
        town.announce(*lines)
    advance(town.home)
    (dump := town.folder / "changesets.osm").write_bytes(xml((12, "<b>Tidied</b>"), (13, "Joined it again")))
    town.pipeline.changesets(dump)
    return town


@pytest.fixture(scope="module")
def page(store, browser):
    local_maplibre()
    with served(store.home, "http://127.0.0.1:3000") as url, watched_page(browser) as page:
        page.goto(url)
        position(page)
        yield page


def listed(page):
    position(page)
    return [" ".join(each.split()) for each in page.locator("#findings li").all_inner_texts()]


def id_of(store, way):
    sql = "SELECT max(finding_id) FROM quality_finding WHERE kind = 'road_island' AND feature_key = ?"
    return rows(store.home, sql, way * 10 + 2)[0][0]


def test_one_page_says_which_roads_were_cut_off_by_which_upload_and_whether_they_are_mended(page):
    for name in ("Findings", "road island", "last year"):
        page.get_by_role("link", name=name).first.click()
        position(page)
    cut, mended = listed(page)
    assert cut.startswith(f"={HOSTILE} new road island in East")
    assert cut.endswith("Found 2024-01-03 · OSM changeset 12 by bob <b>Tidied</b>")
    assert mended.startswith("Lane mended road island in West")
    assert mended.endswith("11 by ann Mended 2024-01-04 · OSM changeset 13 by cat Joined it again")
    page.locator("#map").click(position=drawn_at(page, 1.01, 0.9915, "lines"))
    expect(page.locator("#causes")).to_contain_text(re.compile("way/2 got other nodes.*ann", re.S))
    expect(page.locator("#mendings")).to_contain_text("Joined it again")
    expect(page.locator("pre")).to_have_count(0)


def test_the_filters_add_up_and_the_csv_has_what_the_pages_list(page, store):
    go(page, "/findings?kind=road_island")
    page.get_by_label("Area").fill("west")
    page.get_by_role("button", name="Show").click()
    assert [each.split()[0] for each in listed(page)] == ["Lane"]
    expect(page.locator("#statuses")).to_contain_text(re.compile(r"new 0\s+open 0\s+unknown 0\s+mended 1"))
    for query, count in {
        "status=new": 1,
        "from=2024-01-03": 1,
        "status=open": 50,
        "status=open&page=2": 5,
    }.items():
        go(page, f"/findings?{query}")
        assert len(listed(page)) == count, query
    client = client_for(store.home)
    table = [*csv.DictReader(io.StringIO(client.get("/findings.csv?kind=road_island").text.lstrip("\ufeff")))]
    assert [(row["name"], row["mapper"], row["mending_mapper"]) for row in table] == [
        (f"'={HOSTILE}", "bob", ""),
        ("Lane", "ann", "cat"),
    ]
    for query in ("kind=nope", "status=nope", "area=' OR 1=1", "from=soon", "feature=x"):
        assert client.get(f"/findings?{query}").status_code == 400, query
    assert client.get("/findings/9999").status_code == 404


def test_other_pages_show_their_own_findings(page):
    for path in (
        "/features/way/2",
        "/change-sets/2",
        "/change-sets/4",
        "/osm-changesets/13",
        "/edits?mapper=ann",
    ):
        go(page, path)
        assert [each.split()[:2] for each in listed(page)] == [["Lane", "mended"]], path
    page.get_by_role("link", name="All, on the map").click()
    expect(page.locator("main")).to_contain_text("Only those of the mapper ann")
    assert len(listed(page)) == 1


def test_without_checks_the_page_says_how_to_get_them(client):
    assert 'presets = ["quality"]' in text_of(client.get("/findings"))


# It changes the store, so it comes last.
def test_the_commands_dismiss_a_finding_and_revert_its_edit(page, store):
    def follow(fold):
        go(page, f"/findings/{id}")
        page.locator(f"#{fold}").evaluate("(fold) => fold.open = true")
        config = job_config(store.home, page.locator(f"#{fold} a").last)
        run(store.home, *words_of(page.locator(f"#{fold} pre").last)[:-1])
        return config

    id = id_of(store, 3)
    assert follow("dismissal")["findings"] == [id]
    expect(page.locator("#dismissed")).to_contain_text("by me")
    follow("dismissal")
    expect(page.locator("h1 .badge")).to_have_text(re.compile("new|open"))
    assert follow("commands")["osm_changeset"] == 12
    expect(page.locator("#mended")).to_contain_text("local correction")
