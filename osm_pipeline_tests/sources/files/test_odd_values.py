import gzip
from datetime import UTC, datetime

import pytest

from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.sources.files.file_checks import suits_osmium
from osm_pipeline.sources.files.file_type import sniff
from osm_pipeline_tests.needs import shared

DELETES = """<delete><node id="8" version="2" lat="1" lon="2"><tag k="shop" v="tea"/></node>
    <way id="8" version="2"><nd ref="8"/><nd ref="9"/></way></delete>"""


@pytest.fixture
def read(tmp_path):
    """Reads one element. The deletes after it must keep their content, whatever it is."""

    def read(element, strict=False):
        path = tmp_path / "diff.osc"
        path.write_text(f'<osmChange version="0.6"><modify>{element}</modify>{DELETES}</osmChange>', "utf-8")
        *rows, node, way = read_changes(path, "diff", Limits(way_nodes=2000), strict=strict).to_pylist()
        assert (node["visible"], node["x"], node["tags"]) == (False, 20_000_000, [("shop", "tea")])
        assert (way["visible"], way["refs"]) == (False, [8, 9])
        return rows[0]

    return read


@pytest.mark.parametrize(
    "place",
    ["", 'lat="1"', 'lat="1" lon="500"', 'lat="1" lon="180.0000001"']
    + [f'lat="{lat}" lon="1"' for lat in ("91", "abc", "NaN", "inf", "", "1,5", "1e30", "1e99", "9" * 40)],
)
def test_a_node_without_valid_coordinates_has_none(read, place):
    node = f'<node id="1" version="2" {place}><tag k="a" v="b"/></node>'
    row = read(node)
    assert (row["visible"], row["x"], row["y"], row["tags"]) == (True, None, None, [("a", "b")])
    with pytest.raises(BadInput, match="node/1 has no valid coordinates"):
        read(node, strict=True)


@pytest.mark.parametrize("quote", "\"'")
def test_an_overlong_way_comes_whole(read, quote):
    way = '<way id="1">' + "".join(f"<nd ref={quote}{id}{quote}/>" for id in range(1, 2002)) + "</way>"
    assert read(way)["refs"] == list(range(1, 2002))
    with pytest.raises(BadInput, match="way/1 has 2,001 nodes"):
        read(way, strict=True)


def test_overlong_text_comes_whole(read):
    text = "é" * 600
    relation = (
        f'<relation id="1"><member type="way" ref="1" role="{text}"/><tag k="{text}" v="{text}"/></relation>'
    )
    row = read(relation)
    assert (row["tags"], row["roles"]) == ([(text, text)], [text])
    with pytest.raises(BadInput, match="line 1: relation/1 has a tag or role of more than 1,024 bytes"):
        read(relation, strict=True)
    assert read(f'<way id="1" user="{"a" * 70_000}"/>')["mapper"] == "a" * 70_000


@pytest.mark.parametrize(
    ("name", "text", "column", "value"),
    [
        ("timestamp", "yesterday", "edited_at", None),
        ("timestamp", "2021-02-29T00:00:00Z", "edited_at", None),
        ("changeset", "x", "changeset", None),
        ("version", "x", "version", 0),
        ("version", "3000000000", "version", 0),
    ],
)
def test_metadata_that_cannot_be_read_is_unknown(read, name, text, column, value):
    node = f'<node id="1" {name}="{text}" lat="1" lon="1"/>'
    assert (read(node)[column], read(node)["x"]) == (value, 10_000_000)
    with pytest.raises(BadInput, match=f"node/1 has the {name} '{text}'"):
        read(node, strict=True)


@pytest.mark.parametrize(
    ("attribute", "column", "value"),
    [
        ('timestamp="2020-01-01T01:00:00+01:00"', "edited_at", datetime(2020, 1, 1, tzinfo=UTC)),
        ('timestamp="2200-01-01T00:00:00Z"', "edited_at", datetime(2200, 1, 1, tzinfo=UTC)),
        ('changeset="5000000000"', "changeset", 5_000_000_000),
        ('uid="-5" user="a"', "mapper", "a"),
    ],
)
def test_unusual_metadata_keeps_its_value(read, attribute, column, value):
    assert read(f'<way id="1" {attribute}/>', strict=True)[column] == value


def test_nodes_and_tags_may_alternate(read):
    row = read('<way id="1"><nd ref="1"/><tag k="b" v="1"/><nd ref="2"/><tag k="a" v="2"/></way>')
    assert (row["refs"], row["tags"]) == ([1, 2], [("a", "2"), ("b", "1")])


UNCLEAR = {
    "node/-1 is a negative id": '<node id="-1" lat="abc" lon="0"/>',
    r"node/9007199254740993 is above 2\^53": "<way id='1'><nd ref='9007199254740993'/></way>",
    r"way/10{25} is above 2\^53": f'<way id="{10**25}"/>',
    "the node id 'x' is not a number": '<node id="x"/>',
    "a node is given without its id": '<way id="1"><nd/></way>',
    "neither true nor false": '<way id="1" visible="perhaps"/>',
    "is not a node, way or relation": '<relation id="1"><member type="nonsense" ref="1" role=""/></relation>',
    "the newest cannot be told": '<way id="1" version="2"/><way id="1" version="x"/>',
}


@pytest.mark.parametrize("message", UNCLEAR)
def test_what_leaves_the_map_unclear_is_refused_even_in_a_diff(read, message):
    with pytest.raises(BadInput, match=message):
        read(UNCLEAR[message])


@pytest.mark.parametrize(
    "name", ["odd/planet-minute.osc.gz", "odd/osmconvert.osc.gz", "andorra/updates/000/000/006.osc.gz"]
)
def test_real_diffs_go_to_osmium_and_both_readers_agree(tmp_path, name):
    plain, commented = shared(name), tmp_path / "commented.osc"
    commented.write_bytes(gzip.decompress(plain.read_bytes()) + b"<!-- not for osmium -->")
    assert [suits_osmium(sniff(path, name)) for path in (plain, commented)] == [True, False]
    by_osmium, by_python = (read_changes(path, name, Limits()).to_pylist() for path in (plain, commented))
    assert by_osmium and by_osmium == by_python
