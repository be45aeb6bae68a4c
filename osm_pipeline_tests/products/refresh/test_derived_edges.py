"""Edges that come from a product's query, and declared ones that the query shows to be too narrow."""

import json
from collections import Counter

import pytest

from osm_pipeline import Reader
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import DOCUMENTED_PRODUCTS, checked
from osm_pipeline_tests.products.refresh.random_queries import generated
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS

CAFES = [f"n{id} v1 Tamenity=cafe,name=N{id},cuisine=tea x{id} y0" for id in (1, 2, 3)]
_SHARING = """
    SELECT a.feature_key, count(*) AS n
    FROM all_amenity AS a JOIN {0} AS z ON {1}(z.geom, a.geom{2})
    JOIN fact_feature AS b ON {1}(z.geom, b.geom{2})
    GROUP BY 1"""
UNUSUAL = {
    "same_zone": _SHARING.format("zones", "ST_Contains", ""),
    "same_area": _SHARING.format("dim_area", "ST_Intersects", ""),
    "same_road": _SHARING.format("all_highway", "ST_DWithin_m", ", 200"),
    "same_bank": _SHARING.format(
        "(SELECT ST_Buffer_m(geom, 200) AS geom FROM all_highway)", "ST_Intersects", ""
    ),
    "dotted": "SELECT feature_key, f.name.upper(), tags.map_contains('level') FROM fact_feature AS f",
    "dotted_join": "SELECT a.osm_id FROM all_amenity a JOIN all_shop b ON a.geom.ST_DWithin_m(b.geom, 600)",
    "listed": "SELECT feature_key FROM fact_feature WHERE classes = '[amenity]'",
    "early": "SELECT name FROM query_table(['late', 'late'])",
    "late": "SELECT feature_key, name FROM fact_feature",
    "parts": "SELECT feature_key, part.path FROM fact_feature, ST_Dump(geom) AS part",
}


def stale(home, queries):
    """The products whose published rows are not those of their query."""
    with Reader(home.path) as reader:

        def rows(sql):
            return sorted(reader.sql(f"SELECT whole::VARCHAR AS text FROM ({sql}) AS whole").text)

        return {name: sql for name, sql in queries.items() if rows(f"FROM {name}") != rows(sql)}


def follow_random_changes(town, seed, products, changes, more=()):
    world, queries, settings = generated(seed, town.home, products)
    queries |= (more := dict(more))
    town.configure(
        NO_PRODUCTS
        + "".join(f"products.{name}.sql = {json.dumps(sql)}\n" for name, sql in more.items())
        + settings
    )
    town.load(*world.start())
    scopes = Counter()
    for _ in range(changes + 1):
        result = town.pipeline.update()
        assert [(each.error, queries[each.product]) for each in result.failures] == []
        scopes.update(each.scope for each in result.refreshed if "failed on a part" not in each.why)
        assert stale(town.home, queries) == {}, [each.why for each in result.refreshed]
        town.announce(*world.change())
    return scopes


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_every_product_equals_its_query_after_every_change(town, seed):
    scopes = follow_random_changes(town, seed, *((25, 14) if seed else (10, 5)))
    assert scopes["partial"] and scopes["skip"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_so_does_one_that_is_written_in_a_less_usual_way(town, seed):
    scopes = follow_random_changes(town, seed, 0, 20, UNUSUAL)
    assert scopes["partial"] > 40


def test_a_local_edge_from_an_input_reaches_the_rows_that_it_is_joined_to(town):
    town.configure(f"""{NO_PRODUCTS}inputs.survey = {{ file = "survey.csv", key = "feature_key" }}
        products.mine.sql = "SELECT feature_key, note FROM all_amenity JOIN survey USING (feature_key)"
        edges = [{{ upstream = "survey", downstream = "mine", rule = "local" }}]""")
    town.load(*CAFES)
    for note in ("old", "new"):
        (town.home.path / "survey.csv").write_text(f"feature_key,note,lon,lat\n11,{note},50,50")
        checked(town)
    assert town.rows("FROM mine") == [(11, "new")]


def test_each_narrow_edge_is_widened_with_one_warning(town):
    town.configure(NO_PRODUCTS + shared("../faults/narrow-edges.toml").read_text())
    queries = {name: each.sql for name, each in town.home.settings.products.items()}
    town.pipeline.load(shared("../faults/cafes.osm"), sequence=0)
    result = town.pipeline.apply(shared("../faults/cafes-change.osc"), sequence=1)
    assert stale(town.home, queries) == {} and len(result.warnings) == len(queries) == 7
    found = dict(town.rows("SELECT downstream, warning FROM derivation_edge WHERE origin = 'widened'"))
    causes = [
        "column name",
        "tag cuisine",
        "class amenity",
        "window function rank",
        "any row of",
        "LIMIT",
        "through",
    ]
    assert [name for name, cause in zip(queries, causes, strict=True) if cause not in found[name]] == []


@pytest.mark.parametrize(
    "sql, rule, reason",
    [
        ("SELECT feature_key, name FROM all_amenity", "keyed", None),
        ("SELECT tags['cuisine'] AS cuisine, count(*) FROM all_amenity GROUP BY ALL", "keyed", None),
        (
            "SELECT left_key AS feature_key, count(*) FROM nearby(all_amenity, all_shop, 50) GROUP BY 1",
            "halo",
            None,
        ),
        ("SELECT feature_key FROM all_amenity ORDER BY name LIMIT 1", "global", "LIMIT"),
        ("SELECT count(*) FROM all_amenity", "global", "none of its columns"),
        (
            "WITH RECURSIVE t(n) AS (SELECT count(*) FROM all_amenity UNION SELECT 1 FROM t) FROM t",
            "global",
            "recursive",
        ),
    ],
)
def test_a_derived_edge_shows_with_its_reason(town, sql, rule, reason):
    town.configure(f"{NO_PRODUCTS}products.mine.sql = {json.dumps(sql)}")
    town.load(*CAFES)
    assert town.pipeline.refresh(no_publish=True).warnings == []
    ((*edge, why),) = town.rows("SELECT upstream, rule, origin, reason FROM derivation_edge")
    assert edge == ["fact_feature", rule, "derived"]
    assert reason in why and why in run(town.home, "impact").stdout if reason else why is None
    town.apply("n9 v1 Tnatural=tree x9 y0")
    assert checked(town)["mine"].scope == "skip"
    town.apply("n1 v2 dD")
    assert checked(town)["mine"].scope == ("full" if reason else "partial")


def test_trust_keeps_a_rule_that_is_unproven_but_not_one_that_is_wrong(town):
    edge = '[[edges]]\ndownstream = "{}"\nrule = "keyed"\nkeys = ["feature_key"]\n'
    edge += 'columns = ["{}"]\ntrust = true\n'
    town.configure(
        f"{NO_PRODUCTS}refresh.audit_share = 100\n"
        'products.ranked.sql = "SELECT feature_key, rank() OVER (ORDER BY name) AS place FROM all_amenity"\n'
        'products.named.sql = "SELECT feature_key, name FROM all_amenity"\n'
        + edge.format("ranked", "name")
        + edge.format("named", "geom")
    )
    town.load(*CAFES)
    (warning,) = town.pipeline.refresh().warnings
    assert "to named was widened" in warning
    town.apply("n1 v2 Tamenity=cafe,name=N0 x1 y0")
    assert checked(town)["ranked"].scope == "partial"
    town.apply("n1 v3 Tamenity=cafe,name=N9 x1 y0")
    assert "an audit found" in checked(town)["ranked"].why
    assert town.rows(
        "SELECT list(differences ORDER BY change_set_id) FROM product_audit WHERE product = 'ranked'"
    ) == [([0, 2],)]


def test_a_file_that_a_query_reads_starts_at_the_home_and_is_watched(town, monkeypatch):
    town.configure(
        NO_PRODUCTS
        + """products.mine.sql = "SELECT name, stars FROM all_amenity JOIN 'stars/*.csv' USING (name)" """
    )
    (folder := town.home.path / "stars").mkdir()
    (folder / "a.csv").write_text("name,stars\nN1,3\n")
    monkeypatch.chdir(town.folder)
    town.load(*CAFES)
    town.pipeline.update()
    (folder / "b.csv").write_text("name,stars\nN2,5\n")
    assert "behind, since" in run(town.home, "status", "--check", code=1).stdout
    assert "a file" in town.pipeline.update().refreshed[0].why
    assert town.rows("FROM mine ORDER BY 1") == [("N1", 3), ("N2", 5)]
    run(town.home, "status", "--check")
    assert (town.pipeline.backup(town.folder / "backup").path / "stars" / "b.csv").exists()


def test_right_edges_stay_as_they_are_declared(town):
    town.configure(f"""{NO_PRODUCTS}{DOCUMENTED_PRODUCTS}
        [[edges]]
        downstream = "cuisines"
        rule = "keyed"
        keys = ["area_key", "tag:cuisine"]
        classes = ["amenity"]
        columns = []
        [[edges]]
        downstream = "long_roads"
        rule = "local"
        classes = ["highway"]
        columns = ["name", "length_m"]
        tags = ["surface"]
        [[edges]]
        downstream = "cafes_nearby"
        rule = "halo"
        radius_m = 500
        classes = ["building", "amenity"]
        columns = ["subclass"]
        [[edges]]
        upstream = "long_roads"
        downstream = "longest_roads"
        rule = "global"
    """)
    town.load(*CAFES)
    checked(town)
    town.apply("n1 v2 dD", "w1 v1 Thighway=path Nn2,n3")
    assert [name for name, each in checked(town).items() if each.scope != "partial"] == ["longest_roads"]
    assert town.rows("SELECT DISTINCT origin, warning FROM derivation_edge") == [("declared", None)]
