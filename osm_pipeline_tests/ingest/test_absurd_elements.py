"""One absurd element stops neither the feed nor the publishing."""

import math

from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import (
    ONLY_TILES,
    checked,
    decoded,
    in_order,
    in_tile_file,
    polygon,
    tile_at,
    tiles_in,
)

MAP = in_order("n1 v1 Tshop=tea x9 y47", *polygon(1, "building=yes", 9.001, 47.001, 0.0002))


def updated(town, *lines):
    town.announce(*lines)
    result = run(town.home, "update")
    assert read_state(town.home).published_sequence == town.sequence
    run(town.home, "reconcile", "--deep")
    return result


def test_a_way_over_the_limit_is_a_problem_until_it_is_mended_or_the_limit_raised(town):
    town.configure("limits.way_nodes = 5")
    town.load(*MAP)
    updated(town, "w1 v2 Tbuilding=yes Nn10,n11,n1,n12,n13,n10", "r1 v1 Ttype=route,route=bus Mw1@")
    assert town.features() == ["node/1"]
    assert town.problems() == [("way/1", "too_many_nodes"), ("relation/1", "too_many_nodes")]
    town.configure("limits.way_nodes = 6")
    assert "limits.way_nodes" in run(town.home, "update").stderr
    assert "relation/1" in town.features()


def test_a_node_without_valid_coordinates_is_a_problem_until_it_has_some(town):
    town.load(*MAP)
    updated(town, "n1 v2 Tshop=tea x y", "n11 v2 x y")
    assert town.features() == []
    assert town.problems() == [
        ("node/1", "invalid_location"),
        ("way/1", "missing_nodes"),
        ("node/11", "invalid_location"),
    ]
    town.apply("n1 v3 Tshop=tea x9 y47", "n11 v3 x9.0012 y47.001")
    assert (town.features(), town.problems()) == (["node/1", "way/1"], [])


def test_a_dragged_building_is_published_and_the_tiles_say_what_they_left_out(town):
    town.configure(ONLY_TILES + "max_tiles_per_feature = 1000")
    town.load(*MAP)
    checked(town)
    before = tiles_in(town.home)
    warning = updated(town, "n11 v2 x31 y12", "n12 v2 x31 y62").stderr
    assert "way/1 is not drawn from zoom 13" in warning
    assert "way/1" in town.rows("SELECT max(warning) FROM refresh_log")[0][0]
    assert in_tile_file(town.home, "SELECT * FROM left_out") == [(12, None, 13)]
    assert list(tiles_in(town.home)) == [tile_at(9, 47)]
    town.apply("n11 v3 x9.0012 y47.001", "n12 v3 x9.0012 y47.0012")
    assert checked(town)["vector_tiles"].warning is None
    assert (tiles_in(town.home), in_tile_file(town.home, "SELECT * FROM left_out")) == (before, [])


def test_a_polygon_too_large_to_fill_keeps_its_outline(town):
    town.configure(ONLY_TILES + "max_tiles_per_feature = 200")
    town.load(*polygon(1, "landuse=forest", 9, 47, 0.4))
    assert "way/1 is only an outline from zoom 14" in checked(town)["vector_tiles"].warning
    tiles = tiles_in(town.home)
    assert tile_at(9.2, 47.2, 13) in tiles and tile_at(9.2, 47.2, 14) not in tiles
    assert "LineString" in decoded(tiles[tile_at(9, 47.2)])["landuse"][0]["geometry"]["type"]


def test_a_line_that_crosses_the_same_tiles_again_and_again_is_bounded_too(town):
    town.configure(ONLY_TILES)
    town.load(*MAP)
    checked(town)
    nodes = [f"n{100 + i} v1 x{9 + i % 2 * 20} y{47 + math.sin(i):.7f}" for i in range(2000)]
    town.apply(*nodes, "w2 v1 Thighway=motorway N" + ",".join(f"n{100 + i}" for i in range(2000)))
    assert "way/2 is not drawn from zoom 6" in checked(town)["vector_tiles"].warning
