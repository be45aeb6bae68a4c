import bz2
import gzip
import json
import re
import socket
from xml.sax.saxutils import quoteattr

import pytest

from osm_pipeline import Reader
from osm_pipeline.ingest.changesets import fetch
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import serve
from osm_pipeline_tests.needs import shared
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN, by

pytestmark = pytest.mark.slow

FIRST = 2_500_000


def xml(*changesets):
    def element(id, comment, is_open=False, **tags):
        ending = 'open="true"' if is_open else 'open="false" closed_at="2024-01-02T01:00:00Z"'
        tags = "".join(
            f"<tag k={quoteattr(k)} v={quoteattr(v)}/>" for k, v in {"comment": comment, **tags}.items()
        )
        return (
            f'<changeset id="{id}" user="ann" uid="1" '
            f'created_at="2024-01-02T00:00:00Z" {ending}>{tags}</changeset>'
        )

    elements = (element(*each[:3], **(each[3] if len(each) > 3 else {})) for each in changesets)
    return f'<?xml version="1.0"?><osm version="0.6">{"".join(elements)}</osm>'.encode()


def announce_changesets(folder, number, data):
    """As on the planet's server, the state file names the file before the newest."""
    file = folder.joinpath(*re.findall("...", f"{number:09d}")).with_suffix(".osm.gz")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(gzip.compress(data))
    (folder / "state.yaml").write_text(
        f"---\nlast_run: 2024-01-02 01:00:00.5 +00:00\nsequence: {number - 1}\n"
    )


def comments(town):
    with Reader(town.home.path) as reader:
        return dict(reader.sql("SELECT osm_changeset, comment FROM osm_changeset").to_numpy().tolist())


@pytest.fixture
def folder(town):
    town.configure(NO_PRODUCTS + 'changesets.feed = "../changesets"')
    town.load(*TOWN)
    return town.folder / "changesets"


def test_either_side_may_come_first_and_the_rest_of_the_world_stays_out(town, folder):
    announce_changesets(folder, FIRST, xml((7, "Early"), (99, "Elsewhere")))
    announce_changesets(folder, FIRST + 1, xml())
    announce_changesets(folder, FIRST + 2, xml((8, "Draft", True)))
    with serve(town.folder) as server:
        town.configure(NO_PRODUCTS + f'changesets.feed = "{server.url}/changesets/"')
        assert town.pipeline.update().warnings == [] and comments(town) == {}
        town.announce(*by("ann", 7, "n1 v2 dD"), *by("ann", 8, "n3 v2 x2 y1"), *by("ann", 9, "n9 v1 x0 y0"))
        town.pipeline.update()
        assert comments(town) == {7: "Early", 8: "Draft"}
        announce_changesets(folder, FIRST + 4, xml((8, "Final"), (9, "Late")))
        town.pipeline.update()
        assert comments(town) == {7: "Early", 8: "Final", 9: "Late"}
        announce_changesets(folder, FIRST + 5, xml((8, "Draft", True)))
        town.pipeline.update()
    assert comments(town)[8] == "Final"


def test_comments_are_text_and_can_be_summed_by_hashtag_and_editor(town, folder):
    comment = "\x7f<b>#Peaks</b> it's #2, a#b, https://x.example/#map #task-12.\nMore"
    tags = {"created_by": "iD 2", "hashtags": "#peaks;Año"}
    announce_changesets(folder, FIRST, xml((7, comment, False, tags), (8, "#peaks")))
    town.announce(*by("ann", 7, "n1 v2 dD"), *by("ann", 8, "n3 v2 x2 y1"))
    run(town.home, "update")
    assert town.rows("SELECT hashtags, editor FROM osm_changeset WHERE osm_changeset = 7") == [
        (["#peaks", "#año", "#2", "#b", "#task-12"], "iD 2")
    ]
    assert r'(by ann in OSM changeset 7: "\x7f<b>#Peaks' in run(town.home, "history", "n1").stdout
    for group, expected in (
        ("hashtag", {"#peaks": 3, "#año": 1, "#2": 1, "#b": 1, "#task-12": 1}),
        ("editor", {"iD 2": 1, None: 2}),
    ):
        rows = json.loads(run(town.home, "changes", "--by", group, "--json").stdout)
        assert {row[group]: row["feature_changes"] for row in rows} == expected


@pytest.mark.parametrize("fault", ["missing", "silent", "damaged file", "damaged inbox"])
def test_a_failing_feed_holds_up_no_diff(town, folder, fault, monkeypatch):
    monkeypatch.setattr(fetch, "_POLL_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if fault == "silent":
            town.configure(NO_PRODUCTS + f'changesets.feed = "http://127.0.0.1:{silent.getsockname()[1]}"')
        elif fault != "missing":
            announce_changesets(folder, FIRST, xml((7, "Fine"))[: -9 if fault == "damaged file" else None])
        if fault == "damaged inbox":
            town.home.cache.mkdir(exist_ok=True)
            town.home.changeset_inbox.write_text("not a database" * 100)
        town.announce(*by("ann", 7, "n1 v2 dD"))
        assert "holds up no diff" in run(town.home, "update").stderr
    assert town.pipeline.status().published_sequence == 1
    town.configure(NO_PRODUCTS + f'changesets.feed = "{folder}/state.yaml"')
    if fault == "damaged inbox":
        town.home.changeset_inbox.unlink()
    announce_changesets(folder, FIRST, xml((7, "Fine")))
    assert "1 of its 1 OSM changeset" in run(town.home, "changesets").stdout and comments(town) == {7: "Fine"}


def test_a_restored_store_gets_its_comments_again(town, folder, tmp_path):
    town.pipeline.backup(tmp_path / "backup")
    announce_changesets(folder, FIRST, xml((7, "Fine")))
    town.announce(*by("ann", 7, "n1 v2 dD"))
    town.pipeline.update()
    town.pipeline.restore(tmp_path / "backup", force=True)
    town.pipeline.update()
    assert comments(town) == {7: "Fine"}


@pytest.mark.parametrize("is_large", [False, True])
def test_a_dump_fills_in_the_past_and_keeps_what_may_yet_come(town, is_large, monkeypatch):
    monkeypatch.setattr(fetch, "_LARGE_DUMP_BYTES", 0 if is_large else 1 << 20)
    town.configure(NO_PRODUCTS + 'history.mappers = "drop"')
    town.load(*TOWN)
    town.apply(*by("ann", 7, "n1 v2 dD"))
    (dump := town.folder / "dump").write_bytes(bz2.compress(xml((7, "Past"), (8, "Future"))))
    run(town.home, "changesets", dump)
    town.announce(*by("ann", 8, "n3 v2 x2 y1"))
    town.pipeline.update()
    assert comments(town) == {7: "Past", 8: "Future"}
    assert town.rows("SELECT DISTINCT mapper FROM osm_changeset") == [(None,)]
    assert (
        "cannot be read as OSM changesets" in run(town.home, "changesets", town.extract(*TOWN), code=3).stderr
    )
    assert "holds no OSM changesets" in run(town.home, "changesets", town.file(".osm", *TOWN), code=3).stderr


def test_a_real_file_of_the_feed(town):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    run(town.home, "changesets", shared("odd/changesets.osm.gz"))
    town.announce("n1 v2 dD c31982803")
    town.pipeline.update()
    assert town.rows(
        "SELECT mapper, hashtags, editor, closed_at::VARCHAR, tags['version'] FROM osm_changeset"
    ) == [("mapper1", ["#mapathon", "#task-12"], "Potlatch 2", "2015-06-15 13:34:33+00", "2.3")]


def test_a_product_that_reads_the_comments_follows_them(town, folder):
    town.configure(f"""{NO_PRODUCTS}changesets.feed = "../changesets"
        products = {{said.sql = "SELECT comment FROM osm_changeset", again.sql = "FROM said"}}
        edges = [{{downstream = "said", upstream = "change_set", rule = "global"}},
                 {{downstream = "again", upstream = "said", rule = "global"}}]""")
    town.announce(*by("ann", 7, "n1 v2 dD"))
    town.pipeline.update()
    announce_changesets(folder, FIRST, xml((7, "Late")))
    town.pipeline.update()
    assert town.rows("FROM again") == [("Late",)]
