"""Keeping up with the feed of OSM changesets, and reading their hashtags."""

import json
import signal
import time
from types import SimpleNamespace

import pytest

from osm_pipeline.ingest.changesets import fetch
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.clock import Clock
from osm_pipeline_tests.command import run
from osm_pipeline_tests.feed_server import ALWAYS, Fault, feed_path, serve
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN, by
from osm_pipeline_tests.stewardship.test_osm_changesets import FIRST, announce_changesets, comments, xml

pytestmark = pytest.mark.slow

HASHTAGS = {
    "#नेपाल #বাংলাদেশ #กรุงเทพ": "#नेपाल #বাংলাদেশ #กรุงเทพ",
    "#mapathon#youth#park #r&d": "#mapathon #youth #park #r&d",
    "#C++, (#a_b-) #2024! #x.y #it's #p|q #r\\s #t]": "#c++ #a_b- #2024 #x #it #p #r #t",
    "#dash\N{EM DASH}on #東京\u3000駅 \uff03大阪 #nb\xa0sp #🌍 # ##two": "#dash #東京 #大阪 #nb #🌍 #two",
    "see http://a.example/#map=1\n#ΟΔΟΣ #οδος #İzmir": "#οδος #i\u0307zmir",
    "none": "",
}


@pytest.fixture
def folder(town):
    town.configure(NO_PRODUCTS + 'changesets.feed = "../changesets"')
    town.load(*TOWN)
    town.announce(*(line for id in range(1, 9) for line in by("ann", id, f"n{10 + id} v1 x0 y0")))
    return town.folder / "changesets"


def lag(town):
    found = json.loads(run(town.home, "status", "--json").stdout)["changesets"]
    return found["lag"], found["missing"]


def test_hashtags_are_read_as_id_reads_them(town, folder):
    listed = (8, "#B #c", False, {"hashtags": "a,#b; r&d.x  नेपाल;;"})
    announce_changesets(folder, FIRST, xml(*enumerate(HASHTAGS, 1), listed))
    town.pipeline.update()
    found = [
        " ".join(tags) for (tags,) in town.rows("SELECT hashtags FROM osm_changeset ORDER BY osm_changeset")
    ]
    assert found == [*HASHTAGS.values(), "#a #b #r&d #नेपाल #c"]


@pytest.mark.parametrize("follow", [False, True])
def test_a_backlog_is_read_to_its_end_after_the_diffs(town, folder, follow, monkeypatch):
    announce_changesets(folder, FIRST, xml())
    run(town.home, "changesets")
    for number in range(1, 41):
        announce_changesets(folder, FIRST + number, xml((number // 5, f"File {number}")))
    assert lag(town) == (40, 0) and "lag 40 files" in run(town.home, "status").stdout
    monkeypatch.setattr(fetch, "_POLL_SECONDS", 0)  # as if no file could be read in a brief turn
    published, put = set(), fetch._Reading._put
    monkeypatch.setattr(
        fetch._Reading,
        "_put",
        lambda *given: (published.add(read_state(town.home).published_sequence), put(*given)),
    )
    Clock(monkeypatch).on_sleep = lambda: signal.raise_signal(signal.SIGINT)
    run(town.home, "update", *["--follow"] * follow)
    assert (comments(town)[8], lag(town), published) == ("File 40", (0, 0), {1})


def test_late_damaged_and_failing_files_are_asked_for_again(town, folder, monkeypatch):
    def announce(*numbers):
        for number in numbers:
            announce_changesets(folder, FIRST + number, xml((number, "Fine")))

    announce(1, 3)
    with serve(folder) as server:
        town.configure(NO_PRODUCTS + f'changesets.feed = "{server.url}"')
        assert town.pipeline.update().warnings == [] and lag(town) == (0, 1)
        announce(5, 6, 8)
        server.fail(feed_path(FIRST + 5, ".osm.gz"), Fault(status=500), times=ALWAYS)
        server.fail(feed_path(FIRST + 6, ".osm.gz"), Fault(body=b"<html>"), times=ALWAYS)
        assert "2 files of OSM changesets could not be read" in town.pipeline.update().warnings[0]
        assert set(comments(town)) == {1, 3, 8}
        assert "5 earlier files still missing" in run(town.home, "status").stdout
        server.heal()
        announce(2, 4, 8)
        assert town.pipeline.update().warnings == []
        assert (set(comments(town)), lag(town)) == ({1, 2, 3, 4, 5, 6, 8}, (0, 1))
        next_week = SimpleNamespace(time=lambda: time.time() + 8 * 86_400, monotonic=time.monotonic)
        monkeypatch.setattr(fetch, "time", next_week)
        assert f"still lacks 1 file, such as {FIRST + 7}" in town.pipeline.update().warnings[0]
        assert lag(town) == (0, 0)
    assert "lag unknown" in run(town.home, "status").stdout
