"""Runs refreshes, and reads the products back without the code that wrote them."""

import gzip
import math
import re
import sqlite3
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import mapbox_vector_tile

from osm_pipeline import Pipeline
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.town import square

Difference = namedtuple("Difference", "product count detail")
GUIDE = Path(__file__).resolve().parents[2] / "docs" / "products.md"
DOCUMENTED_PRODUCTS = "\n".join(
    re.findall(r"```toml\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
)
NO_TILES = "[tiles]\nenabled = false\n"
ONLY_TILES = "[sea]\nenabled = false\n[neighbours]\nenabled = false\n[statistics]\nenabled = false\n[tiles]\n"


def polygon(number, tags, west, south, size):
    """A square, as way `number` with nodes from `10 * number`."""
    nodes, ring = square(10 * number, west, south, size)
    return [*nodes, f"w{number} v1 T{tags} {ring}"]


def in_order(*lines):
    """As an extract has them."""
    return sorted(lines, key=lambda line: ("nwr".index(line[0]), int(line.split()[0][1:])))


def refreshed(town, progress=None, **options):
    """The results by product, failed or not."""
    written = Pipeline(town.home.path, progress=progress).refresh(no_publish=True, **options)
    return {result.product: result for result in written.refreshed}


def checked(town, **options):
    """Refreshes, and insists that every product then equals its full rebuild."""
    results = refreshed(town, **options)
    assert [result.error for result in results.values() if result.error] == []
    with open_store(town.home) as store:
        states = ProductStates(store)
        assert (states.lagging(), states.differences()) == ([], {})
    return results


def differences(town):
    with open_store(town.home) as store:
        return {name: Difference(name, *found) for name, found in ProductStates(store).differences().items()}


def scopes(results):
    return {product: result.scope for product, result in results.items()}


def in_tile_file(home, sql, *parameters):
    with closing(sqlite3.connect(home.tiles_file)) as file, file:
        return file.execute(sql, parameters).fetchall()


def tiles_in(home):
    """Each tile's bytes by z, x and y from the north."""
    return {(z, x, 2**z - 1 - row): data for z, x, row, data in in_tile_file(home, "SELECT * FROM tiles")}


def tileset_in(home, name):
    with closing(sqlite3.connect(home.path / f"{name}.mbtiles")) as file:
        return {(z, x, 2**z - 1 - row): data for z, x, row, data in file.execute("SELECT * FROM tiles")}


def decoded(data):
    """A tile's features by layer, as an independent decoder sees them."""
    layers = mapbox_vector_tile.decode(gzip.decompress(data), default_options={"y_coord_down": True})
    assert {(layer["version"], layer["extent"]) for layer in layers.values()} == {(2, 4096)}
    return {name: layer["features"] for name, layer in layers.items()}


def position(lon, lat, zoom):
    """In tiles from the north-west corner."""
    north = math.log(math.tan(math.pi / 4 + math.radians(lat) / 2))
    return (lon + 180) / 360 * 2**zoom, (1 - north / math.pi) / 2 * 2**zoom


def tile_at(lon, lat, zoom=14):
    return (zoom, *map(int, position(lon, lat, zoom)))
