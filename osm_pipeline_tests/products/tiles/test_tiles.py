"""What the tiles hold, as an independent decoder reads them."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from osm_pipeline.products.tiles import cover, cut, fills, grid, pack, unpack
from osm_pipeline.products.tiles.rows import ROWS, properties_of
from osm_pipeline.products.tiles.style import Layer, Style
from osm_pipeline_tests.products.outputs import (
    ONLY_TILES,
    checked,
    decoded,
    in_order,
    in_tile_file,
    polygon,
    position,
    tile_at,
    tiles_in,
)

STYLE = Style((Layer("things", 0, {"*": 0}),), 0, 6, 64, 8.0, (), 10**9)


def pieces_of(shapes, style=STYLE):
    numbers = np.arange(len(shapes))
    rows = dict.fromkeys(("layer", "sort_key", "digest"), 0 * numbers) | {
        "key": numbers * 2**52 + 1,
        "min_zoom": 0 * numbers + style.min_zoom,
        "max_zoom": 0 * numbers + style.max_zoom,
        "properties": properties_of(
            pa.table({"a": [""] * len(shapes), "b": ["x" * 200 * n for n in numbers]})
        ),
        "wkb": shapely.to_wkb(shapes),
    }
    blocks, found = [cut.Block(style, pa.table(rows, schema=ROWS))], []
    while blocks:
        outcome = cut.cut(blocks.pop())
        blocks += outcome.left_over
        found.append(fills.spelt_out(outcome.pieces))
    return pa.concat_tables(found).sort_by([("slot", "ascending"), ("key", "ascending")])


def footprints_of(shapes):
    zeros = np.zeros(len(shapes), int)
    return cover.Footprints(grid.projected(np.array(shapes)), zeros, zeros, zeros + STYLE.max_zoom)


def drawn(shapes, style=STYLE):
    """Each tile's decoded geometries."""
    return {
        tuple(map(int, grid.zxy(tile))): [
            shapely.geometry.shape(each["geometry"]) for each in decoded(data)["things"]
        ]
        for tile, data in pack.pack_tiles(pieces_of(shapes, style), style).tiles.items()
    }


def in_units(shape, zoom, x, y):
    return shapely.transform(
        shape, lambda points: (np.array([position(*p, zoom) for p in points]) - (x, y)) * 4096
    )


corners = st.tuples(st.integers(-900, 900), st.integers(-900, 900))
scribbles = st.builds(
    lambda points, scale: np.array(points) * scale,
    st.lists(corners, min_size=4, max_size=12, unique=True),
    st.sampled_from([1e-5, 1e-3, 1.40625 / 128]),
)
any_shape = st.one_of(
    scribbles.map(lambda points: shapely.Point(points[0])),
    scribbles.map(shapely.LineString),
    scribbles.map(lambda points: shapely.MultiLineString([points[:2], points[2:]])),
    scribbles.map(lambda points: shapely.make_valid(shapely.Polygon(points), method="structure")),
)


@settings(max_examples=60)
@given(any_shape, st.booleans())
def test_any_shape_is_drawn_validly_and_in_its_place(shape, has_ids):
    tiles = drawn([shape], replace(STYLE, has_ids=has_ids))
    footprints = footprints_of([shape])
    covered = [tuple(map(int, grid.zxy(tile))) for batch in cover.tiles(footprints, STYLE) for tile in batch]
    assert set(covered) >= tiles.keys()
    for tile in covered:
        true, slack = in_units(shape, *tile), 2 if tile[0] == STYLE.max_zoom else 2 * STYLE.simplify + 2
        (found,) = tiles.get(tile, [shapely.Polygon()])
        assert found.is_valid
        assert found.is_empty or (shapely.box(-64, -64, 4160, 4160) & true.buffer(slack)).covers(found)
        solid = true.buffer(-slack) if true.area else true
        if true.area or true.length > 4 * slack or true.geom_type == "Point":
            unexplained = (solid & shapely.box(0, 0, 4096, 4096)) - found.buffer(slack)
            assert unexplained.is_empty or 0 < unexplained.length < 2 * slack
        for part in shapely.get_parts(found) if found.area else ():
            assert [ring.is_ccw for ring in (part.exterior, *part.interiors)] == [True] + [False] * len(
                part.interiors
            )


@settings(max_examples=25)
@given(st.lists(any_shape, min_size=2, max_size=4))
def test_pieces_owe_nothing_to_their_company_and_survive_packing(shapes):
    together = pieces_of(shapes)
    assert together.filter(pa.compute.field("key") == 1).equals(pieces_of(shapes[:1]))
    assert unpack.pieces_of(pack.pack_layers(together, STYLE), None).equals(together)


def test_holes_and_islands_keep_their_shape():
    island = shapely.box(1, 1, 4, 4) - shapely.box(2, 2, 3, 3) | shapely.box(2.2, 2.2, 2.8, 2.8)
    (found,) = drawn([island])[tile_at(2, 2, 6)]
    assert [len(part.interiors) for part in found.geoms] == [1, 0]
    assert found.area == pytest.approx(in_units(island, *tile_at(2, 2, 6)).area, rel=2e-3)


def test_lower_zooms_are_simplified():
    wavy = shapely.LineString([(1 + step / 50, 1 + step % 2 / 100) for step in range(100)])
    tiles = drawn([wavy])
    assert [len(tiles[tile_at(1, 1, zoom)][0].coords) for zoom in (6, 3)] == [100, 2]


def test_a_line_along_a_tile_edge_is_kept_without_a_buffer():
    style = Style(STYLE.layers, 1, 1, 0, 0.0, (), 100)
    assert len(drawn([shapely.LineString([(0, -10), (0, 10)])], style)) == 4


def test_a_vast_polygon_is_cut_a_bounded_part_at_a_time(monkeypatch):
    shapes = [shapely.Point(0, 0).buffer(60), shapely.LineString([(-100, -50), (100, 60)])]
    at_once = pieces_of(shapes)
    monkeypatch.setattr(cut, "TILES_AT_ONCE", 20)
    assert pieces_of(shapes).equals(at_once)
    footprints = footprints_of(shapes)
    monkeypatch.setattr(cover, "PAIRS_AT_ONCE", 20)
    listed = np.concatenate([*cover.tiles(footprints, STYLE)])
    assert len(listed) == len(set(listed)) == pytest.approx(cover.estimate(footprints, STYLE), rel=0.6)


def test_text_and_large_keys_survive_exactly(town):
    town.configure(ONLY_TILES + """tags = ["empty", "it's", "subclass"]""")
    tags = "amenity=cafe,name=%20%Café%a%%1f600%%22%%5c%,empty=,it's=007,subclass=x,other=y"
    town.load(f"n{2**53 - 1} v1 T{tags} x9.01 y47.005")
    checked(town)
    ((tile, data),) = tiles_in(town.home).items()
    (feature,) = decoded(data)["amenity"]
    key = (2**53 - 1) * 10 + 1
    assert (tile, feature["id"]) == (tile_at(9.01, 47.005), key)
    assert feature["properties"] == {
        "feature_key": str(key),
        "subclass": "cafe",
        "name": ' Café\n😀"\\',
        "empty": "",
        "it's": "007",
    }
    town.configure(ONLY_TILES + 'tags = ["*"]')
    checked(town)
    town.apply(f"n{2**53 - 1} v2 T{tags}z x9.01 y47.005")
    assert checked(town)["vector_tiles"].scope == "partial"
    assert decoded(tiles_in(town.home)[tile])["amenity"][0]["properties"]["other"] == "yz"


def test_tiles_that_are_alike_part_and_meet_again_as_their_polygons_change(town):
    town.configure(ONLY_TILES + "min_zoom = 12\nmax_zoom = 12")
    west, east = (
        polygon(n, f"landuse=forest,name={name}", x, 1, 1)
        for n, name, x in ((1, "West", 1), (2, "East", 1.5))
    )
    town.load(*in_order(*west, *east))

    def names():
        """In two tiles each of the west alone, of both, and of the east alone."""
        assert checked(town)["vector_tiles"].scope == ("partial" if town.sequence else "full")
        tiles = tiles_in(town.home)
        found = ([tiles.get(tile_at(x, y, 12)) for y in (1.3, 1.7)] for x in (1.25, 1.75, 2.25))
        return [
            {
                tuple(each["properties"]["name"] for each in decoded(data)["landuse"]) if data else ()
                for data in pair
            }
            for pair in found
        ]

    assert names() == [{("West",)}, {("West", "East")}, {("East",)}]
    town.apply(east[-1].replace("v1", "v2").replace("East", "Other"))
    assert names() == [{("West",)}, {("West", "Other")}, {("Other",)}]
    town.apply("w1 v2 dD")
    assert names() == [{()}, {("Other",)}, {("Other",)}]


def test_a_pattern_chooses_tags(town):
    town.configure(ONLY_TILES + 'tags = ["name:*", "a.b"]')
    town.load("n1 v1 Tshop=tea,name:de=Tee,old_name:de=Alt,axb=1 x9 y47")
    checked(town)
    town.apply("n1 v2 Tshop=tea,name:de=Tee,name:fr=Thé,old_name:de=Alt,axb=1 x9 y47")
    assert checked(town)["vector_tiles"].scope == "partial"
    (shop,) = decoded(tiles_in(town.home)[tile_at(9, 47)])["shop"]
    assert shop["properties"] == {"feature_key": "11", "subclass": "tea", "name:de": "Tee", "name:fr": "Thé"}


def test_layers_start_at_their_zoom_and_the_metadata_says_so(town):
    town.configure(ONLY_TILES + "min_zoom = 5\nmax_zoom = 18")
    town.load(*in_order("n1 v1 Tplace=city x9.0001 y47.0001", *polygon(1, "building=yes", 9, 47, 0.0002)))
    checked(town)
    zooms = {"place": set(), "building": set()}
    for (zoom, _, _), data in tiles_in(town.home).items():
        for layer in decoded(data):
            zooms[layer].add(zoom)
    assert zooms == {"place": set(range(6, 19)), "building": set(range(13, 19))}
    metadata = dict(in_tile_file(town.home, "SELECT * FROM metadata"))
    layers = {layer["id"]: layer["minzoom"] for layer in json.loads(metadata["json"])["vector_layers"]}
    assert (layers["boundary"], layers["building"]) == (5, 13)
    assert metadata["bounds"] == "9.0000000,47.0000000,9.0002000,47.0002000"
    assert metadata["center"] == "9.0001000,47.0001000,18"
    assert "OpenStreetMap contributors" in metadata["attribution"]


def test_poles_the_antimeridian_and_a_country(town):
    town.configure(ONLY_TILES + "max_zoom = 7")
    town.load(
        *in_order(
            *("n1 v1 Tplace=city x180 y10", "n2 v1 Tplace=city x-180 y10", "n3 v1 Tplace=city x0 y90"),
            *("n4 v1 x179.9 y-20", "n5 v1 x-179.9 y-20", "w4 v1 Tboundary=administrative Nn4,n5"),
            *polygon(1, "boundary=national_park", 170, -90, 10),
            *polygon(2, "boundary=administrative,admin_level=2", 0, 30, 20),
        )
    )
    checked(town)
    tiles = {tile: decoded(data) for tile, data in tiles_in(town.home).items()}
    assert all(0 <= x < 2**z and 0 <= y < 2**z for z, x, y in tiles)
    assert {tile for tile in tiles if tile[0] == 7 and "place" in tiles[tile]} == {(7, 127, 60), (7, 0, 60)}
    assert (7, 127, 127) in tiles
    (inside,) = tiles[tile_at(10, 40, 7)]["boundary"]
    assert shapely.geometry.shape(inside["geometry"]).equals(shapely.box(-64, -64, 4160, 4160))
    town.apply("n3 v2 Tplace=city x0 y-90", "n12 v2 x180 y-70", "w4 v2 dD", "n22 v2 x15 y45", "n1 v2 dD")
    assert checked(town)["vector_tiles"].scope == "partial"


def test_a_store_with_nothing_to_show_gets_an_empty_file_that_fills_later(town):
    town.load("n1 v1 x1 y1")
    assert checked(town)["vector_tiles"].size == 0
    town.apply("n1 v2 Tshop=books x1 y1")
    assert checked(town)["vector_tiles"].scope == "partial"
    assert list(tiles_in(town.home)) == [tile_at(1, 1)]


@pytest.mark.parametrize("full", [False, True])
def test_a_reader_keeps_its_view_and_holds_nothing_up(town, full):
    town.configure(ONLY_TILES)
    town.load("n1 v1 Tshop=books x1 y1")
    checked(town)
    town.apply("n2 v1 Tshop=books x2 y2")
    town.apply("n3 v1 Tshop=books x3 y3")
    with closing(sqlite3.connect(f"{town.home.tiles_file.as_uri()}?mode=ro", uri=True)) as reader:
        count = "SELECT count(*) FROM tiles"
        assert reader.execute(count).fetchall() == [(1,)]
        assert checked(town, full=full)["vector_tiles"].warning is None
        reader.execute("BEGIN")
        assert reader.execute(count).fetchall() == [(3,)]
        town.apply("n3 v2 dD")
        assert "must open it again" in checked(town, full=full)["vector_tiles"].warning
        assert reader.execute(count).fetchall() == [(3,)]
    assert len(tiles_in(town.home)) == 2


def test_a_subclass_starts_at_its_own_zoom(town):
    town.configure(ONLY_TILES)
    town.load("n1 v1 x9 y47", "n2 v1 x9.01 y47", "w1 v1 Thighway=footway Nn1,n2")
    checked(town)
    assert {zoom for zoom, _, _ in tiles_in(town.home)} == {14}
    town.apply("w1 v2 Thighway=primary Nn1,n2")
    assert checked(town)["vector_tiles"].scope == "partial"
    assert {zoom for zoom, _, _ in tiles_in(town.home)} == set(range(8, 15))
    town.apply("w1 v3 Thighway=residential Nn1,n2")
    checked(town)
    assert {zoom for zoom, _, _ in tiles_in(town.home)} == {12, 13, 14}


def test_a_tile_over_the_budget_is_written_with_a_warning(town):
    town.configure(ONLY_TILES + "max_tile_kb = 1")
    town.load(*(f"n{id} v1 Tshop=tea,name={id**9} x1 y1" for id in range(1, 200)))
    warning = checked(town)["vector_tiles"].warning
    assert "The largest is 14/8237/8146" in warning and "its largest layer is shop" in warning
    assert len(decoded(tiles_in(town.home)[tile_at(1, 1)])["shop"]) == 199
