"""The planner on values alone, with no store."""

import pyarrow as pa
import pytest
import shapely

from osm_pipeline.config.products import RefreshSettings
from osm_pipeline.lineage.changes import Changes
from osm_pipeline.model.edges import Edge, Reads
from osm_pipeline.products.refresh.graph import Graph
from osm_pipeline.products.refresh.planner import Backlog, plan
from osm_pipeline.products.scope import Budget, Reach
from osm_pipeline.products.sql import SqlProduct
from osm_pipeline.products.tiles.class_tiles import estimated
from osm_pipeline.products.tiles.style import Layer, Style

STYLE = Style((Layer("highway", 10, {"*": 10}), Layer("shop", 19, {"*": 19})), 0, 18, 64, 2.0, (), 10**15)
ROAD = shapely.LineString([(9, 47), (9.001, 47)])
BY_GROUP = {"rule": "keyed", "keys": ("area_key", "class_key")}


def modified(columns, tags=(), classes=("highway",) * 2, areas=(7, 7), shapes=(ROAD, ROAD), **more):
    sides = {
        "feature_key": [12, 12],
        "class_key": classes,
        "classes": [[name] for name in classes],
        "subclasses": [["any"]] * 2,
        "area_key": pa.array(areas, pa.int64()),
        "changed_columns": [columns] * 2,
        "changed_tags": pa.array([tags] * 2, pa.list_(pa.string())),
        "kept": [True, True],
        "admin_level": pa.nulls(2, pa.int32()),
        "wkb": shapely.to_wkb(shapes),
        **dict(zip(("west", "south", "east", "north"), shapely.bounds(shapes).T, strict=True)),
    }
    return Changes(**{"count": 1, "problems_changed": False, "sides": pa.table(sides)} | more)


def last_step(changes, *edges):
    names = list(dict.fromkeys(edge.downstream for edge in edges))
    into = {name: tuple(edge for edge in edges if edge.downstream == name) for name in names}
    graph = Graph(tuple(SqlProduct(name, "", into[name], sql="") for name in names))
    return plan(graph, {names[-1]: Backlog(2, 5, size=10_000)}, {(2, 5): changes}).steps[0]


def step_of_tiles(changes):
    return estimated(
        last_step(changes, Edge("fact_feature", "t", "local")), Budget(RefreshSettings(), 10_000), STYLE
    )


@pytest.mark.parametrize(
    ("reads", "changes", "scope"),
    [
        (Reads(), modified(["osm_version"]), "partial"),
        (Reads(columns=("name",)), modified(["osm_version"]), "skip"),
        (Reads(columns=("name",)), modified(["name"]), "partial"),
        (Reads(columns=("name",)), modified(["geom"]), "partial"),
        (Reads(columns=("snapshot_key",)), modified(["name"]), "partial"),
        (Reads(columns=("tags",)), modified(["tags"], ["lit"]), "partial"),
        (Reads(columns=("tags",), tags=("ref",)), modified(["tags"], ["lit"]), "skip"),
        (Reads(columns=(), tags=("ref",)), modified(["tags"], ["lit", "ref"]), "partial"),
        (Reads(tags=("ref",)), modified(["tags"], ["lit"]), "skip"),
        (Reads(tags=("ref",)), modified(["area_key"]), "partial"),
        (Reads(classes=("shop",)), modified(["geom"]), "skip"),
        (Reads(("shop",), ()), modified(["class_key"], classes=("shop", "highway")), "partial"),
    ],
)
def test_only_what_an_edge_reads_counts(reads, changes, scope):
    assert last_step(changes, Edge("fact_feature", "a", "local", reads=reads)).scope == scope


@pytest.mark.parametrize(
    ("rule", "changes", "why"),
    [
        (None, modified([]), "no rule"),
        ("global", modified(["name"]), "global: 1 feature changed"),
        ("local", modified(["name"], unknown="of a repair"), "old geometry is unknown"),
        ("local", Changes(9000, False), "cost more: 9,000 features"),
    ],
)
def test_reasons_for_a_full_rebuild(rule, changes, why):
    step = last_step(changes, Edge("fact_feature", "a", rule))
    assert step.scope == "full"
    assert why in step.why


def test_groups_left_and_joined_carry_on_to_a_coarser_key():
    changes = modified(["area_key"], areas=(7, None))
    step = last_step(
        changes, Edge("fact_feature", "a", **BY_GROUP), Edge("a", "b", "keyed", keys=("area_key",))
    )
    assert step.selections[0].values.to_pydict() == {"area_key": [7, None]}


@pytest.mark.parametrize("second", [{"rule": "keyed", "keys": ("name",)}, {"rule": "local"}])
def test_a_scope_that_the_next_edge_cannot_use_becomes_full(second):
    step = last_step(modified(["name"]), Edge("fact_feature", "a", **BY_GROUP), Edge("a", "b", **second))
    assert (step.scope, step.why.startswith("the changed rows of a are not known by")) == ("full", True)


def test_halos_follow_one_another():
    step = last_step(modified(["geom"]), Edge("fact_feature", "a", "halo", 50), Edge("a", "b", "halo", 20))
    assert step.selections[0].reaches == (Reach(50, None), Reach(20, None))


def test_a_skip_carries_through_a_global_edge():
    first = Edge("fact_feature", "a", "local", reads=Reads(classes=("shop",)))
    assert last_step(modified(["geom"]), first, Edge("a", "b", "global")).scope == "skip"


def test_a_corner_dragged_across_a_continent_is_weighed_without_listing_tiles():
    vast = shapely.Polygon([(9, 47), (100, 10), (100, 60)])  # over a billion tiles at zoom 18
    step = step_of_tiles(modified(["geom"], shapes=(ROAD, vast)))
    assert (step.scope, step.why.startswith("a partial would cost more")) == ("full", True)


def test_a_class_that_no_zoom_shows_dirties_no_tile():
    step = step_of_tiles(modified(["geom"], classes=("shop",) * 2))
    assert step.scope == "skip"
