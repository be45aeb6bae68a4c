import numpy as np
import pytest
import shapely
from pyproj import Geod

from osm_pipeline.features import measures
from osm_pipeline_tests.town import square

NODES, RING = square(1, 0, 0)
LINE = ["n1 v1 x0 y0", "n2 v1 x1 y0", "n3 v1 x2 y0", "n4 v1 x3 y0", "n5 v1 x4 y0"]


def test_a_moved_node_reshapes_its_way_and_that_ways_relations(town):
    town.load(
        *LINE[:2],
        "w1 v1 Thighway=path Nn1,n2",
        "r1 v1 Ttype=route,route=hiking Mw1@",
        "r2 v1 Ttype=route,route=hiking Mr1@",
    )
    town.apply("n2 v2 x1 y1")
    assert town.wkt("way/1") == "LINESTRING (0 0, 1 1)"
    assert town.wkt("relation/1") == town.wkt("relation/2") == "MULTILINESTRING ((0 0, 1 1))"
    assert town.changes() == [(name, "modified", "node/2") for name in ("way/1", "relation/1", "relation/2")]


def test_closed_ways_are_areas_or_lines_by_key_and_value(town):
    expected = {
        "building=yes": "POLYGON",
        "highway=rest_area": "POLYGON",
        "highway=primary,junction=roundabout": "LINESTRING",
        "highway=primary,landuse=grass": "LINESTRING",
        "natural=wood": "POLYGON",
        "natural=coastline": "LINESTRING",
        "highway=pedestrian,area=yes": "POLYGON",
        "leisure=park,area=no": "LINESTRING",
        "barrier=fence": "LINESTRING",
    }
    town.load(*NODES, *(f"w{id} v1 T{tags} {RING}" for id, tags in enumerate(expected, start=1)))
    shapes = town.rows("SELECT split_part(ST_AsText(geom), ' ', 1) FROM fact_feature ORDER BY osm_id")
    assert dict(zip(expected, (shape for (shape,) in shapes), strict=True)) == expected


def test_a_way_turns_from_line_to_area_and_back(town):
    town.load(*NODES, "w1 v1 Tbuilding=yes Nn1,n2,n3,n4")
    measured = "(area_m2 IS NOT NULL, length_m IS NOT NULL)"
    assert town.get("way/1", measured) == (False, True)
    town.apply(f"w1 v2 Tbuilding=yes {RING}")
    assert town.wkt("way/1") == "POLYGON ((0 0, 1 0, 1 1, 0 1, 0 0))"
    assert town.get("way/1", measured) == (True, False)
    town.apply(f"w1 v3 Tbuilding=yes,area=no {RING}")
    assert town.wkt("way/1") == "LINESTRING (0 0, 1 0, 1 1, 0 1, 0 0)"


def test_removed_tags_leave_the_row_and_then_remove_it(town):
    town.load("n1 v1 Tshop=bakery,name=Crumb,a=b x0 y0")
    town.apply("n1 v2 Tshop=bakery x0 y0")
    assert town.get("node/1", "(name, tags)") == (None, {"shop": "bakery"})
    town.apply("n1 v3 Tcreated_by=editor x0 y0")
    assert town.features() == []
    assert town.changes() == [("node/1", "deleted", "node/1")]


def test_a_row_that_builds_the_same_is_not_touched(town):
    town.load(*LINE[:2], "w1 v1 Thighway=path Nn1,n2")
    town.apply("n2 v2 Tcreated_by=editor x1 y0", "n9 v1 x5 y5")
    assert town.changes() == []
    assert town.get("way/1", "snapshot_key") == 1


def test_a_line_keeps_its_known_runs_and_recovers(town):
    town.load(*LINE[:2], *LINE[3:], "w1 v1 Thighway=path Nn1,n2,n3,n4,n5", "w2 v1 Thighway=path Nn2,n3,n4")
    assert town.wkt("way/1") == "MULTILINESTRING ((0 0, 1 0), (3 0, 4 0))"
    assert town.wkt("way/2") is None
    assert town.problems() == [("way/1", "missing_nodes"), ("way/2", "missing_nodes")]
    town.apply(LINE[2])
    assert town.wkt("way/1") == "LINESTRING (0 0, 1 0, 2 0, 3 0, 4 0)"
    assert town.changes() == [("way/1", "modified", "node/3"), ("way/2", "created", "node/3")]
    assert town.problems() == []


def test_degenerate_ways_are_problems_not_features(town):
    town.load(
        *("n1 v1 x0 y0", "n2 v1 x0 y0", "n3 v1 x1 y1"),
        *("w1 v1 Thighway=path Nn1,n2", "w2 v1 Thighway=path Nn1", "w3 v1 Thighway=path N"),
        "w4 v1 Tbuilding=yes Nn1,n3,n1",
    )
    assert town.features() == []
    assert [problem for _, problem in town.problems()] == ["empty_line"] * 3 + ["invalid_area"]


def test_a_ring_is_broken_and_mended(town):
    halves = ["w1 v1 Nn1,n2,n3", "w2 v1 Nn3,n4,n1"]
    town.load(*NODES, *halves, "r1 v1 Ttype=multipolygon,natural=water Mw1@outer,w2@outer,n99@label")
    whole = town.wkt("relation/1")
    assert shapely.from_wkt(whole).equals(shapely.box(0, 0, 1, 1))
    town.apply("w2 v2 Nn3,n4")
    assert (town.features(), town.problems()) == ([], [("relation/1", "invalid_area")])
    town.apply("w2 v3 dD")
    assert town.problems() == [("relation/1", "missing_members")]
    town.apply("w2 v4 Nn3,n4,n1")
    assert (town.wkt("relation/1"), town.problems()) == (whole, [])
    assert town.changes() == [("relation/1", "restored", "way/2")]


def test_a_self_touching_ring_is_mended_and_a_crossing_one_is_not(town):
    inner = ["n5 v1 x0.5 y0.2", "n6 v1 x0.2 y0.5"]
    town.load(
        *NODES, *inner, "w1 v1 Tbuilding=yes Nn1,n2,n3,n4,n1,n6,n5,n1", "w2 v1 Tbuilding=yes Nn1,n3,n2,n4,n1"
    )
    mended = shapely.from_wkt(town.wkt("way/1"))
    assert mended.is_valid and len(mended.interiors) == 1
    assert town.problems() == [("way/2", "invalid_area")]


def test_relations_may_contain_themselves_and_each_other(town):
    town.load(
        *LINE[:3],
        *("w1 v1 Nn1,n2", "w2 v1 Nn2,n3"),
        "r1 v1 Ttype=route,route=bus Mr1@,w1@,r2@,w1@",
        "r2 v1 Ttype=route,route=bus Mw2@,r1@",
    )
    town.apply("n3 v2 x2 y1")
    assert town.wkt("relation/1") == "MULTILINESTRING ((0 0, 1 0), (1 0, 2 1))"
    assert town.wkt("relation/2") == "MULTILINESTRING ((1 0, 2 1), (0 0, 1 0))"


def test_other_relations_make_no_feature_but_stay_readable(town):
    town.load(
        *NODES,
        f"w1 v1 {RING}",
        "r1 v1 Ttype=multipolygon Mw1@outer",
        "r2 v3 Ttype=restriction,restriction=no_u_turn Mw1@from,n2@via,w7@to",
    )
    assert (town.features(), town.problems()) == ([], [])
    assert town.rows(
        "SELECT member_type, member_id, role FROM relation_member WHERE relation_id = 2 ORDER BY position"
    ) == [
        ("way", 1, "from"),
        ("node", 2, "via"),
        ("way", 7, "to"),
    ]
    assert town.rows("SELECT node_id FROM way_node ORDER BY position") == [(1,), (2,), (3,), (4,), (1,)]


def test_nesting_beyond_the_limit_is_a_problem(town):
    town.configure("[limits]\nrelation_depth = 3")
    chain = [f"r{id} v1 Ttype=route,route=bus Mr{id + 1}@" for id in range(1, 4)]
    town.load(*LINE[:2], "w1 v1 Nn1,n2", *chain, "r4 v1 Ttype=route,route=bus Mw1@")
    assert len(town.features()) == 4
    town.apply("r4 v2 Ttype=route,route=bus Mr5@", "r5 v1 Ttype=route,route=bus Mw1@")
    assert town.problems() == [("relation/1", "too_deep")]
    assert town.features() == [f"relation/{id}" for id in range(2, 6)]


@pytest.mark.parametrize("size", [1e-5, 1e-3, 0.05, 1, 20])
@pytest.mark.parametrize("thinness", [1, 1e-3])
def test_measures_agree_with_geodesics(size, thinness):
    random, geod = np.random.default_rng(7), Geod(ellps="WGS84")
    for latitude in (-85, -40, 0, 47, 69, 89):
        for _ in range(10):
            angles = np.sort(random.uniform(0, 2 * np.pi, 5))
            ring = np.stack([np.cos(angles), np.sin(angles) * thinness], axis=1) * min(
                size, 90 - abs(latitude)
            )
            ring = ring @ np.array([[0.8, 0.6], [-0.6, 0.8]]) * 0.9 + (random.uniform(-150, 150), latitude)
            ring, offsets = np.vstack([ring, ring[:1]]), np.array([0, 6])
            area, perimeter = geod.polygon_area_perimeter(*ring.T)
            # pyproj itself is good to about a square centimetre.
            assert measures.areas(ring, offsets)[0] == pytest.approx(abs(area), rel=1e-3, abs=1e-4)
            assert measures.lengths(ring, offsets)[0] == pytest.approx(perimeter, rel=1e-3)
