"""Products that join by place, and totals by area."""

import pytest

from osm_pipeline.spatial import nearby
from osm_pipeline_tests.products.outputs import NO_TILES, checked, in_order, polygon, refreshed

pytestmark = pytest.mark.slow

NEAR = "SELECT left_key AS feature_key, right_key, distance_m FROM nearby({}, {}, {}); -- the end"


def near(
    town, left="all_shop", right="class_waterway", edge='rule = "halo"\nradius_m = 100', more="", metres=100
):
    town.configure(
        f'{NO_TILES}[products.near]\nsql = """{NEAR.format(left, right, metres)}"""\n'
        f'[[edges]]\ndownstream = "near"\n{edge}\n{more}'
    )


def area(number, level, west, size):
    return polygon(number, f"boundary=administrative,admin_level={level}", west, 0, size)


@pytest.fixture
def riverside(town):
    shops = (f"n{id} v1 Tshop=tea x{id / 100} y0.0005" for id in range(1, 50))
    town.load(*shops, "n51 v1 x0 y0", "n52 v1 x0.025 y0", "w1 v1 Twaterway=river Nn51,n52")
    return town


@pytest.mark.parametrize("left", ["all_shop", "'fact_feature'"])
def test_a_partial_refresh_joins_only_the_features_around_its_scope(riverside, left, monkeypatch):
    near(riverside, left)
    checked(riverside)
    seen = []
    monkeypatch.setattr(nearby, "refuse_other_coordinates", lambda shapes: seen.append(len(shapes)))
    riverside.apply("n52 v2 x0.035 y0", "n1 v2 Tshop=tea x0.01 y0.002")
    assert refreshed(riverside)["near"].scope == "partial" and 0 < sum(seen) < 10
    assert riverside.rows("SELECT feature_key FROM near WHERE feature_key <> 12 ORDER BY 1") == [(21,), (31,)]
    checked(riverside)


def test_edges_that_would_lose_rows_are_widened(riverside):
    def edge_from(upstream, rule):
        return f'[[edges]]\nupstream = "{upstream}"\ndownstream = "near"\nrule = "{rule}"\n'

    banks = '[products.banks]\nsql = "SELECT feature_key, ST_Buffer_m(geom, 50) AS geom FROM all_waterway"\n'
    for options, said in [
        ({"edge": 'rule = "halo"\nradius_m = 99.5'}, "within 100 m"),
        ({"edge": 'rule = "keyed"\nkeys = ["feature_key"]', "metres": 0}, "touches"),
        ({"edge": 'rule = "local"', "more": edge_from("dim_area", "global")}, "within 100 m"),
        ({"metres": "0.2 * 1000"}, "within 200 m"),
        ({"metres": "(SELECT 100)"}, "not a constant"),
        ({"edge": 'rule = "halo"\nradius_m = 100\nclasses = ["shop"]'}, "the class waterway"),
        ({"right": "banks", "more": banks + edge_from("banks", "local")}, "banks"),
    ]:
        near(riverside, **options)
        assert said in " ".join(riverside.pipeline.refresh(no_publish=True).warnings)
        version = riverside.sequence + 2
        riverside.apply(f"n52 v{version} x{0.0305 if version % 2 else 0.0105} y0")
        checked(riverside)
    near(riverside, left=f"'{riverside.home.store_file}'")
    assert "the live store's own file" in refreshed(riverside)["near"].error


def test_area_ancestor_reaches_through_smaller_areas(town):
    town.configure(f"""{NO_TILES}[products.tops]\nsql = "FROM area_ancestor"
        [[edges]]\nupstream = "dim_area"\ndownstream = "tops"\nrule = "global" """)
    town.load(*in_order(*area(1, 2, 0, 4), *area(2, 7, 0, 3), *area(3, 8, 0, 2)))
    checked(town)
    query = "SELECT ancestor_key, depth FROM tops WHERE area_key = 32 ORDER BY depth"
    assert town.rows(query) == [(32, 0), (22, 1), (12, 2)]
    town.apply("w2 v2 dD")
    checked(town)
    assert town.rows(query) == [(32, 0), (12, 1)]


@pytest.mark.parametrize("granularity", ["feature", "change_set"])
def test_lengths_and_areas_are_split_at_borders_and_follow_them(town, granularity):
    def shares():
        return town.rows("""
            SELECT feature_key, part.area_key,
                   round(coalesce(part.length_m / whole.length_m, part.area_m2 / whole.area_m2), 2)
            FROM feature_in_area AS part JOIN fact_feature AS whole USING (feature_key) ORDER BY ALL
        """)

    town.configure(f'statistics.split_at_borders = true\nhistory.granularity = "{granularity}"\n{NO_TILES}')
    road = "n1 v1 x0.5 y0.5", "n2 v1 x2.5 y0.5", "w9 v1 Thighway=path Nn1,n2"
    town.load(
        *in_order(*road, *area(1, 8, 0, 1), *area(2, 8, 1, 1), *polygon(3, "landuse=farm", 0.9, 0.1, 0.2))
    )
    checked(town)
    assert shares() == [(32, 12, 0.5), (32, 22, 0.5), (92, 12, 0.25), (92, 22, 0.5)]
    town.apply("n21 v2 x1.5 y0", "n22 v2 x1.5 y1")
    result = checked(town)["feature_in_area"]
    assert (result.scope, shares()[-1]) == ("partial", (92, 22, 0.25))
    town.apply("w1 v2 dD", "w3 v2 dD")
    checked(town)
    assert shares() == [(92, 22, 0.25)]


def test_counts_over_time_follow_classes_and_quiet_periods(town):
    town.load("n1 v1 Tshop=tea x0 y0", "n2 v1 Tshop=tea x1 y0")
    town.apply("n1 v2 Tshop=tea,building=yes x0 y0")
    town.apply()
    town.apply("n2 v2 dD")
    town.apply("n2 v3 Tshop=tea x1 y0")
    rows = town.rows(
        "SELECT features, all_features FROM feature_counts('day') WHERE class_key = 'shop' ORDER BY period"
    )
    assert rows == [(2, 2), (1, 2), (1, 2), (0, 1), (1, 2)]
