import bz2
import gzip
import subprocess

import pytest

from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput
from osm_pipeline.sources.files import extract
from osm_pipeline_tests.needs import program, shared
from osm_pipeline_tests.town import Town, contents, everything_in, load

pytestmark = pytest.mark.slow

MAP = ["n1 v1 Tshop=tea,name=Thé x0 y0", "n2 v1 x1 y0", "w1 v1 Thighway=path Nn1,n2"]
FORMS = {
    "plain": lambda data: data,
    "gzip": gzip.compress,
    "two gzip members": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "bzip2": bz2.compress,
    "two bzip2 streams": lambda data: bz2.compress(data[:99]) + bz2.compress(data[99:]),
    "BOM and CRLF": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "UTF-16": lambda data: data.decode().replace("UTF-8", "UTF-16").encode("utf-16"),
}


def xml(body, root="osm"):
    return f'<{root} version="0.6">{body}</{root}>'.encode()


@pytest.mark.parametrize("form", FORMS)
def test_content_decides_whatever_the_name(tmp_path, form):
    town = Town(tmp_path / 'it\'s a "café" [1]')
    for name, path in (("MAP.PBF", town.file(".osm", *MAP)), ("diff", town.file(".osc", "n2 v2 x1 y1"))):
        (town.folder / name).write_bytes(FORMS[form](path.read_bytes()))
    load(town.home, town.folder / "MAP.PBF", sequence=0)
    town.apply_file(town.folder / "diff")
    assert (town.get("node/1", "name"), town.wkt("way/1")) == ("Thé", "LINESTRING (0 0, 1 1)")


def test_a_gzipped_pbf_loads(town):
    (town.folder / "map").write_bytes(gzip.compress(town.extract(*MAP).read_bytes()))
    assert load(town.home, town.folder / "map").features_total == 2


def test_ids_up_to_two_to_the_53(town):
    top = 2**53
    town.load(
        f"n{top - 1} v1 x0 y0",
        f"n{top} v1 x1 y0",
        f"w{top} v1 Nn{top - 1},n{top}",
        f"r{top} v1 Ttype=route,route=bus Mw{top}@",
    )
    town.apply(f"n{top} v2 x1 y1")
    assert town.rows("SELECT feature_key, osm_id FROM fact_feature") == [(top * 10 + 3, top)]
    assert town.changes() == [(f"relation/{top}", "modified", f"node/{top}")]
    with pytest.raises(BadInput, match=rf"node/{top + 1} is above 2\^53"):
        town.apply(f"n{top + 1} v1 x0 y0")


NODE = '<node id="1" version="1" lat="0" lon="0"/>'
BAD_EXTRACTS = {
    "is empty": b"",
    "holds no elements": xml(""),
    "is a web page": b"<!DOCTYPE html><html><body>Not found</body></html>",
    "is not OSM data": b"id,lat,lon\n1,2,3\n",
    "is a change file, not an extract": xml(f"<create>{NODE}</create>", "osmChange"),
    "is an augmented diff": xml(f'<meta/><action type="create">{NODE}</action>'),
    "several versions of node/1": xml(NODE + NODE.replace('version="1"', 'version="2"')),
    "holds node/1 as deleted": xml(NODE.replace("/>", ' visible="false"/>')),
    "node/-1 is a negative id": xml(NODE.replace('id="1"', 'id="-1"')),
    "node/-5 is a negative id": xml(NODE + '<way id="1"><nd ref="1"/><nd ref="-5"/></way>'),
    "node/1 has no valid coordinates": xml(NODE.replace('lat="0"', 'lat="91"')),
    "Overpass gave up": xml(NODE + "<remark> runtime error: Query timed out </remark>"),
    "truncated or damaged: XML": xml(NODE)[:-9],
    "truncated or damaged: Compressed": gzip.compress(xml(NODE))[:-9],
}


@pytest.mark.parametrize("message", BAD_EXTRACTS)
def test_bad_extracts_are_refused_by_name(town, message):
    (town.folder / "bad.osm").write_bytes(BAD_EXTRACTS[message])
    with pytest.raises(BadInput, match=f"bad.osm.*{message}"):
        load(town.home, town.folder / "bad.osm")
    assert not town.home.store_file.exists()


def test_a_history_pbf_and_a_truncated_pbf_are_refused(town):
    with pytest.raises(BadInput, match="is a history file"):
        load(town.home, town.file(".osh.pbf", *MAP))
    whole = town.extract(*MAP).read_bytes()
    header_end = whole.index(b"\n\x07OSMData") - 4
    for length in (20, header_end + 2, header_end + 9, whole.rindex(b"\n\x07OSMData") - 2, len(whole) - 1):
        (town.folder / "cut.pbf").write_bytes(whole[:length])
        with pytest.raises(BadInput, match=r"cut\.pbf is truncated"):
            load(town.home, town.folder / "cut.pbf")


def test_bad_change_files_are_refused_and_change_nothing(town):
    town.configure("[limits]\ndiff_unpacked_mb = 40\nway_nodes = 2000")
    town.load(*MAP)
    before = everything_in(town.home)
    start = b'<osmChange version="0.6"><modify>'
    bad = {
        "is empty": gzip.compress(b""),
        "is an extract, not a change file": xml(NODE),
        "is an augmented diff": xml('<action type="create"/>'),
        "way/-1 is a negative id": xml('<create><way id="-1"/></create>', "osmChange"),
        "is truncated": start + NODE.encode(),
        "more than the limit of 40 MB": gzip.compress(start + NODE.encode() * 1_100_000, 1),
        "32 MB within one element": gzip.compress(start + b'<way id="1">' + b'<nd ref="1"/>' * 3_000_000, 1),
    }
    for message, data in bad.items():
        (town.folder / "bad.osc").write_bytes(data)
        with pytest.raises(BadInput, match=f"bad.osc.*{message}"):
            town.apply_file(town.folder / "bad.osc")
    bad_corrections = {
        "node/1 has no valid coordinates": '<node id="1" version="2"/>',
        "way/1 has 2,001 nodes": '<way id="1">' + '<nd ref="1"/>' * 2001 + "</way>",
    }
    for message, element in bad_corrections.items():
        (town.folder / "bad.osc").write_bytes(xml(f"<modify>{element}</modify>", "osmChange"))
        with pytest.raises(BadInput, match=f"bad.osc.*{message}"):
            town.correct_by(town.folder / "bad.osc")
    assert everything_in(town.home) == before


def contents_of(folder, path):
    load(Home(folder), path, sequence=0)
    return contents(Home(folder))


@pytest.mark.parametrize("name", ["monaco-lz4.osm.pbf", "monaco-locations-on-ways.osm.pbf"])
def test_other_encodings_of_monaco_give_the_same_rows(tmp_path, name):
    odd, plain = shared("odd") / name, shared("monaco/before.osm.pbf")
    if "lz4" in name:
        plain = tmp_path / "plain.osm.pbf"
        subprocess.run([program("osmium"), "cat", odd, "-o", plain], check=True)
    assert contents_of(tmp_path / "odd", odd) == contents_of(tmp_path / "plain", plain)


@pytest.mark.parametrize("name", ["fiji-unsorted-antimeridian.osm.pbf", "api-download.osm"])
def test_unsorted_files_give_the_rows_of_sorted_ones(tmp_path, name, monkeypatch):
    odd, in_order = shared("odd") / name, tmp_path / "sorted.osm.pbf"
    subprocess.run([program("osmium"), "sort", odd, "-o", in_order], check=True)
    expected = contents_of(tmp_path / "sorted", in_order)
    monkeypatch.setattr(extract, "_BATCH_BYTES", odd.stat().st_size // 3)
    assert expected["features"] and contents_of(tmp_path / "odd", odd) == expected


def test_cut_ways_get_no_invented_segments(town):
    load(town.home, shared("odd/helsinki-cut-ways.osm.pbf"))
    assert town.rows("""
        SELECT count(*) > 100, count(f.area_m2)
               FROM feature_problem LEFT JOIN fact_feature AS f USING (feature_key)
        WHERE problem = 'missing_nodes'
    """) == [(True, 0)]


@pytest.mark.parametrize("name", ["planet-minute.osc.gz", "osmconvert.osc.gz", "api-changeset.osc"])
def test_odd_diffs_apply_as_osmium_applies_them(town, tmp_path, name):
    diff, after = shared("odd") / name, tmp_path / "after.osm.pbf"
    start = town.extract("n1 v1 Tshop=tea x-30 y-60")
    load(town.home, start)
    town.configure("[feed]\ncheck_extent = false")
    assert town.apply_file(diff).elements_read > 0
    subprocess.run([program("osmium"), "apply-changes", start, diff, "-o", after], check=True)
    assert contents(town.home) == contents_of(tmp_path / "fresh", after)
