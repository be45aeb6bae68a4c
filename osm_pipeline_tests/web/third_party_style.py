"""A page of someone else's, which draws the tileset `shortbread` in the style of @versatiles/style."""

from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from osm_pipeline_tests.browser import browser_page
from osm_pipeline_tests.needs import missing
from osm_pipeline_tests.web.serving import local_maplibre

_START = """async (tiles) => {
    const maplibre = await import("/maplibre-gl/dist/maplibre-gl.mjs");
    const { osm } = await import("/@versatiles/style/dist/index.js");
    // The style's fonts and icons are not here, so MapLibre falls back on the browser's fonts.
    const style = await osm({ urls: { base: location.origin, osm: await (await fetch(tiles)).json() } });
    document.body.innerHTML = "";
    document.body.style = "margin: 0; height: 100vh; overflow: hidden";
    window.map = new maplibre.Map({ container: document.body, style, fadeDuration: 0 });
    await map.once("load");
}"""
_SHOW = """async ([center, zoom]) => {
    await map.jumpTo({ center, zoom }).once("idle");
    return map.queryRenderedFeatures().map((feature) => feature.sourceLayer);
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def basemap_page(map_url, width, height):
    packages = local_maplibre().parents[1]
    if not (packages / "@versatiles" / "style").exists():
        missing("@versatiles/style (`npm install --no-package-lock`)")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=packages)) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        try:
            with browser_page(width, height) as page:
                page.goto(f"http://localhost:{site.server_port}/")
                page.add_style_tag(url="/maplibre-gl/dist/maplibre-gl.css")
                page.evaluate(_START, f"{map_url}/tilesets/shortbread/tiles.json")
                yield page
        finally:
            site.shutdown()


def show(page, lon, lat, zoom):
    """Returns the layers of the tiles that are drawn there."""
    return set(page.evaluate(_SHOW, [[lon, lat], zoom]))
