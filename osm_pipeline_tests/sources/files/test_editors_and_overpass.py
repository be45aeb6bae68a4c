import bz2
import gzip

import numpy as np
import pytest

from osm_pipeline._util.progress import silent
from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.files import file_type
from osm_pipeline.sources.files.extract import open_extract, read_batches
from osm_pipeline.store.elements.tables import ElementTables
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.town import load

SAVE = b"""<?xml version='1.0' encoding='UTF-8'?>
<osm version='0.6' upload='never' generator='JOSM'>
  <bounds minlat='0' minlon='0' maxlat='1' maxlon='1' origin='one'/>
  <bounds minlat='1' minlon='1' maxlat='2' maxlon='2' origin='two'/>
  <changeset><tag k='comment' v='Tidy up'/></changeset>
  <node id='-7' action='delete' lat='0' lon='0'><tag k='shop' v='tea'/></node>
  <node id='1' action='modify' visible='true' version='3' lat='0' lon='0'><tag k='amenity' v='bench'/></node>
  <node id='2' action='delete' visible='true' version='1' lat='1' lon='1'><tag k='amenity' v='cafe'/></node>
  <node id='3' visible='true' version='1' lat='0' lon='1'/>
  <node id='4' visible='false' version='2'/>
  <way id='-8' action='delete'><nd ref='-7'/><nd ref='1'/></way>
  <way id='1' action='delete' version='1'><nd ref='1'/><nd ref='3'/><tag k='highway' v='path'/></way>
  <way id='2' version='1'><nd ref='1'/><nd ref='3'/><tag k='highway' v='track'/></way>
  <relation id='1' action='delete' version='1'>
    <member type='way' ref='2' role=''/><tag k='type' v='route'/><tag k='route' v='bus'/>
  </relation>
</osm>"""


def written(town, data):
    (town.folder / "given").write_bytes(data)
    return town.folder / "given"


def loaded(town, data):
    load(town.home, written(town, data), sequence=1)
    return town.features()


def overpass(*parts):
    head = '<osm version="0.6" generator="Overpass API">\n<note>ODbL</note>\n<meta osm_base="2024"/>\n'
    return (head + "\n".join(parts) + "</osm>").encode()


@pytest.mark.parametrize("form", [gzip.compress, bz2.compress])
def test_an_editors_save_loads_without_what_was_deleted(town, form):
    assert loaded(town, form(SAVE)) == ["node/1", "way/2"]
    assert town.problems() == []


def test_a_delete_is_found_far_into_a_file_that_names_no_editor(town):
    nodes = "".join(f'<node id="{id}" lat="0" lon="0"/>' for id in range(1, 40_000))
    shop = '<node id="{}" {}lat="0" lon="0"><tag k="shop" v="tea"/></node>'
    body = nodes + shop.format(40_000, 'action="delete" ') + shop.format(40_001, "")
    assert loaded(town, f'<osm version="0.6">{body}</osm>'.encode()) == ["node/40001"]


def test_an_editors_save_is_a_correction_but_no_sequence(town):
    town.load(
        "n1 v3 Tshop=tea x0 y0",
        "n2 v1 Tamenity=cafe x1 y1",
        "n3 v2 x2 y0",
        "n4 v1 Tshop=tea x3 y3",
        "w1 v1 Thighway=path Nn1,n3",
        "w2 v1 Thighway=track Nn1,n3",
        "r1 v1 Ttype=route,route=bus Mw2@",
    )
    with pytest.raises(BadInput, match=r"(?s)is an editor's save.*--reason correction"):
        town.apply_file(written(town, SAVE))
    with pytest.raises(BadInput, match="nothing is marked"):
        unmarked = b"<osm version='0.6' generator='JOSM'><node id='1' lat='0' lon='0'/></osm>"
        town.correct_by(written(town, unmarked))
    with pytest.raises(BadInput, match=r"(?s)negative id.*Do not give them other ids"):
        new = SAVE.replace(b"id='-7' action='delete'", b"id='-7' action='modify'")
        town.correct_by(written(town, new))
    town.correct_by(written(town, SAVE))
    assert town.features() == ["node/1", "way/2", "node/4"]
    assert (town.get("node/1", "tags"), town.wkt("way/2")) == ({"amenity": "bench"}, "LINESTRING (0 0, 2 0)")


def test_an_editors_change_file_applies(town):
    town.load("n1 v3 Tshop=tea x0 y0", "n2 v1 Tshop=tea x1 y1", "n3 v1 Tshop=tea x1 y1")
    upload = b"""<osmChange generator="iD"><create/>
        <modify><node id="1" lon="0.5" lat="0.12345675"><tag k="shop" v="tea"/></node></modify>
        <delete if-unused="true">
            <node id="2" version="1" visible="true" lon="1" lat="1"/><node id="3"/>
        </delete>
    </osmChange>"""
    town.apply_file(written(town, upload))
    assert (town.features(), town.wkt("node/1")) == (["node/1"], "POINT (0.5 0.1234568)")


ROAD, ROUTE = '<tag k="highway" v="primary"/>', '<tag k="type" v="route"/><tag k="route" v="bus"/>'
SIGNALS = '<tag k="highway" v="traffic_signals"/>'
REFS, MEMBER = '<nd ref="1"/><nd ref="2"/>', '<member type="way" ref="1" role=""/>'
CENTER, BOUNDS = '<center lat="0" lon="0.5"/>', '<bounds minlat="0" minlon="0" maxlat="0" maxlon="1"/>'
NODES = '<node id="1" lat="0" lon="0"/><node id="2" lat="0" lon="1"/>'
BODY = (
    f'<node id="1" lat="0" lon="0">{SIGNALS}</node><way id="1">{REFS}{ROAD}</way>'
    f'<relation id="1">{MEMBER}{ROUTE}</relation>'
)
META = BODY.replace('id="1"', 'id="1" version="4"')
SKELETON = f'{NODES}<way id="1">{REFS}</way><relation id="1">{MEMBER}</relation>'
IDS = '<node id="1"/><way id="1"/><relation id="1"/>'
TAGS = f'<node id="1">{SIGNALS}</node><way id="1">{ROAD}</way><relation id="1">{ROUTE}</relation>'
DRAWN_WAY = (
    f'<way id="1">{BOUNDS}{CENTER}<nd ref="1" lat="0" lon="0"/><nd ref="2" lat="0" lon="1"/>{ROAD}</way>'
)
DRAWN_ROUTE = (
    f'<relation id="1">{BOUNDS}<member type="way" ref="1" role="">'
    f'<nd lat="0" lon="0"/><nd/><nd lat="0" lon="1"/></member>{ROUTE}</relation>'
)
COUNT, AREA = (
    '<count id="0"><tag k="total" v="3"/></count>',
    '<area id="3600000001"><tag k="a" v="b"/></area>',
)
ANSWERS = {
    "body, skeleton": (BODY, SKELETON),
    "skeleton, body": (SKELETON, BODY),
    "meta, skeleton": (META, SKELETON, IDS),
    "skeleton, meta": (IDS, SKELETON, META),
    "tags, skeleton": (TAGS, SKELETON),
    "geometry": (DRAWN_ROUTE, DRAWN_WAY, f'<node id="1" lat="0" lon="0">{SIGNALS}</node>'),
    "centres, skeleton": (BODY.replace(REFS, CENTER + REFS).replace(MEMBER, CENTER + MEMBER), SKELETON),
    "extras": (COUNT, AREA, BODY, "<remark> runtime remark: Timeout is 180 </remark>", SKELETON),
}


@pytest.mark.parametrize(
    ("answer", "chunk_bytes"),
    [(answer, 1 << 20) for answer in ANSWERS] + [("meta, skeleton", 150), ("skeleton, meta", 150)],
)
def test_overpass_answers_load_whole(town, monkeypatch, answer, chunk_bytes):
    monkeypatch.setattr(file_type, "MEGABYTE", chunk_bytes)
    assert loaded(town, overpass(*ANSWERS[answer])) == ["node/1", "way/1", "relation/1"]
    assert (town.wkt("way/1"), town.problems()) == ("LINESTRING (0 0, 1 0)", [])
    with open_store(town.home) as store:
        stored = ElementTables(store).current(np.array([11, 12, 13]))
    assert stored["version"].to_pylist() == [4 if "meta" in answer else 0] * 3


def test_a_bare_repeat_in_a_pbf_erases_nothing(town):
    town.load("n1 v2 Tshop=tea x0 y0", "w1 v3 Thighway=path Nn1,n2", "n1 x0 y0", "n2 x1 y0", "w1")
    assert (town.features(), town.wkt("way/1")) == (["node/1", "way/1"], "LINESTRING (0 0, 1 0)")


def test_a_bare_repeat_does_not_hide_a_history_file(town):
    with pytest.raises(BadInput, match="several versions of node/1"):
        town.load("n1 v1 x0 y0", "n1 v2 x0 y0", "n1 x0 y0")


def test_coordinates_on_a_member_place_that_node(town):
    stop = f'<relation id="1">{BOUNDS}<member type="node" ref="9" role="" lat="3" lon="2"/>{ROUTE}</relation>'
    extract = open_extract(written(town, overpass(stop)), "given", town.folder)
    (batch,) = read_batches(extract, Limits(), silent)
    assert batch.nodes_on_ways.select(["key", "x", "y"]).to_pylist() == [
        {"key": 91, "x": 20_000_000, "y": 30_000_000}
    ]


SHOP = '<node id="1" lat="0" lon="0"><tag k="shop" v="tea"/></node>'
INCOMPLETE = [
    ("way/1 needs node/2.*`out center`", f'{SHOP}<way id="1">{CENTER}{REFS}{ROAD}</way>'),
    ("way/1 needs node/1.*`out bb`", f'<way id="1">{BOUNDS}{REFS}{ROAD}</way>'),
    ("relation/1 needs way/1", f'{SHOP}<relation id="1">{CENTER}{MEMBER}{ROUTE}</relation>'),
    ("relation/1 needs way/1.*`out geom`", SHOP + DRAWN_ROUTE),
    ("way/1 has no nodes.*`out tags`", f'{SHOP}<way id="1">{ROAD}</way>'),
    ("relation/1 has no members", f'{SHOP}<relation id="1">{CENTER}{ROUTE}</relation>'),
    ("node/1 has no valid coordinates.*`out ids`", IDS),
    ("without any of their nodes", f'<way id="1">{REFS}{ROAD}</way>'),
    ("without any of their nodes", f'<relation id="1">{ROUTE}</relation>'),
    ("has no tags", SKELETON),
    ("holds no elements.*`out count`", COUNT),
    ("holds no elements.*areas", AREA),
    ("a node is given without its id", '<node lat="0" lon="0"/>'),
    ("<vertex> does not belong inside <way>", '<way id="1"><vertex lat="0" lon="0"/></way>'),
]


@pytest.mark.parametrize(("message", "body"), INCOMPLETE, ids=[message for message, _ in INCOMPLETE])
def test_incomplete_answers_are_refused_with_the_query_that_works(town, message, body):
    extract = open_extract(written(town, overpass(body)), "given", town.folder)
    with pytest.raises(BadInput, match=message) as refusal:
        list(read_batches(extract, Limits(), silent))
    assert "`(._;>;); out meta;`" in refusal.value.remedy
