"""Ways in which a product could keep old values with nobody told."""

import pytest

from osm_pipeline.features.mapping import DEFAULT_MAPPING
from osm_pipeline.model.edges import Edge
from osm_pipeline.products.base import hash_of
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline.products.tiles.style import Layer, Style
from osm_pipeline_tests.command import run
from osm_pipeline_tests.products.outputs import NO_TILES, checked, in_order, polygon

pytestmark = pytest.mark.slow

OWN = NO_TILES + "[statistics]\nenabled = false\n[neighbours]\nenabled = false\n"


def test_a_centimetre_on_a_large_forest_reaches_the_statistics(town):
    corners = [(1, 42), (1.2, 42), (1.2, 42.2), (1.1001, 42.2), (1.1, 42.2), (1.0999, 42.2), (1, 42.2)]
    town.configure(NO_TILES)
    town.load(
        *(f"n{id} v1 x{x} y{y}" for id, (x, y) in enumerate(corners, start=1)),
        "w1 v1 Tlanduse=forest Nn1,n2,n3,n4,n5,n6,n7,n1",
    )
    checked(town)
    town.apply("n5 v2 x1.1 y42.2000001")
    assert checked(town)["area_stats"].scope == "partial"
    old, new = town.rows("SELECT * EXCLUDE (snapshot_key) FROM feature_history ORDER BY snapshot_key")
    names = [name for name, *_ in town.rows("DESCRIBE SELECT * EXCLUDE (snapshot_key) FROM feature_history")]
    differing = {name for name, was, now in zip(names, old, new, strict=True) if was != now}
    ((listed,),) = town.rows("SELECT changed_columns FROM feature_change WHERE change_set_id = 2")
    assert set(listed) == differing - {"valid_from", "valid_to", "closed_by"} >= {"area_m2", "north", "geom"}


def test_a_typed_column_that_changes_with_no_row_rebuilds_its_readers(town):
    town.configure(f"""mapping = "mapping.toml"\n{OWN}
        [products]
        speeds.sql = "SELECT feature_key, maxspeed FROM class_highway"
        fastest.sql = "SELECT max(maxspeed) FROM speeds"
        [[edges]]
        downstream = "speeds"
        rule = "keyed"
        keys = ["feature_key"]
        [[edges]]
        upstream = "speeds"
        downstream = "fastest"
        rule = "global"
    """)
    mapping = town.home.path / "mapping.toml"
    mapping.write_text(DEFAULT_MAPPING.read_text())
    town.load("n1 v1 x0 y0", "n2 v1 x1 y0", "w1 v1 Thighway=primary,maxspeed=30%20%mph Nn1,n2")
    checked(town)
    mapping.write_text(DEFAULT_MAPPING.read_text().replace('maxspeed = "kmh"', 'maxspeed = "text"'))
    assert "no feature changed" in run(town.home, "reclassify").stdout
    assert town.rows("FROM speeds, fastest") == [(12, "30 mph", "30 mph")]


def test_a_table_that_is_read_without_an_edge_gets_one(town):
    queries = {
        "SELECT * FROM dim_area": "dim_area",
        'SELECT (SELECT count(*) FROM osm.main."Feature_Problem")': "feature_problem",
        "WITH dim_area AS (FROM dim_area) FROM dim_area": "dim_area",
        "SELECT count(*) FROM way_node": "way_node",
        "SELECT count(*) FROM features_at_sequence(0)": "change_set",
        "FROM query_table('dim_' || 'area')": "dim_area",
        "WITH dim_area AS (FROM all_shop) SELECT name FROM dim_area, range(2)": None,
    }
    declared = "".join(
        f"[products.p{n}]\nsql = '''{query} '''\n"
        f'[[edges]]\ndownstream = "p{n}"\nrule = "global"\nclasses = ["shop"]\n'
        for n, query in enumerate(queries)
    )
    town.configure(OWN + declared)
    town.load("n1 v1 Tshop=tea x0 y0")
    checked(town)
    derived = dict(town.rows("SELECT downstream, upstream FROM derivation_edge WHERE origin = 'derived'"))
    assert derived == {f"p{n}": table for n, table in enumerate(queries.values()) if table}


@pytest.mark.parametrize("granularity", ["feature", "change_set"])
def test_a_product_by_subclass_follows_a_class_that_is_not_the_first(town, granularity):
    town.configure(f"""history.granularity = "{granularity}"\n{OWN}
        [products.shops]
        sql = "SELECT subclass, count(*) FROM all_shop GROUP BY 1"
        [[edges]]
        downstream = "shops"
        rule = "keyed"
        keys = ["subclass"]
        classes = ["shop"]
        columns = []
    """)
    town.load(*in_order(*polygon(1, "building=yes,shop=bakery", 0, 0, 0.001)))
    checked(town)
    town.apply("w1 v2 Tbuilding=yes,shop=tea Nn10,n11,n12,n13,n10")
    checked(town)
    assert town.rows("FROM shops") == [("tea", 1)]


def test_fingerprints_hash_plain_data_that_no_rename_can_change(town):
    """A change to one of these values rebuilds that product for every user."""
    with pytest.raises(TypeError):
        hash_of(Edge("fact_feature", "mine", "global"))
    assert graph_of(town.home).definition("feature_neighbours") == "95ade3021df00ddb"
    assert (
        Style((Layer("shop", 14, {"*": 14}),), 0, 14, 64, 2.0, (), 100, (3, 0, 0)).fingerprint
        == "bdd638ccba4a55a2"
    )


@pytest.mark.parametrize(
    ("sql", "keys", "change"),
    [
        (
            "SELECT admin_level, count(*) FROM all_boundary GROUP BY ALL",
            ["admin_level"],
            "w2 v1 Tboundary=administrative,admin_level=8 Nn10,n11",
        ),
        (
            "SELECT maxspeed, count(*) FROM class_highway GROUP BY ALL",
            ["tag:maxspeed"],
            "w2 v1 Thighway=primary,maxspeed=30%20%mph Nn10,n11",
        ),
        (
            "SELECT class_key, s.subclass, count(*) FROM all_shop s "
            "JOIN fact_feature USING (feature_key) GROUP BY ALL",
            ["class_key", "subclass"],
            "w1 v2 Tbuilding=yes,shop=bakery Nn10,n11,n12,n13,n10",
        ),
    ],
)
def test_a_key_that_comes_from_a_class_view_finds_its_groups(town, sql, keys, change):
    town.configure(f"""
        tiles.enabled = false
        products.mine.sql = "{sql}"
        edges = [{{downstream = "mine", rule = "keyed", keys = {keys}}}]
    """)
    town.load(*polygon(1, "building=yes", 0, 0, 0.001))
    checked(town)
    town.apply(change)
    checked(town)
    assert len(town.rows("FROM mine")) == 1
