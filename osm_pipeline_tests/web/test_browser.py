"""The page in headless Chromium."""

import re
import shutil
import subprocess
import threading

import pytest
from playwright.sync_api import expect

from osm_pipeline.store.state_file import read_state
from osm_pipeline.web import maplibre
from osm_pipeline_tests.export.homes import advance, loaded, publish, rows
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.web.browsing import drawn_at, watched_page
from osm_pipeline_tests.web.serving import HOSTILE, command, local_maplibre, opl, served

pytestmark = pytest.mark.slow

RESHAPED_BUILDING = """
    SELECT osm_id, point_lon, point_lat, change_set_id, mapper
    FROM feature_change JOIN fact_feature USING (feature_key)
    JOIN feature_change_cause USING (change_set_id, feature_key)
    WHERE class_key = 'building' AND osm_type = 'way' AND list_contains(changed_columns, 'geom')
    ORDER BY ALL LIMIT 1
"""


def wait_for_a_newer_copy(page):
    panel = page.locator("main")
    expect(panel).not_to_have_attribute("data-revision", panel.get_attribute("data-revision"))


def test_a_changed_building_in_andorra_tells_its_history_while_diffs_are_applied(tmp_path, browser):
    local_maplibre()
    feed = shutil.copytree(shared("andorra/updates"), tmp_path / "feed", copy_function=shutil.copyfile)
    feed.chmod(0o755)
    home = loaded(tmp_path, shared("andorra/before.osm.pbf"), feed)
    advance(home, 6)
    [(way, lon, lat, change_set, mapper)] = rows(home, RESHAPED_BUILDING)
    home.settings_file.write_text("[feed]\npoll_seconds = 0.2")

    def release(sequence):
        shutil.copyfile(feed / f"000/000/{sequence:03}.state.txt", feed / "next")
        (feed / "next").replace(feed / "state.txt")

    def release_in_step(stop):
        """Keeps the feed one diff ahead, so that the pipeline always has one to apply."""
        while not stop.wait(0.05):
            release(min(read_state(home).position.sequence + 1, 52))

    release(6)
    stop = threading.Event()
    releasing = threading.Thread(target=release_in_step, args=[stop])
    with served(home) as url, watched_page(browser) as page:
        page.goto(f"{url}/#map=18/{lat}/{lon}")
        drawn_at(page, lon, lat, "building/area")
        with subprocess.Popen(command(home, "update", "--follow")) as pipeline:
            try:
                releasing.start()
                wait_for_a_newer_copy(page)
                page.locator("#map").click(position=drawn_at(page, lon, lat, "building/area"))
                expect(page).to_have_url(re.compile(f"/features/way/{way}#map=18/"))
                version = page.locator(".timeline > li", has_text=f"Change set {change_set} ")
                expect(version).to_contain_text(re.compile(f"modified.*OSM update.*Geometry.*{mapper}", re.S))
                expect(page.locator(".timeline > li").last).to_contain_text("first load")
                expect(page.locator("#legend .old")).to_be_visible()
                drawn_at(page, lon, lat, "areas")

                wait_for_a_newer_copy(page)
                assert pipeline.poll() is None
                version.get_by_role("link", name=f"Change set {change_set}").click()
                expect(page.locator("#refreshes")).to_contain_text("vector_tiles")
                page.go_back()
                expect(version).to_be_visible()
            finally:
                stop.set()
                releasing.join()
                pipeline.terminate()
    assert read_state(home).published_sequence > 7


def test_a_waiting_page_fills_in_and_hostile_names_and_huge_ids_survive_a_click(town, browser):
    local_maplibre()
    huge = 2**53 - 1
    with served(town.home) as url, watched_page(browser) as page:
        page.goto(url)
        expect(page.locator("h1")).to_have_text("Waiting for data")
        town.load(*(f"n{id} v1 x1 y1 Tshop=yes,name={opl(HOSTILE)}" for id in (huge - 1, huge)))
        publish(town.home, refresh=True)
        expect(page.locator("h1")).to_have_text("Overview")
        page.locator("#map").click(position=drawn_at(page, 1, 1, "shop/point"))
        expect(page.locator("h1")).to_have_text(HOSTILE)
        other = page.locator("#also-here a")
        expect(other).to_have_text(HOSTILE)
        paths = {re.search("/features/[^#]*", each)[0] for each in (page.url, other.get_attribute("href"))}
        assert paths == {f"/features/node/{huge}", f"/features/node/{huge - 1}"}

        for id, lon in ((5, 1.0006), (6, 1.0003)):  # the first widens the tiles' bounds, the second does not
            town.apply(f"n{id} v1 x{lon} y1 Tshop=yes")
            publish(town.home, refresh=True)
            drawn_at(page, lon, 1, "shop/point")


@pytest.mark.parametrize("altered", [None, "worker"])
def test_the_cdn_copy_runs_only_if_its_hash_is_right(sample, tmp_path, monkeypatch, browser, altered):
    folder = local_maplibre()
    monkeypatch.delenv(maplibre.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr(maplibre, "_IN_CHECKOUT", tmp_path)

    def stand_in_for_the_cdn(route):
        name = route.request.url.rpartition("/")[2]
        body = (folder / name).read_bytes() + (b" " if name == maplibre.FILES.get(altered) else b"")
        kind = "text/css" if name.endswith(".css") else "text/javascript"
        route.fulfill(body=body, content_type=kind, headers={"access-control-allow-origin": "*"})

    with served(sample) as url, watched_page(browser) as page:
        page.route(f"{maplibre.CDN_ROOT}/*", stand_in_for_the_cdn)
        page.goto(url)
        page.get_by_role("searchbox").fill("crust")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Crust & Crumb").click()
        expect(page.locator(".timeline")).to_contain_text("Corner Bakery")
        if altered:
            expect(page.locator("#no-map")).to_be_visible()
        else:
            [place] = rows(sample, "SELECT west, south FROM fact_feature WHERE name LIKE 'Crust%'")
            drawn_at(page, *place, "shop/point")
            expect(page.locator(".maplibregl-ctrl-attrib")).to_contain_text("OpenStreetMap")
