"""A fault that grows past the limit of its check is not mended."""

import random
from itertools import count

import networkx as nx
import pytest

from osm_pipeline_tests.products.outputs import checked, in_order, refreshed
from osm_pipeline_tests.products.test_quality import QUALITY, SOUND, nodes
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, by
from osm_pipeline_tests.test_manual import ROOT, blocks
from osm_pipeline_tests.town import square

ROADS = f"{QUALITY}" + "".join(
    f"[products.{name}]\nenabled = false\nsql = 'SELECT 1'\n"
    for name in (
        *("unconnected_end", "impossible_oneway", "broken_restriction", "route_break", "route_gap"),
        *("broken_area", "coastline_gap", "duplicate_building"),
    )
)
ROWS = """SELECT feature_key // 10, replace(status, 'new', 'open'), osm_changeset, mending_osm_changeset
          FROM quality_finding WHERE kind = ? ORDER BY ALL"""


def path(way, version, *ids, highway="path"):
    return f"w{way} v{version} Thighway={highway} N{','.join(f'n{id}' for id in ids)}"


def after(town, changeset, *lines, kind="road_island"):
    town.apply(*by("eve", changeset, *lines))
    assert checked(town)[kind].scope == "partial"
    return town.rows(ROWS, kind)


def with_an_island(town):
    town.configure(ROADS)
    town.load(*in_order(*SOUND, *nodes(n20=(0, 20), n21=(1, 20)), path(30, 1, 1, 20), path(31, 1, 20, 21)))
    checked(town)
    assert after(town, 1, "w30 v2 dD") == [(31, "open", 1, None)]


def cut_off(*ways):
    return [(way, "open", 1, None) for way in ways]


@pytest.mark.slow
def test_an_island_is_followed_as_it_grows_and_shrinks_until_it_is_joined(town):
    with_an_island(town)
    assert after(town, 2, *nodes(n22=(30, 20)), path(31, 2, 20, 21, 22)) == cut_off(31)
    further = path(32, 1, 22, 23), path(33, 1, 23, 24, highway="construction")
    assert after(town, 3, *nodes(n23=(60, 20), n24=(90, 20)), *further) == cut_off(31, 32)
    assert after(town, 4, "w4 v2 Thighway=secondary Nn4,n5") == cut_off(31, 32)
    assert after(town, 5, path(31, 3, 20, 21), path(34, 1, 21, 22)) == cut_off(31, 32, 34)
    assert after(town, 6, "w32 v2 dD", path(35, 1, 22, 23)) == cut_off(31, 34, 35)
    assert after(town, 7, path(34, 2, 22, 25), *nodes(n25=(20, 20))) == cut_off(31, 34, 35)
    assert town.rows("SELECT feature_key FROM road_island") == [(312,)]
    # Two nodes at one place become one, 3 km from the nearest finding, and no shape changes.
    assert after(town, 8, *nodes(n26=(90, 20)), path(36, 1, 5, 26)) == cut_off(31, 34, 35)
    joined = after(town, 9, path(36, 2, 5, 24), "n26 v2 dD")
    assert [row[:3] for row in joined] == [(31, "open", 1), (34, "mended", 1), (35, "mended", 1)]


@pytest.mark.slow
def test_a_grown_island_outlasts_rebuilds_and_names_the_upload_that_joins_it(town):
    with_an_island(town)
    assert after(town, 2, *nodes(n22=(30, 20)), "w31 v2 dD", path(32, 1, 20, 21, 22)) == cut_off(32)
    checked(town, full=True)
    town.pipeline.forget(mapper="eve", actor="steward")
    checked(town)
    assert town.rows(ROWS, "road_island") == cut_off(32)
    assert town.rows("SELECT finding_id, detail FROM quality_finding") == [(1, "It meets no other road.")]
    town.apply(*by("bob", 3, path(33, 1, 22, 4)))
    checked(town)
    assert town.rows(ROWS, "road_island") == [(32, "mended", 1, 3)]


@pytest.mark.slow
def test_the_two_pieces_of_a_real_island_are_mended_only_by_each_other(town):
    shore, ring = square(100, 0, 0, 0.02)
    town.configure(ROADS)
    town.load(
        *nodes(n1=(1, 1), n2=(4, 1), n3=(1, 1.3), n4=(2, 1.3)),
        *shore,
        *(path(1, 1, 1, 2), path(2, 1, 3, 4), f"w3 v1 Tnatural=coastline {ring}"),
    )
    checked(town)
    assert after(town, 1, "n4 v2 x0.006 y0.0013") == [(1, "open", 1, None), (2, "open", None, None)]
    assert [row[1] for row in after(town, 2, "n4 v3 x0.016 y0.0013")] == ["open", "open"]
    assert [row[1] for row in after(town, 3, path(4, 1, 1, 3))] == ["mended", "mended"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_road_is_mended_just_when_it_reaches_the_network(town, seed):
    """Eight islands get longer and longer branches, to each other and at last to the network."""
    chance, ids = random.Random(seed), count(100)
    places = {next(ids): (10 * n + x, 30) for n in range(8) for x in (0, 1)}
    ways = {next(ids): (node, node + 1) for node in [*places][::2]}
    town.configure(ROADS)
    points = nodes(**{f"n{id}": place for id, place in places.items()})
    town.load(*in_order(*SOUND, *points, *(path(way, 1, *ends) for way, ends in ways.items())))
    checked(town)
    were_cut_off, outgrown = {*ways}, 0
    for changeset in range(1, 9):
        lines = []
        for _ in range(3):
            start, way, end = chance.choice([*places]), next(ids), next(ids)
            if chance.random() < 0.7:
                places[end] = places[start][0] + chance.uniform(-20, 20), chance.uniform(20, 60)
                lines += nodes(**{f"n{end}": places[end]})
            else:
                end = 3 if changeset % 4 == 0 else chance.choice([id for id in places if id != start])
            ways[way] = start, end
            lines.append(path(way, 1, start, end))
        graph = nx.Graph([(3, 3), *ways.values()])
        expected = {way for way, (start, _) in ways.items() if not nx.has_path(graph, start, 3)}
        were_cut_off |= expected
        rows = after(town, changeset, *lines)
        assert {way for way, status, *_ in rows if status == "open"} == expected
        assert {way for way, status, *_ in rows if status != "open"} == were_cut_off - expected
        outgrown += len(expected) - len(town.rows("FROM road_island"))
    assert outgrown and were_cut_off - expected


@pytest.mark.slow
def test_a_gap_in_a_route_is_not_mended_by_getting_wider(town):
    def route(version, *ways):
        return f"r3 v{version} Ttype=route,route=bus M{','.join(f'w{way}@' for way in ways)}"

    town.configure(QUALITY)
    town.load(*SOUND)
    checked(town)
    assert after(town, 1, route(2, 1, 3, 4), kind="route_gap") == [(3, "open", 1, None)]
    assert after(town, 2, route(3, 1, 4), kind="route_gap") == [(3, "open", 1, None)]
    assert "2226 m away" in town.rows("SELECT detail FROM quality_finding")[0][0]
    assert after(town, 3, route(4, 1, 2, 3, 4), kind="route_gap") == [(3, "mended", 1, 3)]
    assert after(town, 4, route(5, 1, 4), kind="route_gap") == [(3, "mended", 1, 3)]


def test_a_check_of_ones_own_keeps_its_findings_open(town):
    page = ROOT / "docs" / "quality.md"
    settings = f'{blocks(page, ["toml"])[1][1]}keep_open = "shops.py:still_nameless"'
    function = blocks(page, ["python"])[0][1]
    file = town.home.path / "shops.py"
    town.configure(f"{NO_PRODUCTS}{settings}")
    file.write_text(function)
    town.load("n1 v1 Tshop=tea x0 y0", "n2 v1 Tshop=tea,name=Cha x1 y0")
    checked(town)
    town.apply("n1 v2 Tshop=vacant x0 y0", "n2 v2 Tshop=vacant x1 y0")
    checked(town)
    assert town.rows(ROWS, "nameless_shop") == [(1, "open", None, None)]

    for fault, message in [
        ("SELECT 1 AS", "keep_open"),
        ("SELECT typo AS", "shops.py:still_nameless failed"),
    ]:
        file.write_text(function.replace("SELECT feature_key", f"{fault} other"))
        assert message in refreshed(town)["nameless_shop"].error
    file.write_text(function)
    checked(town)
    town.apply("n1 v3 Tshop=vacant,name=Cha x0 y0")
    checked(town)
    assert town.rows(ROWS, "nameless_shop") == [(1, "mended", None, None)]
