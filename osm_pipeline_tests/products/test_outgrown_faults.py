"""A fault that grows past the limit of its check is not mended."""

import random
from itertools import count, pairwise

import networkx as nx
import pytest

from osm_pipeline.config.presets import SHIPPED
from osm_pipeline.config.products import Preset
from osm_pipeline.config.toml_file import read_toml
from osm_pipeline_tests.products.outputs import checked, in_order, refreshed
from osm_pipeline_tests.products.test_quality import QUALITY, SOUND, nodes
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, by
from osm_pipeline_tests.test_manual import ROOT, blocks
from osm_pipeline_tests.town import square


def only(*products):
    others = read_toml(SHIPPED / "quality" / "preset.toml", Preset).products.keys() - products
    return QUALITY + "".join(f"[products.{name}]\nenabled = false\nsql = 'SELECT 1'\n" for name in others)


ROADS, ROUTES = only("small_road_piece", "road_island"), only("route_break", "route_gap")
ROWS = """SELECT feature_key // 10, replace(status, 'new', 'open'), osm_changeset, mending_osm_changeset
          FROM quality_finding WHERE kind = ? ORDER BY ALL"""


def path(way, version, *ids, highway="path"):
    return f"w{way} v{version} Thighway={highway} N{','.join(f'n{id}' for id in ids)}"


def after(town, changeset, *lines, kind="road_island"):
    town.apply(*by("eve", changeset, *lines))
    assert checked(town)[kind].scope == "partial"
    return town.rows(ROWS, kind)


def statuses(town, changeset, *lines):
    return [row[:2] for row in after(town, changeset, *lines)]


def after_reverting(town, changeset):
    town.pipeline.revert(osm_changeset=[changeset], actor="steward", no_publish=True)
    checked(town)
    return [row[:2] for row in town.rows(ROWS, "road_island")]


def with_an_island(town, *more):
    town.configure(ROADS)
    town.load(
        *in_order(*SOUND, *nodes(n20=(0, 20), n21=(1, 20)), path(30, 1, 1, 20), path(31, 1, 20, 21), *more)
    )
    checked(town)
    assert after(town, 1, "w30 v2 dD") == [(31, "open", 1, None)]


def cut_off(*ways):
    return [(way, "open", 1, None) for way in ways]


@pytest.mark.slow
def test_an_island_is_followed_as_it_grows_and_shrinks_until_it_is_joined(town):
    with_an_island(town)
    assert after(town, 2, *nodes(n22=(30, 20)), path(31, 2, 20, 21, 22)) == cut_off(31)
    works = path(33, 1, 23, 27, highway="construction"), path(37, 1, 27, 24, highway="construction")
    further = *nodes(n23=(60, 20), n24=(120, 20), n27=(90, 20)), path(32, 1, 22, 23)
    assert after(town, 3, *further, *works) == cut_off(31, 32)
    assert after(town, 4, "w4 v2 Thighway=secondary Nn4,n5") == cut_off(31, 32)
    assert after(town, 5, path(31, 3, 20, 21), path(34, 1, 21, 22)) == cut_off(31, 32, 34)
    assert after(town, 6, "w32 v2 dD", path(35, 1, 22, 23)) == cut_off(31, 34, 35)
    assert after(town, 7, path(34, 2, 22, 25), *nodes(n25=(20, 20))) == cut_off(31, 34, 35)
    assert town.rows("SELECT feature_key FROM road_island") == [(312,)]
    # Two nodes at one place become one, 6 km from the nearest finding, and no shape changes.
    assert after(
        town, 8, *nodes(n26=(120, 20), n28=(120, 0)), path(38, 1, 5, 28), path(36, 1, 28, 26)
    ) == cut_off(31, 34, 35)
    joined = after(town, 9, path(36, 2, 28, 24), "n26 v2 dD")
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
def test_a_grown_island_that_is_broken_and_repaired_is_still_cut_off(town):
    with_an_island(town)
    town.apply(
        *by("eve", 2, *nodes(n22=(15, 20), n23=(16, 20), n24=(40, 20)), path(31, 2, 20, 21, 22, 23, 24))
    )
    town.pipeline.init(preset="quality")  # the check is redefined before it has seen that
    query = town.home.path / "presets" / "quality" / "road_island.sql"
    query.write_text(query.read_text().replace("It meets", "This meets"))
    checked(town)
    assert after(town, 3, path(31, 3, 20, 21, 22), path(32, 1, 23, 24)) == cut_off(31, 32)
    beside = *nodes(n25=(0, 20.1), n26=(30, 20.1)), path(34, 1, 25, 26)  # too long to be a finding itself
    assert after(town, 4, path(33, 1, 22, 23), *beside) == cut_off(31, 32, 33)


@pytest.mark.slow
def test_the_roads_of_a_real_island_need_meet_only_each_other(town):
    shore, ring = square(100, 0, 0, 0.02)
    coast = f"Tnatural=coastline {ring}"
    town.configure(ROADS)
    town.load(*nodes(n1=(1, 1), n2=(4, 1)), *shore, path(1, 1, 1, 2), f"w3 v1 {coast}")
    checked(town)
    assert statuses(town, 1, "w3 v2 dD") == [(1, "open")]
    assert statuses(town, 2, f"w3 v3 {coast}") == [(1, "mended")]
    assert statuses(town, 3, *nodes(n3=(1, 1.3), n4=(16, 1.3)), path(2, 1, 3, 4)) == [
        (1, "mended"),
        (1, "open"),
    ]
    assert statuses(town, 4, "n2 v2 x0.018 y0.001") == [(1, "mended"), (1, "open")]
    assert statuses(town, 5, "w2 v2 dD") == [(1, "mended"), (1, "mended")]


def chain(first, start, count, y):
    """Paths of 111 m that lead east from the node `start`, with ids from `first` on."""
    ids = [start, *range(first, first + count)]
    points = nodes(**{f"n{id}": (n, y) for n, id in enumerate(ids[1:], start=1)})
    return [*points, *(path(end, 1, begin, end) for begin, end in pairwise(ids))]


@pytest.mark.slow
@pytest.mark.parametrize("more_roads", [0, 300])
def test_an_island_is_not_mended_by_reaching_roads_that_are_cut_off_too(town, more_roads):
    """The track is 2 km long, and so was never a finding. The network has few roads, or too many to walk."""
    track = *nodes(n40=(2, 22), n41=(20, 22)), path(40, 1, 40, 41)
    with_an_island(town, *track, *chain(1000, 1, more_roads, -5))
    assert after(town, 2, path(32, 1, 21, 40)) == cut_off(31, 32)
    checked(town, full=True)
    assert town.rows("SELECT DISTINCT detail FROM quality_finding") == [("Its 3 ways meet no other road.",)]
    town.apply(*by("bob", 4, *nodes(n50=(0, 21), n51=(-15, 21)), path(50, 1, 50, 51)))
    assert after(town, 3, path(33, 1, 41, 3)) == [(31, "mended", 1, 3), (32, "mended", 1, 3)]


@pytest.mark.slow
def test_a_revert_ends_a_finding_even_on_roads_that_are_cut_off_themselves(town):
    points = nodes(n20=(0, 20), n21=(1, 20), n22=(2, 20), n23=(20, 20), n24=(0, 21), n25=(-20, 21))
    ways = path(30, 1, 21, 22), path(31, 1, 20, 21), path(32, 1, 22, 23), path(33, 1, 24, 25)
    town.configure(ROADS)
    town.load(*in_order(*SOUND, *points, *ways))
    checked(town)
    assert after(town, 1, "w30 v2 dD") == cut_off(31)
    assert after(town, 2, path(31, 2, 24, 20, 21)) == cut_off(31)
    assert after_reverting(town, 1) == [(31, "mended")]


@pytest.mark.slow
def test_a_revert_ends_the_findings_on_both_halves_of_a_lone_track(town):
    points = nodes(n20=(0, 20), n21=(7, 20), n22=(8, 20), n23=(15, 20), n24=(0, 21))
    ways = path(30, 1, 21, 22), path(31, 1, 20, 21), path(32, 1, 22, 23), path(33, 1, 20, 24)
    town.configure(ROADS)
    town.load(*in_order(*SOUND, *points, *ways))
    checked(town)
    town.apply(*by("bob", 1, "w33 v2 dD"))
    assert after(town, 2, "w30 v2 dD", *nodes(n25=(7.9, 20)), path(34, 1, 21, 25)) == [
        (way, "open", 2, None) for way in (31, 32, 34)
    ]
    assert after_reverting(town, 2) == [(31, "mended"), (32, "mended"), (34, "mended")]


@pytest.mark.slow
@pytest.mark.parametrize("south", [1, 17], ids=["as a long track", "and grows later"])
def test_half_of_the_old_connection_mends_nothing(town, south):
    points = nodes(n19=(0, south), n20=(0, 20), n21=(1, 20))
    town.configure(ROADS)
    town.load(*in_order(*SOUND, *points, path(29, 1, 1, 19), path(30, 1, 19, 20), path(31, 1, 20, 21)))
    checked(town)
    assert after(town, 1, "w29 v2 dD", "w30 v2 dD") == cut_off(31)
    assert after(town, 2, path(30, 3, 19, 20)) == cut_off(30, 31)
    assert after(town, 3, "n21 v2 x0.03 y0.02") == cut_off(30, 31)


@pytest.mark.slow
def test_a_revert_ends_only_the_findings_of_its_own_upload(town):
    points = nodes(n40=(2, 22), n41=(3, 22), n42=(4, 22), n43=(20, 22))
    with_an_island(town, *points, path(40, 1, 40, 41), path(41, 1, 41, 42), path(42, 1, 42, 43))
    assert statuses(town, 2, "w41 v2 dD") == [(31, "open"), (40, "open")]
    town.apply(*by("eve", 3, path(31, 2, 20, 21, 40)))
    assert after_reverting(town, 2) == [(31, "open"), (40, "mended")]


@pytest.mark.slow
def test_two_grown_islands_name_their_own_menders_after_a_removal(town):
    with_an_island(town)
    after(town, 5, *nodes(n40=(0, -20), n41=(1, -20)), path(41, 1, 40, 41))
    after(town, 2, *nodes(n22=(30, 20), n42=(30, -20)), path(31, 2, 20, 21, 22), path(41, 2, 40, 41, 42))
    town.apply(*by("ann", 3, path(31, 3, 20, 21, 22, 4)), *by("bob", 4, path(41, 3, 40, 41, 42, 5)))
    town.pipeline.redact("way/31", version=2, actor="steward")
    checked(town)
    assert town.rows(ROWS, "road_island") == [(31, "mended", 1, 3), (41, "mended", 5, 4)]


@pytest.mark.slow
def test_a_path_that_ends_just_short_of_its_old_junction_does_not_have_it_back(town):
    points = nodes(n21=(10, -2), n40=(11, -2), n41=(29, -2))
    town.configure(ROADS)
    town.load(*in_order(*SOUND, *points, path(31, 1, 2, 21), path(40, 1, 40, 41)))
    checked(town)
    assert after(town, 1, *nodes(n22=(10, 0)), path(31, 2, 22, 21)) == cut_off(31)
    assert after(town, 2, path(40, 2, 21, 40, 41)) == cut_off(31)
    assert after(town, 3, path(31, 3, 2, 21)) == [(31, "mended", 1, 3)]


@pytest.mark.slow
def test_a_village_counts_as_the_network_beside_a_longer_motorway(town):
    with_an_island(town, *nodes(n40=(-20, 10), n41=(60, 10)), path(40, 1, 40, 41, highway="motorway"))
    assert after(town, 2, path(32, 1, 21, 2)) == [(31, "mended", 1, 2)]


def with_a_coast(town, *lines):
    """An island of 4.4 km, and across the water one with a longer road than any on it."""
    shore, ring = square(100, 0, 0, 0.04)
    other_shore, other_ring = square(200, 0, -0.042, 0.04)
    coasts = f"w100 v1 Tnatural=coastline {ring}", f"w200 v1 Tnatural=coastline {other_ring}"
    town.configure(ROADS)
    road = *nodes(n210=(1, -3), n211=(39, -3)), path(210, 1, 210, 211)
    town.load(*in_order(*shore, *other_shore, *coasts, *road, *lines))
    checked(town)
    return coasts[0]


@pytest.mark.slow
@pytest.mark.parametrize("east", [8, 20])
def test_by_the_sea_a_piece_is_not_mended_by_outgrowing_the_one_beside_it(town, east):
    with_a_coast(
        town, *nodes(n1=(1, 1), n2=(3, 1), n3=(1, 1.3), n4=(6, 1.3)), path(1, 1, 1, 2), path(2, 1, 3, 4)
    )
    assert statuses(town, 1, f"n2 v2 x{east / 1000} y0.001") == [(1, "open"), (2, "open")]
    assert statuses(town, 2, "n1 v2 x0.0009 y0.001") == [(1, "open"), (2, "open")]
    assert statuses(town, 3, path(2, 2, 1, 3, 4)) == [(1, "mended"), (2, "mended")]


@pytest.mark.slow
def test_a_piece_is_not_mended_by_nearing_the_sea_or_by_losing_the_road_beside_it(town):
    main = *nodes(n1=(1, 7), n2=(30, 7), n3=(20, 1.3)), path(1, 1, 1, 2), path(2, 1, 2, 3)
    pieces = *nodes(n4=(5, 5), n5=(6, 5), n6=(19, 1), n7=(21, 1)), path(4, 1, 4, 5), path(6, 1, 6, 7)
    with_a_coast(town, *main, *pieces)
    assert statuses(town, 1, "n5 v2 x0.006 y0.002", "w2 v2 dD") == [(4, "open"), (6, "open")]
    assert town.rows("FROM road_island") == []
    assert statuses(town, 2, path(4, 2, 1, 4, 5)) == [(4, "mended"), (6, "open")]


@pytest.mark.slow
def test_a_jetty_belongs_to_its_own_island_alone(town):
    """It ends 110 m from the jetty of the other island."""
    points = nodes(n1=(5, 0), n2=(5, -0.7), n3=(5, 0.3), n4=(5, 2), n5=(30, 2), n6=(1, -1.5), n7=(5, -1.7))
    ways = path(1, 1, 1, 2), path(2, 1, 1, 3), path(3, 1, 3, 4), path(4, 1, 4, 5)
    with_a_coast(town, *points, *ways, path(6, 1, 210, 6), path(7, 1, 6, 7), path(8, 1, 210, 6, 211))
    assert statuses(town, 1, "w2 v2 dD") == [(1, "open")]
    assert statuses(town, 2, "w3 v2 dD") == [(1, "open")]
    assert statuses(town, 3, path(5, 1, 1, 4)) == [(1, "mended")]


@pytest.mark.slow
def test_by_the_sea_a_finding_ends_when_its_own_upload_is_reverted_but_not_when_the_coast_moves(town):
    points = nodes(n1=(1, 1), n2=(2, 1), n5=(1, 6), n6=(30, 6), n7=(10, 4.6), n8=(11, 4.6))
    with_a_coast(town, *points, path(1, 1, 1, 2), path(5, 1, 5, 6), path(6, 1, 5, 7), path(7, 1, 7, 8))
    assert statuses(town, 1, *nodes(n3=(1, 1.3)), path(2, 1, 5, 3)) == [(1, "open")]
    assert statuses(town, 2, "w6 v2 dD") == [(1, "open"), (7, "open")]
    assert statuses(town, 3, "n100 v2 x0 y0.0002", "n101 v2 x0.04 y0.0002") == [(1, "open"), (7, "open")]
    assert town.rows("SELECT feature_key FROM road_island") == [(12,)]
    assert after_reverting(town, 1) == [(1, "mended"), (7, "open")]


@pytest.mark.slow
def test_all_findings_on_a_real_island_end_when_its_coast_is_back(town):
    pieces = *nodes(n1=(4, 4), n2=(9, 4), n3=(4, 3), n4=(5, 3)), path(1, 1, 1, 2), path(2, 1, 3, 4)
    coast = with_a_coast(town, *pieces)
    assert statuses(town, 1, "w100 v2 dD") == [(1, "open"), (2, "open")]
    assert statuses(town, 2, coast.replace("v1", "v3")) == [(1, "mended"), (2, "mended")]


@pytest.mark.slow
def test_whether_an_island_is_mended_beyond_the_edge_is_unknown(town):
    island = *nodes(n20=(0, 20), n21=(1, 20), n22=(2, 20)), path(31, 1, 20, 21), path(32, 1, 21, 22)
    beyond = *nodes(n40=(2, 35), n41=(40, 35)), path(50, 1, 5, 41), path(51, 1, 41, 40)
    town.configure(ROADS)
    town.load(*SOUND)
    extract = town.extract(*in_order(*SOUND, *island, *beyond))
    town.pipeline.load(extract, feed=town.feed, region="-0.01,-0.01,0.05,0.03", no_publish=True)
    assert statuses(town, 1, path(32, 2, 21, 22, 40)) == [(31, "unknown"), (32, "unknown")]
    assert statuses(town, 2, path(32, 3, 21, 22)) == [(31, "open"), (32, "open")]
    assert statuses(town, 3, path(32, 4, 21, 22, 999)) == [
        (31, "unknown"),
        (32, "unknown"),
    ]  # a node it lacks
    wider = town.extract(
        *in_order(
            *SOUND, *island[:-1], path(32, 4, 21, 22, 999), *nodes(n999=(2, 90)), *chain(1000, 999, 300, 90)
        )
    )
    town.pipeline.load(wider, feed=town.feed, region="-0.01,-0.01,0.6,0.6", no_publish=True)
    assert [row[:2] for row in town.rows(ROWS, "road_island")] == [(31, "mended"), (32, "mended")]


@pytest.mark.slow
def test_a_real_island_with_thousands_of_paths_needs_little_memory(town):
    shore, ring = square(1, 0, 0, 0.02)
    points = nodes(**{f"n{n}": (1 + n / 1000, 1 + n % 2) for n in range(10, 4011)})
    town.configure(ROADS)
    town.load(
        *shore, *points, f"w1 v1 Tnatural=coastline {ring}", *(path(n, 1, n, n + 1) for n in range(10, 4010))
    )
    checked(town)
    assert town.rows("SELECT count(*), any_value(ways) FROM small_road_piece") == [(4000, 4000)]
    assert town.rows(ROWS, "road_island") == []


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
    """The ways are 1.1 km long. The break between 7 and 12 was always too wide to be a finding."""

    def route(version, *ways):
        return f"r3 v{version} Ttype=route,route=bus M{','.join(f'w{way}@' for way in (*ways, 7, 12, 13))}"

    def gaps(changeset, *lines):
        return after(town, changeset, *lines, kind="route_gap")

    points = nodes(**{f"n{n}": (10 * n, 0) for n in range(1, 15)})
    line = [path(n, 1, n, n + 1) for n in range(1, 14)]
    town.configure(ROUTES)
    town.load(*points, "n99 v1 Tshop=tea,name=Secret x1 y1", *line, route(1, 1, 2, 3, 4, 5, 6))
    checked(town)
    still_open = [(3, "open", 1, None)]
    assert town.rows(ROWS, "route_gap") == []
    assert gaps(1, route(2, 1, 2, 3, 5, 6)) == still_open
    assert gaps(2, route(3, 1, 2, 6)) == still_open
    assert "3340 m away" in town.rows("SELECT detail FROM quality_finding")[0][0]
    assert gaps(3, "n3 v2 x0.03 y0.00001", "n6 v2 x0.06 y0.00001", "n99 v2 Tshop=tea x1 y1") == still_open
    town.pipeline.redact("node/99", version=1, actor="steward")
    checked(town)
    assert gaps(4, route(4, 1, 6)) == still_open
    assert gaps(5, route(5, 1, 2, 3, 4, 5, 6)) == [(3, "mended", 1, 5)]


@pytest.mark.slow
def test_two_ways_that_meet_have_no_gap_between_their_far_ends(town):
    town.configure(ROUTES)
    points = nodes(n1=(0, 0), n2=(1, 0), n3=(2, 0))
    town.load(*points, path(1, 1, 1, 2), path(2, 1, 2, 3), "r1 v1 Ttype=route,route=bus Mw1@,w2@")
    checked(town)
    assert town.rows("FROM route_break") == []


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
    assert town.rows("SELECT feature_key, status, detail FROM quality_finding") == [
        (11, "open", "It has no name.")
    ]

    for fault, message in [
        ("SELECT 1 AS", "keep_open"),
        ("SELECT typo AS", "shops.py:still_nameless failed"),
    ]:
        file.write_text(function.replace("SELECT feature_key", f"{fault} other"))
        assert message in refreshed(town)["nameless_shop"].error
    looking = "\n    connection.look_around([shapely.Point(0, 0)], classes='shop')\n"
    file.write_text("import shapely\n" + function.replace("\n", looking, 1))
    checked(town)
    assert town.rows(ROWS, "nameless_shop") == [(1, "open", None, None)]
    town.apply("n1 v3 Tshop=vacant,name=Cha x0 y0")
    checked(town)
    assert town.rows(ROWS, "nameless_shop") == [(1, "mended", None, None)]
