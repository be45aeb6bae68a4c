"""The preset `shortbread`, against its specification and on real data."""

import osmium
import pytest
import shapely

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline_tests.browser import chromium
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import (
    checked,
    decoded,
    in_order,
    polygon,
    position,
    refreshed,
    tile_at,
    tileset_in,
)
from osm_pipeline_tests.web.browsing import drawn_at, watched_page
from osm_pipeline_tests.web.serving import served
from osm_pipeline_tests.web.third_party_style import basemap_page, show

SETTINGS = """
presets = ["shortbread"]
tiles.enabled = false
neighbours.enabled = false
statistics.enabled = false
"""
HERE = (9.0115, 47.0035)


def layers_at(tiles, zoom, place=HERE):
    found = decoded(tiles[tile_at(*place, zoom)])
    return {name: [each["properties"] for each in features] for name, features in found.items()}


def test_attributes_zooms_and_order_follow_the_specification(town):
    town.configure(SETTINGS)
    line, access = "Nn1,n2", "access=private,motorcar=odd,foot=permit"
    town.load(
        *in_order(
            *("n1 v1 x9.0110 y47.003", "n2 v1 x9.0120 y47.004", "n3 v1 x9.2 y47.004", "n4 v1 x9.2 y47.2"),
            "n5 v1 Tplace=village,name=Au,name:ko-Latn=Ao,name:left=x,capital=4 x9.0115 y47.0035",
            "n6 v1 Tplace=town,name=Bu,population=-9223372036854775808 x9.0116 y47.0035",
            "n7 v1 Tamenity=bank,shop=yes,addr:housenumber=7 x9.0115 y47.0035",
            f"w1 v1 Thighway=primary_link,bridge=yes,oneway=-1,ref=A;B12,{access} {line}",
            f"w2 v1 Trailway=rail,service=yard,tunnel=yes,oneway=yes,access=no {line}",
            *polygon(3, "building=yes,addr:housenumber=3", 9.0113, 47.0033, 0.0003),
            *("w4 v1 Tmaritime=yes Nn1,n3", "w5 v1 Nn3,n4,n1"),
            "r1 v1 Ttype=boundary,boundary=administrative,admin_level=2,name=Land Mw4@outer,w5@outer",
            "r2 v1 Ttype=boundary,boundary=disputed Mw4@",
        )
    )
    assert refreshed(town)["shortbread"].warning is None
    tiles = tileset_in(town.home, "shortbread")
    near, far = layers_at(tiles, 14), layers_at(tiles, 10)
    assert far["streets"] == [{"kind": "rail", "rail": True}, {"kind": "primary", "rail": False}]
    assert layers_at(tiles, 9)["streets"] == far["streets"][1:]
    plain = {
        "link": False,
        "tunnel": False,
        "bridge": False,
        "surface": "",
        "oneway": False,
        "oneway_reverse": False,
    }
    assert near["streets"] == [
        plain | {"kind": "rail", "rail": True, "tunnel": True, "service": "yard"},
        plain
        | {
            "kind": "primary",
            "rail": False,
            "link": True,
            "bridge": True,
            "oneway": True,
            "oneway_reverse": True,
        }
        | {"motorcar": "no", "bicycle": "no", "foot": "limited", "horse": "no"},
    ]
    assert near["street_labels"] == [
        {"kind": "primary_link", "tunnel": False, "ref": "A\nB12", "ref_rows": 2, "ref_cols": 3}
    ]
    assert near["place_labels"] == [
        {"kind": "town", "name": "Bu", "population": 5000},
        {"kind": "state_capital", "name": "Au", "name_ko-Latn": "Ao", "population": 100},
    ]
    assert (near["buildings"], near["addresses"]) == ([{"dummy": 1}], [{"housenumber": "3"}])
    assert near["pois"] == [{"amenity": "bank", "housenumber": "7", "atm": False}]
    assert layers_at(tiles, 4)["boundaries"] == [
        {"admin_level": 2, "maritime": False, "disputed": False},
        {"admin_level": 2, "maritime": True, "disputed": True},
    ]
    assert layers_at(tiles, 5)["boundary_labels"][0]["name"] == "Land"
    town.apply("r2 v2 dD", "n4 v2 x9.3 y47.2")
    assert checked(town)["shortbread"].scope == "partial"
    assert not layers_at(tileset_in(town.home, "shortbread"), 4)["boundaries"][1]["disputed"]


def test_it_goes_by_tags_says_what_the_mapping_drops_and_can_be_amended(town):
    amended = "[tilesets.shortbread]\nmax_zoom = 12\nlayers.ferries.enabled = false\n"
    town.configure(
        f'mapping = "own.toml"\n{SETTINGS}{amended}layers.pois.sql = "SELECT geom, name FROM feature"'
    )
    (town.home.path / "own.toml").write_text(
        '[[class]]\nname = "road"\nmatch = { highway = "*" }\narea = false'
    )
    town.load("n1 v1 x9.0110 y47.003", "n2 v1 x9.0120 y47.004", "w1 v1 Thighway=primary,name=High Nn1,n2")
    warning = refreshed(town)["shortbread"].warning
    assert (
        "buildings lacks building=yes as a polygon" in warning and "streets lacks aeroway=runway" in warning
    )
    assert "ferries" not in warning and "pois" not in warning
    tiles = tileset_in(town.home, "shortbread")
    assert max(tiles)[0] == 12 and layers_at(tiles, 12).keys() == {"streets", "street_labels", "pois"}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """Each data set's home, after its diffs were applied a few at a time."""
    homes = {}

    def follow(name):
        if name not in homes:
            homes[name] = home = Home(tmp_path_factory.mktemp(name))
            home.settings_file.write_text(SETTINGS)
            pipeline = Pipeline(home.path)
            reached, before = (
                pipeline.load(shared(f"{name}/before.osm.pbf"), feed=shared(f"{name}/updates")).sequence,
                None,
            )
            while reached != before:
                written = pipeline.update(until=reached + 4)
                assert not [each for each in written.refreshed if each.error or each.scope == "full"]
                before, reached = reached, written.sequence
        return homes[name]

    return follow


def is_sea(tiles, *place):
    if not (data := tiles.get(tile := tile_at(*place))):
        return False
    x, y = position(*place, 14)
    point = shapely.Point((x - tile[1]) * 4096, (y - tile[2]) * 4096)
    return any(
        shapely.geometry.shape(each["geometry"]).covers(point) for each in decoded(data).get("ocean", ())
    )


PLACES = {  # on land, and at sea
    "monaco": ([(7.4275, 43.7395), (7.412, 43.748), (7.4202, 43.7311)], [(7.44, 43.73), (7.445, 43.745)]),
    "andorra": ([(1.52, 42.507), (1.7, 42.6)], []),
    "maldives": ([(73.509, 4.175), (73.425, -0.295)], [(73.52, 4.18), (72, 0), (74.4, 7.5)]),
}


@pytest.mark.slow
@pytest.mark.xdist_group("shortbread")
@pytest.mark.parametrize("name", PLACES)
def test_after_all_real_diffs_it_equals_a_fresh_build(followed, name, tmp_path):
    tiles = tileset_in(followed(name), "shortbread")
    assert max(map(len, tiles.values())) < 500_000
    land, sea = PLACES[name]
    assert [is_sea(tiles, *place) for place in land + sea] == [False] * len(land) + [True] * len(sea)

    # osmium has applied the diffs to this file. It needs the first file's box, which limits the sea.
    box = osmium.io.Reader(shared(f"{name}/before.osm.pbf")).header().box()
    header, fresh = osmium.io.Header(), Home(tmp_path)
    if box.valid():
        header.add_box(box)
    with osmium.SimpleWriter(tmp_path / "after.osm.pbf", header=header) as writer:
        osmium.apply(shared(f"{name}/after.osm.pbf"), writer)
    fresh.settings_file.write_text(SETTINGS)
    Pipeline(tmp_path).load(tmp_path / "after.osm.pbf", no_publish=True)
    assert tileset_in(fresh, "shortbread") == tiles


@pytest.mark.slow
@pytest.mark.xdist_group("shortbread")
def test_a_third_party_style_on_another_origin_draws_it(followed):
    with served(followed("monaco")) as url, basemap_page(url, 600, 400) as page:
        drawn = show(page, 7.4246, 43.7355, 15)
    assert {"ocean", "streets", "buildings", "land", "street_labels", "pier_polygons"} <= drawn


@pytest.mark.slow
@pytest.mark.xdist_group("shortbread")
def test_the_stewards_map_shows_the_sea(followed):
    with served(followed("monaco")) as url, chromium() as browser, watched_page(browser) as page:
        page.goto(f"{url}/#map=13/43.735/7.43")
        assert drawn_at(page, 7.44, 43.73, "sea")
