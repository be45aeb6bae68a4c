"""The preset `quality`."""

from collections import defaultdict

import networkx as nx
import osmium
import pytest
from pyproj import Geod

from osm_pipeline import Pipeline, Reader
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.products.outputs import checked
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


class Upstream:
    """Andorra's roads, upload by upload, from its files alone."""

    LEFT_OUT = frozenset(
        ["no", "proposed", "planned", "abandoned", "razed", "platform", "bus_stop", "rest_area"]
    )

    def __init__(self):
        self.places, self.roads = {}, {}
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
            if all(later[3] != id for later in edits[number + 1 : number + 2]):
                yield id

    def cut_off(self):
        graph, found = nx.utils.UnionFind(), set()
        first_at = {}
        for id, refs in self.roads.items():
            graph.union(id, *{first_at.setdefault(node, id) for node in refs})
        for piece in graph.to_sets():
            places = (
                [self.places.get(node) for id in piece for node in self.roads[id]] if len(piece) < 99 else []
            )
            if places and all(places):
                lons, lats = zip(*places, strict=True)
                if Geod(ellps="WGS84").inv(min(lons), min(lats), max(lons), max(lats))[2] < 997:
                    found |= piece
        return found


@pytest.mark.slow
def test_andorras_cut_off_roads_are_those_of_its_past_states(tmp_path):
    upstream, stays = Upstream(), {}
    now, expected = upstream.cut_off(), []
    for sequence in range(1, 53):
        then, to_blame = now, {}
        for upload in upstream.uploads(sequence):
            before, now = now, upstream.cut_off()
            to_blame |= dict.fromkeys(now - before, upload)
        for way in (then - now) & stays.keys():
            stays.pop(way)[3] = sequence
        for way in now - then:
            expected.append(stays.setdefault(way, [way, sequence, to_blame[way], None]))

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
    with Reader(tmp_path) as reader:
        listed = reader.sql(blocks(ROOT / "docs" / "quality.md", ["sql"])[0][1]).dropna(
            subset="osm_changeset"
        )
    assert sorted(zip(listed.way_id, listed.osm_changeset, strict=True)) == sorted(
        (way, by) for way, _, by, _ in expected
    )

    newest = next(each for each in found if not each.mended_in)
    pipeline.revert(**newest.causes[0].revert, actor="steward")
    assert newest.finding_id in [each.finding_id for each in pipeline.findings(status="mended")]
