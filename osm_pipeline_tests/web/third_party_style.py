"""The manual's page, which draws the tileset `shortbread` in the style of @versatiles/style."""

import re
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from osm_pipeline_tests.browser import browser_page
from osm_pipeline_tests.needs import missing

_PAGE = re.search(r"(?s)```html\n(.*?)```", (Path(__file__).parents[2] / "docs" / "basemap.md").read_text())[
    1
]
_SHOW = """async ([center, zoom]) => {
    await map.jumpTo({ center, zoom }).once("idle");
    return map.queryRenderedFeatures().map((feature) => feature.sourceLayer);
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def basemap_page(map_url, width, height):
    packages = Path(__file__).parents[2] / "node_modules"
    if not (packages / "@versatiles" / "style").exists():
        missing("@versatiles/style (`npm install --no-package-lock`)")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=packages.parent)) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        try:
            with browser_page(width, height) as page:
                # The style's fonts and icons are not here, so MapLibre falls back on the browser's fonts.
                text = _PAGE.replace("http://127.0.0.1:3001", map_url).replace(
                    "urls: {", "urls: { base: location.origin,"
                )
                page.goto(f"http://localhost:{site.server_port}/none")
                page.set_content(text)
                page.wait_for_function("window.map?.loaded()", polling=100)
                yield page
        finally:
            site.shutdown()


def show(page, lon, lat, zoom):
    """Returns the layers of the tiles that are drawn there."""
    return set(page.evaluate(_SHOW, [[lon, lat], zoom]))
