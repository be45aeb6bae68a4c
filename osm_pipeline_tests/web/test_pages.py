import csv
import io
import lzma
import re
import shutil
from urllib.parse import urlencode

import pytest

from osm_pipeline_tests.export.homes import RUN_ID, publish, rows
from osm_pipeline_tests.stewardship.test_osm_changesets import xml
from osm_pipeline_tests.store.test_upgrades import FORMATS
from osm_pipeline_tests.web.serving import HOSTILE, client_for, data_of, opl, shapes_of, text_of

PATH = ("n1 v1 x0 y0", "n2 v1 x0.01 y0", "w1 v1 Thighway=path,name=Old,surface=mud Nn1,n2")


def table_of(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_a_timeline_tells_what_changed_who_did_it_and_why(town):
    town.load(*PATH)
    town.apply("n2 v2 c77 i5 umapper_a t2024-01-02T00:00:00Z x0.01 y0.01")
    town.correct("w1 v1 Thighway=path,name=New,lit=yes Nn1,n2")
    town.apply("w1 v2 dD")
    client = client_for(publish(town.home))
    story = text_of(client.get("/features/way/1"))
    assert re.findall(r"Change set (\d)", story) == ["4", "3", "2", "1"]
    assert "New deleted way/1" in story
    assert "node/2 moved · mapper_a · OSM changeset 77" in story
    assert "local correction by steward" in story
    assert "− name Old + name New + lit yes − surface mud" in story
    old, new = [[0, 0], [0.01, 0]], [[0, 0], [0.01, 0.01]]
    for change_set, shapes in enumerate(
        ([("new", old)], [("old", old), ("new", new)], [("new", new)], [("old", new)]), start=1
    ):
        assert shapes_of(client.get(f"/features/way/1?change_set={change_set}")) == shapes


def test_pages_work_when_old_rows_are_not_kept(town):
    town.configure('[history]\ngranularity = "change_set"')
    town.load(*PATH)
    town.apply("n2 v2 x0.01 y0.01")
    town.apply("w1 v2 dD")
    client = client_for(publish(town.home))
    assert "were not kept" in text_of(client.get("/features/way/1"))
    assert data_of(client.get("/change-sets/3"), "overlay")["bounds"] == [0, 0, 0.01, 0.01]


def test_search_finds_parts_of_names_ids_and_deleted_features(client):
    def found(text):
        return text_of(client.get("/search", params={"q": text}))

    assert "1 match. Café Central" in found("CAFE cen")
    assert "1 match. Old Tithe Barn deleted" in found("tithe")
    assert "1 match. Town Church way/" in found("town church")  # deleted, then restored
    assert "1 match. Crust & Crumb formerly Corner Bakery" in found("Corner Bakery")
    assert "No name" in found("’")
    assert "No name" in found("%' OR 1=1 --")
    assert client.get("/search?q=w5").url.path == "/features/way/5"


def test_a_change_set_shows_its_features_refreshes_tiles_and_run(sample, client):
    response = client.get("/change-sets/4")
    [(size, why)] = rows(
        sample, "SELECT size, why FROM refresh_log WHERE change_set_id = 4 AND unit = 'tiles'"
    )
    assert (
        f"vector_tiles in part, {size} tiles 4 features that it uses changed, so what lies there"
        in text_of(response)
    )
    assert f'title="{why}"' in response.text
    assert f"The {size} refreshed tiles" in text_of(response)
    assert "feature_neighbours nothing to do" in text_of(response)
    assert "High Street modified" in text_of(response)
    assert f'href="http://127.0.0.1:3000/runs/{RUN_ID}"' in response.text
    roles = [role for role, _ in shapes_of(response)]
    assert (roles.count("old"), roles.count("modified"), "tile" in roles) == (4, 4, True)
    assert "For change sets 5 to 13 together" in text_of(client.get("/change-sets/6"))
    assert "/runs/" not in client_for(sample).get("/change-sets/4").text


def test_the_pages_of_a_change_set_and_its_csv_list_the_same_features(client):
    pages = (client.get(f"/change-sets/10?page={number}").text for number in (1, 2))
    listed = [element for page in pages for element in re.findall(r'href="/features/(\w+/\d+)', page)]
    assert len(set(listed)) == 67
    assert listed == [row["element"] for row in table_of(client.get("/change-sets/10.csv"))]


def test_the_map_opens_on_the_place_and_not_on_what_trails_out_of_it(town):
    pylons = (f"n{10 + n} v1 x1.{n} y1 Tpower=tower" for n in range(9))
    town.load("n1 v1 x1 y1 Tplace=town,name=Here", *pylons)
    assert client_for(publish(town.home)).get("/extent.json").json() == [1, 1, 1, 1]


def test_only_a_feature_that_lost_its_tags_is_said_to(client):
    lake, barn = (text_of(client.get(f"/features/{each}")) for each in ("relation/3", "way/624"))
    assert "It had these tags" in lake and "took these tags" not in lake and "took these tags" in barn
    assert "it left the table and came back" in text_of(client.get("/changes?from=2024-05-02&to=2024-05-01"))


def test_lists_of_change_sets(client):
    assert "673 features 12 sequence" in text_of(client.get("/"))
    assert re.findall(r"Change set (\d+)", text_of(client.get("/change-sets?reason=initial_load"))) == ["1"]


def test_health_shows_lag_discrepancies_reasons_and_problems(town):
    town.load(*PATH, "w2 v1 Tbuilding=yes,name=Roofless Nn1,n2,n3,n1")
    town.rows("UPDATE fact_feature SET name = 'by hand'")
    town.pipeline.reconcile(no_refresh=True)
    town.announce()
    town.announce()
    client = client_for(publish(town.home))
    health = text_of(client.get("/health"))
    assert "0 sequence 2 in the feed 2 behind (2 days)" in health
    assert "The last reconciliation left 1 discrepanc" in health
    assert "UTC default 1 1" in health
    assert "first load 1 0 1" in health
    assert "Roofless" in health
    assert "Roofless" in text_of(client.get("/problems"))
    assert "cannot be built whole" in text_of(client.get("/features/way/2"))


def test_an_edit_is_not_blamed_for_what_the_extract_never_had(town):
    town.load(*PATH, "r1 v1 Ttype=route,route=bus Mw1@,w8@")
    town.apply("r1 v2 c7 i1 uann Ttype=route,route=bus Mw1@,w8@,w9@")
    story = text_of(client_for(publish(town.home)).get("/features/relation/1"))
    assert "No edit on record accounts for 1 missing part." in story
    assert "Change set 2 : relation/1 began to use way/9, which the store does not have · ann" in story


def test_the_map_upgrades_a_home_of_the_first_release(town):
    town.home.published_file.parent.mkdir(parents=True)
    town.home.published_file.write_bytes(lzma.decompress((FORMATS / "1.duckdb.xz").read_bytes()))
    shutil.copy(town.home.published_file, town.home.store_file)
    town.configure("tiles.enabled = false")
    client = client_for(town.home)
    [(barn,)] = rows(town.home, "SELECT osm_id FROM feature_history WHERE name = 'Old Tithe Barn'")
    for url, shown in {
        "/": "Change set 12",
        "/changes": "modified building",
        "/change-sets/6": "Old Tithe Barn deleted",
        f"/features/way/{barn}": "− name Old Tithe Barn",
        "/search?q=mapper 2": "sample_mapper_2",
        "/edits?mapper=sample_mapper_2": "Corner Bakery",
        "/quarantine": "No case is open",
    }.items():
        assert shown in text_of(client.get(url)), url


def test_a_change_set_names_the_products_that_have_yet_to_follow(town):
    town.load(*PATH)
    publish(town.home, refresh=True)
    town.apply("n2 v2 x0.01 y0.01")
    client = client_for(publish(town.home))
    assert "vector_tiles not refreshed yet" in text_of(client.get("/change-sets/2"))
    assert "not refreshed yet" not in text_of(client.get("/change-sets/1"))


def test_health_never_opens_the_live_store(town):
    town.load(*PATH)
    client = client_for(publish(town.home))
    town.home.store_file.write_bytes(b"")
    town.home.scratch.mkdir(exist_ok=True)  # as a killed writer leaves it
    assert "0 behind" in text_of(client.get("/health"))
    town.home.state_file.unlink()
    assert "The lag is unknown" in text_of(client.get("/health"))


def test_strangers_text_stays_text(town):
    hostile, formula = opl(HOSTILE), opl("=1+1")
    town.load(*PATH)
    town.apply(
        f"n5 v1 c1 i1 u{hostile} x1 y1 Tshop={hostile},name={hostile},{hostile}={hostile}",
        f"n6 v1 c1 i1 u{formula} x1 y1 Tshop=yes,name={formula}",
        f"w2 v1 Tbuilding=yes,name={hostile} Nn1,n2,n3,n1",
        f"w3 v1 Tbuilding=yes,name={formula} Nn1,n2,n3,n1",
    )
    client = client_for(publish(town.home))
    for url in (
        "/features/node/5",
        "/features/way/2",
        "/change-sets/2",
        "/search?q=<img src",
        "/problems",
        "/changes",
        "/osm-changesets/1",
        f"/edits?{urlencode({'mapper': HOSTILE})}",
    ):
        response = client.get(url)
        assert HOSTILE in text_of(response)
        assert "<img src=x" not in response.text
        assert "<script>" not in response.text
    changed = table_of(client.get("/change-sets/2.csv"))
    assert [(row["name"], row["mappers"]) for row in changed] == [(HOSTILE, HOSTILE), ("'=1+1", "'=1+1")]
    assert [row["name"] for row in table_of(client.get("/problems.csv"))] == [HOSTILE, "'=1+1"]


@pytest.mark.parametrize(
    "url",
    [
        "/features/way/999999",
        "/features/area/1",
        "/features/way/-1",
        f"/features/way/{10**30}",
        "/features/node/2321?change_set=1",
        "/change-sets/99",
        "/change-sets/99.csv",
        "/change-sets?page=two",
        "/osm-changesets/987654321",
        "/edits?mapper=nobody",
        "/quarantine/99",
        "/elsewhere",
    ],
)
def test_what_is_not_there_is_a_page_that_says_so(client, url):
    response = client.get(url)
    assert response.status_code == 404
    assert re.search("Nothing here|never been a feature", text_of(response))


def test_it_waits_for_the_first_copy_and_follows_later_ones(town):
    client = client_for(town.home)
    waiting = client.get("/")
    assert (waiting.status_code, "Waiting for data" in waiting.text) == (503, True)
    assert client.get("/style.json").json()["sources"] == {}
    assert not town.home.path.exists()
    revisions = {client.get("/revision.json").json()}
    for change_set, step in enumerate(
        (lambda: town.load(*PATH), lambda: town.apply("n2 v2 x0.01 y0.01")), start=1
    ):
        step()
        publish(town.home)
        assert f"Change set {change_set}" in client.get("/").text
        revisions.add(client.get("/revision.json").json())
    assert len(revisions) == 3


def test_a_mappers_comment_is_shown_as_text(town):
    town.load(*PATH)
    town.apply("n2 v2 c77 i5 umapper_a t2024-01-02T00:00:00Z x0.01 y0.01")
    (dump := town.folder / "dump.osm").write_bytes(xml((77, "<script>Straightened</script> & done")))
    town.pipeline.changesets(dump)
    for path in ("/features/way/1", "/change-sets/2"):
        assert "&lt;script&gt;Straightened&lt;/script&gt; &amp; done" in client_for(town.home).get(path).text
