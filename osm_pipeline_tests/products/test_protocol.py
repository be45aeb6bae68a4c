"""A new kind of product needs its own class, and no change to the planner or the runner."""

from osm_pipeline.model.edges import Edge
from osm_pipeline.products.refresh import graph
from osm_pipeline.products.table import TableProduct, in_groups
from osm_pipeline_tests.products.outputs import NO_TILES, checked, differences

QUERY = "(SELECT feature_key, upper(name) AS name FROM fact_feature)"


class Shouted(TableProduct):
    @classmethod
    def configured(cls, home):
        return [cls("shouted", "Names in capitals.", (Edge("fact_feature", "shouted", "local"),))]

    def recipe(self):
        return ("shouted",)

    def create(self, store, table, *, temporary=False):
        store.execute(f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {table} AS FROM {QUERY}")

    def insert(self, store, groups):
        store.execute(
            f"INSERT INTO shouted FROM {QUERY} AS own WHERE {in_groups(groups)}", refresh_scope=groups
        )


def test_a_new_kind_is_built_refreshed_in_part_and_compared(town, monkeypatch):
    monkeypatch.setattr(graph, "KINDS", [*graph.KINDS, Shouted])
    town.configure(NO_TILES)
    town.load("n1 v1 Tshop=tea,name=a x0 y0", "n2 v1 Tshop=tea,name=b x1 y1")
    assert checked(town)["shouted"].scope == "full"
    town.apply("n1 v2 Tshop=tea,name=c x0 y0")
    refreshed = checked(town)["shouted"]
    assert (refreshed.scope, refreshed.size) == ("partial", 1)
    assert town.rows("SELECT name FROM shouted ORDER BY 1") == [("B",), ("C",)]
    town.rows("DELETE FROM shouted WHERE name = 'B'")
    assert list(differences(town)) == ["shouted"]
