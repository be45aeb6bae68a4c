"""The preset `quality`."""

from collections import defaultdict
from itertools import pairwise

import networkx as nx
import osmium
import pytest
import shapely
from pyproj import Geod

from osm_pipeline import Pipeline, Reader
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import checked, in_order
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, by
from osm_pipeline_tests.test_manual import ROOT, blocks
from osm_pipeline_tests.town import square

QUALITY = f'{NO_PRODUCTS}presets = ["quality"]\n'
FOUND = (
    "SELECT kind, feature_key // 10, osm_changeset FROM quality_finding WHERE mended_in IS NULL ORDER BY ALL"
)


def nodes(**places):
    """In steps of about 111 m."""
    return [f"{id} v1 x{x / 1000:.7f} y{y / 1000:.7f}" for id, (x, y) in places.items()]


HOUSE, HOUSE_RING = square(50, 0.001, 0.005, 0.0002)
LAKE, _ = square(60, 0.01, 0.005, 0.001)
ISLE, ISLE_RING = square(70, 0.5, 0.5, 0.005)
SOUND = [
    *nodes(n1=(0, 0), n2=(10, 0), n3=(20, 0), n4=(30, 0), n5=(40, 0), n6=(10, 1), n7=(11, 1), n8=(20, 1)),
    *nodes(
        n9=(30, -1),
        n10=(20, 0.01),
        n11=(100, 0),
        n12=(100, 10),
        n13=(110, 10),
        n14=(501, 501),
        n15=(502, 501),
    ),
    *HOUSE,
    *LAKE,
    *ISLE,
    "w1 v1 Thighway=primary Nn1,n2",
    "w2 v1 Thighway=primary Nn2,n3",
    "w3 v1 Thighway=primary Nn3,n4",
    "w4 v1 Thighway=primary Nn4,n5",
    "w5 v1 Thighway=service Nn2,n6",
    "w6 v1 Thighway=service Nn6,n7",
    "w7 v1 Thighway=path Nn1,n8,n3",
    "w8 v1 Thighway=service Nn4,n9",
    "w10 v1 Tnatural=coastline Nn11,n12",
    "w11 v1 Tnatural=coastline Nn12,n13,n11",
    f"w12 v1 Tbuilding=yes {HOUSE_RING}",
    "w13 v1 Nn60,n61,n62",
    "w14 v1 Nn62,n63,n60",
    f"w15 v1 Tnatural=coastline {ISLE_RING}",
    "w16 v1 Thighway=path Nn14,n15",  # all the roads of a real island
    "r1 v1 Ttype=restriction,restriction=no_u_turn Mw3@from,n4@via,w4@to",
    "r2 v1 Ttype=route,route=bus Mw3@,w1@,w2@,w99@",  # out of order, and with a way that the extract lacks
    "r3 v1 Ttype=route,route=bus Mw1@,w2@,w3@",
    "r4 v1 Ttype=multipolygon,natural=water Mw13@outer,w14@outer",
    "r5 v1 Ttype=restriction,restriction=no_u_turn Mw98@from,n4@via,w4@to",
]
DAMAGE = {
    ("road_island", 6): ["w5 v2 dD"],
    ("unconnected_end", 7): ["w7 v2 Thighway=path Nn1,n8,n10"],
    ("impossible_oneway", 8): ["w8 v2 Thighway=service,oneway=yes Nn4,n9"],
    ("broken_restriction", 1): ["r1 v2 Ttype=restriction,restriction=no_u_turn Mw2@from,n4@via,w4@to"],
    ("route_gap", 3): ["r3 v2 Ttype=route,route=bus Mw1@,w3@"],
    ("broken_area", 4): ["w14 v2 Nn62,n63"],
    ("coastline_gap", 10): ["w10 v2 Tnatural=coastline Nn12,n11"],
    ("duplicate_building", 20): [f"w20 v1 Tbuilding=house {HOUSE_RING}"],
}


@pytest.mark.slow
def test_each_fault_is_found_with_its_own_upload_and_ends_with_the_revert(town):
    town.configure(QUALITY)
    town.load(*SOUND)
    checked(town)
    assert town.rows(FOUND) == []
    uploads = dict(enumerate(DAMAGE, start=1))
    bystander = by("eve", 99, "n7 v2 x0.0111 y0.001", "w4 v2 Thighway=primary,name=High Nn4,n5")
    town.apply(*(line for id, fault in uploads.items() for line in by("bob", id, *DAMAGE[fault])), *bystander)
    scopes = {name: each.scope for name, each in checked(town).items()}
    assert scopes == dict.fromkeys(scopes, "partial") | {"broken_area": "full"}
    assert {*town.rows(FOUND)} == {(*fault, id) for id, fault in uploads.items()}
    assert town.rows("FROM quality_finding WHERE geom IS NULL OR detail IS NULL") == []
    town.pipeline.revert(osm_changeset=[*uploads], actor="steward", no_publish=True)
    checked(town)
    assert town.rows("SELECT DISTINCT status, found_in, mended_in FROM quality_finding") == [("mended", 2, 3)]


@pytest.mark.slow
def test_what_the_edge_of_a_region_cuts_is_no_finding(town):
    town.configure(QUALITY)
    town.load(*SOUND)
    lines = [line.replace("Thighway=primary Nn3", "Thighway=primary,oneway=yes Nn3") for line in SOUND]
    town.pipeline.load(
        town.extract(*lines), feed=town.feed, region="0.0105,-0.002,0.025,0.002", buffer_km=0, no_publish=True
    )
    assert town.rows("SELECT feature_key FROM impossible_oneway") == [(32,)]
    assert (62,) in town.rows("SELECT feature_key FROM road_island")
    assert town.rows(FOUND) == []
    assert {(3, "at_edge", None), (6, "at_edge", None)} <= {*town.rows(ROWS)}
    wider = "0.0105,-0.002,0.0305,0.0005"  # now the one-way road ends inside, though its own row is the same
    town.pipeline.load(
        town.extract(*[each for each in lines if not each.startswith(("w4 ", "w8 "))]),
        feed=town.feed,
        region=wider,
        buffer_km=0,
        no_publish=True,
    )
    assert ("impossible_oneway", 3, None) in town.rows(FOUND)


@pytest.mark.slow
def test_a_later_edit_of_the_same_feature_in_the_same_diff_is_not_blamed(town):
    town.configure(QUALITY)
    town.load(*SOUND)
    checked(town)
    town.apply(
        *by("bob", 1, "w8 v2 Thighway=service,oneway=yes Nn4,n9"),
        *by("bob", 2, "n61 v2 x0.009 y0.0058"),
        *by("bob", 3, "w5 v2 Thighway=proposed Nn2,n6"),
        *by("eve", 7, "w8 v3 Thighway=service,oneway=yes,name=Lane Nn4,n9"),
        *by("eve", 8, "r4 v2 Ttype=multipolygon,natural=water,name=Pond Mw13@outer,w14@outer"),
        *by("eve", 9, "n90 v1 x0.012 y0.001", "w6 v2 Thighway=service Nn6,n7,n90"),
    )
    checked(town)
    assert town.rows(FOUND) == [("broken_area", 4, 2), ("impossible_oneway", 8, 1), ("road_island", 6, 3)]


ISLAND = [
    *nodes(n20=(0, 20), n21=(1, 20), n22=(2, 20), n23=(3, 20), n24=(3, 21)),
    "w30 v1 Thighway=path Nn1,n20",
    "w31 v1 Thighway=path Nn20,n21,n22,n23",
    "w32 v1 Thighway=path Nn23,n24",
]
ROWS = "SELECT feature_key // 10, status, osm_changeset FROM quality_row ORDER BY ALL"


@pytest.mark.slow
def test_an_island_keeps_its_past_through_edits_that_only_give_it_other_ways(town):
    def after(changeset, *lines):
        town.apply(*by("eve", changeset, *lines))
        checked(town)
        return town.rows(ROWS)

    def dismissed(*ways):
        return [(way, "dismissed", 1) for way in ways]

    town.configure(QUALITY)
    town.load(*in_order(*SOUND, *ISLAND))
    checked(town)
    assert after(1, "w30 v2 dD") == [(31, "new", 1), (32, "new", 1)]
    town.pipeline.dismiss([1, 2], actor="steward", no_publish=True)
    split = "w31 v2 Thighway=path Nn20,n21", "w33 v1 Thighway=path Nn21,n22,n23"
    assert after(2, *split) == dismissed(31, 32, 33)
    two_paths = "w34 v1 Thighway=path Nn24,n25", "w35 v1 Thighway=path Nn25,n26"
    assert after(3, *nodes(n25=(3, 22), n26=(3, 23)), *two_paths) == dismissed(31, 32, 33, 34, 35)
    merged = (35, "merged", 1)
    assert after(4, "w34 v2 Thighway=path Nn24,n25,n26", "w35 v2 dD") == [*dismissed(31, 32, 33, 34), merged]
    anew = *nodes(n27=(0, 20.03), n28=(0.9, 20.02)), "w31 v3 dD", "w36 v1 Thighway=path Nn27,n28"
    assert after(5, *anew) == [*dismissed(32, 33, 34), merged, *dismissed(36)]
    assert town.rows("SELECT finding_id FROM quality_finding WHERE feature_key = 362") == [(1,)]

    # A whole road, and a part of one, are cut off from the network and joined to the island.
    town.apply(
        *nodes(n40=(3, 24), n41=(3, 25), n42=(4, 20), n43=(5, 20), n44=(6, 20)),
        "w40 v1 Thighway=path Nn2,n41",
        "w41 v1 Thighway=path Nn41,n40",
        "w42 v1 Thighway=path Nn2,n44,n43,n42",
    )
    checked(town)
    town.apply(
        *by("bob", 6, "w41 v2 Thighway=path Nn40,n26"),
        *by("cat", 7, "w42 v2 Thighway=path Nn2,n44", "w43 v1 Thighway=path Nn43,n42,n23"),
    )
    checked(town)
    assert town.rows(ROWS)[5:] == [(41, "new", 6), (43, "new", 7)]


PASTS = "SELECT feature_key // 10, status, osm_changeset FROM quality_row WHERE kind = ? ORDER BY ALL"


def dismiss_all(town):
    town.pipeline.dismiss(
        [id for (id,) in town.rows("SELECT finding_id FROM quality_finding")],
        actor="steward",
        no_publish=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("names_uploads", [True, False])
def test_a_new_fault_takes_nothing_from_a_dismissed_one_that_ends_beside_it(town, names_uploads):
    route, turn = "Ttype=route,route=bus", "Ttype=restriction,restriction"
    town.configure(QUALITY)
    town.load(
        *in_order(
            *SOUND,
            *nodes(n20=(30, 1), n21=(30, 0.02), n22=(30.07, -0.5), n24=(15, 1), n25=(15, 0.02), n26=(15, -1)),
            *("w20 v1 Thighway=path Nn5,n20,n21", "w22 v1 Thighway=path Nn1,n22"),
            *("w24 v1 Thighway=path Nn5,n24,n25", "w26 v1 Thighway=path Nn1,n26"),
            *(*nodes(n30=(5, 1), n31=(5, 0.02), n32=(5, -1)), "w28 v1 Thighway=path Nn5,n30,n31"),
            "w30 v1 Thighway=path Nn1,n32",
            f"r6 v1 {turn}=no_left_turn Mw1@from,n5@via,w4@to",
            *(f"r7 v1 {route} Mw1@,w3@", f"r8 v1 {route} Mw2@,w4@"),
        )
    )
    checked(town)
    dismiss_all(town)
    uploads = [
        ["w20 v2 Thighway=path Nn5,n20,n4", "n21 v2 dD"],
        [*nodes(n23=(30.07, -0.02)), "w21 v1 Thighway=service Nn22,n23"],
        ["w24 v2 dD", *nodes(n27=(15.03, -0.02)), "w26 v2 Thighway=path Nn1,n26,n27"],
        ["w28 v2 dD"],
        [*nodes(n33=(5.03, -0.02)), "w29 v1 Thighway=path Nn32,n33"],
        ["r6 v2 dD", f"r16 v1 {turn}=only_straight_on Mw1@from,n4@via,w3@to"],
        [f"r7 v2 {route} Mw1@,w2@,w3@", f"r8 v2 {route} Mw2@,w3@,w4@"],
        [f"r3 v2 {route} Mw1@,w3@", f"r18 v1 {route} Mw2@,w4@"],
    ]
    if names_uploads:
        uploads = [by("eve", id, *own) for id, own in enumerate(uploads, start=1)]
    town.apply(*(line for own in uploads for line in own))
    checked(town)
    for kind, mended, new in [
        ("unconnected_end", (20, 24, 28), (21, 26, 29)),
        ("broken_restriction", (6,), (16,)),
        ("route_gap", (7, 8), (3, 18)),
    ]:
        expected = dict.fromkeys(mended, "mended") | dict.fromkeys(new, "new")
        assert [row[:2] for row in town.rows(PASTS, kind)] == sorted(expected.items())


@pytest.mark.slow
def test_a_dismissed_island_swallows_neither_an_open_finding_nor_a_sound_road(town):
    def path(way, version, *ids):
        return f"w{way} v{version} Thighway=path N{','.join(f'n{id}' for id in ids)}"

    # In each row, way n is an island, and way n + 1 hangs on the network by way n + 2.
    rows = range(100, 180, 10)
    places = {f"n{n + x}": (x, n / 5) for n in rows for x in range(5)}
    ways = [
        way
        for n in rows
        for way in (path(n, 1, n, n + 1), path(n + 1, 1, n + 2, n + 3, n + 4), path(n + 2, 1, n + 4, 5))
    ]
    town.configure(QUALITY)
    town.load(*in_order(*SOUND, *nodes(**places), *ways))
    checked(town)
    dismiss_all(town)
    town.apply(*by("bob", 1, *(f"w{n + 2} v2 dD" for n in rows[:4])))
    checked(town)
    bobs = town.rows("SELECT finding_id FROM quality_finding WHERE status = 'new' ORDER BY 1")
    edits = [
        # Bob's roads go into the island, into a new way with it, and in part into it. One takes it in.
        *(path(100, 2, 100, 101, 102, 103, 104), "w101 v2 dD"),
        *(path(113, 1, 110, 111, 112, 113, 114), "w110 v2 dD", "w111 v2 dD"),
        *(path(120, 2, 120, 121, 122, 123), path(121, 2, 123, 124)),
        *(path(131, 2, 130, 131, 132, 133, 134), "w130 v2 dD"),
        # Sound roads go into it whole, in part, and drawn anew. The last island only grows.
        *(path(140, 2, 140, 141, 142, 143, 144), "w141 v2 dD", "w142 v2 dD"),
        *(path(150, 2, 150, 151, 152, 153), path(151, 2, 154, 6)),
        *nodes(n165=(2, 32.02), n166=(4, 32.02), n175=(1, 35)),
        *(path(160, 2, 160, 161, 165, 166), "w161 v2 dD", "w162 v2 dD"),
        path(170, 2, 170, 171, 175),
    ]
    town.apply(*by("gus", 2, *edits))
    checked(town)
    assert [row for row in town.rows(PASTS, "road_island") if row[1] != "merged"] == [
        *[(100, "new", 1), (113, "new", 1), (120, "new", 2), (121, "new", 1), (131, "new", 1)],
        *[(140, "new", 2), (150, "new", 2), (160, "new", 2), (170, "dismissed", None)],
    ]
    assert town.rows("SELECT finding_id FROM quality_finding WHERE osm_changeset = 1 ORDER BY 1") == bobs
    merges = """SELECT old.feature_key // 10, heir.feature_key // 10
                FROM quality_row AS old JOIN quality_finding AS heir ON heir.finding_id = old.merged_into"""
    assert dict(town.rows(merges)) == {n: n for n in rows[:7]} | {110: 113, 130: 131}


@pytest.mark.slow
def test_each_kind_of_fault_keeps_its_finding_under_another_key(town):
    town.configure(QUALITY)
    town.load(*SOUND)
    checked(town)
    town.apply(*(line for id, lines in enumerate(DAMAGE.values(), start=1) for line in by("bob", id, *lines)))
    checked(town)
    sql = "SELECT finding_id, kind, status, found_in, osm_changeset FROM quality_row ORDER BY 1"
    keys = "SELECT identity FROM internal.product_row"
    before, old_keys = town.rows(sql), town.rows(keys)
    again = (
        *("w6 v2 dD", "w106 v1 Thighway=service Nn6,n7"),
        *(*nodes(n110=(20.01, 0.012)), "w7 v3 Thighway=path Nn1,n8,n110", "n10 v2 dD"),
        *(*nodes(n109=(30, -2)), "w8 v3 Thighway=service,oneway=yes Nn4,n9,n109"),
        *("r1 v3 dD", "r101 v1 Ttype=restriction,restriction=no_u_turn Mw2@from,n4@via,w4@to"),
        *("r3 v3 dD", "r103 v1 Ttype=route,route=bus Mw1@,w3@"),
        *("r4 v2 dD", "r104 v1 Ttype=multipolygon,natural=water Mw13@outer,w14@outer"),
        *(*nodes(n111=(100, 0), n112=(100, 10)), "n11 v2 dD", "n12 v2 dD"),
        *("w10 v3 Tnatural=coastline Nn112,n111", "w11 v2 Tnatural=coastline Nn112,n13,n111"),
        *("w12 v2 dD", f"w112 v1 Tbuilding=yes {HOUSE_RING}"),
    )
    town.apply(*by("eve", 99, *again))
    checked(town)
    assert town.rows(sql) == before and len({kind for _, kind, *_ in before}) == 8
    assert {*town.rows(keys)}.isdisjoint(old_keys)


@pytest.mark.slow
def test_a_fault_beside_one_that_is_mended_is_new_and_moves_with_its_nodes(town):
    town.configure(QUALITY)
    town.load(*SOUND, "r6 v1 Ttype=restriction,restriction=no_u_turn Mw2@from,n4@via,w4@to")
    checked(town)
    swap = "r6 v2 Ttype=restriction,restriction=no_u_turn Mw3@from,n4@via,w4@to"
    town.apply(*by("bob", 1, swap, *DAMAGE["broken_restriction", 1], *DAMAGE["broken_area", 4]))
    checked(town)
    assert town.rows(ROWS) == [(1, "new", 1), (4, "new", 1), (6, "mended", None)]

    def north():
        sql = "SELECT ST_AsWKB(geom) FROM quality_finding WHERE status = 'new' ORDER BY feature_key"
        return [shapely.from_wkb(wkb).bounds[3] for (wkb,) in town.rows(sql)]

    town.apply("n5 v2 x0.04 y0.02", "n62 v2 x0.011 y0.03")
    checked(town)
    assert north() == [0.02, 0.03]
    town.correct("w4 v2 Thighway=primary Nn4,n12", "w14 v3 Nn62,n14")
    checked(town)
    assert north() == [0.01, 0.501]


@pytest.mark.slow
def test_the_margin_lies_only_where_the_data_may_end(town):
    """A country of 4 by 4 km has a house beyond its west side, and a coast in the south."""
    outline, ring = square(1, 0, 0, 0.04)
    houses = [square(100 + 4 * n, 0.01 + n % 32 / 2000, 0.01 + n // 32 / 2000, 0.0001) for n in range(1000)]
    houses.append(square(9000, -0.0012, 0.02, 0.0001))
    west, south, east = (0.3, 20), (20, 0.2), (39.7, 20)
    ends = {
        f"n{10 + 2 * n + end}": (x, y + end / 10)
        for n, (x, y) in enumerate([west, south, east])
        for end in (0, 1)
    }
    town.configure(
        f"{NO_PRODUCTS}[products.path]\ncheck = true\ninside_only = true\n"
        'sql = "SELECT feature_key FROM all_highway"'
    )
    town.load(
        *in_order(
            *outline,
            *nodes(**ends),
            *(node for corners, _ in houses for node in corners),
            f"w1 v1 Tboundary=administrative,admin_level=2 {ring}",
            "w2 v1 Tnatural=coastline Nn1,n2",
            *(f"w{3 + n} v1 Thighway=path Nn{10 + 2 * n},n{11 + 2 * n}" for n in range(3)),
            *(f"w{100 + n} v1 Tbuilding=yes {own}" for n, (_, own) in enumerate(houses)),
        )
    )
    checked(town)
    assert town.rows(ROWS) == [(3, "open", None), (4, "open", None), (5, "at_edge", None)]


@pytest.mark.slow
def test_the_checks_need_only_roads_and_take_180_degrees_for_no_fault(town):
    town.configure(f'mapping = "roads.toml"\n{QUALITY}')
    (town.home.path / "roads.toml").write_text('[[class]]\nname = "highway"\nmatch = { highway = "*" }')
    town.load(
        *("n1 v1 x179.9 y0", "n2 v1 x180 y0", "n3 v1 x-180 y0", "n4 v1 x-179.9 y0"),
        *("n5 v1 x179.9 y0.1", "n6 v1 x-179.9 y0.1", "n7 v1 x179.9995 y0.2", "n8 v1 x179.9999 y0.2"),
        "w1 v1 Thighway=primary,oneway=yes Nn1,n2",
        "w2 v1 Thighway=primary,oneway=yes Nn3,n4",
        "w3 v1 Thighway=primary Nn5,n1",
        "w4 v1 Thighway=primary Nn4,n6",
        "w5 v1 Thighway=path Nn7,n8",
    )
    checked(town)
    town.apply("w5 v2 dD", "w6 v1 Thighway=path Nn7,n8")
    checked(town)
    assert town.rows(ROWS) == [(6, "open", None)]


class Upstream:
    """Andorra's roads, upload by upload, from its files alone."""

    LEFT_OUT = frozenset(
        ["no", "proposed", "planned", "abandoned", "razed", "platform", "bus_stop", "rest_area"]
    )

    def __init__(self):
        self.places, self.roads, self.last_upload = {}, {}, {}
        for each in osmium.FileProcessor(shared("andorra/before.osm.pbf")):
            self.put(*self.plain(each))

    def plain(self, element):
        if element.is_node():
            return self.places, element.id, None if element.deleted else (element.lon, element.lat)
        is_road = element.is_way() and element.tags.get("highway", "no") not in {*self.LEFT_OUT, "services"}
        refs = [node.ref for node in element.nodes] if is_road and not element.deleted else None
        return self.roads if element.is_way() else {}, element.id, refs

    @staticmethod
    def put(table, id, value):
        table.pop(id, None) if value is None else table.update({id: value})

    def uploads(self, sequence):
        found = defaultdict(list)
        for each in osmium.FileProcessor(shared(f"andorra/updates/000/000/{sequence:03d}.osc.gz")):
            found[each.changeset].append((each.timestamp, each.version, self.plain(each)))
        edits = sorted(((*edit, id) for id, own in found.items() for edit in own), key=lambda edit: edit[:2])
        for number, (_, _, plain, id) in enumerate(edits):
            self.put(*plain)
            if plain[0] is self.roads:
                self.last_upload[plain[1]] = id
            if all(later[3] != id for later in edits[number + 1 : number + 2]):
                yield id

    def pieces(self):
        graph, first_at = nx.utils.UnionFind(), {}
        for id, refs in self.roads.items():
            graph.union(id, *{first_at.setdefault(node, id) for node in refs})
        return [*graph.to_sets()]

    def cut_off(self):
        """The piece of each road that is, up to the check's limit."""
        found = {}
        for piece in self.pieces():
            places = (
                [self.places.get(node) for id in piece for node in self.roads[id]] if len(piece) < 99 else []
            )
            if places and all(places):
                lons, lats = zip(*places, strict=True)
                if Geod(ellps="WGS84").inv(min(lons), min(lats), max(lons), max(lats))[2] < 997:
                    found |= dict.fromkeys(piece, piece)
        return found


def steps(roads, way):
    return {frozenset(step) for step in pairwise(roads.get(way, ()))}


def replayed_islands():
    """Each as its way, the sequence and the upload that cut it off, and the sequence that mended it.

    With them come the ways outside the largest piece after each sequence, which no limit decides.
    It goes by nodes, where the pipeline goes by shapes.
    """
    upstream, ended, apart = Upstream(), [], {}
    now = upstream.cut_off()
    stays = {way: [way, 0, None, None] for way in now}
    for sequence in range(1, 53):
        then, old, to_blame = now, dict(upstream.roads), {}
        for upload in upstream.uploads(sequence):
            before, now = now, upstream.cut_off()
            to_blame |= dict.fromkeys(now.keys() - before, upload)
        new = upstream.roads
        apart[sequence] = new.keys() - max(upstream.pieces(), key=len)
        sound = {step for way in old.keys() - then for step in steps(old, way)}
        for way in now.keys() - then:
            kin = [other for other in then if steps(old, other) & steps(new, way)]
            kin = kin or now[way] & then.keys()
            if kin and way not in old and not steps(new, way) & sound:
                stays[way] = [way, *min((stays[other] for other in kin), key=lambda own: own[1])[1:]]
            else:
                stays[way] = [way, sequence, to_blame[way], None]
        for way in now.keys() & then:
            if steps(new, way) & sound:
                stays[way] = [way, sequence, upstream.last_upload[way], None]
        for way in then.keys() - now:
            stay = stays.pop(way)
            if way in new or not any(steps(old, way) & steps(new, other) for other in now):
                ended.append([*stay[:3], sequence])
    return [each for each in (*ended, *stays.values()) if each[1]], apart


@pytest.mark.slow
def test_andorras_cut_off_roads_are_those_of_its_past_states(tmp_path):
    expected, apart = replayed_islands()
    (tmp_path / "osm_pipeline.toml").write_text(QUALITY)
    pipeline = Pipeline(tmp_path)
    pipeline.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"), no_publish=True)
    pipeline.update()
    assert pipeline.reconcile(deep=True).details == []
    found = pipeline.findings(kind="road_island", since="2016-02-21")
    ours = [
        [
            int(each.feature[4:]),
            each.sequence,
            each.causes[0].osm_changeset,
            each.mended_in and each.mended_in - 1,
        ]
        for each in found
    ]
    assert sorted(ours) == sorted(expected) and len(ours) > 10
    query = blocks(ROOT / "docs" / "quality.md", ["sql"])[0][1]
    with Reader(tmp_path) as reader:
        listed = reader.sql(query.replace(" ORDER", " AND found_from IS NOT NULL ORDER"))
    assert sorted(zip(listed.way_id, listed.osm_changeset, strict=True)) == sorted(
        (way, by) for way, _, by, _ in expected
    )

    for each in pipeline.findings(kind="road_island"):
        way = int(each.feature[4:])
        assert way not in apart[each.mended_in - 1] if each.mended_in else way in apart[52]

    newest = next(each for each in found if not each.mended_in)
    pipeline.revert(**newest.causes[0].revert, actor="steward")
    assert newest.finding_id in [each.finding_id for each in pipeline.findings(status="mended")]
