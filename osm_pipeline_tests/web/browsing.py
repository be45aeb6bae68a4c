"""What the tests in a browser ask of the page and its map."""

import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from osm_pipeline_tests.browser import new_page

expect.set_options(timeout=120_000)

FOLLOW = """(href) => {
    const link = Object.assign(document.createElement("a"), { href });
    document.body.append(link);
    link.click();
    link.remove();
}"""
_DRAWN_AT = """([place, layer]) => {
    const { map } = document.getElementById("map");
    if (!map?.getLayer(layer) || map.isMoving()) return null;
    const { x, y } = map.project(place);
    return map.queryRenderedFeatures([x, y], { layers: [layer] }).length && { x, y };
}"""
_AT_REST = """() => {
    const { map } = document.getElementById("map");
    if (!map?.getSource("overlay") || map.isMoving()) return null;
    if (!document.getElementById("loading").hidden) return null;
    return location.hash && [map.getZoom(), map.getCenter().lat, map.getCenter().lng];
}"""


@contextmanager
def watched_page(browser):
    """Fails on any script error, dialog or breach of the page's policy. It is small, as WebGL is emulated."""
    faults = []
    with new_page(browser, 860, 520) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.emulate_media(reduced_motion="reduce")  # MapLibre then jumps where it would fly
        yield page
    assert faults == []


def drawn_at(page, lon, lat, layer):
    """Waits until the layer has something there, and returns the pixel."""
    return page.wait_for_function(_DRAWN_AT, arg=[[lon, lat], layer], polling=100).json_value()


def position(page):
    """The map's zoom, latitude and longitude, once it rests."""
    return page.wait_for_function(_AT_REST, polling=100).json_value()


def go(page, path):
    """As a link would, which saves starting the map again."""
    page.evaluate(FOLLOW, path)
    return position(page)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")
    position(page)


def words_of(command):
    """What a real shell makes of it."""
    script = f'whoami() {{ echo me; }}; printf "%s\\0" {command.inner_text()}'
    printed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    return printed.split("\0")[1:-1]


def job_config(home, link):
    """That of a link to Dagster's launchpad, once its job has accepted it."""
    import dagster as dg
    import yaml

    from osm_pipeline import build_definitions

    url = urlsplit(link.get_attribute("href"))
    config = yaml.safe_load(parse_qs(url.query)["config"][0].replace('actor: ""', "actor: me"))
    dg.validate_run_config(build_definitions(home.path).resolve_job_def(url.path.split("/")[2]), config)
    return next(iter(config["ops"].values()))["config"]
