"""The preset `roads`, the manual's addresses, and other products that read members."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import networkx as nx
import osmium
import pytest
from pyproj import Geod

from osm_pipeline import Pipeline, Reader
from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import checked, in_order
from osm_pipeline_tests.small_limits import compact
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED
from osm_pipeline_tests.test_manual import ROOT, blocks

ROADS = f'{NO_PRODUCTS}presets = ["roads"]\n'
NODES = [f"n{id} v1 x{id / 1000} y{id % 2 / 1000}" for id in range(1, 10)]
TURN = "r1 v1 Ttype=restriction,restriction=no_left_turn Mw1@from,n3@via,w2@to"
EDGES = "SELECT way_id, part, source_node, target_node, direction FROM road_edge ORDER BY ALL"
NO_ROADS = {"no", "proposed", "planned", "construction", "abandoned", "disused", "razed", "platform"}
MANUAL = ROOT / "docs" / "roads.md"


@pytest.fixture
def roads(town):
    town.configure(ROADS)
    ways = "w1 v1 Thighway=primary Nn1,n2,n3", "w2 v1 Thighway=motorway Nn3,n4", "w3 v1 Thighway=path Nn7,n8"
    town.load(*NODES, *ways, TURN, "r2 v1 Ttype=route,route=bus,ref=7 Mw1@,w2@")
    town.once("road graph", lambda: checked(town) and None)
    return town


def work(town):
    return {name: (each.scope, each.size) for name, each in checked(town).items() if each.scope != "skip"}


def test_a_way_is_split_and_joined_again_as_others_come_and_go(roads):
    before = roads.rows(EDGES)
    assert before == [(1, 1, 1, 3, 0), (2, 1, 3, 4, 1), (3, 1, 7, 8, 0)]
    roads.apply("w4 v1 Thighway=service,oneway=-1 Nn2,n5")
    assert work(roads) == {"road_edge": ("partial", 2)}
    assert roads.rows(EDGES) == [(1, 1, 1, 2, 0), (1, 2, 2, 3, 0), *before[1:], (4, 1, 2, 5, -1)]
    compact(roads)
    roads.apply("w4 v2 Tbarrier=fence Nn2,n5")
    assert (work(roads), roads.rows(EDGES)) == ({"road_edge": ("partial", 2)}, before)
    roads.apply("w3 v2 Thighway=path,junction=roundabout Nn7,n8,n9,n7")
    assert (work(roads), roads.rows(EDGES)[-1]) == ({"road_edge": ("partial", 1)}, (3, 1, 7, 7, 1))


def test_members_count_even_when_no_feature_changes(roads):
    change_set = roads.apply(
        "n5 v2 x0.003 y0.001", "w2 v1 Thighway=motorway Nn3,n4", TURN.replace("v1", "v2").replace("w2", "w3")
    )
    assert not any(change_set.by_action.values()) and work(roads)["turn_restriction"] == ("partial", 1)
    assert roads.rows("SELECT from_way, via, to_way FROM turn_restriction") == [(1, 3, 3)]
    roads.apply("r2 v2 Ttype=route,route=bus,ref=8 Mw2@")
    assert work(roads)["way_route"][0] == "partial"
    assert roads.rows("SELECT way_id, ref FROM way_route") == [(2, "8")]
    roads.pipeline.edit("relation/1", set={"restriction": "no_u_turn"}, **SIGNED)
    assert work(roads)["turn_restriction"] == ("partial", 1)
    roads.load(
        *NODES,
        "w1 v1 Thighway=primary Nn1,n2,n3",
        "w2 v1 Thighway=motorway Nn3,n4",
        "w3 v3 Thighway=path Nn7,n2",
    )
    checked(roads)
    assert len(roads.rows(EDGES)) == 4


def test_a_restriction_says_to_whom_and_when_it_applies(roads):
    conditional = "no_u_turn%20%%40%%20%(Mo;We);only_left_turn%20%%40%%20%wet"
    roads.apply(
        TURN.replace(
            "v1 Ttype=restriction", f"v2 Trestriction:bus:conditional={conditional},type=restriction:hgv"
        )
    )
    checked(roads)
    assert roads.rows("SELECT restriction, applies_to, condition FROM turn_restriction ORDER BY 1") == [
        ("no_left_turn", "hgv", None),
        ("no_u_turn", "bus", "(Mo;We)"),
        ("only_left_turn", "bus", "wet"),
    ]


def test_the_history_of_a_turn_restriction(roads):
    roads.apply(TURN.replace("v1", "v2 c7 uann").replace("w2", "w3"))
    (correction,) = roads.pipeline.edit("relation/1", set={"except": "bus"}, **SIGNED).change_sets
    roads.pipeline.withdraw(correction.change_set_id, **SIGNED)
    roads.announce("r1 v3 dD")
    roads.pipeline.update()
    told = json.loads(run(roads.home, "history", "relation/1", "--json").stdout)
    parts = ("change_set_id", "action", "osm_version", "tags_added", "tags_removed", "members_removed")
    assert [tuple(each[part] for part in parts) for each in told] == [
        (1, "created", 1, {"type": "restriction", "restriction": "no_left_turn"}, {}, []),
        (2, "modified", 2, {}, {}, ["way/2 as to"]),
        (3, "modified", None, {}, {}, []),
        (4, "modified", 2, {}, {}, []),
        (5, "deleted", 3, {}, {}, []),
    ]
    text = run(roads.home, "history", "r1").stdout
    assert "+ member way/3 as to" in text and "by ann in OSM changeset 7" in text
    with Reader(roads.home.path) as reader:
        assert list(reader.history("relation/1").action) == [each["action"] for each in told]


def test_a_copy_of_the_preset_in_the_home_takes_its_place(roads):
    run(roads.home, "init", "--preset", "roads")
    file = roads.home.path / "presets" / "roads" / "way_route.sql"
    file.write_text(file.read_text().replace("'route' AND", "'route' AND member_id = 1 AND"))
    assert work(roads) == {"way_route": ("full", 1)}
    assert "Choose from quality, roads" in run(roads.home, "init", "--preset", "raods", code=3).stderr


def test_the_manuals_addresses(town):
    town.configure(NO_PRODUCTS + blocks(MANUAL, ["toml"])[1][1])
    houses = [f"n{id} v1 Taddr:housenumber={number} x{id} y0" for id, number in ((1, 2), (4, 8), (7, "5a"))]
    street = "r1 v{} Ttype=associatedStreet,name={} Mn1@house,n4@house{}".format
    town.load(*in_order(*houses, "w1 v1 Taddr:interpolation=even Nn1,n4", street(1, "Elm", ",n7@house")))
    checked(town)
    query = "SELECT number, street, ST_AsText(geom) FROM address ORDER BY number"
    places = [("2", 1), ("4", 2), ("5a", 7), ("6", 3), ("8", 4)]
    assert town.rows(query) == [(number, "Elm", f"POINT ({x} 0)") for number, x in places]
    town.apply(street(2, "Oak", ""))
    assert work(town)["address"][0] == "partial"
    assert [row[1] for row in town.rows(query)] == ["Oak", "Oak", None, "Oak", "Oak"]
    town.apply("n4 v2 Taddr:housenumber=6 x4 y0")
    assert work(town) == {"address": ("partial", 2)}
    assert town.rows(query)[1] == ("4", "Oak", "POINT (2.5 0)")


def graph_in(extract):
    """By way and part: the two nodes, the direction and the length. It uses osmium and pyproj alone."""
    ways, geod = {}, Geod(ellps="WGS84")
    for way in osmium.FileProcessor(extract).with_locations():
        kind = way.tags.get("highway", "no")
        if way.is_way() and kind not in NO_ROADS:
            is_area = way.tags.get("area") == "yes" or (
                kind in ("elevator", "rest_area", "services") and way.tags.get("area") != "no"
            )
            if not (is_area and way.is_closed()):
                implied = kind == "motorway" or way.tags.get("junction") in ("roundabout", "circular")
                direction = {"yes": 1, "true": 1, "1": 1, "-1": -1, "reverse": -1, None: int(implied)}
                ways[way.id] = (
                    [(each.ref, each.lon, each.lat) for each in way.nodes],
                    direction.get(way.tags.get("oneway"), 0),
                )
    uses, edges = Counter(node[0] for nodes, _ in ways.values() for node in nodes), {}
    for id, (nodes, direction) in ways.items():
        cuts = [
            place for place, node in enumerate(nodes) if uses[node[0]] > 1 or place in (0, len(nodes) - 1)
        ]
        for part, (first, last) in enumerate(pairwise(cuts), start=1):
            refs, lons, lats = zip(*nodes[first : last + 1], strict=True)
            edges[id, part] = refs[0], refs[-1], direction, geod.line_length(lons, lats)
    return edges


@pytest.mark.slow
def test_andorras_graph_is_refreshed_in_part_and_gives_routes(tmp_path):
    (tmp_path / "osm_pipeline.toml").write_text(ROADS)
    pipeline, scopes = Pipeline(tmp_path), Counter()
    pipeline.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"), no_publish=True)
    for sequence in range(1, 53):
        result = pipeline.update(until=sequence, no_publish=sequence < 52)
        scopes.update((each.product, each.error or each.scope) for each in result.refreshed)
    assert {scope for _, scope in scopes} == {"partial", "skip"} and scopes["road_edge", "partial"] > 30
    assert pipeline.reconcile(deep=True).details == []

    expected = graph_in(after := shared("andorra/after.osm.pbf"))
    with Reader(tmp_path) as reader:
        ours = reader.sql("SELECT way_id, part, source_node, target_node, direction, length_m FROM road_edge")
        ends = reader.sql(
            "SELECT source_node, ST_X(ST_StartPoint(geom)) AS x, ST_Y(ST_StartPoint(geom)) AS y "
            "FROM road_edge WHERE highway = 'primary'"
        )
        arcs = reader.sql(blocks(MANUAL, ["python"])[0][1].split('"""')[1])
        turns = reader.sql("SELECT DISTINCT relation_id, from_way, via, to_way FROM turn_restriction")
        routes = reader.sql("SELECT relation_id, way_id FROM way_route")
    found = {row[:2]: row[2:] for row in ours.itertuples(index=False, name=None)}
    assert {key: row[:3] for key, row in found.items()} == {key: row[:3] for key, row in expected.items()}
    assert [found[key][3] for key in expected] == pytest.approx(
        [row[3] for row in expected.values()], abs=0.01, rel=1e-6
    )

    expected_turns, expected_routes = set(), set()
    for each in osmium.FileProcessor(after, osmium.osm.RELATION):
        roles = defaultdict(list)
        for member in each.members:
            roles[member.role].append(member.ref)
            if (
                each.tags.get("type") == "route"
                and member.type == "w"
                and not member.role.startswith("platform")
            ):
                expected_routes.add((each.id, member.ref))
        if each.tags.get("type") == "restriction" and any(
            tag.k.startswith("restriction") for tag in each.tags
        ):
            expected_turns |= {
                (each.id, a, via, b) for a in roles["from"] for via in roles["via"][:1] for b in roles["to"]
            }
    assert {*turns.itertuples(index=False, name=None)} == expected_turns != set()
    assert {*routes.itertuples(index=False, name=None)} == expected_routes != set()

    graph = nx.from_pandas_edgelist(arcs, edge_attr=True, create_using=nx.MultiDiGraph)
    south, east = (
        ends.source_node[((ends.x - x) ** 2 + (ends.y - y) ** 2).idxmin()]
        for x, y in ((1.4913, 42.4637), (1.7333, 42.5427))
    )
    # From Sant Julià de Lòria to El Pas de la Casa is 22 km as the crow flies, and some 35 km by road.
    assert 22_000 < nx.shortest_path_length(graph, south, east, "length_m") < 40_000
