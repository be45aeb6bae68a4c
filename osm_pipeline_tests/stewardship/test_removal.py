import gzip

import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import serve
from osm_pipeline_tests.stewardship.edits import PEAK, SIGNED, TOWN, assert_sound, by, pipeline, shapes
from osm_pipeline_tests.stewardship.test_osm_changesets import xml

SECRET, NAME = "Qz7xKw", "Vj.9(x)"
OWN = """
tiles.max_zoom = 4
products.names.sql = "SELECT feature_key, name, tags FROM feature_history"
edges = [{downstream = "names", upstream = "feature_history", rule = "global"}]
"""


def files_with(home, text):
    def content(file):
        return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()

    files = (file for file in home.path.rglob("*") if file.is_file())
    return {str(file.relative_to(home.path)) for file in files if text.encode() in content(file)}


@pytest.fixture
def abused(town, tmp_path):
    """Its diffs came over HTTP, so the cache has them. One backup is from before the abuse, and one after."""
    town.configure(OWN)
    town.load(*TOWN)
    with serve(town.folder) as server:
        pipeline(town).switch_feed(f"{server.url}/feed")
        pipeline(town).backup(tmp_path / "before")
        (dump := town.folder / "dump.osm").write_bytes(
            xml((7, "Hello"), (8, f"Reverting {NAME}, {NAME}"), (50, NAME))
        )
        pipeline(town).changesets(dump)
        bad = f"n1 v2 T{SECRET}=1,name={SECRET},natural={SECRET} x0 y1"
        for lines in by(NAME, 7, bad), ["n3 v2 x2 y1"], by("ann", 8, f"n1 v3 {PEAK} x0 y1"):
            town.announce(*lines)
            pipeline(town).update()
        pipeline(town).backup(tmp_path / "after")
        yield town


@pytest.mark.slow
def test_a_redacted_version_is_in_no_byte_and_the_rest_of_history_stays(abused, tmp_path):
    town, before = abused, shapes(abused)
    pipeline(town).revert(sequence=3, actor="me")  # a correction that repeats the text
    pipeline(town).withdraw(6, actor="me")
    assert {"osm.duckdb", "published/osm.duckdb", "published/.spare"} < files_with(town.home, SECRET)
    said = run(town.home, "redact", "node/1", "--version", 2, "--actor", "me").stdout
    assert files_with(town.home, SECRET) == set()
    assert str(tmp_path / "after") in said and str(tmp_path / "before") not in said
    assert town.rows("SELECT actor, note FROM change_set WHERE reason = 'redaction'") == [
        ("me", "Redacts version 2 of node/1")
    ]
    assert shapes(town) == before and shapes(town, 2) == [(11, None, None), *before[1:]]
    assert shapes(town, 0)[0] == before[0] and "have been redacted" in run(town.home, "history", "n1").stdout
    with pytest.raises(BadInput, match="redacted"):
        pipeline(town).revert(sequence=3, **SIGNED)
    for lines in ["n1 v4 dD"], ["n3 v3 x2 y2"], []:
        town.announce(*lines)
        assert pipeline(town).update().failures == []
    assert_sound(town)
    assert files_with(town.home, SECRET) == set()


def test_a_version_from_the_load_or_within_one_diff_can_be_redacted_too(town):
    town.load(f"n1 v1 Tname={SECRET}1,natural=peak x0 y1", *TOWN[1:])
    town.apply(f"n1 v2 Tname={SECRET}2,natural=peak x0 y1", f"n1 v3 Tname={SECRET}3,natural=peak x0 y1")
    for version, said in (3, "still in use"), (4, "never had version 4"):
        with pytest.raises(BadInput, match=said):
            pipeline(town).redact("n1", version=version, actor="me")
    for ele in ("1", "2"):
        pipeline(town).edit("n1", set={"ele": ele}, **SIGNED)
    town.apply(f"n1 v3 dD Tname={SECRET}3,natural=peak")  # as Geofabrik writes a delete
    pipeline(town).redact("n1", version=[1, 2, 3], actor="me")
    assert files_with(town.home, SECRET) == set()
    assert_sound(town)


@pytest.mark.slow
def test_a_forgotten_name_is_in_no_byte_and_does_not_come_back(abused, tmp_path):
    town = abused
    pipeline(town).edit("w1", set={"note": "x"}, actor="me", note=f"After {NAME}'s edit")
    assert "no mapper" in run(town.home, "forget", "--mapper", NAME.lower(), "--actor", "me", code=3).stderr
    pipeline(town).hold(sequence=99, note=f"{NAME} vandalises")
    result = pipeline(town).forget(mapper=NAME, actor="me", note=f"{NAME} asked")
    assert (files_with(town.home, NAME), result.backups) == (set(), [tmp_path / "after"])
    pipeline(town).changesets(town.folder / "dump.osm")
    assert town.rows("SELECT comment FROM osm_changeset ORDER BY 1")[1] == (
        "Reverting [forgotten], [forgotten]",
    )
    town.apply(*by(NAME, 9, "n1 v4 dD"), *by("ann", 10, "n3 v3 x2 y2"))
    edits = town.rows("SELECT osm_changeset, mapper FROM element_edit WHERE osm_changeset > 0 ORDER BY 1")
    assert edits == [(7, None), (8, "ann"), (9, None), (10, "ann")]
    assert pipeline(town).forget(mapper=NAME, actor="me").change_sets[0].reason == "redaction"
    assert_sound(town)
