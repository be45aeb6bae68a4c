import subprocess
import sys

import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline.products.refresh.graph import graph_of
from osm_pipeline_tests.products.outputs import DOCUMENTED_PRODUCTS

MINE = '[products.mine]\nsql = "FROM fact_feature"\n'
EDGE = MINE + '[[edges]]\ndownstream = "mine"\n'


def test_the_default_graph_has_every_rule(town):
    graph = graph_of(town.home)
    assert [(edge.upstream, edge.downstream, edge.rule_in_words) for edge in graph.edges] == [
        ("fact_feature", "vector_tiles", "local"),
        ("fact_feature", "feature_neighbours", "halo of 0 m"),
        ("fact_feature", "area_stats", "keyed by area_key, class_key"),
        ("fact_feature", "sea_polygon", "local"),
        ("area_stats", "area_ranking", "global"),
        ("dim_area", "area_ranking", "global"),
        ("feature_problem", "area_ranking", "global"),
        ("fact_feature", "area_ranking", "global"),
    ]
    assert graph.warnings == ()


def test_products_come_after_those_they_read(town):
    town.configure(
        '[products.first]\nsql = "FROM longest_roads"\n[[edges]]\nupstream = "longest_roads"\n'
        f'downstream = "first"\nrule = "global"\n{DOCUMENTED_PRODUCTS}'
    )
    names = graph_of(town.home).names
    assert names.index("long_roads") < names.index("longest_roads") < names.index("first")


def test_an_edge_without_a_rule_asks_for_one(town):
    town.configure(EDGE)
    (warning,) = graph_of(town.home).warnings
    assert "to mine has no rule" in warning


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (EDGE + 'rule = "hallo"', r"edges\[0\].rule(.|\n)*Did you mean `halo`"),
        (EDGE + 'rule = "halo"', r"edges\[0\].radius_m"),
        (EDGE + 'rule = "local"\nradius_m = 5', r"edges\[0\].radius_m"),
        (EDGE + 'rule = "halo"\nradius_m = nan', r"edges\[0\].radius_m"),
        (EDGE + 'rule = "keyed"', r"edges\[0\].keys"),
        (EDGE + 'rule = "keyed"\nkeys = ["area"]', "Did you mean `area_key`"),
        (EDGE + 'rule = "keyed"\nkeys = ["name", "tag:name"]', "same column"),
        (EDGE + 'columns = ["lenght_m"]', "Did you mean `length_m`"),
        (EDGE + 'upstream = "area_stat"', "Did you mean `area_stats`"),
        (EDGE + 'upstream = "vector_tiles"', "no table"),
        (EDGE + 'upstream = "area_stats"\ntags = ["a"]', r"edges\[0\].tags"),
        (EDGE + 'upstream = "relation_member"\nrule = "local"', "not known by feature_key"),
        (EDGE + 'upstream = "change_set"\nrule = "local"', "not recorded by row"),
        (EDGE + 'upstream = "mine"', "cycle"),
        (EDGE + '[[edges]]\ndownstream = "mine"', r"edges\[1\].*twice"),
        (EDGE + 'upstream = "area_stats"\n[statistics]\nenabled = false', "switched off"),
        ('[[edges]]\ndownstream = "vector_tile"', "Did you mean `vector_tiles`"),
        ('[[edges]]\ndownstream = "vector_tiles"\nrule = "halo"\nradius_m = 1', "local or global"),
        ('[products.fact_feature]\nsql = "SELECT 1"', "taken"),
        ('[products."a b"]\nsql = "SELECT 1"', "cannot name a table"),
        ("[tiles]\nmax_zoom = 19", "tiles.max_zoom"),
        ("[tiles]\nmin_zoom = 15", "tiles.min_zoom"),
    ],
)
def test_a_bad_declaration_names_the_file_and_the_key(town, settings, complaint):
    town.configure(settings)
    with pytest.raises(BadInput, match=complaint) as failure:
        graph_of(town.home)
    assert str(town.home.settings_file) in failure.value.cause


def test_a_description_keeps_users_text_inert(town):
    town.configure(EDGE + 'rule = "local"\ntags = ["<b>|[a](b)`*_x_\\n"]\ncolumns = ["length_m"]')
    description = graph_of(town.home).edges_into("mine")[0].description
    assert "length_m" in description
    assert not set(description.partition("tags ")[2]) & set("<>|[]()`*_\n")


def test_a_changed_product_changes_the_definition_of_its_readers_alone(town):
    town.configure(DOCUMENTED_PRODUCTS)
    before = graph_of(town.home)
    town.configure(DOCUMENTED_PRODUCTS.replace(">= 100", ">= 200").replace("Roads of", "Ways of"))
    after = graph_of(town.home)
    changed = {name for name in after.names if before.definition(name) != after.definition(name)}
    assert changed == {"long_roads", "longest_roads"}


def test_the_graph_needs_no_heavy_library():
    program = "import sys, osm_pipeline.products.refresh.graph\n"
    program += "print({'shapely', 'duckdb', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
