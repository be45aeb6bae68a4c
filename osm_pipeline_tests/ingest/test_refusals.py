import gzip
import lzma

import pytest

from osm_pipeline._util.progress import silent
from osm_pipeline.config.settings import Limits
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.files.change_file import read_changes
from osm_pipeline.sources.files.extract import open_extract, read_batches

SHOP = '<node id="1" lat="0" lon="0"><tag k="name" v="Thé"/></node>'
MAP = f'<osm version="0.6">{SHOP}</osm>'


def read(folder, data):
    (folder / "given").write_bytes(data.encode() if isinstance(data, str) else data)
    extract = open_extract(folder / "given", "given", folder)
    return [row for batch in read_batches(extract, Limits(), silent) for row in batch.elements.to_pylist()]


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>{MAP}'


def field(number, data):
    """A string or message in Protocol Buffers, of less than 16 kB."""
    size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *size]) + data


def block(kind, blob):
    header = field(1, kind) + b"\x18" + field(1, blob)[1 : -len(blob)]
    return len(header).to_bytes(4) + header + blob


def pbf(blob, feature=b"OsmSchema-V0.6"):
    return block(b"OSMHeader", field(1, field(4, feature))) + block(b"OSMData", blob)


def node_tagged(text):
    strings = field(1, field(1, b"") + field(1, text))
    node = b"\x08\x02" + field(2, b"\x01") + field(3, b"\x01") + b"\x40\x00\x48\x00"
    return field(1, strings + field(2, field(1, node)))


READABLE = {
    "no version": MAP.replace(' version="0.6"', ""),
    "a bare DOCTYPE": "<!DOCTYPE osm>" + MAP,
    "Windows text": declared("windows-1252").encode("cp1252"),
    "a quoted remark": MAP + "<!-- <remark> runtime error -->",
}


@pytest.mark.parametrize("name", READABLE)
def test_unusual_xml_is_read(tmp_path, name):
    assert [row["tags"] for row in read(tmp_path, READABLE[name])] == [[("name", "Thé")]]


NOT_DAMAGED = {
    "is JSON from Overpass": '{"version": 0.6, "osm3s": {}, "elements": []}',
    "is GeoJSON": '{"type": "FeatureCollection", "name": "<osm>", "features": []}',
    "is CSV from Overpass": "@id\tname\n1\tTea\n",
    "holds OSM changesets": '<osm version="0.6"><changeset id="1"><tag k="a" v="b"/></changeset></osm>',
    "holds OSM notes": '<osm version="0.6"><note lon="1" lat="1"><id>1</id></note></osm>',
    "is compressed with xz": lzma.compress(MAP.encode()),
    "is compressed with zstd": b"\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00",
    "is compressed twice": gzip.compress(gzip.compress(MAP.encode())),
    "version '0.5' of the OSM format": MAP.replace("0.6", "0.5"),
    "can define entities": '<!DOCTYPE osm [<!ENTITY a "b">]>' + MAP,
    "has a DOCTYPE": '<!DOCTYPE osm SYSTEM "osm.dtd">' + MAP.replace("é", "&eacute;"),
    "declares a text encoding": declared("Shift_JIS"),
    "encoding that is not supported": declared("unheard-of"),
    "that it does not use": declared("UTF-16"),
    "encoding UTF-32": MAP.encode("utf-32"),
    "breaks the rules of XML at line 1": MAP.replace("é", " & "),
    "the server gave up": MAP.replace("</osm>", "<error>Out of time</error></osm>"),
    "<node> does not belong inside <delete>": MAP.replace(SHOP, f"<delete>{SHOP}</delete>"),
    "node/1 has a tag or role of more than 1,024 bytes": MAP.replace("é", "é" * 600),
    "node/1 has no valid coordinates": MAP.replace('lon="0"', 'lon="500"'),
    "node/2 has no valid coordinates": MAP.replace(SHOP, '<way id="1"><nd ref="2" lat="91" lon="0"/></way>'),
    "needs the PBF feature Teleports": pbf(node_tagged(b"a"), b"Teleports"),
    "is a PBF with zstd compression": pbf(b"\x10\x01" + field(7, b"a")),
    "is a PBF with lzma compression": pbf(b"\x10\x01" + field(4, b"a")),
    "a tag, role or name of more than 1,024 bytes": pbf(node_tagged(("a" + "é" * 600).encode())),
    "text that is not UTF-8": pbf(node_tagged(b"\xff")),
    "is not valid OPL at line 2": "n1 x0 y0\nn2 q\n",
}


@pytest.mark.parametrize("message", NOT_DAMAGED)
def test_a_whole_file_is_refused_for_what_it_is(tmp_path, message):
    with pytest.raises(BadInput, match=f"given.*{message}") as refusal:
        read(tmp_path, NOT_DAMAGED[message])
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    "blob", [field(1, b"\x0a\x7f"), field(1, b"\x0f"), b"\x10\x05" + field(3, b"no zlib")]
)
def test_a_corrupt_pbf_is_called_damaged_in_plain_words(tmp_path, blob):
    with pytest.raises(BadInput) as refusal:
        read(tmp_path, pbf(blob))
    assert refusal.value.cause == "given is truncated or damaged: part of its data cannot be decoded."


def test_text_that_osmium_cannot_write_is_named_early_in_a_long_file(tmp_path):
    data = b"n1 Ta=\xff x0 y0\n" + b"n2 Ta=b x0 y0\n" * 400_000
    with pytest.raises(BadInput, match="text that is not UTF-8"):
        read(tmp_path, data)
    with pytest.raises(BadInput, match="text that is not UTF-8"):
        read_changes(tmp_path / "given", "given", Limits())
