"""Homes in one folder, which follow one server."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.ingest.store_feed import feed_at
from osm_pipeline.sources.replication import diff_cache
from osm_pipeline_tests.command import wait_until
from osm_pipeline_tests.feed_server import Fault, feed_path, state_text, time_of, write_feed
from osm_pipeline_tests.needs import missing
from osm_pipeline_tests.town import BARE, announce, write_osm


@pytest.fixture
def feed(tmp_path, served, server):
    write_feed(served, [1, 2])

    def of(name, url=server.url, settings=""):
        (home := Home(tmp_path / "homes" / name)).path.mkdir(parents=True, exist_ok=True)
        home.settings_file.write_text(f"feed.backoff_seconds = 0\n{settings}")
        return feed_at(home, url)

    return of


@pytest.mark.parametrize("first", [Fault, partial(Fault, cut_after=20)])
def test_homes_that_ask_at_once_wait_for_one_whole_download(feed, served, server, monkeypatch, first):
    server.fail(feed_path(1), first(until=(gate := threading.Event())))
    waiting, is_on_its_way = set(), diff_cache.DiffCache._is_on_its_way
    monkeypatch.setattr(
        diff_cache.DiffCache, "_is_on_its_way", lambda *given: waiting.add(given[0]) or is_on_its_way(*given)
    )
    with ThreadPoolExecutor(4) as pool:
        diffs = pool.map(lambda name: feed(name).fetch(1), "abcd")
        wait_until(lambda: len(waiting) == 3 or len(server.downloads(1)) > 1)
        gate.set()
    paths = {each.path for each in diffs}
    assert [each.read_bytes() for each in paths] == [(served / feed_path(1)).read_bytes()] * 4
    assert len(server.downloads(1)) == (1 if first is Fault else 2)


@pytest.mark.parametrize(("lacking", "downloads"), [(["ETag"], 1), (["ETag", "Last-Modified"], 2)])
def test_a_copy_is_taken_only_if_the_server_names_its_version(feed, server, lacking, downloads):
    server.fail(feed_path(1), Fault(headers=dict.fromkeys(lacking)), times=3)
    assert feed("a").fetch(1).sha256 == feed("b").fetch(1).sha256
    assert len(server.downloads(1)) == downloads


def test_a_neighbour_that_hangs_is_not_waited_for(feed, server):
    server.fail(feed_path(1), Fault(until=(gate := threading.Event())))
    with ThreadPoolExecutor(1) as pool:
        hanging = pool.submit(feed("a").fetch, 1)
        wait_until(lambda: server.downloads(1))
        try:
            assert feed("b", settings="feed.timeout_seconds = 0.2").fetch(1) and not hanging.done()
        finally:
            gate.set()


def test_each_login_downloads_for_itself(feed, server, tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).write_text(f"session={name}")
    logins = [
        {},
        *({"url": server.url.replace("//", f"//ann:{each}@")} for each in ("one", "two")),
        *({"url": f"{server.url}?token={each}"} for each in ("one", "two")),
        *({"settings": f'feed.cookie_file = "{tmp_path / each}"'} for each in ("one", "two")),
    ]
    for number, login in enumerate(logins * 2):
        diff = feed(f"home-{number}", **login).fetch(1)
    assert len(server.downloads(1)) == len(logins)
    assert {each.stat().st_mode & 0o077 for each in diff.path.parent.iterdir()} == {0}
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login bob password three")
    feed("bob").fetch(1)
    assert len(server.downloads(1)) == len(logins) + 1


@pytest.mark.parametrize(
    "fault", ["rewritten", "swapped", "made anew", "undated", "rejected", "another user's"]
)
def test_a_copy_that_may_be_wrong_is_not_taken(feed, served, server, fault):
    theirs, state = feed("a").fetch(1).path, served / feed_path(1, ".state.txt")
    if fault == "rewritten":
        announce(served / "redacted", 1, ["n1 v1 x1 y1"]).replace(served / feed_path(1))
    elif fault == "swapped":
        theirs.write_bytes(feed("a").fetch(2).path.read_bytes())
    elif fault == "made anew":
        state.write_text(state_text(1, time_of(99)))
    elif fault == "undated":
        state.unlink()
    elif fault == "rejected":
        assert feed("b").fetch(1) and len(server.downloads(1)) == 1
        feed("b").forget(1)
    else:
        if os.geteuid():
            missing("root")
        for file in theirs.parent.iterdir():
            os.chown(file, 12345, -1)
    assert feed("b").fetch(1).path.read_bytes() == (served / feed_path(1)).read_bytes()
    assert len(server.downloads(1)) == 2


@pytest.mark.slow
def test_a_home_that_has_forgotten_a_name_keeps_no_diff_and_the_others_keep_few(tmp_path, served, server):
    announce(served, 0, [])
    extract = write_osm(tmp_path / "town.osm.pbf", ["n1 v1 x1 y1 Tshop=bakery"])
    homes = plain, careful = [Home(tmp_path / "homes" / name) for name in ("plain", "careful")]
    for home in homes:
        Pipeline(home.path).load(extract, feed=server.url, sequence=0, **BARE)
    plain.settings_file.write_text("housekeeping.keep_diffs = 1")
    for sequence in (1, 2):
        announce(served, sequence, [f"n1 v{sequence + 1} i7 uann x1 y1 Tshop=bakery,name={sequence}"])
        assert [Pipeline(home.path).update().sequence for home in homes] == [sequence] * 2
        assert len(server.downloads(sequence)) == 1
        if sequence == 1:
            Pipeline(careful.path).forget(mapper="ann", actor="me")
        (left,) = (tmp_path / "homes").rglob("*.osc.gz")
        assert left.is_relative_to(plain.path) and len([*left.parent.iterdir()]) == 2
